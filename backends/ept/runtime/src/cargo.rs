//! Carries what a call or a reply has besides its words: parts of exchange space, and packets.

use core::slice;
use core::sync::atomic::Ordering::Relaxed;

use abi::layout::{EXCHANGE_SLOT_BYTES, PACKET_BYTES, PACKET_COUNT};
use abi::link::{Channel, Leaving, Ledger};
use ring::{Message, Ring};

use crate::end::End;
use crate::plan;
use crate::protocol::Body;
use crate::wait::{Lost, Waiter};

/// A thread's slot at this end. The other end's area is zero.
fn slot(channel: &Channel, thread: usize) -> *mut u8 {
    let area = channel.edge.caller_exchange | channel.edge.callee_exchange;
    (area + thread as u64 * EXCHANGE_SLOT_BYTES) as *mut u8
}

fn packet(index: usize) -> *mut u8 {
    (plan().packets.start as usize + index * PACKET_BYTES) as *mut u8
}

#[inline(always)]
fn ledger(channel: &Channel) -> *mut Ledger {
    channel.edge.ledgers.wrapping_add(monitor::thread::current())
}

#[inline(always)]
fn leaving(channel: &Channel) -> Option<&Leaving> {
    // SAFETY: the build points it at the compartment's own list, or at nothing.
    unsafe { channel.packets.as_ref() }
}

/// Whether the running thread has anything to send ahead of its next call or reply.
#[inline(always)]
pub fn is_waiting(channel: &Channel) -> bool {
    // SAFETY: the build gives each thread a ledger, which no other thread uses.
    let written = !unsafe { &*ledger(channel) }.is_empty();
    written || leaving(channel).is_some_and(|leaving| leaving.count.load(Relaxed) != 0)
}

/// Forgets what will never be sent.
#[cold]
pub fn discard(channel: &Channel) {
    // SAFETY: as in `is_waiting`.
    unsafe { ledger(channel).write(Ledger::default()) };
    if let Some(leaving) = leaving(channel) {
        leaving.count.store(0, Relaxed);
    }
}

/// Sends it all, as part of the call of the caller's `thread`.
pub fn send(waiter: &Waiter, thread: u16) -> Result<(), Lost> {
    let End { channel, .. } = waiter.end;
    let own_slot = slot(channel, monitor::thread::current());
    // SAFETY: as in `is_waiting`.
    for &[start, end] in unsafe { ledger(channel).replace(Ledger::default()) }.parts() {
        for place in (start..end).step_by(Ring::MAX_DATA_BYTES) {
            let bytes = Ring::MAX_DATA_BYTES.min((end - place) as usize);
            // SAFETY: gates note only parts of this thread's slot, which nothing else writes meanwhile.
            let data = unsafe { slice::from_raw_parts(own_slot.add(place as usize), bytes) };
            waiter.send(Body::Bytes { place: place.into() }, thread, data)?;
        }
    }
    let Some(leaving) = leaving(channel) else { return Ok(()) };
    // A call that is served during a wait for room may add to the list, and send it.
    while leaving.count.load(Relaxed) != 0 {
        waiter.until(|| {
            let Some(last) = leaving.count.load(Relaxed).checked_sub(1) else { return true };
            let noted = leaving.packets[last as usize].load(Relaxed);
            let (index, bytes) = (noted as u16, (noted >> 16) as usize);
            // SAFETY: gates note only buffers of the pool, once they have let go of them.
            let data = unsafe { slice::from_raw_parts(packet(index.into()), bytes) };
            let pushed = waiter.end.push(Body::Packet { index: index.into() }, thread, data);
            // SAFETY: each end of a channel has its edge's usage.
            unsafe { channel.edge.count_copy(if pushed { bytes } else { 0 }) };
            leaving.count.store(last + u32::from(!pushed), Relaxed);
            pushed
        })?;
    }
    Ok(())
}

/// Takes a message that is neither a call nor a reply. Its data is kept only if it is a packet that
/// this channel may carry, or lies within the first `open_bytes` of the slot of `thread`.
///
/// # Safety
///
/// Unless `open_bytes` is zero, the thread must exist, with that much of its slot waiting for data.
pub unsafe fn take(end: &End, message: &Message, thread: usize, open_bytes: u64) {
    let bytes = message.data_bytes();
    let start = match Body::decode(message.words).0 {
        _ if bytes == 0 => None,
        Body::Bytes { place } if place.saturating_add(bytes as u64) <= open_bytes => {
            Some(slot(end.channel, thread).wrapping_add(place as usize))
        }
        // As under protection keys, those that pass packets can change any of each other's.
        Body::Packet { index } if index < PACKET_COUNT as u64 && bytes <= PACKET_BYTES => {
            leaving(end.channel).map(|_| packet(index as usize))
        }
        _ => None,
    };
    // SAFETY: the range lies in the pool, or in a part of a slot that the caller vouches for.
    let room = start.map(|start| unsafe { slice::from_raw_parts_mut(start, bytes) });
    end.take(message, room.unwrap_or_default());
}
