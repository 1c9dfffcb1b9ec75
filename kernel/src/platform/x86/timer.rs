//! The one timer, shared between time slices and idling.
//!
//! Setting it leaves the guest, and a busy server idles between any two requests. So a tick that
//! is under way is left to run out when the machine idles, and is replaced only then.

use core::arch::asm;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::clock::now_ns;
use crate::platform::{TICK_NS, board};

/// Whether the timer is running, with at most [`TICK_NS`] to go.
static TICKING: AtomicBool = AtomicBool::new(false);
static DEVICE_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn start_tick() {
    start(TICK_NS);
}

/// Records that the timer ran out while the machine idled.
pub fn note_expiry() {
    TICKING.store(false, Relaxed);
}

pub fn note_device() {
    DEVICE_INTERRUPTED.store(true, Relaxed);
}

/// Halts until a device interrupts or the time is up. It may return early.
pub fn idle(timeout_ns: Option<u64>) {
    let deadline_ns = timeout_ns.map(|timeout_ns| now_ns().saturating_add(timeout_ns));
    DEVICE_INTERRUPTED.store(false, Relaxed);
    if TICKING.load(Relaxed) && timeout_ns.is_none_or(|timeout_ns| timeout_ns > TICK_NS) {
        halt();
    }
    if !DEVICE_INTERRUPTED.load(Relaxed) {
        if let Some(deadline_ns) = deadline_ns {
            start(deadline_ns.saturating_sub(now_ns()));
        }
        halt();
    }
    if !TICKING.load(Relaxed) {
        start_tick();
    }
}

fn start(delay_ns: u64) {
    TICKING.store(delay_ns <= TICK_NS, Relaxed);
    board::start_timer(delay_ns);
}

/// Where ring 0 goes on after an interrupt at `rip`.
///
/// STI holds interrupts off until HLT has begun, unless something that comes between them, such as
/// an emulated hypervisor, loses track of that. The machine would then halt after its wake-up.
pub fn past_halt(rip: u64) -> u64 {
    const HLT: u8 = 0xf4;
    // SAFETY: ring 0 is interrupted only in `halt`, and the monitor can read its own code.
    rip + u64::from(unsafe { (rip as *const u8).read() } == HLT)
}

fn halt() {
    // SAFETY: the handlers that run in between keep every register. They may change memory and use
    // the stack, both of which this declares by having no options.
    unsafe { asm!("sti", "hlt", "cli") };
}
