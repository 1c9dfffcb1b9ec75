//! Connections in TIME-WAIT, as a cache of fixed size. Entries lapse without a timer, and a
//! newcomer takes the place of whichever has its slot.

use alloc::vec::Vec;
use core::hash::BuildHasher;

use smoltcp::wire::TcpSeqNumber;

use crate::budget::filled;
use crate::clock::SECOND_NS;
use crate::ip::Flow;
use crate::secret::Keyed;
use crate::types::NetError;

const SLOTS: usize = 2048;
/// As on Linux.
const TIME_WAIT_NS: u64 = 60 * SECOND_NS;

#[derive(Clone, Copy, Default)]
struct Slot {
    flow: Flow,
    /// The sequence and acknowledgement numbers of the last segment sent.
    numbers: (TcpSeqNumber, TcpSeqNumber),
    expires_ns: u64,
}

pub(crate) struct TimeWait {
    slots: Vec<Slot>,
    keyed: Keyed,
}

impl TimeWait {
    pub fn new(keyed: Keyed) -> Result<Self, NetError> {
        Ok(Self { slots: filled(Slot::default(), SLOTS)?, keyed })
    }

    fn position(&self, flow: Flow) -> usize {
        self.keyed.hash_one(flow) as usize % SLOTS
    }

    pub fn insert(&mut self, flow: Flow, numbers: (TcpSeqNumber, TcpSeqNumber), now_ns: u64) {
        let position = self.position(flow);
        self.slots[position] = Slot { flow, numbers, expires_ns: now_ns + TIME_WAIT_NS };
    }

    pub fn get(&self, flow: Flow, now_ns: u64) -> Option<(TcpSeqNumber, TcpSeqNumber)> {
        let slot = &self.slots[self.position(flow)];
        (slot.flow == flow && now_ns < slot.expires_ns).then_some(slot.numbers)
    }

    pub fn remove(&mut self, flow: Flow) {
        let position = self.position(flow);
        if self.slots[position].flow == flow {
            self.slots[position] = Slot::default();
        }
    }

    pub fn uses_port(&self, port: u16, now_ns: u64) -> bool {
        self.slots.iter().any(|slot| now_ns < slot.expires_ns && slot.flow.local.port() == port)
    }

    pub fn count(&self, now_ns: u64) -> usize {
        self.slots.iter().filter(|slot| now_ns < slot.expires_ns).count()
    }
}
