//! Says who faulted, on what, and whose it was, and then restarts the culprit or ends the run.

use core::fmt::{self, Display};

use abi::boot::{STATUS_FAULT, report as key};
use abi::context::{Registers, Trap};
use abi::hardening::{Attempt, Finding, Shadow};
use abi::layout::{APP_SPACE, STACK_GUARD_BYTES};
use abi::plan::{Compartment, RegionKind};

use crate::chain::{self, Link, Set};
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::report::{self, Cause, record};
use crate::traps::{Access, Event};
use crate::{clock, compartment, memory, plan, restart, stacks, threads};

/// The status that Linux gives a process that it kills for want of memory.
const STATUS_KILLED: u8 = 128 + 9;

/// The compartment that runs under `pkru`. Of several, the one whose code holds `rip`.
pub fn running(pkru: u64, rip: u64) -> Option<&'static Compartment> {
    let mut suspects = plan().compartments.iter().filter(|compartment| compartment.pkru == pkru);
    suspects
        .clone()
        .find(|it| it.code.contains(rip) || it.rpc_code.contains(rip))
        .or_else(|| suspects.next())
}

/// Who owns an address, and what they keep there.
pub fn owner_of(address: u64) -> Option<(&'static str, &'static str)> {
    if APP_SPACE.contains(&address) && plan().vm == 0 {
        return Some((compartment(plan().app.compartment).name.as_str(), "address space"));
    }
    if let Some(described) = Shadow::described_by(address) {
        let owner = (!Shadow::BOTH.contains(&described)).then(|| owner_of(described))?;
        return owner.map(|(owner, _)| (owner, "shadow"));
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
        RegionKind::Shared => "shared memory",
        RegionKind::Protected => "protected memory",
    };
    Some((region.owner.as_str(), kind))
}

fn overflowed(suspects: Set, address: u64) -> bool {
    suspects.members().flat_map(stacks::all_of).any(|stacks| {
        let bottom = stacks.of(threads::current()).start;
        (bottom - STACK_GUARD_BYTES..bottom).contains(&address)
    })
}

pub fn verb(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Execute => "execute",
    }
}

/// The kind of a fault, as the report names it, and in words.
fn classify(suspects: Set, event: Event, rip: u64) -> (&'static str, &'static str) {
    match event {
        Event::Overrun { .. } => ("timeout", "call timeout"),
        Event::Dma { .. } => ("dma", "blocked DMA"),
        Event::Injected { .. } => ("injected", "injected fault"),
        Event::Memory { address, .. } if overflowed(suspects, address) => {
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

/// Where the running thread was.
#[derive(Clone, Copy)]
pub struct Place {
    pub rip: u64,
    pub rbp: u64,
}

fn names(suspects: Set) -> impl Display {
    fmt::from_fn(move |formatter| {
        let mut names = suspects.members().map(|suspect| suspect.name.as_str());
        formatter.write_str(names.next().unwrap_or("monitor"))?;
        names.try_for_each(|name| write!(formatter, " or {name}"))
    })
}

fn record_access(access: Access, address: u64) {
    record(key::ACCESS, verb(access));
    record(key::ADDRESS, address);
    if let Some((owner, region)) = owner_of(address) {
        record(key::OWNER, owner);
        record(key::REGION, region);
    }
}

/// Records what a fault was, and returns it in words.
fn describe(suspects: Set, event: Event, rip: Option<u64>) -> impl Display {
    let (kind, words) = classify(suspects, event, rip.unwrap_or(0));
    record(key::FAULT, kind);
    if let Some(rip) = rip {
        record(key::THREAD, threads::current());
        record(key::INSTRUCTION, rip);
    }
    if let Event::Memory { address, access, .. } = event {
        record_access(access, address);
    }
    let dma = match event {
        Event::Dma { blocked, .. } => Some(crate::dma::describe(blocked)),
        _ => None,
    };
    fmt::from_fn(move |formatter| {
        write!(formatter, "{words} in {}", names(suspects))?;
        if let Some(dma) = &dma {
            return write!(formatter, ": {dma}");
        }
        if let Event::Memory { address, access, .. } = event {
            write!(formatter, ": tried to {} {address:#x}, ", verb(access))?;
            match owner_of(address) {
                Some((owner, region)) => write!(formatter, "in the {region} of {owner}")?,
                None => write!(formatter, "which nobody owns")?,
            }
        }
        rip.map_or(Ok(()), |rip| {
            write!(formatter, " (thread {}, instruction {rip:#x})", threads::current())
        })
    })
}

fn ending(event: Event) -> (Cause, u8) {
    match event {
        Event::OutOfMemory { address } if APP_SPACE.contains(&address) => {
            (Cause::OutOfMemory, STATUS_KILLED)
        }
        Event::OutOfMemory { .. } => (Cause::OutOfMemory, STATUS_FAULT),
        _ => (Cause::Fault, STATUS_FAULT),
    }
}

fn record_backtrace(thread: usize, Place { rip, rbp }: Place) {
    Machine::with_all_keys(|| {
        chain::backtrace(thread, rip, rbp).for_each(|frame| record(key::FRAME, frame))
    });
}

/// Records where a thread is held up, from the last wall that it crossed.
fn record_waiting(thread: usize) {
    record(key::THREAD, thread);
    // Compartments that share stacks lead back to a call that has been passed.
    let (mut last, mut entered) = (None, Set::EMPTY);
    let mut is_new = |link: &Link| {
        let with = entered.with(link.to);
        core::mem::replace(&mut entered, with) != with
    };
    threads::each_origin(|origin| {
        if origin.thread == thread {
            last = Machine::with_all_keys(|| {
                origin.links().take_while(&mut is_new).filter_map(|link| link.call).last()
            });
        }
    });
    if let Some(call) = last {
        record_backtrace(thread, Place { rip: call.crossing.entered, rbp: 0 });
    }
}

/// Restarts those of `suspects` that may be, and returns them. If there are none, the run ends.
///
/// A suspect that cannot be restarted could halt the image whenever it liked, so sparing it gives
/// nothing away, and a restartable culprit cannot halt the image by casting suspicion on it.
fn restart_or_halt(
    suspects: Set,
    overran: bool,
    (cause, status): (Cause, u8),
    message: impl Display,
) -> Set {
    let restartable: Set = suspects.members().filter(|suspect| suspect.restartable()).collect();
    if restartable == Set::EMPTY {
        report::fail(cause, names(suspects), status, format_args!("{message}"));
    }
    for crashed in restartable.members() {
        // The time spent in a call that hangs is not time spent healthy.
        let hung_ns = if overran { 2 * crashed.call_timeout_ns } else { 0 };
        if !restart::allowed(crashed, clock::now_ns().saturating_sub(hung_ns)) {
            let (name, limit) = (crashed.name.as_str(), crashed.max_restarts);
            report::fail(
                cause,
                names(suspects),
                status,
                format_args!("{message}; {name} is past max-restarts = {limit}"),
            );
        }
    }
    report::survive(
        cause,
        names(suspects),
        format_args!("{message}; restarting {}", names(restartable)),
    );
    for crashed in restartable.members() {
        restart::reset(crashed);
        record(key::RESTARTED, crashed.name.as_str());
    }
    restartable
}

/// The way on for the running thread, once the compartment that it was in has been restarted.
fn carry_on(restarted: Set) -> Exit {
    let innermost = threads::with_origin(|origin| {
        let path = Machine::with_all_keys(|| {
            origin.links().map(|link| link.to).filter(|to| restarted.contains(to)).last()
        });
        path.or(restarted.members().next())
    });
    innermost.and_then(restart::unwind).unwrap_or_else(|| {
        let message = format_args!("thread {} has no caller to return to", threads::current());
        report::fail(Cause::Fault, names(restarted), STATUS_FAULT, message)
    })
}

/// Has the supervisor end the running process, if the blame is that process's and it is not the first.
///
/// The supervisor is suspected beside it when it has invented a call. The supervisor can end any
/// process as it likes, so taking the application for the culprit gives nothing away.
fn end_process(suspects: Set, cause: Cause, message: impl Display) -> Option<Exit> {
    let (app, supervisor) = (plan().app.compartment, plan().trap.compartment);
    let alone = suspects.members().all(|it| [app, supervisor].contains(&it.index));
    if !suspects.contains(compartment(app)) || !alone || !threads::is_expendable() {
        return None;
    }
    report::survive(cause, names(suspects), format_args!("{message}; ending that process"));
    record(key::PROCESS_ENDED, "");
    Some(threads::trap(Trap::Violation, 0, &Registers::default(), |_| ()))
}

/// One of `suspects`, or else the monitor, has met `event` on the running thread.
pub fn faulted(suspects: Set, event: Event, place: Place) -> Exit {
    let message = describe(suspects, event, Some(place.rip));
    record_backtrace(threads::current(), place);
    let (overran, ending) = (matches!(event, Event::Overrun { .. }), ending(event));
    // An injected fault is meant for the whole compartment.
    let own = !matches!(event, Event::Injected { .. });
    own.then(|| end_process(suspects, ending.0, &message))
        .flatten()
        .unwrap_or_else(|| carry_on(restart_or_halt(suspects, overran, ending, message)))
}

/// The watchdog has found against a compartment that is not the one running.
pub fn faulted_elsewhere(culprit: &'static Compartment, event: Event) {
    let suspects = Set::EMPTY.with(culprit);
    if let Event::Overrun { thread, .. } = event {
        record_waiting(thread);
    }
    restart_or_halt(
        suspects,
        matches!(event, Event::Overrun { .. }),
        ending(event),
        describe(suspects, event, None),
    );
}

/// Ends the run for a fault after which nothing can be restarted.
pub fn halt(culprit: Option<&'static Compartment>, event: Event, rip: u64) -> ! {
    let (suspects, (cause, status)) = (culprit.into_iter().collect(), ending(event));
    report::fail(
        cause,
        names(suspects),
        status,
        format_args!("{}", describe(suspects, event, Some(rip))),
    )
}

/// A compartment has given up, in the call at `frame`.
fn gave_up(
    culprit: &'static Compartment,
    cause: Cause,
    message: impl Display,
    frame: &CallFrame,
) -> Exit {
    record(key::THREAD, threads::current());
    record_backtrace(threads::current(), Place { rip: frame.rip, rbp: frame.rbp });
    let suspects = Set::EMPTY.with(culprit);
    end_process(suspects, cause, &message).unwrap_or_else(|| {
        carry_on(restart_or_halt(suspects, false, (cause, STATUS_FAULT), message))
    })
}

pub fn panicked(culprit: &'static Compartment, text: impl Display, frame: &CallFrame) -> Exit {
    gave_up(
        culprit,
        Cause::Panic,
        format_args!("panic in {}: {text}", culprit.name.as_str()),
        frame,
    )
}

/// A check has found a bug. `attempt` is the number of what it stopped at `address`, if anything.
pub fn found(
    culprit: &'static Compartment,
    finding: Finding,
    [address, attempt]: [u64; 2],
    text: impl Display,
    frame: &CallFrame,
) -> Exit {
    let (check, name) = (finding.name(), culprit.name.as_str());
    record(key::FAULT, check);
    match Attempt::from_number(attempt) {
        Some(Attempt::Read) => record_access(Access::Read, address),
        Some(Attempt::Write) => record_access(Access::Write, address),
        None => {}
    }
    gave_up(culprit, Cause::Fault, format_args!("{check} finding in {name}: {text}"), frame)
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
