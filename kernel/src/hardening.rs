//! Keeps the shadow of `asan` and the second stacks of `safestack` true to the memory that they serve.
//!
//! A compartment's shadow has the compartment's key. All other shadow is zero, and nobody writes it.

use core::ops::Range;

use abi::call::Protection;
use abi::hardening::{GRANULE_BYTES, Global, Hardened, Shadow, poison};
use abi::layout::{APP_SPACE, ARENA_END, MAX_THREADS, PAGE_BYTES};
use abi::plan::{Compartment, PUBLIC_KEY, Stacks};

use crate::memory::READ_WRITE;
use crate::platform::{Machine, Platform};
use crate::{compartment, plan, report, stacks, threads};

fn of(owner: &Compartment) -> Option<&'static Hardened> {
    plan().hardened.iter().find(|hardened| hardened.compartment == owner.index)
}

pub fn shadowed() -> impl Iterator<Item = &'static Hardened> {
    plan().hardened.iter().filter(|hardened| hardened.shadow.offset != 0)
}

pub fn unsafe_stacks(owner: &Compartment) -> Option<&'static Stacks> {
    plan().stacks.get(of(owner)?.unsafe_stacks as usize)
}

/// The pages of shadow for a region, which starts on a boundary that gives it pages of its own.
pub fn pages(shadow: Shadow, region: Range<u64>) -> Range<u64> {
    shadow.of(region.start) / PAGE_BYTES * PAGE_BYTES
        ..shadow.of(region.end).next_multiple_of(PAGE_BYTES)
}

/// What a compartment's checks cover, but for its stacks.
fn private(hardened: &Hardened) -> [Range<u64>; 3] {
    let owner = compartment(hardened.compartment);
    [hardened.constants.range(), owner.statics.range(), owner.heap.range()]
}

pub fn start() {
    let map = |range, protection, key| {
        if let Err(error) = Machine::map(range, protection, key) {
            report::refuse(format_args!("cannot reserve the shadow for asan: {error:?}"));
        }
    };
    for hardened in shadowed() {
        map(pages(hardened.shadow, 0..ARENA_END), Protection::READ, PUBLIC_KEY);
    }
    for hardened in shadowed() {
        let own = stacks::of(compartment(hardened.compartment));
        let stacks = own.base..own.of(MAX_THREADS - 1).end;
        let app_space = (hardened.shadow == Shadow::OF_C_PROGRAM).then_some(APP_SPACE);
        for region in private(hardened).into_iter().chain([stacks]).chain(app_space) {
            map(pages(hardened.shadow, region), READ_WRITE, hardened.key);
        }
        Machine::with_all_keys(|| poison_globals(hardened));
    }
}

/// Needs all keys. `range` must be whole granules of memory whose shadow is writable.
fn fill(shadow: Shadow, range: Range<u64>, value: u8) {
    let bytes = (range.end - range.start) / GRANULE_BYTES;
    // SAFETY: the shadow is mapped from boot, and the monitor keeps nothing in it.
    unsafe { (shadow.of(range.start) as *mut u8).write_bytes(value, bytes as usize) };
}

/// Needs all keys.
fn poison_globals(hardened: &Hardened) {
    let (first, bytes) =
        (hardened.globals.start as *const Global, hardened.globals.bytes() as usize);
    // SAFETY: the linker gathers these among the compartment's constants, and any words are one.
    for global in unsafe { core::slice::from_raw_parts(first, bytes / size_of::<Global>()) } {
        let end = global.address.saturating_add(global.bytes_with_redzone);
        let holds = |region: &Range<u64>| region.start <= global.address && end <= region.end;
        if global.bytes >= global.bytes_with_redzone || !private(hardened).iter().any(holds) {
            continue;
        }
        let (used_end, partial) = (global.address + global.bytes, global.bytes % GRANULE_BYTES);
        let first = used_end - partial;
        fill(hardened.shadow, first..end, poison::GLOBAL);
        if partial != 0 {
            fill(hardened.shadow, first..first + GRANULE_BYTES, partial as u8);
        }
    }
}

/// Makes whole pages usable again, and frees what it can of their shadow. Needs all keys.
fn clear(shadow: Shadow, range: Range<u64>) {
    const PER_PAGE_BYTES: u64 = GRANULE_BYTES * PAGE_BYTES;
    let inner_start = range.start.next_multiple_of(PER_PAGE_BYTES).min(range.end);
    let inner_end = (range.end / PER_PAGE_BYTES * PER_PAGE_BYTES).max(inner_start);
    fill(shadow, range.start..inner_start, 0);
    fill(shadow, inner_end..range.end, 0);
    if inner_start < inner_end {
        Machine::discard(pages(shadow, inner_start..inner_end))
            .expect("shadow that is mapped can be emptied");
    }
}

/// Forgets the redzones in pages of the application's that have been mapped afresh or unmapped.
pub fn clear_app_range(range: Range<u64>) {
    if shadowed().any(|hardened| hardened.shadow == Shadow::OF_C_PROGRAM) {
        Machine::with_all_keys(|| clear(Shadow::OF_C_PROGRAM, range));
    }
}

/// Forgets the redzones on a stack that has been emptied. Needs all keys.
pub fn clear_stack(emptied: &Stacks, thread: usize) {
    let runs_there =
        |it: &&Hardened| core::ptr::eq(stacks::of(compartment(it.compartment)), emptied);
    if let Some(hardened) = shadowed().find(runs_there) {
        clear(hardened.shadow, emptied.of(thread));
    }
}

/// Puts the shadow of a crashed compartment's statics and heap back as it was at boot. Needs all keys.
pub fn reset(crashed: &Compartment) {
    let Some(hardened) = shadowed().find(|it| it.compartment == crashed.index) else { return };
    for region in private(hardened) {
        Machine::discard(pages(hardened.shadow, region))
            .expect("shadow that is mapped can be emptied");
    }
    poison_globals(hardened);
}

/// Tidies up after the frames above `rsp`, which a handler of traps leaves for good when it resumes
/// the application.
pub fn abandon_frames(handler: &Compartment, rsp: u64) {
    let (Some(hardened), thread) = (of(handler), threads::current()) else { return };
    Machine::with_all_keys(|| {
        if let Some(second) = unsafe_stacks(handler) {
            stacks::replace_top(second, thread, stacks::first_top(second, thread));
        }
        if hardened.shadow.offset != 0 {
            // The compartment chose both ends.
            let (own, stack) = (stacks::of(handler), stacks::of(handler).of(thread));
            let [low, high] = [rsp, stacks::top(own, thread)]
                .map(|end| end.clamp(stack.start, stack.end) / GRANULE_BYTES * GRANULE_BYTES);
            fill(hardened.shadow, low..high.max(low), 0);
        }
    });
}
