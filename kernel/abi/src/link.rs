//! The plan's tables for a system of several VMs: what each pair shares, and the calls between them.

use core::sync::atomic::AtomicU32;

use crate::layout::{ARENA_END, MAX_VMS, PACKET_COUNT, PAGE_BYTES};
use crate::plan::{Edge, Span, Table};

/// The size of the file or device that two VMs share. A [`Link`] uses the start of it.
pub const LINK_BYTES: u64 = 16 << 20;

/// The first page of a link, where the two monitors meet.
pub const DOORS_BYTES: u64 = PAGE_BYTES;

/// What one [`Channel`] takes of a link: a ring for calls and a ring for replies.
pub const CHANNEL_BYTES: u64 = 72 * PAGE_BYTES;

/// What each end of a channel keeps in its own memory.
pub const CHANNEL_STATE_BYTES: usize = 28 << 10;

/// The most threads that a compartment may have to serve other VMs, and so calls that block in it.
pub const MAX_WORKERS: usize = 256;

/// Where two VMs both see the memory that they share.
pub const fn link_address(first_vm: usize, second_vm: usize) -> u64 {
    let (low, high) =
        if first_vm < second_vm { (first_vm, second_vm) } else { (second_vm, first_vm) };
    ARENA_END + ((low * MAX_VMS + high) as u64) * (1 << 30)
}

/// The tie to one other VM. Every two VMs have one, and a plan lists its own in the order of its peers.
#[repr(C)]
pub struct Link {
    /// The peer's name and number. VM 0 holds the application.
    pub name: Table<u8>,
    pub vm: u64,
    /// The part that is in use. It is tiled by regions of [`crate::plan::RegionKind::Shared`].
    pub memory: Span,
    /// Not zero if this VM waits for the peer before it starts.
    pub needed: u64,
    /// The peer's `call-timeout`, or zero.
    pub timeout_ns: u64,
}

/// One end of the calls that one compartment makes to one component in another VM.
#[repr(C)]
pub struct Channel {
    /// Its exchange space is private to this end, and the other end's address in it is zero.
    pub edge: Edge,
    /// An index into the plan's links.
    pub link: u64,
    /// The address of its rings.
    pub memory: u64,
    /// The component's place in an order in which each comes after all that it depends on.
    pub rank: u64,
    /// Not zero if the component depends on `sched`.
    pub may_block: u64,
    /// At an end that passes packets, those that have been handed to the other end. Else null.
    pub packets: *const Leaving,
    /// [`CHANNEL_STATE_BYTES`] that start as zeros.
    pub state: u64,
    /// At the callee's end, the entry of each gate that the caller may name by its index.
    pub gates: Table<u64>,
}

/// What a trampoline tells the runtime of the gate that is being called.
#[repr(C)]
pub struct RemoteGate {
    pub channel: &'static Channel,
    pub index: u64,
}

/// What one compartment's copy of the runtime serves.
#[repr(C)]
pub struct Endpoint {
    pub inbound: Table<&'static Channel>,
    /// Trampolines to the runtimes of other compartments of this VM, which may have calls to serve
    /// while this one waits.
    pub neighbours: Table<u64>,
}

/// How many separate parts of its slot a call can list. Later ones widen the last.
pub const LEDGER_PARTS: usize = 7;

/// The parts of a thread's exchange slot that have yet to be sent to the other VM.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Ledger {
    count: u64,
    parts: [[u32; 2]; LEDGER_PARTS],
}

impl Ledger {
    /// Parts this close together are sent as one.
    const GAP_BYTES: u32 = 64;

    pub fn note(&mut self, start: u32, end: u32) {
        let count = (self.count as usize).min(LEDGER_PARTS);
        match self.parts[..count].last_mut() {
            Some([first, last])
                if count == LEDGER_PARTS || (*first..=*last + Self::GAP_BYTES).contains(&start) =>
            {
                (*first, *last) = (start.min(*first), end.max(*last));
            }
            _ => (self.parts[count], self.count) = ([start, end], count as u64 + 1),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The start and the end of each part.
    pub fn parts(&self) -> &[[u32; 2]] {
        &self.parts[..(self.count as usize).min(LEDGER_PARTS)]
    }
}

/// Packets that have been handed to another VM, and whose bytes have yet to follow.
#[repr(C)]
pub struct Leaving {
    pub count: AtomicU32,
    /// A buffer's index in the low half, and the bytes of its header and frame in the high half.
    pub packets: [AtomicU32; PACKET_COUNT],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_joins_neighbours_and_never_loses_a_part() {
        let mut ledger = Ledger::default();
        [[0, 10], [64, 70], [4096, 4100]]
            .into_iter()
            .for_each(|[start, end]| ledger.note(start, end));
        assert_eq!(ledger.parts(), [[0, 70], [4096, 4100]]);

        (2..20).for_each(|page| ledger.note(page * 4096, page * 4096 + 1));
        ledger.note(1000, 1001);
        assert_eq!(ledger.parts().len(), LEDGER_PARTS);
        assert_eq!(ledger.parts().last(), Some(&[1000, 19 * 4096 + 1]));
    }
}
