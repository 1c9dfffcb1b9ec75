//! What a C library needs to look names up: a name server, and a lease before it starts.

use alloc::format;
use alloc::string::String;
use core::net::Ipv4Addr;

use monitor::Setting;
use sched::Bells;

use crate::errno::{EIO, Result};
use crate::layouts::NS_PER_MILLISECOND;

/// How long the application's start waits for a DHCP server, and how often it looks.
const LEASE_PATIENCE_NS: u64 = 3000 * NS_PER_MILLISECOND;
const LEASE_POLL_NS: u64 = 2 * NS_PER_MILLISECOND;

pub fn resolver() -> Result<String> {
    Ok(match net::configuration().map_err(|_| EIO)?.dns {
        // Told of no server, musl asks 127.0.0.1 and waits out the timeout.
        0 => "options timeout:0\n".into(),
        server => format!("nameserver {}\n", Ipv4Addr::from_bits(server)),
    })
}

/// A program that connects as it starts expects to have an address and a name server by then.
pub fn await_lease() {
    let mut address = [0; 4];
    if monitor::setting(Setting::Address, 0, &mut address).is_err() || address != *b"dhcp" {
        return;
    }
    let deadline_ns = monitor::now_ns() + LEASE_PATIENCE_NS;
    while net::configuration().is_ok_and(|it| it.address == 0)
        && monitor::now_ns() < deadline_ns
        && sched::wait(Bells::NONE, monitor::now_ns() + LEASE_POLL_NS).is_ok()
    {}
}
