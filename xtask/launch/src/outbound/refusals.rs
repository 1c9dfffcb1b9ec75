//! Tells the user what the guest was refused, once for each thing and within a bound.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddrV4;

use profile::{Hosts, Protocol};

use super::Policy;

pub(super) const MAX_NOTICES: usize = 32;

pub(super) struct Refusals {
    tell: Box<dyn Fn(&str) + Send>,
    told: HashSet<String>,
}

impl Refusals {
    pub(super) fn new(tell: Box<dyn Fn(&str) + Send>) -> Self {
        Self { tell, told: HashSet::new() }
    }

    pub(super) fn destination(
        &mut self,
        remote: SocketAddrV4,
        protocol: Protocol,
        policy: &Policy,
    ) {
        let what = if protocol == Protocol::Tcp { "connection" } else { "datagram" };
        let entry = policy.entry_for(remote, protocol);
        self.once(format!("refused a {what} to {remote}; {}", advice(&entry.to_string())));
    }

    /// `name` is printable ASCII.
    pub(super) fn name(&mut self, name: &str) {
        self.once(if Hosts::is_name(name) {
            format!("refused to look up {name}; {}", advice(&format!("{name}:PORT")))
        } else {
            format!("refused to look up \"{name}\", which is not a host's name")
        });
    }

    /// Reports a failure that is the launcher's own, and not the network's.
    pub(super) fn shortage(&mut self, error: &io::Error) {
        if matches!(error.raw_os_error(), None | Some(libc::EMFILE | libc::ENFILE)) {
            self.once(format!("refused a permitted connection: {error}"));
        }
    }

    fn once(&mut self, notice: String) {
        if self.told.len() > MAX_NOTICES || self.told.contains(&notice) {
            return;
        }
        let is_excess = self.told.len() == MAX_NOTICES;
        (self.tell)(if is_excess { "further refusals are not reported" } else { &notice });
        self.told.insert(notice);
    }
}

fn advice(entry: &str) -> String {
    format!("to permit it, add \"{entry}\" to `allow` under [network]")
}
