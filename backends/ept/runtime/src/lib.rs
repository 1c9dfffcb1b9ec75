//! Makes and serves one compartment's calls between VMs. Each compartment that has any gets a copy.
//!
//! A gate's stub and its entry work on exchange space as on any edge, but here each end has its own,
//! and this carries over the parts that were written. So whatever is checked is a private copy.
//!
//! Components count on a call letting no other thread run, unless the callee blocks. So a caller keeps
//! its VM's CPU until it is answered, or is told that the callee has blocked. Meanwhile it serves only
//! calls to components of a lower rank than the one that it waits for. Those cannot lead to any that it
//! is inside, and of VMs that all wait on each other, the call of lowest rank can always be served.

#![no_std]
#![cfg(caisson)]

mod call;
mod cargo;
mod end;
mod protocol;
mod serve;
mod wait;
mod worker;

use abi::link::{Endpoint, Link};
use abi::plan::Plan;

unsafe extern "C" {
    #[link_name = "caisson.rpc.endpoint"]
    safe static ENDPOINT: Endpoint;
}

#[inline]
fn plan() -> &'static Plan {
    monitor::plan().expect("an image has a plan")
}

#[inline]
fn link(index: u64) -> &'static Link {
    &plan().links[index as usize]
}
