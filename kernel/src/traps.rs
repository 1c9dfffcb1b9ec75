//! Decides what becomes of an interrupt or a fault: nothing, a trap for the application's handler,
//! or the end of the run.

use core::sync::atomic::Ordering::Relaxed;

use abi::context::{Registers, Trap, VECTOR_BYTES};
use abi::layout::APP_SPACE;
use abi::plan::{NONE, RegionKind};

use crate::platform::{Exit, Machine, Platform};
use crate::{calls, clock, compartment, faults, memory, plan, threads};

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
}

/// Whether this is the application at work in its own code. Where code is shared with no wall, only
/// the instruction's address tells the application from the components beside it.
fn in_app(pkru: u64, rip: u64) -> bool {
    let app = compartment(plan().app.compartment);
    let foreign = || memory::region_of(rip).is_some_and(|region| region.kind == RegionKind::Code);
    pkru == app.pkru && (app.code.contains(rip) || !foreign())
}

/// Ends the running thread's time slice, and says whether to preempt it with [`Event::Tick`].
pub fn tick(pkru: u64, rip: u64) -> bool {
    Machine::public().slice_over.store(1, Relaxed);
    clock::refine(clock::now_ns());
    plan().trap.compartment != NONE && in_app(pkru, rip)
}

/// The trap by which `posix` turns an event into a signal, unless the event is a wall's business.
fn as_trap(event: Event) -> Option<(Trap, u64)> {
    let own = |address| {
        let app = &plan().app;
        let linked =
            [app.code, app.constants, app.statics].iter().any(|span| span.contains(address));
        linked || address < APP_SPACE.end || memory::region_of(address).is_none()
    };
    Some(match event {
        Event::Tick => (Trap::Tick, 0),
        _ if plan().supervised == 0 => return None,
        Event::Memory { address, .. } if own(address) => (Trap::Memory, address),
        Event::Memory { .. } | Event::OutOfMemory { .. } => return None,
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
    match as_trap(event).filter(|_| in_app(pkru, registers.rip)) {
        Some((trap, detail)) => threads::trap(trap, detail, registers, save_vector),
        None => faults::faulted(faults::culprit(pkru, registers.rip), event, registers.rip),
    }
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
    faults::faulted(calls::serving().filter(|_| pointed), event, rip)
}
