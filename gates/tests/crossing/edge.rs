//! An edge made by hand, with both of its ends in the test's one thread.

use abi::layout::EXCHANGE_SLOT_BYTES;
use gates::wire::{Edge, Inbox, Outbox};

pub const SLOT_BYTES: usize = EXCHANGE_SLOT_BYTES as usize;
pub const CALLER: u64 = 3;

/// On the host the running thread is always thread 0, so one slot and one counter are enough.
pub struct Wall {
    edge: Edge,
    _slot: Vec<u8>,
    _used: Vec<u32>,
}

impl Wall {
    fn new(walled: bool) -> Self {
        let (mut slot, mut used) = (vec![0; SLOT_BYTES], vec![0]);
        let area = slot.as_mut_ptr() as u64;
        let edge = Edge {
            index: 0,
            caller: CALLER,
            callee: 4,
            walled: walled.into(),
            caller_exchange: area,
            callee_exchange: area,
            exchange_used: used.as_mut_ptr(),
            calls_back: 0,
            lend_bytes: u64::MAX,
            ledgers: std::ptr::null_mut(),
        };
        Self { edge, _slot: slot, _used: used }
    }

    pub fn present() -> Self {
        Self::new(true)
    }

    pub fn absent() -> Self {
        Self::new(false)
    }

    pub fn either() -> [Self; 2] {
        [Self::present(), Self::absent()]
    }

    pub fn is_present(&self) -> bool {
        self.edge.walled != 0
    }

    pub fn outbox(&self) -> Outbox<'_> {
        // SAFETY: the slot and the counter live as long as the edge.
        unsafe { Outbox::new(&self.edge) }
    }

    pub fn inbox(&self) -> Inbox<'_> {
        // SAFETY: the slot lives as long as the edge, and tests make up places only across a wall.
        unsafe { Inbox::new(&self.edge) }
    }

    pub fn used_bytes(&self) -> u32 {
        // SAFETY: the counter lives as long as the edge.
        unsafe { self.edge.exchange_used.read() }
    }

    /// Writes to exchange space, as either end can.
    pub fn write(&self, place: usize, bytes: &[u8]) {
        assert!(place + bytes.len() <= SLOT_BYTES);
        let slot = self.edge.caller_exchange as *mut u8;
        // SAFETY: the range is in the slot.
        unsafe { slot.add(place).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, place: usize, bytes: usize) -> Vec<u8> {
        assert!(place + bytes <= SLOT_BYTES);
        let slot = self.edge.caller_exchange as *const u8;
        // SAFETY: the range is in the slot.
        unsafe { std::slice::from_raw_parts(slot.add(place), bytes) }.to_vec()
    }
}
