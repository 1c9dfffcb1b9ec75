//! Options of internet sockets that only advise, and are only remembered.

use core::cell::Cell;

use linux_raw_sys::net as linux;

const SOCKET: u32 = linux::SOL_SOCKET;
const IP: u32 = linux::IPPROTO_IP as u32;
const TCP: u32 = linux::IPPROTO_TCP as u32;

/// The level, the name and Linux's default.
const KNOWN: [(u32, u32, u32); 9] = [
    (SOCKET, linux::SO_PRIORITY, 0),
    (SOCKET, linux::SO_OOBINLINE, 0),
    (IP, linux::IP_TOS, 0),
    // glibc's resolver gives up without it. Its sockets are connected, and so hear of errors anyway.
    (IP, linux::IP_RECVERR, 0),
    (IP, linux::IP_MTU_DISCOVER, linux::IP_PMTUDISC_WANT),
    (IP, linux::IP_BIND_ADDRESS_NO_PORT, 0),
    (TCP, linux::TCP_QUICKACK, 1),
    (TCP, linux::TCP_DEFER_ACCEPT, 0),
    (TCP, linux::TCP_NOTSENT_LOWAT, 0),
];

#[derive(Clone)]
pub struct Hints(pub [Cell<u32>; KNOWN.len()]);

impl Default for Hints {
    fn default() -> Self {
        Self(KNOWN.map(|(_, _, default)| Cell::new(default)))
    }
}

impl Hints {
    pub fn find(&self, level: u32, name: u32) -> Option<&Cell<u32>> {
        KNOWN.iter().position(|it| (it.0, it.1) == (level, name)).map(|index| &self.0[index])
    }
}
