//! Threads: the registers that they are suspended with, and the application's traps.

pub mod checkpoint;

use alloc::boxed::Box;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Rights};
use abi::context::{Context, Registers, Trap, VECTOR_BYTES};
use abi::layout::MAX_THREADS;
use abi::link::MAX_WORKERS;
use abi::plan::{Compartment, Entry, NONE};
use spin::Mutex;
use zerocopy::{FromZeros, IntoBytes};

use crate::callbacks::Counts;
use crate::chain::Origin;
use crate::cpu::{self, Controls};
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::{compartment, context, plan, report, spaces, stacks, stepping};

/// What the System V ABI lets a function keep below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;

/// What the scheduler may need of a stack that it shares with a preempted application.
const HANDLER_STACK_BYTES: u64 = 16 << 10;

/// The most threads that a compartment may have made, unless it makes the application's.
const MAX_CREATED_THREADS: usize = 64;

struct Thread {
    /// Where the thread goes on when it is next switched to.
    compartment: &'static Compartment,
    frame: CallFrame,
    /// What its function is called with, until it has first run.
    arguments: Option<[u64; 2]>,
    /// The compartment that made it. `None` for one of the plan's.
    creator: Option<u64>,
    /// `None` for one of the plan's, which runs in whichever space is current.
    space: Option<usize>,
    /// How long the machine had idled when its creator crashed, if that was before it ran.
    orphaned_idle_ns: Option<u64>,
    origin: Origin,
    callbacks: Counts,
    fs_base: u64,
    controls: Controls,
    /// The application's registers at the last trap.
    app: Box<Context>,
    app_fs_base: u64,
    trapped: bool,
    /// How often its compartment had been restarted when it last began there.
    restarts: u64,
    /// The top of the application's stack before a trap moved it, if one did.
    app_top: Option<u64>,
}

// SAFETY: there is one CPU, and the plan's pointers are addresses, not ownership.
unsafe impl Send for Thread {}

static THREADS: Mutex<[Option<Box<Thread>>; MAX_THREADS]> =
    Mutex::new([const { None }; MAX_THREADS]);

pub fn current() -> usize {
    Machine::public().thread.load(Relaxed) as usize
}

fn with_current<T>(change: impl FnOnce(&mut Thread) -> T) -> T {
    change(THREADS.lock()[current()].as_mut().expect("the running thread exists"))
}

/// Takes every thread's stack in `crashed` away, and remembers which threads were using theirs.
/// Needs all keys.
pub fn evict(crashed: &'static Compartment) {
    for (index, slot) in THREADS.lock().iter_mut().enumerate() {
        let Some(thread) = slot else { continue };
        let unstarted = thread.arguments.is_some() && index != current();
        let space = thread.space();
        spaces::within(space, || {
            if !unstarted {
                thread.origin.sever(crashed);
            }
            stacks::wipe(crashed, index);
            stacks::reclaim_exchange(crashed, index, thread.origin.severed.contains(crashed));
        });
        if !unstarted || thread.creator != Some(crashed.index) {
            continue;
        }
        // What the crashed compartment chose for a thread to do must not outlive it. The scheduler
        // ends the thread if it has been admitted. One that is still here after the machine has
        // idled was not. Sooner than that, its index may be in the run queue and cannot be reused.
        let idle_ns = Machine::public().idle_ns.load(Relaxed);
        let scheduler = &plan().scheduler;
        if thread.compartment.index == crashed.index && scheduler.compartment != NONE {
            thread.aim(index, scheduler, [Trap::Orphaned as u64, 0]);
            thread.orphaned_idle_ns = Some(idle_ns);
        } else if thread.orphaned_idle_ns != Some(idle_ns) {
            // Its memory stays mapped if this fails, and is mapped afresh for the next thread.
            let _ = spaces::within(space, || stacks::close(index));
            spaces::remove_thread(space);
            *slot = None;
        }
    }
}

impl Thread {
    /// A space in which its stacks can be reached.
    fn space(&self) -> usize {
        self.space.unwrap_or_else(spaces::current)
    }

    /// Has a thread that has not run begin at `entry`.
    fn aim(&mut self, index: usize, entry: &Entry, arguments: [u64; 2]) {
        self.compartment = compartment(entry.compartment);
        let own = stacks::of(self.compartment);
        self.frame = entering(entry.address, stacks::first_top(own, index));
        self.fs_base = stacks::fs_base(own, index);
        self.callbacks.clear();
        (self.arguments, self.origin) = (Some(arguments), Origin::new(index, self.compartment));
    }

    /// For the running thread.
    fn back_to_app(&self) -> Exit {
        // SAFETY: the running thread outlives the exit, and nothing else touches its context until then.
        Exit::App(unsafe { &*core::ptr::from_ref(&*self.app) })
    }

    /// The way into a thread that is suspended, or has not run.
    fn enter(&mut self) -> Exit {
        if self.arguments.is_some() {
            cpu::set_fs_base(self.fs_base);
            Controls::DEFAULT.load();
            cpu::scrub();
        }
        self.callbacks.publish();
        let [first, second] = self.arguments.take().unwrap_or_default();
        Exit::Compartment {
            compartment: self.compartment,
            frame: self.frame,
            words: [0, first, second],
        }
    }
}

/// Shows `visit` each thread's origin, in that thread's space.
pub fn each_origin(mut visit: impl FnMut(&mut Origin)) {
    for thread in THREADS.lock().iter_mut().flatten() {
        spaces::within(thread.space(), || visit(&mut thread.origin));
    }
}

/// Whether the running thread belongs to a process that can end while the run goes on.
pub fn is_expendable() -> bool {
    with_current(|thread| thread.space.is_some_and(|space| space != spaces::INITIAL))
}

pub fn with_origin<T>(visit: impl FnOnce(&mut Origin) -> T) -> T {
    with_current(|thread| visit(&mut thread.origin))
}

pub fn with_callbacks<T>(visit: impl FnOnce(&mut Counts) -> T) -> T {
    with_current(|thread| visit(&mut thread.callbacks))
}

/// Throws away all that the running thread was doing, and has it call `entry` with two words.
pub fn start_over(entry: &Entry, arguments: [u64; 2]) -> Result<Exit, Error> {
    stacks::open(current())?;
    Ok(with_current(|thread| {
        thread.aim(current(), entry, arguments);
        thread.enter()
    }))
}

/// Sends one of the plan's threads back to where it first began, if that compartment has been
/// restarted since the thread last did.
pub fn revive() -> Result<Exit, Error> {
    let entry = plan().starts.get(current()).ok_or(Error::Absent)?;
    let restarts = Machine::public().restarts[entry.compartment as usize].load(Relaxed);
    if with_current(|thread| core::mem::replace(&mut thread.restarts, restarts)) == restarts {
        return Err(Error::Denied);
    }
    start_over(entry, [0; 2])
}

/// The frame of a function that has just been called with the stack pointer at `top`.
fn entering(function: u64, top: u64) -> CallFrame {
    CallFrame {
        rip: function,
        rsp: (top / 16 * 16).wrapping_sub(8) % context::CANONICAL_END,
        ..CallFrame::default()
    }
}

fn make(
    index: usize,
    entry: &Entry,
    argument: u64,
    creator: Option<u64>,
) -> Result<Box<Thread>, Error> {
    let (app, compartment) =
        (Context::new_box_zeroed().or(Err(Error::OutOfMemory))?, compartment(entry.compartment));
    let callbacks = Counts::new()?;
    stacks::open(index)?;
    let mut thread = Box::new(Thread {
        compartment,
        frame: CallFrame::default(),
        arguments: None,
        creator,
        space: creator.map(|_| spaces::current()),
        orphaned_idle_ns: None,
        origin: Origin::new(index, compartment),
        callbacks,
        restarts: 0,
        fs_base: 0,
        controls: Controls::DEFAULT,
        app,
        app_fs_base: 0,
        trapped: false,
        app_top: None,
    });
    thread.aim(index, entry, [argument, 0]);
    Ok(thread)
}

/// Makes a thread that will call `function(argument)` in `creator`, whose code that must be.
pub fn create(
    creator: &Compartment,
    function: u64,
    argument: u64,
    space: usize,
) -> Result<usize, Error> {
    let limit = match function {
        _ if creator.code.contains(function) => MAX_CREATED_THREADS,
        _ if creator.rpc_code.contains(function) => MAX_WORKERS,
        _ => return Err(Error::Denied),
    };
    let mut threads = THREADS.lock();
    let made =
        || threads.iter().flatten().filter(|thread| thread.creator == Some(creator.index)).count();
    if !creator.rights.contains(Rights::APPLICATION) && made() >= limit {
        return Err(Error::OutOfMemory);
    }
    // The index of one of the plan's threads is never reused, since it says where that thread begins.
    let mut indices = plan().starts.len()..MAX_THREADS;
    let index = indices.find(|&index| threads[index].is_none()).ok_or(Error::OutOfMemory)?;
    let entry = Entry { compartment: creator.index, address: function };
    let made = spaces::within(space, || make(index, &entry, argument, Some(creator.index)))?;
    threads[index] = Some(made);
    spaces::add_thread(space);
    Ok(index)
}

/// Makes the plan's threads, and returns the way into the first.
pub fn start() -> Exit {
    for (index, entry) in plan().starts.iter().enumerate() {
        let made = make(index, entry, 0, None);
        let made = made.unwrap_or_else(|error| {
            report::refuse(format_args!("cannot make the first threads: {error:?}"))
        });
        THREADS.lock()[index] = Some(made);
    }
    with_current(Thread::enter)
}

/// Suspends the running thread at `frame` in `caller`, or destroys it, and runs thread `next`.
pub fn switch(
    caller: &'static Compartment,
    frame: &CallFrame,
    next: u64,
    retire: bool,
) -> Result<Exit, Error> {
    let mut threads = THREADS.lock();
    let (previous, next) = (current(), next as usize);
    let Ok([old, Some(new)]) = threads.get_disjoint_mut([previous, next]) else {
        return Err(Error::Invalid);
    };
    let (fs_base, controls) = (cpu::fs_base(), Controls::read());
    match old {
        Some(old) if !retire => {
            (old.compartment, old.frame) = (caller, *frame);
            (old.fs_base, old.controls) = (fs_base, controls);
        }
        _ => {
            stacks::close(previous)?;
            old.take().and_then(|old| old.space).inspect(|&space| spaces::remove_thread(space));
        }
    }
    if let Some(space) = new.space {
        spaces::enter(space);
    }
    if new.fs_base != fs_base {
        cpu::set_fs_base(new.fs_base);
    }
    if new.controls != controls {
        new.controls.load();
    }
    Machine::public().thread.store(next as u64, Relaxed);
    Ok(new.enter())
}

/// Saves the application's registers, and returns the way into the handler of its traps.
pub fn trap(
    trap: Trap,
    detail: u64,
    registers: &Registers,
    save_vector: impl FnOnce(&mut [u8; VECTOR_BYTES]),
) -> Exit {
    let (index, handler) = (current(), compartment(plan().trap.compartment));
    let (app_stacks, stacks) =
        (stacks::of(compartment(plan().app.compartment)), stacks::of(handler));
    let top = with_current(|thread| {
        thread.app.registers = *registers;
        thread.origin.base = handler;
        save_vector(&mut thread.app.vector);
        (thread.app_fs_base, thread.trapped) = (cpu::fs_base(), true);
        Machine::with_all_keys(|| {
            // A Rust application may share its stack with compartments that run before it goes on.
            let below = (registers.rsp / 16 * 16).wrapping_sub(RED_ZONE_BYTES + 16);
            let app = compartment(plan().app.compartment);
            let is_writable = || crate::windows::admit(app, below..below + 8, true, Ok(())).is_ok();
            if app_stacks.of(index).contains(&below) && is_writable() {
                // SAFETY: the word is in this thread's stack, below anything that the application uses.
                unsafe { (below as *mut u64).write(0) };
                thread.app_top = Some(stacks::replace_top(app_stacks, index, below));
            }
            stacks::top(stacks, index)
        })
    });
    // A handler that overflowed the application's stack would be blamed for it.
    let roomy = stacks.of(index).start + HANDLER_STACK_BYTES..stacks.of(index).end;
    if core::ptr::eq(app_stacks, stacks) && !roomy.contains(&registers.rsp) {
        return resume(None).expect("the thread has just trapped");
    }
    Controls::DEFAULT.load();
    if stacks.tls != 0 {
        cpu::set_fs_base(stacks.thread_pointer(index));
    }
    Exit::Compartment {
        compartment: handler,
        frame: entering(plan().trap.address, top),
        words: [0, trap as u64, detail],
    }
}

/// Returns the way back into the application at `registers`, with no word to its handler.
pub fn step(
    registers: &Registers,
    save_vector: impl FnOnce(&mut [u8; VECTOR_BYTES]),
    one_instruction: bool,
) -> Exit {
    with_current(|thread| {
        thread.app.registers = *registers;
        save_vector(&mut thread.app.vector);
        context::sanitize(&mut thread.app);
        thread.app.registers.rflags |= if one_instruction { stepping::TRAP_FLAG } else { 0 };
        thread.back_to_app()
    })
}

pub fn read_context(context: &mut Context) {
    with_current(|thread| context.as_mut_bytes().copy_from_slice(thread.app.as_bytes()));
}

/// The upper half, which the application can load and not use, would pass for an error.
pub fn app_fs_base() -> u64 {
    with_current(|thread| thread.app_fs_base) % context::CANONICAL_END
}

pub fn set_app_fs_base(base: u64) -> Result<(), Error> {
    (base < context::CANONICAL_END)
        .then(|| with_current(|thread| thread.app_fs_base = base))
        .ok_or(Error::Invalid)
}

/// Returns the way back into the application, with its own registers or with `replacement`.
pub fn resume(replacement: Option<&Context>) -> Result<Exit, Error> {
    with_current(|thread| {
        match (replacement, core::mem::take(&mut thread.trapped)) {
            (Some(replacement), _) => {
                thread.app.as_mut_bytes().copy_from_slice(replacement.as_bytes())
            }
            (None, true) => {}
            // Otherwise a handler could send the application back to an old trap.
            (None, false) => return Err(Error::Denied),
        }
        context::sanitize(&mut thread.app);
        thread.origin.base = compartment(plan().app.compartment);
        if let Some(top) = thread.app_top.take() {
            Machine::with_all_keys(|| {
                stacks::replace_top(stacks::of(compartment(plan().app.compartment)), current(), top)
            });
        }
        cpu::set_fs_base(thread.app_fs_base);
        Ok(thread.back_to_app())
    })
}
