//! Says who faulted, on what, and whose it was.

use core::fmt::{self, Display};

use abi::boot::{STATUS_FAULT, report as key};
use abi::layout::{APP_SPACE, STACK_GUARD_BYTES};
use abi::plan::{Compartment, RegionKind};

use crate::report::{self, Cause, record};
use crate::traps::{Access, Event};
use crate::{compartment, memory, plan, threads};

/// The status that Linux gives a process that it kills for want of memory.
const STATUS_KILLED: u8 = 128 + 9;

/// The compartment that runs under `pkru`. Of several, the one whose code holds `rip`.
pub fn culprit(pkru: u64, rip: u64) -> Option<&'static Compartment> {
    let mut suspects = plan().compartments.iter().filter(|compartment| compartment.pkru == pkru);
    suspects.clone().find(|compartment| compartment.code.contains(rip)).or_else(|| suspects.next())
}

/// Who owns an address, and what they keep there.
pub fn owner_of(address: u64) -> Option<(&'static str, &'static str)> {
    if APP_SPACE.contains(&address) {
        return Some((compartment(plan().app.compartment).name.as_str(), "address space"));
    }
    let region = memory::region_of(address)?;
    let kind = match region.kind {
        RegionKind::Code => "code",
        RegionKind::Constants => "constants",
        RegionKind::Public => "public page",
        RegionKind::Statics => "statics",
        RegionKind::GateState => "gate state",
        RegionKind::Heap => "heap",
        RegionKind::Stack => "stack",
        RegionKind::Exchange => "exchange space",
        RegionKind::Packets => "packet pool",
    };
    Some((region.owner.as_str(), kind))
}

fn overflowed(culprit: Option<&Compartment>, address: u64) -> bool {
    culprit.is_some_and(|culprit| {
        let bottom = plan().stacks[culprit.stacks as usize].of(threads::current()).start;
        (bottom - STACK_GUARD_BYTES..bottom).contains(&address)
    })
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Execute => "execute",
    }
}

/// The kind of a fault, as the report names it, and in words.
fn classify(culprit: Option<&Compartment>, event: Event, rip: u64) -> (&'static str, &'static str) {
    match event {
        Event::Memory { address, .. } if overflowed(culprit, address) => {
            ("stack-overflow", "stack overflow")
        }
        Event::Memory { key: true, .. } => ("key", "protection key fault"),
        Event::Memory { .. } => ("memory", "memory fault"),
        Event::OutOfMemory { .. } => ("memory", "out of memory"),
        _ if plan().gate_code.contains(rip) => ("gate", "failed gate check"),
        Event::SystemCall => ("monitor-call", "forbidden system call"),
        Event::Protection => ("instruction", "general protection fault"),
        Event::InvalidInstruction => ("instruction", "invalid instruction"),
        Event::DivideError => ("instruction", "divide error"),
        Event::FloatingPoint => ("instruction", "floating-point exception"),
        Event::Breakpoint | Event::Tick => ("instruction", "breakpoint"),
    }
}

/// Ends the run because `culprit`, or else the monitor, met `event` at `rip`.
pub fn faulted(culprit: Option<&Compartment>, event: Event, rip: u64) -> ! {
    let name = culprit.map_or("monitor", |culprit| culprit.name.as_str());
    let (kind, words) = classify(culprit, event, rip);
    let thread = threads::current();
    record(key::FAULT, kind);
    record(key::THREAD, thread);
    record(key::INSTRUCTION, rip);
    if let Event::Memory { address, access, .. } = event {
        record(key::ACCESS, verb(access));
        record(key::ADDRESS, address);
        if let Some((owner, region)) = owner_of(address) {
            record(key::OWNER, owner);
            record(key::REGION, region);
        }
    }
    let target = fmt::from_fn(|formatter| {
        let Event::Memory { address, access, .. } = event else { return Ok(()) };
        write!(formatter, ": tried to {} {address:#x}, ", verb(access))?;
        match owner_of(address) {
            Some((owner, region)) => write!(formatter, "in the {region} of {owner}"),
            None => write!(formatter, "which nobody owns"),
        }
    });
    let (cause, status) = match event {
        Event::OutOfMemory { address } if APP_SPACE.contains(&address) => {
            (Cause::OutOfMemory, STATUS_KILLED)
        }
        Event::OutOfMemory { .. } => (Cause::OutOfMemory, STATUS_FAULT),
        _ => (Cause::Fault, STATUS_FAULT),
    };
    report::fail(
        cause,
        name,
        status,
        format_args!("{words} in {name}{target} (thread {thread}, instruction {rip:#x})"),
    )
}

pub fn panicked(culprit: &Compartment, message: impl Display) -> ! {
    let name = culprit.name.as_str();
    record(key::THREAD, threads::current());
    report::fail(Cause::Panic, name, STATUS_FAULT, format_args!("panic in {name}: {message}"))
}

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    report::fail(
        Cause::Panic,
        "monitor",
        STATUS_FAULT,
        format_args!("panic in the monitor: {panic}"),
    )
}
