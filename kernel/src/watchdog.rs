//! Crashes that the clock brings about: calls that overrun `call-timeout`, and injected faults.
//!
//! Calls are timed by a watch that advances only with ticks and idling, so a machine that the host
//! has stopped for a while blames nobody.

use core::num::NonZeroU64;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use abi::boot::Setting;
use abi::layout::MAX_COMPARTMENTS;
use abi::plan::Compartment;

use crate::platform::{Machine, Platform};
use crate::traps::Event;
use crate::{clock, plan, report, settings, threads};

/// How many times calls are looked at within the shortest timeout.
const SCANS_PER_TIMEOUT: u64 = 4;

/// Whether the image has anything for this module, or for a restart's pause, to do.
static ARMED: AtomicBool = AtomicBool::new(false);

/// On the watch.
static SCAN_INTERVAL_NS: AtomicU64 = AtomicU64::new(u64::MAX);
static NEXT_SCAN_NS: AtomicU64 = AtomicU64::new(u64::MAX);
static LAST_YIELD_NS: AtomicU64 = AtomicU64::new(0);

/// For each compartment, on the monotonic clock.
static INJECT_INTERVAL_NS: [AtomicU64; MAX_COMPARTMENTS] =
    [const { AtomicU64::new(0) }; MAX_COMPARTMENTS];
static INJECT_DUE_NS: [AtomicU64; MAX_COMPARTMENTS] =
    [const { AtomicU64::new(u64::MAX) }; MAX_COMPARTMENTS];

pub fn start() {
    for request in (0..).map_while(|index| settings::get(Setting::InjectFault, index)) {
        let parsed = str::from_utf8(request).ok().and_then(|request| {
            let (name, interval_ns) = request.split_once(':')?;
            let target =
                plan().compartments.iter().find(|compartment| compartment.name.as_str() == name)?;
            Some((target.index as usize, interval_ns.parse::<NonZeroU64>().ok()?.get()))
        });
        let Some((index, interval_ns)) = parsed else {
            report::refuse(format_args!("cannot inject the fault `{}`", report::Text(request)))
        };
        INJECT_INTERVAL_NS[index].store(interval_ns, Relaxed);
        INJECT_DUE_NS[index].store(clock::now_ns().saturating_add(interval_ns), Relaxed);
        ARMED.store(true, Relaxed);
    }
    let timeouts = plan().compartments.iter().map(|compartment| compartment.call_timeout_ns);
    if let Some(shortest_ns) = timeouts.filter(|&timeout_ns| timeout_ns != 0).min() {
        SCAN_INTERVAL_NS.store(shortest_ns / SCANS_PER_TIMEOUT, Relaxed);
        NEXT_SCAN_NS.store(0, Relaxed);
        ARMED.store(true, Relaxed);
    }
    ARMED.fetch_or(plan().compartments.iter().any(Compartment::restartable), Relaxed);
}

/// Counts the interval to the next injected fault from `up_ns`, when `restarted` runs again.
/// Otherwise one slow restart would shorten the next run, and its pause the one after, for good.
pub fn note_restart(restarted: &Compartment, up_ns: u64) {
    let index = restarted.index as usize;
    if let interval_ns @ 1.. = INJECT_INTERVAL_NS[index].load(Relaxed) {
        INJECT_DUE_NS[index].store(up_ns.saturating_add(interval_ns), Relaxed);
    }
}

/// Has [`check`] called from now on.
#[cfg(feature = "qemu")]
pub fn arm() {
    ARMED.store(true, Relaxed);
}

pub fn armed() -> bool {
    ARMED.load(Relaxed)
}

fn watch_ns() -> u64 {
    Machine::public().watch_ns.load(Relaxed)
}

pub fn advance(elapsed_ns: u64) {
    Machine::public().watch_ns.fetch_add(elapsed_ns, Relaxed);
}

/// The scheduler has had its say, so the running thread is not keeping the CPU from others.
pub fn note_yield() {
    LAST_YIELD_NS.store(watch_ns(), Relaxed);
}

pub enum Verdict {
    Crash(&'static Compartment, Event),
    /// Nothing can be due sooner than this, unless a compartment runs first.
    Quiet {
        for_ns: u64,
    },
}

pub fn check(now_ns: u64) -> Verdict {
    if let Some((driver, blocked)) = crate::dma::take_fault() {
        return Verdict::Crash(driver, Event::Dma { compartment: driver.index, blocked });
    }
    let mut for_ns = u64::MAX;
    for target in plan().compartments.iter() {
        let (due, interval) =
            (&INJECT_DUE_NS[target.index as usize], &INJECT_INTERVAL_NS[target.index as usize]);
        match due.load(Relaxed) {
            u64::MAX => {}
            due_ns if due_ns > now_ns => for_ns = for_ns.min(due_ns - now_ns),
            _ => {
                due.store(now_ns.saturating_add(interval.load(Relaxed)), Relaxed);
                return Verdict::Crash(target, Event::Injected { compartment: target.index });
            }
        }
    }

    let (watch_ns, interval_ns) = (watch_ns(), SCAN_INTERVAL_NS.load(Relaxed));
    if watch_ns >= NEXT_SCAN_NS.load(Relaxed) {
        NEXT_SCAN_NS.store(watch_ns + interval_ns, Relaxed);
        match Machine::with_all_keys(|| scan(watch_ns)) {
            Err((late, thread)) => {
                return Verdict::Crash(late, Event::Overrun { compartment: late.index, thread });
            }
            Ok(true) => {}
            Ok(false) => return Verdict::Quiet { for_ns },
        }
    }
    let to_scan_ns = NEXT_SCAN_NS.load(Relaxed);
    Verdict::Quiet {
        for_ns: if to_scan_ns == u64::MAX { for_ns } else { for_ns.min(to_scan_ns - watch_ns) },
    }
}

/// Whether any timed call is under way, or else the compartment that has overrun, and its thread.
fn scan(watch_ns: u64) -> Result<bool, (&'static Compartment, usize)> {
    let late = |callee: &Compartment, since_ns: u64| {
        callee.call_timeout_ns != 0 && watch_ns.saturating_sub(since_ns) > callee.call_timeout_ns
    };
    let (mut under_way, mut overrun) = (false, None);
    threads::each_origin(|origin| {
        // A compartment's own thread makes no call that could overrun, but it can keep the CPU.
        let is_app = plan().vm == 0 && origin.base.index == plan().app.compartment;
        let own = origin.thread == threads::current() && !is_app;
        if own
            && !origin.severed.contains(origin.base)
            && late(origin.base, LAST_YIELD_NS.load(Relaxed))
        {
            overrun = Some((origin.base, origin.thread));
        }
        // A call to a compartment that has been restarted is only finishing further on.
        let calls = origin.calls().filter(|call| !origin.severed.contains(call.callee()));
        for call in calls.filter(|call| call.callee().call_timeout_ns != 0) {
            under_way = true;
            // The innermost is kept, since it may be what holds up the others.
            if late(call.callee(), call.started_ns()) {
                overrun = Some((call.callee(), origin.thread));
            }
        }
    });
    overrun.map_or(Ok(under_way), Err)
}
