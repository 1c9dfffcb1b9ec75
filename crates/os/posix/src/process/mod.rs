//! A process: what its threads share.

#![allow(dead_code, unused_imports)]

mod limits;
mod shared;
mod table;

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

pub use shared::Shared;
pub use table::{FIRST_ID, all, find, find_thread, free_id, get, thread_count, visible};

use crate::credentials::Credentials;
use crate::errno::{ESRCH, Result};
use crate::file::{Descriptors, Object, OpenFile, Slot};
use crate::futex::Futexes;
use crate::housekeeper::Alarm;
use crate::memory::AddressSpace;
use crate::sandbox::Sandbox;
use crate::signal::{SharedSignals, Signal};
use crate::socket::network;
use crate::thread::{NAME_BYTES, Thread};
use crate::timer::Schedule;

const DEFAULT_UMASK: u32 = 0o022;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Status(u8),
    Signal(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Some thread has the CPU or is ready for it.
    Running,
    Sleeping,
    Stopped,
    /// It has ended, and its parent has not waited for it.
    Zombie,
}

pub struct Process {
    /// Also the id of its first thread.
    pub id: i32,
    pub group: Cell<i32>,
    pub session: Cell<i32>,
    pub sandbox: RefCell<Rc<Sandbox>>,
    /// The absolute path of its program, with no NUL. Empty for a linked application.
    pub executable: RefCell<Vec<u8>>,
    /// When it was created, on the monotonic clock.
    pub started_ns: u64,
    memory: RefCell<Option<Rc<RefCell<AddressSpace>>>>,
    pub descriptors: Shared<Descriptors>,
    /// The working directory, or `None` for the root.
    pub directory: Shared<Option<Rc<OpenFile>>>,
    pub umask: Shared<u32>,
    limits: RefCell<limits::Limits>,
    pub signals: SharedSignals,
    pub futexes: RefCell<Futexes>,
    pub alarm: Cell<Option<Alarm>>,
    pub timers: Rc<Schedule>,
    threads: RefCell<BTreeMap<i32, Weak<Thread>>>,
    is_ending: Cell<bool>,
}

impl Process {
    /// Process 1.
    pub fn new(memory: AddressSpace) -> Rc<Self> {
        let stack = memory.main_stack();
        let process = Rc::new(Self {
            id: FIRST_ID,
            group: Cell::new(FIRST_ID),
            session: Cell::new(FIRST_ID),
            sandbox: RefCell::default(),
            executable: RefCell::default(),
            started_ns: monitor::now_ns(),
            memory: RefCell::new(Some(Rc::new(RefCell::new(memory)))),
            descriptors: Shared::default(),
            directory: Shared::default(),
            umask: Shared::new(DEFAULT_UMASK),
            limits: RefCell::new(limits::initial(stack.end - stack.start)),
            signals: SharedSignals::default(),
            futexes: RefCell::default(),
            alarm: Cell::new(None),
            timers: Rc::default(),
            threads: RefCell::default(),
            is_ending: Cell::new(false),
        });
        table::add(&process);
        process
    }

    /// `None` once it has ended.
    pub fn memory(&self) -> Option<Rc<RefCell<AddressSpace>>> {
        self.memory.borrow().clone()
    }

    /// Whether the two are in the same sandbox.
    pub fn sees(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.sandbox.borrow(), &other.sandbox.borrow())
    }

    /// Zero for process 1.
    pub fn parent_id(&self) -> i32 {
        0
    }

    pub fn state(&self) -> State {
        State::Running
    }

    /// How long its threads have had the CPU.
    pub fn cpu_ns(&self) -> u64 {
        crate::clock::busy_ns()
    }

    /// The CPU time of the children that it has waited for, and of theirs.
    pub fn children_cpu_ns(&self) -> u64 {
        0
    }

    /// Those of its oldest thread, or of its last if it has ended.
    pub fn credentials(&self) -> Credentials {
        self.threads().next().map(|it| it.credentials.borrow().clone()).unwrap_or_default()
    }

    /// That of its oldest thread, or of its last if it has ended. It is padded with NULs.
    pub fn name(&self) -> [u8; NAME_BYTES] {
        self.threads().next().map(|it| it.name.get()).unwrap_or_default()
    }

    /// Gives a new open file the lowest free descriptor. `flags` are `open`'s, `O_CLOEXEC` included.
    pub fn install(&self, object: impl Object, flags: u32) -> Result<i32> {
        self.install_shared(OpenFile::new(object, flags)?, 0, flags)
    }

    /// Gives an open file the lowest free descriptor from `minimum` up.
    pub fn install_shared(&self, file: Rc<OpenFile>, minimum: usize, flags: u32) -> Result<i32> {
        self.descriptors.borrow_mut().insert(minimum, Slot::new(file, flags))
    }

    /// Fails if no descriptor is free, for a call to ask before it does what cannot be undone.
    pub fn require_free_descriptor(&self) -> Result<()> {
        self.descriptors.borrow().lowest_free(0).map(drop)
    }

    pub fn add_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().insert(thread.id, Rc::downgrade(thread));
        table::add_thread(thread);
    }

    /// Forgets a thread. If it was the last, the process ends with `status`.
    pub fn remove_thread(&self, thread: &Thread, status: u8) {
        self.threads.borrow_mut().remove(&thread.id);
        table::remove_thread(thread.id);
        if self.thread_count() == 0 {
            self.end(Ending::Status(status));
        }
        self.choose_threads();
    }

    pub fn thread(&self, id: i32) -> Result<Rc<Thread>> {
        self.threads.borrow().get(&id).and_then(Weak::upgrade).ok_or(ESRCH)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.borrow().len()
    }

    /// The threads, in order of id.
    pub fn threads(&self) -> impl Iterator<Item = Rc<Thread>> {
        let from = |id: i32| self.threads.borrow().range(id..).find_map(|(_, it)| it.upgrade());
        core::iter::successors(from(FIRST_ID), move |previous| from(previous.id + 1))
    }

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.is_ending.get()
    }

    /// Stops the other threads, closes everything and ends the run.
    pub fn end(&self, ending: Ending) -> ! {
        self.is_ending.set(true);
        self.memory().inspect(|memory| memory.borrow().write_back_files());
        self.descriptors.part(Descriptors::default());
        network::close_all_and_flush();
        match ending {
            Ending::Status(status) => monitor::exit(status),
            Ending::Signal(signal) => monitor::exit_by_signal(signal.number()),
        }
    }
}
