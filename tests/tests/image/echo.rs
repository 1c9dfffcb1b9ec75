//! `programs/echo.c` and a client for it, which the network tests share.

use std::io::{Read, Write};
use std::net::TcpStream;

use harness::{Guest, Platform, Run};

pub const PORT: u16 = 7;

/// The network stack is in a compartment of its own, so that its heap is counted apart.
pub fn server(platform: Platform) -> Run {
    let profile = r#"
        app.sources = ["{tests}/programs/echo.c"]
        compartment.network.components = ["net", "netdev"]
    "#;
    Run::profile(profile, platform)
}

/// Starts a server and waits until it listens.
#[track_caller]
pub fn start(run: Run) -> Guest {
    let mut guest = run.start();
    guest.wait_for("listening\n");
    guest
}

#[track_caller]
pub fn assert_echoes(mut stream: &TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).unwrap();
    let mut answer = vec![0; text.len()];
    stream.read_exact(&mut answer).unwrap();
    assert_eq!(answer, text.as_bytes());
}

/// What the guest says that it is using.
#[derive(Debug)]
pub struct Usage {
    pub free_bytes: u64,
    pub sockets: u64,
    /// Those that the application cannot see too: half open, not yet accepted, or closing.
    pub tcp_sockets: u64,
    pub network_heap_bytes: u64,
}

impl Usage {
    #[track_caller]
    pub fn of(guest: &mut Guest) -> Self {
        guest.write_input(b"s");
        let text = guest.wait_for("end\n");
        let after = |label: &str| -> u64 {
            let number =
                text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
            number.unwrap_or_else(|| panic!("no {label:?} in\n{text}")).parse().unwrap()
        };
        Self {
            free_bytes: after("MemFree:") << 10,
            sockets: after("sockets: used"),
            tcp_sockets: after("alloc"),
            network_heap_bytes: after("live_bytes"),
        }
    }
}
