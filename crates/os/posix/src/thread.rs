//! An application thread, and the table that finds the running one.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell, RefMut};

use monitor::app::Context;
use monitor::thread::MAX_THREADS;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::credentials::Credentials;
use crate::errno::{EAGAIN, Result};
use crate::file::OpenFile;
use crate::global::Global;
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

pub struct Thread {
    pub id: i32,
    pub process: Rc<Process>,
    /// Its process's, which a thread keeps for life.
    pub address_space: Rc<RefCell<AddressSpace>>,
    pub waker: Rc<Waker>,
    pub signals: ThreadSignals,
    pub credentials: RefCell<Credentials>,
    pub name: Cell<[u8; NAME_BYTES]>,
    pub tls_base: Cell<u64>,
    /// The word that is cleared, and woken as a futex, when the thread ends.
    pub clear_on_exit: Cell<Option<Pointer<u32>>>,
    /// The number and result of a call that came through the gate, and that a trap has to finish.
    pub unfinished: Cell<Option<(u64, Result<u64>)>>,
    /// The registers that it starts with, until it has.
    pub first_context: Cell<Option<Box<Context>>>,
    /// The part of the monotonic clock for which it has not had the CPU.
    pub away_ns: Cell<u64>,
}

impl Thread {
    fn new(process: &Rc<Process>, index: usize) -> Rc<Self> {
        let thread = Rc::new(Self {
            id: match process.thread_count() {
                0 => process.id,
                _ => crate::process::free_id(false).unwrap_or(i32::MAX),
            },
            address_space: process.memory().expect("a process that has ended gets no threads"),
            process: process.clone(),
            waker: Rc::new(Waker::new(index)),
            signals: ThreadSignals::default(),
            credentials: RefCell::default(),
            name: Cell::default(),
            tls_base: Cell::new(0),
            clear_on_exit: Cell::new(None),
            unfinished: Cell::new(None),
            first_context: Cell::new(None),
            away_ns: Cell::new(monitor::now_ns()),
        });
        process.add_thread(&thread);
        thread
    }

    /// Adds a thread that enters the application with `context`, once the caller sleeps or yields.
    pub fn spawn(process: &Rc<Process>, context: &Context) -> Result<Rc<Self>> {
        let index = monitor::thread::create(crate::trap::enter_thread, 0).map_err(|_| EAGAIN)?;
        sched::admit(index).map_err(|_| EAGAIN)?;
        let thread = Self::new(process, index);
        thread.first_context.set(Some(Box::new(context.clone())));
        THREADS.with(|threads| threads[index] = Some(thread.clone()));
        Ok(thread)
    }

    /// The running thread, if it is one of the application's.
    #[inline]
    pub fn current() -> Option<Rc<Self>> {
        THREADS.with(|threads| threads.get(monitor::thread::current())?.clone())
    }

    /// Takes the running thread out of its process, which ends if this was its last.
    pub fn leave(&self, status: u8) {
        if let Some(word) = self.clear_on_exit.take()
            && self.write(word, &0).is_ok()
        {
            self.process.futexes.borrow_mut().wake(word.address(), u32::MAX, 1);
        }
        self.process.remove_thread(self, status);
        THREADS.with(|threads| threads[monitor::thread::current()] = None);
    }

    /// How long the running thread has had the CPU.
    pub fn cpu_ns(&self) -> u64 {
        monitor::now_ns().saturating_sub(self.away_ns.get())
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
        (core::array::from_fn(|_| Thread::new(&process, 0)), base)
    }
}
