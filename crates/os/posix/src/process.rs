//! A process: what its threads share.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};

use crate::errno::{ESRCH, Result};
use crate::file::{Descriptors, Object, OpenFile, Slot};
use crate::futex::Futexes;
use crate::housekeeper::Alarm;
use crate::memory::AddressSpace;
use crate::signal::{SharedSignals, Signal};
use crate::socket::network;
use crate::thread::Thread;
use crate::timer::Schedule;

const FIRST_ID: i32 = 1;
/// Where ids wrap round: Linux's `PID_MAX_LIMIT`.
const ID_LIMIT: i32 = 1 << 22;

const DEFAULT_UMASK: u32 = 0o022;

pub enum Ending {
    Status(u8),
    Signal(Signal),
}

pub struct Process {
    /// Also the id of its first thread.
    pub id: i32,
    pub memory: RefCell<AddressSpace>,
    pub descriptors: RefCell<Descriptors>,
    /// The working directory, or `None` for the root.
    pub directory: RefCell<Option<Rc<OpenFile>>>,
    pub umask: Cell<u32>,
    pub signals: SharedSignals,
    pub futexes: RefCell<Futexes>,
    pub alarm: Cell<Option<Alarm>>,
    pub timers: Rc<Schedule>,
    threads: RefCell<BTreeMap<i32, Weak<Thread>>>,
    last_thread_id: Cell<i32>,
    is_ending: Cell<bool>,
}

impl Process {
    pub fn new(memory: AddressSpace) -> Rc<Self> {
        Rc::new(Self {
            id: FIRST_ID,
            memory: RefCell::new(memory),
            descriptors: RefCell::default(),
            directory: RefCell::default(),
            umask: Cell::new(DEFAULT_UMASK),
            signals: SharedSignals::default(),
            futexes: RefCell::default(),
            alarm: Cell::new(None),
            timers: Rc::default(),
            threads: RefCell::default(),
            last_thread_id: Cell::new(FIRST_ID - 1),
            is_ending: Cell::new(false),
        })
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

    pub fn free_thread_id(&self) -> i32 {
        loop {
            let id = self.last_thread_id.get() + 1;
            self.last_thread_id.set(if id == ID_LIMIT { FIRST_ID } else { id });
            if !self.threads.borrow().contains_key(&id) {
                return id;
            }
        }
    }

    pub fn add_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().insert(thread.id, Rc::downgrade(thread));
    }

    /// Forgets a thread. If it was the last, the process ends with `status`.
    pub fn remove_thread(&self, thread: &Thread, status: u8) {
        self.threads.borrow_mut().remove(&thread.id);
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
        self.memory.borrow().write_back_files();
        drop(self.descriptors.take());
        network::close_all_and_flush();
        match ending {
            Ending::Status(status) => monitor::exit(status),
            Ending::Signal(signal) => monitor::exit_by_signal(signal.number()),
        }
    }
}
