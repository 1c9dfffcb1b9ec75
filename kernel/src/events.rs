//! Events from the machine, which reach compartments as doorbells.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::bell;

use crate::chain::Set;
use crate::platform::{Machine, Platform};
use crate::traps::Event;
use crate::watchdog::{self, Verdict};
use crate::{clock, compartment, faults, peers, plan, report, restart, spaces, traps};

const SIGTERM: u8 = 15;

/// The machine's bells that a thread in another VM may be waiting for.
const PASSED_ON: u64 = bell::CONSOLE_INPUT | bell::NET_DEVICE | bell::TERMINATE;

pub fn ring(bells: u64) {
    Machine::public().pending_bells.fetch_or(bells, Relaxed);
}

/// The host asks the application to stop. One that cannot take signals just stops.
pub fn terminate() {
    let app = compartment(plan().app.compartment);
    if plan().vm != 0 || plan().supervised == 0 && !app.rights.contains(abi::call::Rights::SIGNALS)
    {
        report::exit(app, 128 + SIGTERM, true);
    }
    ring(bell::TERMINATE);
}

/// Crashes whatever the watchdog finds due, and returns for how long nothing more can be. A crash
/// of one that may be `running` is returned instead, as the thread cannot then go on.
pub fn patrol(now_ns: u64, running: impl Fn() -> Set) -> Result<u64, Event> {
    loop {
        let pause_ends_ns = restart::end_pauses(now_ns);
        match watchdog::check(now_ns) {
            Verdict::Quiet { for_ns } if pause_ends_ns == u64::MAX => return Ok(for_ns),
            Verdict::Quiet { for_ns } => return Ok(for_ns.min(pause_ends_ns - now_ns)),
            Verdict::Crash(target, event) if running().contains(target) => {
                return Err(event);
            }
            Verdict::Crash(target, event) => faults::faulted_elsewhere(target, event),
        }
    }
}

/// For how long the machine may idle from `now_ns`.
pub fn timeout_ns(now_ns: u64, deadline_ns: u64) -> u64 {
    clock::refine(now_ns);
    if deadline_ns == u64::MAX { u64::MAX } else { deadline_ns.saturating_sub(now_ns) }
}

/// Takes the bells that have rung, after idling until one does or until `deadline_ns`. Of those that
/// other VMs ring, only the `awaited` end the idling.
pub fn wait(deadline_ns: u64, awaited: u64) -> u64 {
    let public = Machine::public();
    let before_ns = clock::now_ns();
    let mut timeout_ns = timeout_ns(before_ns, deadline_ns);
    watchdog::note_yield();
    if watchdog::armed() {
        timeout_ns = timeout_ns.min(patrol(before_ns, Set::default).unwrap_or(0));
    }
    if public.pending_bells.load(Relaxed) == 0 && timeout_ns != 0 {
        spaces::leave_if_unused();
        crate::event_log::drain();
        let limit_ns = (timeout_ns != u64::MAX).then_some(timeout_ns);
        if peers::any() {
            peers::idle(awaited, limit_ns)
        } else {
            Machine::wait(limit_ns)
        }
        let idle_ns = clock::now_ns() - before_ns;
        public.idle_ns.fetch_add(idle_ns, Relaxed);
        watchdog::advance(idle_ns.min(timeout_ns));
        watchdog::note_yield();
    }
    traps::begin_slice();
    let bells = public.pending_bells.swap(0, Relaxed);
    if !peers::any() {
        return bells;
    }
    peers::announce(bells & PASSED_ON);
    bells | peers::take_bells()
}
