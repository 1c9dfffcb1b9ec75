//! Where the monitor brings a thread that it has stopped, and where each goes back to the application.

use linux_raw_sys::general as linux;
use monitor::app::{self, Context, Trap};
use zerocopy::FromZeros;

use crate::calls::{self, Completion};
use crate::errno::Result;
use crate::loader;
use crate::process::{Ending, FIRST_ID};
use crate::signal::{Signal, deliver, deliver_fault};
use crate::socket::network;
use crate::thread::{Start, Thread};

/// What a thread does once every value in `posix`'s frames has been dropped.
enum Next {
    Resume,
    ResumeWithContext,
    /// Start as whichever thread now has this seat, if any has.
    Enter,
    Exit,
}

/// Handles a `syscall` instruction, the end of a time slice, or a fault in the application.
pub fn on_trap(trap: Trap, detail: u64) -> ! {
    let mut context = Context::new_zeroed();
    let next = match Thread::current() {
        Some(thread) => handle(&thread, trap, detail, &mut context),
        None => handle_foreign(trap),
    };
    carry_on(next, &mut context)
}

/// Where the monitor starts the thread of a [`crate::thread::Seat`].
pub extern "C" fn enter_thread(_: u64) -> ! {
    carry_on(Next::Enter, &mut Context::new_zeroed())
}

fn carry_on(mut next: Next, context: &mut Context) -> ! {
    loop {
        next = match next {
            Next::Resume => app::resume(),
            Next::ResumeWithContext => app::resume_with(context),
            Next::Enter => Thread::current().map_or(Next::Exit, |it| enter(&it, context)),
            Next::Exit => exit(),
        };
    }
}

/// Ends the monitor's thread. Nothing in the caller's frames is dropped.
pub fn exit() -> ! {
    panic!("the scheduler refused to end a thread: {:?}", sched::exit())
}

fn enter(thread: &Thread, context: &mut Context) -> Next {
    thread.come_back();
    network::expect_events();
    match thread.start.take().expect("a thread starts once") {
        _ if thread.is_doomed() => {}
        Start::Registers { context: first, id_word } => {
            context.clone_from(&first);
            // The thread exists by now, so Linux too ignores a bad pointer.
            let _ = thread.write_optional(id_word, &thread.id.cast_unsigned());
        }
        Start::Program(program) => {
            let loaded = program.load(&mut thread.memory(), &thread.credentials.borrow());
            match loaded {
                Ok(first) => *context = first,
                Err(error) if !thread.process.family.has_executed.get() => {
                    crate::start::refuse(&thread.process.executable.borrow(), error)
                }
                // The old program is gone, so there is nothing to return the error to.
                Err(_) => thread.process.end(Ending::Signal(Signal::SEGMENTATION)),
            }
        }
    }
    app::set_tls(thread.tls_base.get()).expect("the base was checked when it was given");
    go_back(thread, context, None)
}

fn handle(thread: &Thread, trap: Trap, detail: u64, context: &mut Context) -> Next {
    let unfinished = thread.unfinished.take();
    match trap {
        Trap::Tick => thread.yield_now(),
        Trap::Violation => kill(thread, "it broke its compartment's rules"),
        Trap::OutOfMemory => kill(thread, "out of memory"),
        _ => {}
    }
    if thread.is_doomed() {
        thread.leave();
        return Next::Exit;
    }
    // On its way from the gate to the instruction, the thread takes its signals at the latter.
    if trap == Trap::Tick && (unfinished.is_some() || !thread.is_interrupted()) {
        thread.unfinished.set(unfinished);
        return Next::Resume;
    }
    app::read_context(context).expect("posix may read a trapped thread's registers");
    let result = match (trap, unfinished) {
        (Trap::Tick, _) if loader::defers_signals(&thread.memory(), &context.registers) => {
            return Next::Resume;
        }
        (Trap::Tick, _) => None,
        (Trap::SystemCall, Some((number, result))) if number == context.registers.rax => {
            Some(result)
        }
        (Trap::SystemCall, _) => {
            let result = match calls::run_trapped(thread, context) {
                Completion::Returns(result) => Some(result),
                Completion::Restored => None,
                Completion::Replaced => return Next::Enter,
            };
            if monitor::thread::should_yield() && !thread.is_doomed() {
                thread.yield_now();
            }
            result
        }
        (fault, _) => {
            handle_fault(thread, fault, detail, context);
            None
        }
    };
    go_back(thread, context, result)
}

fn go_back(thread: &Thread, context: &mut Context, result: Option<Result<u64>>) -> Next {
    if let Err(signal) = deliver(thread, context, result) {
        thread.process.end(Ending::Signal(signal));
    }
    if thread.is_doomed() {
        thread.leave();
        return Next::Exit;
    }
    Next::ResumeWithContext
}

fn kill(thread: &Thread, why: &str) {
    let name = thread.process.name();
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii();
    monitor::log(format_args!("killed process {} ({name}): {why}", thread.process.id));
    thread.process.end(Ending::Signal(Signal::KILL));
}

/// The signal for a fault, its `si_code`, and what to call it.
fn describe(fault: Trap) -> (Signal, u32, &'static str) {
    match fault {
        Trap::Memory => (Signal::SEGMENTATION, linux::SEGV_MAPERR, "segmentation fault"),
        Trap::InvalidInstruction => {
            (Signal::ILLEGAL_INSTRUCTION, linux::ILL_ILLOPN, "invalid instruction")
        }
        Trap::DivideError => (Signal::ARITHMETIC, linux::FPE_INTDIV, "division error"),
        Trap::FloatingPoint => (Signal::ARITHMETIC, linux::FPE_FLTINV, "floating-point exception"),
        Trap::Breakpoint => (Signal::BREAKPOINT, linux::SI_KERNEL, "breakpoint"),
        Trap::Violation
        | Trap::OutOfMemory
        | Trap::Protection
        | Trap::Tick
        | Trap::SystemCall
        | Trap::Orphaned => (Signal::SEGMENTATION, linux::SI_KERNEL, "protection fault"),
    }
}

pub fn handle_fault(thread: &Thread, fault: Trap, detail: u64, context: &mut Context) {
    let (signal, mut code, mut what) = describe(fault);
    let (instruction, stack_pointer) = (context.registers.rip, context.registers.rsp);
    let mut address = if code == linux::SI_KERNEL { 0 } else { instruction };
    if fault == Trap::Memory {
        address = detail;
        let memory = thread.memory();
        if memory.areas().at(address).is_some() {
            code = linux::SEGV_ACCERR;
        }
        if memory.is_stack_overflow(address, stack_pointer) {
            what = "stack overflow";
        }
    }
    if let Err(signal) = deliver_fault(thread, context, signal, &signal.info(code as i32, address))
    {
        // What became of any other process is for its parent to tell.
        if thread.process.id == FIRST_ID || calls::is_tracing() {
            monitor::log(format_args!(
                "{what} in app: thread {}, address {address:#x}, instruction {instruction:#x}",
                thread.id
            ));
        }
        thread.process.end(Ending::Signal(signal));
    }
}

/// A Rust application's thread is in no process: it can be preempted, and has no signal handlers.
fn handle_foreign(trap: Trap) -> Next {
    if trap != Trap::Tick {
        let (signal, _, what) = describe(trap);
        monitor::log(format_args!("{what} in app"));
        monitor::exit_by_signal(signal.number());
    }
    // If the scheduler refuses, this thread just keeps the CPU.
    let _ = sched::yield_now();
    Next::Resume
}
