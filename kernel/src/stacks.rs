//! The memory that each thread has in every compartment: a stack, and slots of exchange space.

use core::ops::Range;

use abi::call::{Error, Protection};
use abi::layout::{EXCHANGE_SLOT_BYTES, PAGE_BYTES};
use abi::plan::{Compartment, Edge, RegionKind, Stacks};
use zerocopy::IntoBytes;

use crate::memory::READ_WRITE;
use crate::platform::{Machine, Platform};
use crate::{hardening, plan};

/// Where compiled code looks for the stack protector's canary, from the thread pointer.
const CANARY_OFFSET: usize = 0x28;

pub fn of(compartment: &Compartment) -> &'static Stacks {
    &plan().stacks[compartment.stacks as usize]
}

/// Those, and the second stacks that `safestack` adds.
pub fn all_of(compartment: &Compartment) -> impl Iterator<Item = &'static Stacks> {
    [of(compartment)].into_iter().chain(hardening::unsafe_stacks(compartment))
}

/// The stack pointer at which `thread` next enters `stacks`. Needs all keys.
pub fn top(stacks: &Stacks, thread: usize) -> u64 {
    // SAFETY: the plan gives each set of stacks a word per thread, and no compartment is running.
    unsafe { stacks.tops.add(thread).read() }
}

/// Needs all keys.
pub fn replace_top(stacks: &Stacks, thread: usize, top: u64) -> u64 {
    // SAFETY: as in `top`.
    unsafe { stacks.tops.add(thread).replace(top) }
}

/// The first stack pointer of a thread. The word there is zero, which no return can match.
pub fn first_top(stacks: &Stacks, thread: usize) -> u64 {
    tls_start(stacks, thread) / 16 * 16 - 16
}

pub fn fs_base(stacks: &Stacks, thread: usize) -> u64 {
    if stacks.tls == 0 { 0 } else { stacks.thread_pointer(thread) }
}

/// Thread-local variables end at the thread pointer (the ELF TLS ABI's variant II).
fn tls_start(stacks: &Stacks, thread: usize) -> u64 {
    let app = &plan().app;
    stacks.thread_pointer(thread)
        - if stacks.tls == 0 { 0 } else { app.tls_bytes.next_multiple_of(app.tls_align) }
}

/// A thread's slot in an exchange area.
pub fn exchange_slot(area: u64, thread: usize) -> Range<u64> {
    let start = area + thread as u64 * EXCHANGE_SLOT_BYTES;
    start..start + EXCHANGE_SLOT_BYTES
}

fn walled_edges() -> impl Iterator<Item = &'static Edge> {
    plan().edges.iter().filter(|edge| edge.walled != 0)
}

/// Readies a stack that is all zeros. Needs all keys.
fn begin(stacks: &Stacks, thread: usize) {
    replace_top(stacks, thread, first_top(stacks, thread));
    hardening::clear_stack(stacks, thread);
    if stacks.tls == 0 {
        return;
    }
    let (pointer, image) = (stacks.thread_pointer(thread), plan().app.tls_image);
    let mut canary = 0u64;
    Machine::entropy(canary.as_mut_bytes());
    // SAFETY: all of it lies at the top of a stack that is mapped.
    unsafe {
        (tls_start(stacks, thread) as *mut u8)
            .copy_from_nonoverlapping(image.start as *const u8, image.bytes() as usize);
        (pointer as *mut u64).write(pointer);
        (pointer as *mut u64).byte_add(CANARY_OFFSET).write(canary);
    }
}

fn map_all(thread: usize, protection: Protection) -> Result<(), Error> {
    crate::windows::end_thread(thread);
    for stacks in plan().stacks.iter() {
        Machine::map(stacks.of(thread), protection, stacks.key)?;
    }
    let mut areas = plan().regions.iter().filter(|region| region.kind == RegionKind::Exchange);
    areas.try_for_each(|area| {
        Machine::map(exchange_slot(area.span.start, thread), protection, area.key)
    })
}

/// Gives a thread all of its memory afresh.
pub fn open(thread: usize) -> Result<(), Error> {
    map_all(thread, READ_WRITE)?;
    Machine::with_all_keys(|| {
        plan().stacks.iter().for_each(|stacks| begin(stacks, thread));
        // SAFETY: the plan gives each walled edge a counter per thread.
        walled_edges().for_each(|edge| unsafe { edge.exchange_used.add(thread).write(0) });
    });
    Ok(())
}

pub fn close(thread: usize) -> Result<(), Error> {
    map_all(thread, Protection::empty())
}

/// Empties a thread's stack in a compartment that has crashed. Needs all keys.
pub fn wipe(crashed: &Compartment, thread: usize) {
    for stacks in all_of(crashed) {
        Machine::discard(stacks.of(thread)).expect("a stack that is mapped can be emptied");
        begin(stacks, thread);
    }
}

/// Empties a thread's exchange space on the edges of a compartment that has crashed, but for what
/// another compartment is using. With `called_onward`, that includes what the crashed one sent.
/// Needs all keys.
pub fn reclaim_exchange(crashed: &Compartment, thread: usize, called_onward: bool) {
    for edge in walled_edges().filter(|edge| [edge.caller, edge.callee].contains(&crashed.index)) {
        // SAFETY: the plan gives each walled edge a counter per thread.
        let used = unsafe { &mut *edge.exchange_used.add(thread) };
        let ours = edge.caller == crashed.index;
        let kept_bytes = if ours && !called_onward { 0 } else { u64::from(*used) };
        if ours {
            *used = 0;
        }
        for slot in
            [edge.caller_exchange, edge.callee_exchange].map(|area| exchange_slot(area, thread))
        {
            let rest = slot.start + kept_bytes.next_multiple_of(PAGE_BYTES)..slot.end;
            if !rest.is_empty() {
                Machine::discard(rest).expect("exchange space that is mapped can be emptied");
            }
        }
    }
}
