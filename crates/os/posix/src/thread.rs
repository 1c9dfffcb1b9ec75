//! An application thread, and the table that finds the running one.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell, RefMut};

use monitor::app::{Context, Space};
use monitor::thread::MAX_THREADS;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::credentials::Credentials;
use crate::errno::{EAGAIN, Result};
use crate::file::OpenFile;
use crate::futex;
use crate::global::Global;
use crate::layouts::Timespec;
use crate::loader::Program;
use crate::memory::{AddressSpace, Pointer};
use crate::process::Process;
use crate::signal::ThreadSignals;
use crate::watch::Waker;

/// The end of the lower half of the address space. The CPU refuses some higher values in registers.
pub const ADDRESS_LIMIT: u64 = 1 << 47;

/// The size of a thread's name, its NUL included.
pub const NAME_BYTES: usize = 16;

/// The application's threads, by the monitor's index.
static THREADS: Global<[Option<Rc<Thread>>; MAX_THREADS]> =
    Global::new([const { None }; MAX_THREADS]);

/// How a thread first enters the application.
pub enum Start {
    /// With these registers, once it has stored its id in the word.
    Registers { context: Box<Context>, id_word: Option<Pointer<u32>> },
    /// By loading a program into its empty space.
    Program(Box<Program>),
}

/// What a thread has asked of the scheduler, which treats all alike.
#[derive(Clone, Copy, Default)]
pub struct Scheduling {
    pub nice: i32,
    pub policy: u32,
}

pub struct Thread {
    pub id: i32,
    pub process: Rc<Process>,
    /// Its process's, which a thread keeps for life.
    pub address_space: Rc<RefCell<AddressSpace>>,
    pub waker: Rc<Waker>,
    pub signals: ThreadSignals,
    pub credentials: RefCell<Credentials>,
    pub name: Cell<[u8; NAME_BYTES]>,
    pub scheduling: Cell<Scheduling>,
    /// The FS base that it starts with.
    pub tls_base: Cell<u64>,
    /// The word that is cleared, and woken as a futex, when the thread ends.
    pub clear_on_exit: Cell<Option<Pointer<u32>>>,
    /// The head of its list of robust futexes, or zero.
    pub robust_list: Cell<u64>,
    /// The number and result of a call that came through the gate, and that a trap has to finish.
    pub unfinished: Cell<Option<(u64, Result<u64>)>>,
    /// How it starts, until it has.
    pub start: Cell<Option<Start>>,
    /// Whether it is in a wait, as opposed to running or ready to.
    pub is_waiting: Cell<bool>,
    /// The CPU time of its finished turns, and when the present one began.
    spent_ns: Cell<u64>,
    turn_start_ns: Cell<Option<u64>>,
    is_doomed: Cell<bool>,
}

/// A thread of the monitor's that is about to become one of the application's.
pub struct Seat(usize);

impl Seat {
    /// It first runs once the caller sleeps or yields, and ends at once if it was never filled.
    pub fn new(space: Space) -> Result<Self> {
        let index = space.create_thread(crate::trap::enter_thread, 0).map_err(|_| EAGAIN)?;
        Ok(Self(index))
    }

    /// That of the running thread, which has withdrawn.
    pub fn present() -> Self {
        Self(monitor::thread::current())
    }

    pub fn fill(
        self,
        id: i32,
        process: &Rc<Process>,
        memory: Rc<RefCell<AddressSpace>>,
        start: Start,
    ) -> Rc<Thread> {
        let thread = Thread::new(id, process, memory, self.0);
        thread.start.set(Some(start));
        THREADS.with(|threads| threads[self.0] = Some(thread.clone()));
        thread
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.0 != monitor::thread::current() {
            // Only a crashed scheduler refuses, and then nothing runs to hear of it.
            let _ = sched::admit(self.0);
        }
    }
}

impl Thread {
    /// The process with this id, if any thread that can run is its. No table of ids has a say.
    pub fn process_of_any(id: i32) -> Option<Rc<Process>> {
        THREADS.with(|threads| {
            threads.iter().flatten().map(|it| &it.process).find(|it| it.id == id).cloned()
        })
    }

    fn new(
        id: i32,
        process: &Rc<Process>,
        address_space: Rc<RefCell<AddressSpace>>,
        index: usize,
    ) -> Rc<Self> {
        let thread = Rc::new(Self {
            id,
            process: process.clone(),
            address_space,
            waker: Rc::new(Waker::new(index)),
            signals: ThreadSignals::default(),
            credentials: RefCell::default(),
            name: Cell::default(),
            scheduling: Cell::default(),
            tls_base: Cell::new(0),
            clear_on_exit: Cell::new(None),
            robust_list: Cell::new(0),
            unfinished: Cell::new(None),
            start: Cell::new(None),
            is_waiting: Cell::new(false),
            spent_ns: Cell::new(0),
            turn_start_ns: Cell::new(None),
            is_doomed: Cell::new(false),
        });
        process.add_thread(&thread);
        thread
    }

    /// Copies what a new thread inherits from the one that made it.
    pub fn take_after(&self, parent: &Self) {
        self.name.set(parent.name.get());
        self.credentials.replace(parent.credentials.borrow().clone());
        self.scheduling.set(parent.scheduling.get());
        self.set_mask(parent.mask());
    }

    /// Takes what else lasts through `execve` from the thread that called it.
    pub fn take_over(&self, former: &Self) {
        self.spent_ns.set(former.spent_ns.get());
        self.take_pending_of(former);
    }

    /// The running thread, if it is one of the application's.
    #[inline]
    pub fn current() -> Option<Rc<Self>> {
        THREADS.with(|threads| threads.get(monitor::thread::current())?.clone())
    }

    /// Ends the thread's sleep, if it is in one, and has it leave instead of going back to the
    /// application. Its call unwinds as it would for a signal.
    pub fn doom(&self) {
        self.is_doomed.set(true);
        self.alert();
        self.waker.wake();
    }

    #[inline]
    pub fn is_doomed(&self) -> bool {
        self.is_doomed.get()
    }

    /// Takes the running thread out of its process, and frees its futexes and its seat.
    pub fn withdraw(&self) {
        futex::release_robust(self);
        // With nobody else in its memory, the store would only cost a copy of the page.
        let has_company = Rc::strong_count(&self.address_space) > 2;
        if let Some(word) = self.clear_on_exit.take().filter(|_| has_company)
            && self.write(word, &0).is_ok()
        {
            futex::wake_one(self, word);
        }
        self.end_turn(monitor::now_ns());
        self.process.remove_thread(self);
        THREADS.with(|threads| threads[monitor::thread::current()] = None);
    }

    /// Withdraws the running thread for good. Its process ends if this was its last.
    pub fn leave(&self) {
        self.withdraw();
        self.process.see_off(self);
    }

    /// The FS base of the running thread, which has trapped. A program can set it by an instruction.
    pub fn true_tls_base(&self) -> u64 {
        monitor::app::tls().unwrap_or(self.tls_base.get())
    }

    pub fn is_asleep(&self) -> bool {
        self.is_waiting.get()
    }

    /// How long it has had the CPU.
    pub fn cpu_ns(&self) -> u64 {
        self.spent_ns.get() + self.turn_ns()
    }

    /// The part of that since it last got the CPU, if it has it now.
    pub fn turn_ns(&self) -> u64 {
        self.turn_start_ns.get().map_or(0, |start_ns| monitor::now_ns().saturating_sub(start_ns))
    }

    pub fn begin_turn(&self) {
        self.turn_start_ns.set(Some(monitor::now_ns()));
    }

    pub fn end_turn(&self, now_ns: u64) {
        let turn_ns = self.turn_start_ns.take().map_or(0, |it| now_ns.saturating_sub(it));
        self.spent_ns.update(|spent_ns| spent_ns + turn_ns);
        self.process.charge(turn_ns);
    }

    /// The process's memory. It must be given back before the thread sleeps or yields.
    #[inline]
    pub fn memory(&self) -> RefMut<'_, AddressSpace> {
        self.address_space.borrow_mut()
    }

    #[inline]
    pub fn file(&self, descriptor: i32) -> Result<Rc<OpenFile>> {
        self.process.descriptors.borrow().get(descriptor).cloned()
    }

    #[inline]
    pub fn read<T: FromBytes>(&self, pointer: Pointer<T>) -> Result<T> {
        self.memory().read(pointer)
    }

    #[inline]
    pub fn write<T: IntoBytes + Immutable>(&self, pointer: Pointer<T>, value: &T) -> Result<()> {
        self.memory().write(pointer, value)
    }

    pub fn read_optional<T: FromBytes>(&self, pointer: Option<Pointer<T>>) -> Result<Option<T>> {
        pointer.map(|pointer| self.read(pointer)).transpose()
    }

    /// An optional `timespec`, in nanoseconds.
    pub fn read_ns(&self, pointer: Option<Pointer<Timespec>>) -> Result<Option<u64>> {
        self.read_optional(pointer)?.map(Timespec::to_ns).transpose()
    }

    pub fn write_optional<T: IntoBytes + Immutable>(
        &self,
        pointer: Option<Pointer<T>>,
        value: &T,
    ) -> Result<()> {
        pointer.map_or(Ok(()), |pointer| self.write(pointer, value))
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;
    use crate::memory::testing::space_with;

    pub const MEMORY_BYTES: usize = 16 << 10;

    /// The threads of a new process, and the start of its memory.
    pub fn threads<const N: usize>() -> ([Rc<Thread>; N], Pointer<u8>) {
        let (memory, base) = space_with(&[0; MEMORY_BYTES]);
        let process = Process::new(memory);
        let thread = |index| Thread::new(1 + index as i32, &process, process.memory().unwrap(), 0);
        (core::array::from_fn(thread), base)
    }
}
