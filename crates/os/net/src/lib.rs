//! The TCP/IP stack: IPv4 with TCP, UDP, ICMP echo, loopback, and a fixed address or DHCP.
//!
//! The gates are BSD sockets that never block. A caller can keep each socket's [`Readiness`] without
//! asking for it: results say what an operation did to it, and [`take_events`] says what the network
//! did. Gates only queue work, and the thread in [`serve`] does it in batches.
//!
//! No work is spent on an idle socket. Segments find theirs by a keyed hash, only sockets with
//! something to send get a turn, and timers are kept in a heap.
//!
//! A Rust caller that reads in small pieces can use a [`Reader`], which makes fewer gate calls.
//!
//! A restart loses every socket. An owner that has kept a [`Blueprint`] gets it back with [`restore`].
//!
//! Missing: IPv6, multicast, raw sockets, urgent data, IP fragments and path MTU discovery.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod adapter;
mod api;
mod blueprint;
mod budget;
mod calls;
mod clock;
mod device;
mod dhcp;
mod driver;
mod early;
mod icmp;
mod ip;
mod link;
mod neighbors;
mod options;
mod ports;
mod queue;
mod reader;
mod restore;
mod secret;
mod service;
mod settings;
mod stack;
mod table;
mod tcp;
#[cfg(test)]
mod tests;
mod timers;
mod types;
mod udp;

pub use api::*;
pub use blueprint::{Blueprint, Role};
pub use reader::Reader;
pub use service::serve;
pub use types::*;
