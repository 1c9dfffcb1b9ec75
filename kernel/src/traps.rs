//! Decides what becomes of an interrupt or a fault: nothing, a trap for the application's handler,
//! or the end of the run.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::context::{Registers, Trap, VECTOR_BYTES};
use abi::hardening::Shadow;
use abi::layout::APP_SPACE;
use abi::plan::{MONITOR_KEY, NONE, Region, RegionKind};

use crate::chain::Set;
use crate::faults::Place;
use crate::platform::{Exit, Machine, Platform, TICK_NS};
use crate::stepping::{self, Outcome};
use crate::{calls, clock, compartment, events, faults, memory, plan, restart, threads, watchdog};

/// A process that this many ticks find outside its own code, with no call to the scheduler between
/// them, has made a loop there.
const MAX_TICKS_AWAY: u64 = 250;

static TICKS_AWAY: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// What stopped the code that was running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Tick,
    SystemCall,
    /// `key` is set when a protection key forbade the access.
    Memory {
        address: u64,
        access: Access,
        key: bool,
    },
    /// There is no memory to back a page.
    OutOfMemory {
        address: u64,
    },
    Protection,
    InvalidInstruction,
    DivideError,
    FloatingPoint,
    Breakpoint,
    /// A call has taken longer than `call-timeout`.
    Overrun {
        compartment: u64,
        thread: usize,
    },
    /// The IOMMU has stopped the device that `compartment` drives.
    Dma {
        compartment: u64,
        blocked: crate::dma::Blocked,
    },
    /// `--inject-fault` is due.
    Injected {
        compartment: u64,
    },
}

/// Whether this is the application at work in its own code. Where code is shared with no wall, only
/// the instruction's address tells the application from the components beside it.
pub fn in_app(pkru: u64, rip: u64) -> bool {
    let app = compartment(plan().app.compartment);
    let foreign = || memory::region_of(rip).is_some_and(|region| region.kind == RegionKind::Code);
    pkru == app.pkru && (app.code.contains(rip) || !foreign())
}

/// Whether `rip` is in code that changes keys, where PKRU may hold a value that is yet to be checked.
fn between_keys(rip: u64) -> bool {
    let monitor_code =
        |region: &Region| region.kind == RegionKind::Code && region.key == MONITOR_KEY;
    plan().gate_code.contains(rip) || memory::region_of(rip).is_some_and(monitor_code)
}

fn suspects() -> Set {
    threads::with_origin(|origin| Machine::with_all_keys(|| origin.suspects()))
}

/// Ends the running thread's time slice. This much is safe whatever the tick has interrupted.
pub fn count_tick() {
    Machine::public().slice_over.store(1, Relaxed);
    watchdog::advance(TICK_NS);
}

pub fn begin_slice() {
    Machine::public().slice_over.store(0, Relaxed);
    TICKS_AWAY.store(0, Relaxed);
}

/// Whether a process has kept the CPU by running code that is not its own, where it is not preempted.
fn is_hiding(pkru: u64) -> bool {
    let app = compartment(plan().app.compartment);
    app.switched != 0
        && pkru == app.pkru
        && app.links == 0
        && threads::is_expendable()
        && TICKS_AWAY.fetch_add(1, Relaxed) >= MAX_TICKS_AWAY
}

/// Handles a tick that interrupted a compartment. Returns the event to [`raise`], if it must stop.
pub fn tick(pkru: u64, rip: u64) -> Option<Event> {
    count_tick();
    let now_ns = clock::now_ns();
    clock::refine(now_ns);
    crate::event_log::drain_if_stale(now_ns);
    let running = || {
        if between_keys(rip) {
            suspects()
        } else {
            faults::running(pkru, rip).into_iter().collect()
        }
    };
    if watchdog::armed()
        && let Err(event) = events::patrol(now_ns, running)
    {
        return Some(event);
    }
    if in_app(pkru, rip) {
        return (plan().trap.compartment != NONE).then_some(Event::Tick);
    }
    is_hiding(pkru).then_some(Event::Protection)
}

/// The trap by which `posix` turns an event into a signal, unless the event is a wall's business.
fn as_trap(event: Event) -> Option<(Trap, u64)> {
    let own = |address| {
        let address = Shadow::described_by(address).unwrap_or(address);
        let app = &plan().app;
        let linked =
            [app.code, app.constants, app.statics].iter().any(|span| span.contains(address));
        linked || address < APP_SPACE.end || memory::region_of(address).is_none()
    };
    Some(match event {
        Event::Tick => (Trap::Tick, 0),
        _ if plan().supervised == 0 => return None,
        Event::Memory { address, .. } if own(address) => (Trap::Memory, address),
        Event::OutOfMemory { .. } if threads::is_expendable() => (Trap::OutOfMemory, 0),
        Event::Memory { .. }
        | Event::OutOfMemory { .. }
        | Event::Overrun { .. }
        | Event::Dma { .. }
        | Event::Injected { .. } => {
            return None;
        }
        Event::SystemCall => (Trap::SystemCall, 0),
        Event::Protection => (Trap::Protection, 0),
        Event::InvalidInstruction => (Trap::InvalidInstruction, 0),
        Event::DivideError => (Trap::DivideError, 0),
        Event::FloatingPoint => (Trap::FloatingPoint, 0),
        Event::Breakpoint => (Trap::Breakpoint, 0),
    })
}

/// Handles an event in a compartment that was running under `pkru`.
pub fn raise(
    event: Event,
    pkru: u64,
    registers: &Registers,
    save_vector: impl FnOnce(&mut [u8; VECTOR_BYTES]),
) -> Exit {
    let mut registers = *registers;
    let Registers { rip, rbp, .. } = registers;
    let app_pkru = compartment(plan().app.compartment).pkru;
    let pkru = if stepping::is_under_way() { app_pkru } else { pkru };
    let stepped = plan().supervised != 0 && pkru == app_pkru;
    let event = match stepped.then(|| stepping::advance(event, &mut registers)) {
        Some(Outcome::Resume { stepping }) => {
            return threads::step(&registers, save_vector, stepping);
        }
        Some(Outcome::Raise(event)) => event,
        None => event,
    };
    if let Some((trap, detail)) = as_trap(event).filter(|_| in_app(pkru, rip)) {
        return threads::trap(trap, detail, &registers, save_vector);
    }
    if let Some(exit) = returned_to_restarted(event, pkru, rip) {
        return exit;
    }
    let suspects = match event {
        Event::Overrun { compartment: index, .. } | Event::Injected { compartment: index } => {
            Set::EMPTY.with(compartment(index))
        }
        Event::Dma { compartment: index, .. } => Set::EMPTY.with(compartment(index)),
        // Between a WRPKRU and its checks only these can happen, and PKRU is the culprit's choice.
        Event::InvalidInstruction | Event::Breakpoint if between_keys(rip) => suspects(),
        _ => faults::running(pkru, rip).into_iter().collect(),
    };
    faults::faulted(suspects, event, Place { rip, rbp })
}

/// The way on for a thread that has finished a call that it made before its compartment crashed.
fn returned_to_restarted(event: Event, pkru: u64, rip: u64) -> Option<Exit> {
    let crossing = plan().crossings.iter().find(|crossing| crossing.unexpected == rip)?;
    let caller = compartment(crossing.caller);
    let severed = threads::with_origin(|origin| origin.severed.contains(caller));
    (severed && event == Event::InvalidInstruction && pkru == caller.pkru)
        .then(|| restart::unwind(caller))?
}

/// Handles a fault in the monitor. One on a compartment's memory is the fault of the compartment
/// that pointed the monitor there.
pub fn in_monitor(event: Event, rip: u64) -> ! {
    let pointed = match event {
        Event::Memory { address, .. } | Event::OutOfMemory { address } => {
            faults::owner_of(address).is_some()
        }
        _ => false,
    };
    faults::halt(calls::serving().filter(|_| pointed), event, rip)
}
