//! Where the monitor brings a thread that it has stopped, and where each goes back to the application.

use linux_raw_sys::general as linux;
use monitor::app::{self, Context, Trap};
use zerocopy::FromZeros;

use crate::calls::{self, Completion};
use crate::process::Ending;
use crate::signal::{Signal, deliver, deliver_fault};
use crate::socket::network;
use crate::thread::Thread;

/// What a thread does once every value in `posix`'s frames has been dropped.
enum Next {
    Resume,
    ResumeWithContext,
    Exit,
}

/// Handles a `syscall` instruction, the end of a time slice, or a fault in the application.
pub fn on_trap(trap: Trap, detail: u64) -> ! {
    let mut context = Context::new_zeroed();
    let next = match Thread::current() {
        Some(thread) => handle(&thread, trap, detail, &mut context),
        None => handle_foreign(trap),
    };
    match next {
        Next::Resume => app::resume(),
        Next::ResumeWithContext => app::resume_with(&context),
        Next::Exit => panic!("the scheduler refused to end a thread: {:?}", sched::exit()),
    }
}

/// Where the monitor starts a thread from [`Thread::spawn`].
pub extern "C" fn enter_thread(_: u64) -> ! {
    let context = {
        let thread = Thread::current().expect("a thread is registered before it can run");
        let mut context = *thread.first_context.take().expect("a thread starts once");
        thread.come_back(thread.away_ns.get());
        network::expect_events();
        app::set_tls(thread.tls_base.get()).expect("the base was checked when it was given");
        if let Err(signal) = deliver(&thread, &mut context, None) {
            thread.process.end(Ending::Signal(signal));
        }
        context
    };
    app::resume_with(&context)
}

fn handle(thread: &Thread, trap: Trap, detail: u64, context: &mut Context) -> Next {
    let unfinished = thread.unfinished.take();
    if trap == Trap::Tick {
        thread.yield_now();
        // On its way from the gate to the instruction, the thread takes its signals at the latter.
        if unfinished.is_some() || !thread.is_interrupted() {
            thread.unfinished.set(unfinished);
            return Next::Resume;
        }
    }
    app::read_context(context).expect("posix may read a trapped thread's registers");
    let result = match (trap, unfinished) {
        (Trap::Tick, _) => None,
        (Trap::SystemCall, Some((number, result))) if number == context.registers.rax => {
            Some(result)
        }
        (Trap::SystemCall, _) => {
            let result = match calls::run_trapped(thread, context) {
                Completion::Returns(result) => Some(result),
                Completion::Restored => None,
                Completion::ThreadEnded => return Next::Exit,
            };
            if monitor::thread::should_yield() {
                thread.yield_now();
            }
            result
        }
        (fault, _) => {
            handle_fault(thread, fault, detail, context);
            None
        }
    };
    if let Err(signal) = deliver(thread, context, result) {
        thread.process.end(Ending::Signal(signal));
    }
    Next::ResumeWithContext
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
        monitor::log(format_args!(
            "{what} in app: thread {}, address {address:#x}, instruction {instruction:#x}",
            thread.id
        ));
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
