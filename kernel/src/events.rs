//! Events from the machine, which reach compartments as doorbells.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::bell;

use crate::platform::{Machine, Platform};
use crate::{clock, compartment, plan, report};

const SIGTERM: u8 = 15;

pub fn ring(bells: u64) {
    Machine::public().pending_bells.fetch_or(bells, Relaxed);
}

/// The host asks the application to stop. One that cannot take signals just stops.
pub fn terminate() {
    if plan().supervised == 0 {
        report::exit(compartment(plan().app.compartment), 128 + SIGTERM, true);
    }
    ring(bell::TERMINATE);
}

/// Takes the bells that have rung, after idling until one does or until `deadline_ns`.
pub fn wait(deadline_ns: u64) -> u64 {
    let public = Machine::public();
    let before_ns = clock::now_ns();
    clock::refine(before_ns);
    if public.pending_bells.load(Relaxed) == 0 && deadline_ns > before_ns {
        Machine::wait((deadline_ns != u64::MAX).then(|| deadline_ns - before_ns));
        public.idle_ns.fetch_add(clock::now_ns() - before_ns, Relaxed);
    }
    public.slice_over.store(0, Relaxed);
    public.pending_bells.swap(0, Relaxed)
}
