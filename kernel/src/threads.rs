//! Threads: their stacks, the registers that they are suspended with, and the application's traps.

use alloc::boxed::Box;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::context::{Context, Registers, Trap, VECTOR_BYTES};
use abi::layout::MAX_THREADS;
use abi::plan::{Compartment, Entry, Stacks};
use spin::Mutex;
use zerocopy::{FromZeros, IntoBytes};

use crate::chain::Origin;
use crate::cpu::{self, Controls};
use crate::memory::{READ_WRITE, exchange_slot};
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::{compartment, context, plan, report};

/// What the System V ABI lets a function keep below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;

/// What the scheduler may need of a stack that it shares with a preempted application.
const HANDLER_STACK_BYTES: u64 = 16 << 10;

/// Where compiled code looks for the stack protector's canary, from the thread pointer.
const CANARY_OFFSET: usize = 0x28;

struct Thread {
    /// Where the thread goes on when it is next switched to.
    compartment: &'static Compartment,
    frame: CallFrame,
    /// What its function is called with, until it has first run.
    argument: Option<u64>,
    origin: Origin,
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

static STARTED: AtomicBool = AtomicBool::new(false);

pub fn current() -> usize {
    Machine::public().thread.load(Relaxed) as usize
}

fn with_current<T>(change: impl FnOnce(&mut Thread) -> T) -> T {
    change(THREADS.lock()[current()].as_mut().expect("the running thread exists"))
}

fn stacks_of(compartment: &Compartment) -> &'static Stacks {
    &plan().stacks[compartment.stacks as usize]
}

/// Replaces the stack pointer at which `thread` next enters `stacks`. Needs all keys.
fn replace_top(stacks: &Stacks, thread: usize, top: u64) -> u64 {
    // SAFETY: the plan gives each set of stacks a word per thread, and no compartment is running.
    unsafe { stacks.tops.add(thread).replace(top) }
}

/// The first stack pointer of a thread. The word there is zero, which no return can match.
fn first_top(stacks: &Stacks, thread: usize) -> u64 {
    tls_start(stacks, thread) / 16 * 16 - 16
}

/// Thread-local variables end at the thread pointer (the ELF TLS ABI's variant II).
fn tls_start(stacks: &Stacks, thread: usize) -> u64 {
    let app = &plan().app;
    stacks.thread_pointer(thread)
        - if stacks.tls == 0 { 0 } else { app.tls_bytes.next_multiple_of(app.tls_align) }
}

/// Gives a thread a fresh stack among `stacks`, and takes back the exchange space of the calls that
/// were made from its old one. Needs all keys.
fn open_stack(index: usize, thread: usize) -> Result<(), Error> {
    let stacks = &plan().stacks[index];
    Machine::map(stacks.of(thread), READ_WRITE, stacks.key)?;
    replace_top(stacks, thread, first_top(stacks, thread));
    if stacks.tls != 0 {
        fill_tls(stacks, thread);
    }
    for edge in plan()
        .edges
        .iter()
        .filter(|edge| edge.walled != 0 && compartment(edge.caller).stacks == index as u64)
    {
        // SAFETY: the plan gives each walled edge a counter per thread.
        unsafe { edge.exchange_used.add(thread).write(0) };
    }
    Ok(())
}

/// Gives a thread its stack in every compartment.
fn open_stacks(thread: usize) -> Result<(), Error> {
    Machine::with_all_keys(|| {
        (0..plan().stacks.len()).try_for_each(|index| open_stack(index, thread))
    })
}

/// Takes every thread's stack in `crashed` away, and remembers which threads were using theirs.
/// Needs all keys.
pub fn evict(crashed: &'static Compartment) {
    each_origin(|origin| {
        origin.sever(crashed);
        open_stack(crashed.stacks as usize, origin.thread)
            .expect("a stack can be mapped in its own place");
        // The other end of a call that is under way may still be reading its slot.
        let in_use = origin.severed.contains(crashed) || origin.thread == current();
        let edges =
            plan().edges.iter().filter(|edge| [edge.caller, edge.callee].contains(&crashed.index));
        for area in
            edges.filter(|_| !in_use).flat_map(|edge| [edge.caller_exchange, edge.callee_exchange])
        {
            Machine::discard(exchange_slot(area, origin.thread))
                .expect("exchange space can be emptied");
        }
    });
}

pub fn each_origin(mut visit: impl FnMut(&mut Origin)) {
    THREADS.lock().iter_mut().flatten().for_each(|thread| visit(&mut thread.origin));
}

pub fn with_origin<T>(visit: impl FnOnce(&mut Origin) -> T) -> T {
    with_current(|thread| visit(&mut thread.origin))
}

/// Throws away all that the running thread was doing, and has it call `entry` with two words.
pub fn start_over(entry: &Entry, [first, second]: [u64; 2]) -> Result<Exit, Error> {
    let (index, compartment) = (current(), compartment(entry.compartment));
    let stacks = stacks_of(compartment);
    open_stacks(index)?;
    with_origin(|origin| *origin = Origin::new(index, compartment));
    Controls::DEFAULT.load();
    cpu::scrub();
    cpu::set_fs_base(if stacks.tls == 0 { 0 } else { stacks.thread_pointer(index) });
    Ok(Exit::Compartment {
        compartment,
        frame: entering(entry.address, first_top(stacks, index)),
        words: [0, first, second],
    })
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

fn fill_tls(stacks: &Stacks, thread: usize) {
    let (pointer, image) = (stacks.thread_pointer(thread), plan().app.tls_image);
    let mut canary = 0u64;
    Machine::entropy(canary.as_mut_bytes());
    // SAFETY: all of it lies at the top of a stack that has just been mapped.
    unsafe {
        (tls_start(stacks, thread) as *mut u8)
            .copy_from_nonoverlapping(image.start as *const u8, image.bytes() as usize);
        (pointer as *mut u64).write(pointer);
        (pointer as *mut u64).byte_add(CANARY_OFFSET).write(canary);
    }
}

fn close_stacks(thread: usize) -> Result<(), Error> {
    for stacks in plan().stacks.iter() {
        Machine::map(stacks.of(thread), Protection::empty(), stacks.key)?;
    }
    for edge in plan().edges.iter().filter(|edge| edge.walled != 0) {
        Machine::discard(exchange_slot(edge.caller_exchange, thread))?;
        Machine::discard(exchange_slot(edge.callee_exchange, thread))?;
    }
    Ok(())
}

/// The frame of a function that has just been called with the stack pointer at `top`.
fn entering(function: u64, top: u64) -> CallFrame {
    CallFrame {
        rip: function,
        rsp: (top / 16 * 16).wrapping_sub(8) % context::CANONICAL_END,
        ..CallFrame::default()
    }
}

/// Makes a thread that will call `function(argument)` in `compartment`, whose code that must be.
pub fn create(
    compartment: &'static Compartment,
    function: u64,
    argument: u64,
) -> Result<usize, Error> {
    if !compartment.code.contains(function) {
        return Err(Error::Denied);
    }
    let mut threads = THREADS.lock();
    // The index of one of the plan's threads is never reused, since it says where that thread begins.
    let first = if STARTED.load(Relaxed) { plan().starts.len() } else { 0 };
    let index =
        (first..MAX_THREADS).find(|&index| threads[index].is_none()).ok_or(Error::OutOfMemory)?;
    let app = Context::new_box_zeroed().or(Err(Error::OutOfMemory))?;
    open_stacks(index)?;
    let stacks = stacks_of(compartment);
    threads[index] = Some(Box::new(Thread {
        compartment,
        frame: entering(function, first_top(stacks, index)),
        argument: Some(argument),
        origin: Origin::new(index, compartment),
        restarts: 0,
        fs_base: if stacks.tls == 0 { 0 } else { stacks.thread_pointer(index) },
        controls: Controls::DEFAULT,
        app,
        app_fs_base: 0,
        trapped: false,
        app_top: None,
    }));
    Ok(index)
}

/// Makes the plan's threads, and returns the way into the first.
pub fn start() -> Exit {
    for entry in plan().starts.iter() {
        if let Err(error) = create(compartment(entry.compartment), entry.address, 0) {
            report::refuse(format_args!("cannot make the first threads: {error:?}"));
        }
    }
    STARTED.store(true, Relaxed);
    Controls::DEFAULT.load();
    with_current(|first| {
        cpu::set_fs_base(first.fs_base);
        Exit::Compartment { compartment: first.compartment, frame: first.frame, words: [0; 3] }
    })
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
            (old.compartment, old.frame, old.argument) = (caller, *frame, None);
            (old.fs_base, old.controls) = (fs_base, controls);
        }
        _ => {
            close_stacks(previous)?;
            *old = None;
        }
    }
    if new.fs_base != fs_base {
        cpu::set_fs_base(new.fs_base);
    }
    if new.argument.is_some() {
        new.controls.load();
        cpu::scrub();
    } else if new.controls != controls {
        new.controls.load();
    }
    Machine::public().thread.store(next as u64, Relaxed);
    Ok(Exit::Compartment {
        compartment: new.compartment,
        frame: new.frame,
        words: [0, new.argument.unwrap_or(0), 0],
    })
}

/// Saves the application's registers, and returns the way into the handler of its traps.
pub fn trap(
    trap: Trap,
    detail: u64,
    registers: &Registers,
    save_vector: impl FnOnce(&mut [u8; VECTOR_BYTES]),
) -> Exit {
    let (index, handler) = (current(), compartment(plan().trap.compartment));
    let (app_stacks, stacks) = (stacks_of(compartment(plan().app.compartment)), stacks_of(handler));
    let top = with_current(|thread| {
        thread.app.registers = *registers;
        thread.origin.base = handler;
        save_vector(&mut thread.app.vector);
        (thread.app_fs_base, thread.trapped) = (cpu::fs_base(), true);
        Machine::with_all_keys(|| {
            // A Rust application may share its stack with compartments that run before it goes on.
            let below = (registers.rsp / 16 * 16).wrapping_sub(RED_ZONE_BYTES + 16);
            if app_stacks.of(index).contains(&below) {
                // SAFETY: the word is in this thread's stack, below anything that the application uses.
                unsafe { (below as *mut u64).write(0) };
                thread.app_top = Some(replace_top(app_stacks, index, below));
            }
            // SAFETY: the plan gives each set of stacks a word per thread.
            unsafe { stacks.tops.add(index).read() }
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

pub fn read_context(context: &mut Context) {
    with_current(|thread| context.as_mut_bytes().copy_from_slice(thread.app.as_bytes()));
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
                replace_top(stacks_of(compartment(plan().app.compartment)), current(), top)
            });
        }
        cpu::set_fs_base(thread.app_fs_base);
        // SAFETY: the running thread outlives the exit, and nothing else touches its context until then.
        Ok(Exit::App(unsafe { &*core::ptr::from_ref(&*thread.app) }))
    })
}
