//! A process: what its threads share.

mod exec;
mod family;
mod fork;
mod handle;
mod jobs;
mod limits;
pub mod shadow;
mod shared;
mod table;

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

pub use exec::execute;
pub use family::{Change, Family, is_run_ending};
pub use fork::{Request, clone};
pub use handle::Handle;
pub use jobs::members;
pub use shared::Shared;
pub use table::{FIRST_ID, each, find, find_by_any_id, find_thread, get, visible};

use crate::credentials::Credentials;
use crate::errno::{ESRCH, Result};
use crate::file::{Descriptors, Object, OpenFile, Slot};
use crate::memory::AddressSpace;
use crate::sandbox::Sandbox;
use crate::signal::{SharedSignals, Signal, SignalTimers};
use crate::thread::{NAME_BYTES, Thread};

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

/// What `prctl` and `personality` set, and a child inherits.
#[derive(Clone, Copy)]
pub struct Traits {
    pub personality: u32,
    pub is_dumpable: bool,
}

pub struct Process {
    /// Also the id of its first thread.
    pub id: i32,
    pub group: Cell<i32>,
    pub session: Cell<i32>,
    pub family: Family,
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
    pub traits: Cell<Traits>,
    pub signals: SharedSignals,
    pub timers: SignalTimers,
    threads: RefCell<BTreeMap<i32, Weak<Thread>>>,
    /// The name and credentials of its last thread, once that has gone.
    remains: RefCell<Option<([u8; NAME_BYTES], Credentials)>>,
    /// The CPU time of its threads, but for the present turn of the one that runs.
    spent_ns: Cell<u64>,
    is_stopped: Cell<bool>,
    /// Set as soon as it is bound to end, while its threads may still be on their way out.
    ending: Cell<Option<Ending>>,
}

impl Process {
    /// Process 1.
    pub fn new(memory: AddressSpace) -> Rc<Self> {
        let stack = memory.main_stack();
        let process = Rc::new(Self {
            id: FIRST_ID,
            group: Cell::new(FIRST_ID),
            session: Cell::new(FIRST_ID),
            family: Family::default(),
            sandbox: RefCell::default(),
            executable: RefCell::default(),
            started_ns: monitor::now_ns(),
            memory: RefCell::new(Some(Rc::new(RefCell::new(memory)))),
            descriptors: Shared::default(),
            directory: Shared::default(),
            umask: Shared::new(DEFAULT_UMASK),
            limits: RefCell::new(limits::initial(stack.end - stack.start)),
            traits: Cell::new(Traits { personality: 0, is_dumpable: true }),
            signals: SharedSignals::default(),
            timers: SignalTimers::default(),
            threads: RefCell::default(),
            remains: RefCell::default(),
            spent_ns: Cell::new(0),
            is_stopped: Cell::new(false),
            ending: Cell::new(None),
        });
        table::add(&process);
        shadow::add(FIRST_ID, 0, [0; NAME_BYTES]);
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

    /// Whether it has one thread, and shares no memory, descriptors or directory with another process.
    pub fn is_alone(&self) -> bool {
        self.thread_count() == 1
            && !self.shares_memory()
            && !self.descriptors.is_shared()
            && !self.directory.is_shared()
    }

    fn shares_memory(&self) -> bool {
        let holders = self.memory.borrow().as_ref().map_or(0, Rc::strong_count);
        holders > 1 + self.thread_count()
    }

    pub fn state(&self) -> State {
        if self.is_zombie() {
            State::Zombie
        } else if self.is_stopped() {
            State::Stopped
        } else if self.threads().all(|thread| thread.is_asleep()) {
            State::Sleeping
        } else {
            State::Running
        }
    }

    pub fn is_zombie(&self) -> bool {
        self.remains.borrow().is_some()
    }

    /// How long its threads have had the CPU.
    pub fn cpu_ns(&self) -> u64 {
        let running = Thread::current().filter(|thread| thread.process.id == self.id);
        self.spent_ns.get() + running.map_or(0, |thread| thread.turn_ns())
    }

    pub fn charge(&self, cpu_ns: u64) {
        self.spent_ns.update(|spent_ns| spent_ns + cpu_ns);
    }

    /// Those of its oldest thread, or of its last if it has ended.
    pub fn credentials(&self) -> Credentials {
        match &*self.remains.borrow() {
            Some((_, credentials)) => credentials.clone(),
            None => self.leader().map(|it| it.credentials.borrow().clone()).unwrap_or_default(),
        }
    }

    /// That of its oldest thread, or of its last if it has ended. It is padded with NULs.
    pub fn name(&self) -> [u8; NAME_BYTES] {
        match &*self.remains.borrow() {
            Some((name, _)) => *name,
            None => self.leader().map(|it| it.name.get()).unwrap_or_default(),
        }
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

    /// Undoes `CLONE_FILES`.
    pub fn unshare_descriptors(&self) -> Result<()> {
        if self.descriptors.is_shared() {
            let copy = self.descriptors.borrow().try_clone()?;
            self.descriptors.part(copy);
        }
        Ok(())
    }

    pub fn add_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().insert(thread.id, Rc::downgrade(thread));
        table::add_thread(thread);
    }

    pub fn remove_thread(&self, thread: &Thread) {
        self.threads.borrow_mut().remove(&thread.id);
        table::remove_thread(thread.id);
    }

    pub fn thread(&self, id: i32) -> Result<Rc<Thread>> {
        self.threads.borrow().get(&id).and_then(Weak::upgrade).ok_or(ESRCH)
    }

    /// Its first thread, or another if that has ended.
    pub fn leader(&self) -> Option<Rc<Thread>> {
        self.thread(self.id).ok().or_else(|| self.threads().next())
    }

    pub fn thread_count(&self) -> usize {
        self.threads.borrow().len()
    }

    /// The threads, in order of id.
    pub fn threads(&self) -> impl Iterator<Item = Rc<Thread>> {
        let from = |id: i32| self.threads.borrow().range(id..).find_map(|(_, it)| it.upgrade());
        core::iter::successors(from(FIRST_ID), move |previous| from(previous.id + 1))
    }

    /// Has every thread leave, the caller's on its way back to the application. The last one ends
    /// the process. Only the first ending counts.
    pub fn end(&self, ending: Ending) {
        if self.ending.get().is_none() {
            self.ending.set(Some(ending));
            self.is_stopped.set(false);
            self.threads().for_each(|thread| thread.doom());
        }
    }
}
