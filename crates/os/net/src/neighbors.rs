//! The ARP cache (RFC 826; RFC 1122, section 2.3.2), and the packets that wait on it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use smoltcp::wire::EthernetAddress;

use crate::budget::filled;
use crate::clock::{NEVER, SECOND_NS};

const MAX_NEIGHBORS: usize = 1024;
/// Packets that wait for all neighbours together. More are dropped.
const MAX_WAITING_PACKETS: usize = 1024;
const MAX_WAITING_PACKETS_EACH: usize = 256;
/// An answer older than this is still used, but asked for again.
const FRESH_NS: u64 = 60 * SECOND_NS;
const RETRY_NS: u64 = SECOND_NS;
const MAX_REQUESTS: u8 = 3;

struct Neighbor {
    hardware: Option<EthernetAddress>,
    answered_ns: u64,
    /// When to send the next request, or [`NEVER`].
    ask_at_ns: u64,
    requests: u8,
    waiting: Vec<Vec<u8>>,
}

pub(crate) struct Neighbors {
    table: BTreeMap<u32, Neighbor>,
    waiting_packets: usize,
    deadline_ns: u64,
}

impl Neighbors {
    pub fn new() -> Self {
        Self { table: BTreeMap::new(), waiting_packets: 0, deadline_ns: NEVER }
    }

    pub fn deadline_ns(&self) -> u64 {
        self.deadline_ns
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting_packets > 0
    }

    pub fn look_up(&mut self, address: Ipv4Addr, now_ns: u64) -> Option<EthernetAddress> {
        let neighbor = self.table.get_mut(&address.to_bits())?;
        if neighbor.ask_at_ns == NEVER && now_ns >= neighbor.answered_ns + FRESH_NS {
            (neighbor.ask_at_ns, self.deadline_ns) = (now_ns, now_ns);
        }
        neighbor.hardware
    }

    /// Asks for a neighbour's address, unless it is known or has been asked for.
    pub fn seek(&mut self, address: Ipv4Addr, now_ns: u64) {
        self.admit(address, now_ns);
        if let Some(neighbor) = self.table.get(&address.to_bits()) {
            self.deadline_ns = self.deadline_ns.min(neighbor.ask_at_ns);
        }
    }

    /// Room for a packet that is to be sent once `address` has answered.
    pub fn wait_for(&mut self, address: Ipv4Addr, bytes: usize, now_ns: u64) -> Option<&mut [u8]> {
        if self.waiting_packets >= MAX_WAITING_PACKETS {
            return None;
        }
        self.seek(address, now_ns);
        let neighbor = self.table.get_mut(&address.to_bits())?;
        if neighbor.waiting.len() >= MAX_WAITING_PACKETS_EACH {
            return None;
        }
        neighbor.waiting.try_reserve(1).ok()?;
        neighbor.waiting.push(filled(0, bytes).ok()?);
        self.waiting_packets += 1;
        neighbor.waiting.last_mut().map(Vec::as_mut_slice)
    }

    /// Records a neighbour's address, and returns the packets that waited for it.
    /// A stranger is recorded only if it `spoke_to_us`.
    pub fn learn(
        &mut self,
        address: Ipv4Addr,
        hardware: EthernetAddress,
        spoke_to_us: bool,
        now_ns: u64,
    ) -> Vec<Vec<u8>> {
        if spoke_to_us {
            self.admit(address, now_ns);
        }
        let Some(neighbor) = self.table.get_mut(&address.to_bits()) else { return Vec::new() };
        if neighbor.ask_at_ns != NEVER {
            // The next poll works the deadline out again, without this neighbour's retry.
            self.deadline_ns = now_ns;
        }
        let waiting = core::mem::take(&mut neighbor.waiting);
        *neighbor = Neighbor {
            hardware: Some(hardware),
            answered_ns: now_ns,
            ask_at_ns: NEVER,
            requests: 0,
            waiting: Vec::new(),
        };
        self.waiting_packets -= waiting.len();
        waiting
    }

    /// Calls `ask` for each request that is due. Returns the packets of those who never answered.
    pub fn poll(&mut self, now_ns: u64, mut ask: impl FnMut(Ipv4Addr)) -> Vec<Vec<u8>> {
        let mut undeliverable = Vec::new();
        if now_ns < self.deadline_ns {
            return undeliverable;
        }
        self.deadline_ns = NEVER;
        self.table.retain(|&address, neighbor| {
            if neighbor.ask_at_ns <= now_ns {
                if neighbor.requests == MAX_REQUESTS {
                    self.waiting_packets -= neighbor.waiting.len();
                    if undeliverable.try_reserve(neighbor.waiting.len()).is_ok() {
                        undeliverable.append(&mut neighbor.waiting);
                    }
                    return false;
                }
                ask(Ipv4Addr::from_bits(address));
                neighbor.requests += 1;
                neighbor.ask_at_ns = now_ns + RETRY_NS;
            }
            self.deadline_ns = self.deadline_ns.min(neighbor.ask_at_ns);
            true
        });
        undeliverable
    }

    /// Makes an entry for `address` if it has none. In a full table, the stalest gives way.
    fn admit(&mut self, address: Ipv4Addr, now_ns: u64) {
        if self.table.contains_key(&address.to_bits()) {
            return;
        }
        if self.table.len() >= MAX_NEIGHBORS {
            let stalest = self
                .table
                .iter()
                .min_by_key(|(_, neighbor)| neighbor.answered_ns)
                .map(|(&key, _)| key);
            let evicted = stalest.and_then(|key| self.table.remove(&key));
            self.waiting_packets -= evicted.map_or(0, |neighbor| neighbor.waiting.len());
        }
        let neighbor = Neighbor {
            hardware: None,
            answered_ns: now_ns,
            ask_at_ns: now_ns,
            requests: 0,
            waiting: Vec::new(),
        };
        self.table.insert(address.to_bits(), neighbor);
    }
}
