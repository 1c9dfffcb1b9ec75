//! Exchange space: where a call's borrowed and oversized values wait for the other side.
//!
//! Across a wall, a value's place is an offset into the running thread's slot, which only the edge's
//! two ends can reach. With no wall it is the value's own address, and nothing is copied or checked.
//! Between VMs each end has a slot of its own, and notes what it writes there for the runtime to send.

use abi::layout::EXCHANGE_SLOT_BYTES;
use abi::plan::Edge;

use crate::{Caller, Fault};

const SLOT_BYTES: usize = EXCHANGE_SLOT_BYTES as usize;
const ALIGN_BYTES: usize = 64;

#[inline(always)]
fn slot(area: u64) -> *mut u8 {
    (area as usize + monitor::thread::current() * SLOT_BYTES) as *mut u8
}

/// Lists part of the running thread's slot to be sent over `edge`, which is one between VMs.
#[inline(never)]
fn note(edge: &Edge, place: u64, bytes: usize) {
    // SAFETY: such an edge has a ledger for each thread, and no other thread uses this one.
    let ledger = unsafe { &mut *edge.ledgers.add(monitor::thread::current()) };
    ledger.note(place as u32, place as u32 + bytes as u32);
}

/// The caller's side of one call. Its space is given back when it is dropped.
pub struct Outbox<'edge> {
    edge: &'edge Edge,
    taken_bytes: u32,
    pub(crate) has_lent: bool,
}

impl<'edge> Outbox<'edge> {
    /// # Safety
    ///
    /// If `edge` is walled, its caller's area and counters must be valid for the running thread.
    #[inline(always)]
    pub unsafe fn new(edge: &'edge Edge) -> Self {
        Self { edge, taken_bytes: 0, has_lent: false }
    }

    #[inline(always)]
    pub(crate) fn edge(&self) -> &'edge Edge {
        self.edge
    }

    /// Takes back what has been lent.
    #[inline(always)]
    pub(crate) fn recall(&mut self) {
        if core::mem::take(&mut self.has_lent) {
            crate::loan::recall(self.edge);
        }
    }

    #[inline(always)]
    pub fn walled(&self) -> bool {
        self.edge.walled != 0
    }

    #[inline(always)]
    fn used_bytes(&mut self) -> &mut u32 {
        // SAFETY: `new` requires a counter for this thread, and no other thread uses it.
        unsafe { &mut *self.edge.exchange_used.add(monitor::thread::current()) }
    }

    /// Takes room for `bytes` on a walled edge, and returns its place.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<u64, Fault> {
        let place = *self.used_bytes() as usize;
        if bytes > SLOT_BYTES - place {
            return Err(Fault::TooLarge);
        }
        let rounded = bytes.next_multiple_of(ALIGN_BYTES) as u32;
        *self.used_bytes() += rounded;
        self.taken_bytes += rounded;
        Ok(place as u64)
    }

    #[inline(always)]
    fn count_copy(&self, bytes: usize) {
        if cfg!(caisson) {
            // SAFETY: only a walled edge copies, and in an image the build has made that edge.
            unsafe { self.edge.count_copy(bytes) };
        }
    }

    /// Has the monitor carry part of the slot across an edge that has no key of its own.
    #[inline(always)]
    fn relay(&self, place: u64, bytes: usize, back: bool) -> Result<(), Fault> {
        if self.edge.caller_exchange == self.edge.callee_exchange || bytes == 0 {
            return Ok(());
        }
        // What another VM has sent back arrived with its reply.
        if !self.edge.ledgers.is_null() {
            if !back {
                note(self.edge, place, bytes);
            }
            return Ok(());
        }
        monitor::relay(self.edge.index, place as usize, bytes, back).map_err(|_| Fault::OutOfMemory)
    }

    /// # Safety
    ///
    /// `from` must be readable for `bytes`, and `place` reserved for as many.
    #[inline(always)]
    pub(crate) unsafe fn write(
        &self,
        place: u64,
        from: *const u8,
        bytes: usize,
    ) -> Result<(), Fault> {
        // SAFETY: the caller vouches for both ranges, and a reservation overlaps nothing else.
        unsafe {
            slot(self.edge.caller_exchange)
                .add(place as usize)
                .copy_from_nonoverlapping(from, bytes)
        };
        self.count_copy(bytes);
        self.relay(place, bytes, false)
    }

    /// # Safety
    ///
    /// `to` must be writable for `bytes`, and `place` reserved for as many.
    #[inline(always)]
    pub(crate) unsafe fn read(&self, place: u64, to: *mut u8, bytes: usize) -> Result<(), Fault> {
        self.relay(place, bytes, true)?;
        self.count_copy(bytes);
        // SAFETY: the caller vouches for both ranges, and a reservation overlaps nothing else.
        unsafe {
            slot(self.edge.caller_exchange).add(place as usize).copy_to_nonoverlapping(to, bytes)
        };
        Ok(())
    }

    /// Puts bytes where the callee can read them, and returns their place.
    ///
    /// # Safety
    ///
    /// `from` must be readable for `bytes` until the call returns.
    #[inline(always)]
    pub(crate) unsafe fn share(&mut self, from: *const u8, bytes: usize) -> Result<u64, Fault> {
        if !self.walled() {
            return if bytes > SLOT_BYTES { Err(Fault::TooLarge) } else { Ok(from as u64) };
        }
        let place = self.reserve(bytes)?;
        // SAFETY: the caller vouches for `from`, and the place has just been reserved.
        unsafe { self.write(place, from, bytes)? };
        Ok(place)
    }
}

impl Drop for Outbox<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.recall();
        if self.taken_bytes != 0 {
            *self.used_bytes() -= self.taken_bytes;
        }
    }
}

/// The callee's side of one call.
pub struct Inbox<'edge> {
    edge: &'edge Edge,
}

impl<'edge> Inbox<'edge> {
    /// # Safety
    ///
    /// If `edge` is walled, its callee's area must be valid for the running thread. If it is not,
    /// every place read through this inbox must come from an [`Outbox`] whose call is under way.
    #[inline(always)]
    pub unsafe fn new(edge: &'edge Edge) -> Self {
        Self { edge }
    }

    #[inline(always)]
    pub(crate) fn edge(&self) -> &'edge Edge {
        self.edge
    }

    #[inline(always)]
    pub fn caller(&self) -> Caller {
        Caller::of_compartment(self.edge.caller)
    }

    #[inline(always)]
    pub(crate) fn walled(&self) -> bool {
        self.edge.walled != 0
    }

    /// Says that `bytes` from `start`, which [`Self::locate`] gave, now hold part of the answer.
    #[inline(always)]
    pub(crate) fn changed(&self, start: *const u8, bytes: usize) {
        if !self.edge.ledgers.is_null() {
            note(self.edge, start as u64 - slot(self.edge.callee_exchange) as u64, bytes);
        }
    }

    /// The address of `bytes` at a place that the caller named. Across a wall it is proved to lie in
    /// this thread's slot. It may be unaligned, and the caller may rewrite it whenever it next runs.
    #[inline(always)]
    pub(crate) fn locate(&self, place: u64, bytes: usize) -> Result<*mut u8, Fault> {
        if !self.walled() {
            return Ok(place as *mut u8);
        }
        match (place as usize).checked_add(bytes) {
            Some(end) if end <= SLOT_BYTES => {
                Ok(slot(self.edge.callee_exchange).wrapping_add(place as usize))
            }
            _ => Err(Fault::Invalid),
        }
    }
}
