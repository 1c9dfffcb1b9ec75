//! Starts a compartment afresh after a fault, and sends its threads back to their callers.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use abi::backoff::{self, HEALTHY_NS};
use abi::call::{Rights, bell};
use abi::context::Trap;
use abi::layout::{MAX_COMPARTMENTS, SMALL_POOL_BYTES};
use abi::plan::{Compartment, HeapUsage, NONE};
use spin::{Mutex, Once};

use crate::cpu::Controls;
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::{clock, compartment, events, memory, plan, report, stacks, threads};

#[derive(Clone, Copy)]
struct History {
    /// Restarts in a row with no healthy run between them.
    streak: u64,
    /// When the latest pause ends.
    up_ns: u64,
}

static HISTORY: Mutex<[History; MAX_COMPARTMENTS]> =
    Mutex::new([History { streak: 0, up_ns: 0 }; MAX_COMPARTMENTS]);

/// Each restartable compartment's initialised statics, as they were before it first ran.
static PRISTINE: Once<Vec<Vec<u8>>> = Once::new();

/// The statics of a compartment that is not running. Needs all keys.
fn statics<'a>(compartment: &Compartment) -> &'a mut [u8] {
    // SAFETY: the region is mapped and writable, and the monitor keeps nothing in it.
    unsafe {
        core::slice::from_raw_parts_mut(
            compartment.statics.start as *mut u8,
            compartment.statics.bytes() as usize,
        )
    }
}

pub fn prepare() {
    let keep = |compartment: &Compartment| {
        let bytes = if compartment.restartable() {
            compartment.data_end - compartment.statics.start
        } else {
            0
        };
        let mut copy = Vec::new();
        if copy.try_reserve_exact(bytes as usize).is_err() {
            let name = compartment.name.as_str();
            report::refuse(format_args!(
                "there is no room to keep {name}'s {bytes} bytes of initialised statics"
            ));
        }
        copy.extend_from_slice(&statics(compartment)[..bytes as usize]);
        copy
    };
    PRISTINE
        .call_once(|| Machine::with_all_keys(|| plan().compartments.iter().map(keep).collect()));
}

/// Counts a crash of something that began at `began_ns`. False if that is one too many in a row.
pub fn allowed(crashed: &Compartment, began_ns: u64) -> bool {
    let history = &mut HISTORY.lock()[crashed.index as usize];
    history.streak = if began_ns >= history.up_ns + HEALTHY_NS { 1 } else { history.streak + 1 };
    history.streak <= crashed.max_restarts
}

/// Resets everything that `crashed` had. Its threads find out when they next come back to it.
pub fn reset(crashed: &'static Compartment) {
    let (public, index) = (Machine::public(), crashed.index as usize);
    // The device first, so that nothing is written to memory that has been cleared.
    if crashed.rights.contains(Rights::NET_DEVICE) {
        Machine::reset_network();
    }
    crate::windows::reset(crashed);
    Machine::with_all_keys(|| {
        threads::evict(crashed);
        crate::hardening::reset(crashed);
        let pristine = &PRISTINE.get().expect("the monitor has started")[index];
        let (data, zeroed) = statics(crashed).split_at_mut(pristine.len());
        data.copy_from_slice(pristine);
        zeroed.fill(0);
        // SAFETY: both lie in memory of the compartment's that is mapped and writable.
        unsafe {
            crashed.heap_usage.cast_mut().write(HeapUsage::default());
            if crashed.rights.contains(Rights::PACKETS) {
                let pool = plan().packets;
                // Writing the large buffers would take memory for those that were never used.
                let large = pool.start + SMALL_POOL_BYTES as u64..pool.end;
                let is_gone = !large.is_empty() && Machine::discard(large.clone()).is_ok();
                let end = if is_gone { large.start } else { pool.end };
                (pool.start as *mut u8).write_bytes(0, (end - pool.start) as usize);
            }
        }
    });
    memory::release_heap(crashed);
    crate::protected::reset(crashed);
    // Only its own, since a tick may have stopped another's trampoline with an old one loaded.
    crate::draw_secrets(|owner| owner == crashed.name.as_str());
    public.restarts[index].fetch_add(1, Relaxed);
    public.restarts_anywhere.fetch_add(1, Relaxed);

    let history = &mut HISTORY.lock()[index];
    let pause_ns = backoff::pause_ns(history.streak);
    history.up_ns = clock::now_ns() + pause_ns;
    crate::watchdog::note_restart(crashed, history.up_ns);
    public.paused[index].store(pause_ns, Relaxed);
    // A pause ends with the same bell, so that callers know to try again.
    events::ring(bell::RESTARTED);
}

/// Ends the pauses that are over, and returns when the next one will be.
pub fn end_pauses(now_ns: u64) -> u64 {
    let mut next_ns = u64::MAX;
    for (index, paused) in Machine::public().paused[..plan().compartments.len()].iter().enumerate()
    {
        if paused.load(Relaxed) == 0 {
            continue;
        }
        let up_ns = HISTORY.lock()[index].up_ns;
        if up_ns <= now_ns {
            paused.store(0, Relaxed);
            events::ring(bell::RESTARTED);
        } else {
            next_ns = next_ns.min(up_ns);
        }
    }
    next_ns
}

/// The way on for the running thread, which has come back to a compartment that has been reset.
pub fn unwind(crashed: &'static Compartment) -> Option<Exit> {
    Controls::DEFAULT.load();
    crate::cpu::scrub();
    // The crashed compartment will not close the calls back that it had open.
    threads::with_callbacks(|counts| counts.forget(crashed));
    Machine::with_all_keys(|| stacks::reclaim_exchange(crashed, threads::current(), false));
    let (call, base) = threads::with_origin(|origin| {
        (Machine::with_all_keys(|| origin.unwind(crashed)), origin.base)
    });
    if let Some(call) = call {
        // The trampoline takes the stack pointer, and all else, from the caller's own frame.
        let frame = CallFrame { rip: call.crossing.failed, ..CallFrame::default() };
        return Some(Exit::Compartment {
            compartment: compartment(call.crossing.caller),
            frame,
            words: [0; 3],
        });
    }
    let scheduler = &plan().scheduler;
    let up_ns = HISTORY.lock()[base.index as usize].up_ns;
    (base.restartable() && scheduler.compartment != NONE)
        .then(|| threads::start_over(scheduler, [Trap::Orphaned as u64, up_ns]).ok())?
}
