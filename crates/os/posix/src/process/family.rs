//! Parents and children: how a process ends, and who is told.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;

use super::{Ending, FIRST_ID, Process, table};
use crate::calls::{self, NS_PER_TICK};
use crate::file::Descriptors;
use crate::layouts::SignalInfo;
use crate::memory::views;
use crate::sandbox::Sandbox;
use crate::signal::{IGNORING_HANDLER, Signal, sender};
use crate::socket::network;
use crate::thread::Thread;
use crate::watch::{Events, Waker, Watchers};

static IS_RUN_ENDING: AtomicBool = AtomicBool::new(false);

/// Whether process 1 has ended, after which no other thread of the application may go on.
#[inline]
pub fn is_run_ending() -> bool {
    IS_RUN_ENDING.load(Relaxed)
}

/// What a parent can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Ended(Ending),
    Stopped(Signal),
    Continued,
}

impl Change {
    /// As the macros of wait(2) read it.
    pub fn status(self) -> u32 {
        match self {
            Self::Ended(Ending::Status(status)) => u32::from(status) << 8,
            Self::Ended(Ending::Signal(signal)) => signal.number().into(),
            Self::Stopped(signal) => u32::from(signal.number()) << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// Its `si_code` and `si_status`.
    fn code_and_status(self) -> (u32, u8) {
        match self {
            Self::Ended(Ending::Status(status)) => (linux::CLD_EXITED, status),
            Self::Ended(Ending::Signal(signal)) => (linux::CLD_KILLED, signal.number()),
            Self::Stopped(signal) => (linux::CLD_STOPPED, signal.number()),
            Self::Continued => (linux::CLD_CONTINUED, Signal::CONTINUE.number()),
        }
    }
}

#[derive(Default)]
pub struct Family {
    /// Nobody, for process 1 and for an orphan that no subreaper has adopted.
    parent: RefCell<Weak<Process>>,
    pub children: RefCell<BTreeMap<i32, Rc<Process>>>,
    /// The threads that wait for one of the children.
    pub waiters: Watchers,
    /// Whoever polls a pidfd of this process.
    pub(super) mourners: Watchers,
    /// What the parent has yet to learn from `wait`.
    pub change: Cell<Option<Change>>,
    /// What the parent gets when this process ends.
    pub exit_signal: Cell<Option<Signal>>,
    /// What this process gets when the parent ends.
    pub parent_death_signal: Cell<Option<Signal>>,
    pub is_subreaper: Cell<bool>,
    pub has_executed: Cell<bool>,
    /// The thread that waits in `vfork` for this process to end or run another program.
    pub(super) lender: RefCell<Option<Rc<Waker>>>,
    /// The thread that waits in `execve` for the others to leave.
    pub(super) heir: RefCell<Option<Rc<Waker>>>,
    /// Its group when it left its parent's sandbox.
    former_group: Cell<Option<i32>>,
    children_cpu_ns: Cell<u64>,
}

impl Process {
    pub fn parent(&self) -> Option<Rc<Self>> {
        self.family.parent.borrow().upgrade()
    }

    /// An orphan's is 1. Zero for process 1, and if the parent is in another sandbox.
    pub fn parent_id(&self) -> i32 {
        let parent = self.parent().or_else(|| table::get(FIRST_ID));
        parent.filter(|it| it.id != self.id && self.sees(it)).map_or(0, |it| it.id)
    }

    /// The group by which its parent can wait for it.
    pub fn group_for_parent(&self) -> i32 {
        self.family.former_group.get().unwrap_or(self.group.get())
    }

    /// The CPU time that `parent` is told of: this process's and its children's.
    pub fn cpu_ns_for(&self, parent: &Self) -> u64 {
        if parent.sees(self) { self.cpu_ns() + self.children_cpu_ns() } else { 0 }
    }

    /// Enters a sandbox, as the leader of a new session and without its children. From now on its
    /// parent learns only how it ends.
    pub fn move_to(&self, sandbox: Rc<Sandbox>) {
        self.give_up_children();
        self.family.former_group.set(Some(self.group_for_parent()));
        self.family.parent_death_signal.set(None);
        self.family.change.set(None);
        self.sandbox.replace(sandbox);
        self.group.set(self.id);
        self.session.set(self.id);
    }

    /// The CPU time of the children that it has waited for, and of theirs.
    pub fn children_cpu_ns(&self) -> u64 {
        self.family.children_cpu_ns.get()
    }

    pub(super) fn set_parent(self: &Rc<Self>, parent: Option<&Rc<Self>>) {
        self.family.parent.replace(parent.map(Rc::downgrade).unwrap_or_default());
        if let Some(parent) = parent {
            parent.family.children.borrow_mut().insert(self.id, self.clone());
        }
    }

    /// What `SIGCHLD` and `waitid` say of a change.
    pub fn describe(&self, change: Change) -> SignalInfo {
        let (code, status) = change.code_and_status();
        let mut info =
            Signal::CHILD.info(code as i32, sender(self.id, self.credentials().user.real));
        info.fields[1] = status.into();
        info
    }

    /// Records a change and tells the parent. A zombie that nobody will wait for goes at once.
    pub(super) fn announce(&self, change: Change) {
        let has_ended = matches!(change, Change::Ended(_));
        let Some(parent) = self.parent().filter(|parent| has_ended || parent.sees(self)) else {
            if has_ended {
                self.forget();
            }
            return;
        };
        self.family.change.set(Some(change));
        let signal = if has_ended { self.family.exit_signal.get() } else { Some(Signal::CHILD) };
        let action = parent.action(Signal::CHILD);
        let has = |flag: u32| action.flags & u64::from(flag) != 0;
        let is_ignored = signal == Some(Signal::CHILD) && action.handler == IGNORING_HANDLER;
        if has_ended && (is_ignored || signal == Some(Signal::CHILD) && has(linux::SA_NOCLDWAIT)) {
            self.forget();
        }
        if let Some(signal) =
            signal.filter(|_| !is_ignored && (has_ended || !has(linux::SA_NOCLDSTOP)))
        {
            let mut info = SignalInfo { signal: signal.number().into(), ..self.describe(change) };
            info.fields[2] = if parent.sees(self) { self.cpu_ns() / NS_PER_TICK } else { 0 };
            // If its queue is full, it can still wait.
            let _ = parent.send(signal, info);
        }
        parent.family.waiters.notify(Events::READABLE);
    }

    /// Removes a zombie that its parent has waited for.
    pub fn reap(&self) {
        if let Some(parent) = self.parent() {
            let cpu_ns = self.cpu_ns_for(&parent);
            parent.family.children_cpu_ns.update(|total_ns| total_ns + cpu_ns);
        }
        self.forget();
    }

    fn forget(&self) {
        if let Some(parent) = self.family.parent.take().upgrade() {
            parent.family.children.borrow_mut().remove(&self.id);
        }
        table::remove(self.id);
    }

    /// Lets the parent return from `vfork`.
    pub(super) fn release_lender(&self) {
        self.family.lender.take().inspect(|lender| lender.wake());
    }

    /// Deals with what the running thread, which has just been removed, leaves behind.
    pub fn see_off(&self, thread: &Thread) {
        match self.ending.get() {
            // As in a container, nothing outlasts process 1.
            Some(ending) if self.id == FIRST_ID => end_run(ending),
            Some(ending) if self.thread_count() == 0 => self.become_zombie(thread, ending),
            _ => {
                self.family.heir.borrow().as_ref().inspect(|heir| heir.wake());
                self.choose_threads();
            }
        }
    }

    fn become_zombie(&self, last: &Thread, ending: Ending) {
        self.timers.clear();
        self.hang_up_terminal();
        self.descriptors.part(Descriptors::default());
        self.directory.part(None);
        self.umask.part(self.umask.get());
        crate::ipc::on_exit(self);
        self.remains.replace(Some((last.name.get(), last.credentials.borrow().clone())));
        self.memory.take();
        self.signals.retire();
        table::note_ended();

        self.release_lender();
        self.give_up_children();
        if let Some(parent) = self.parent() {
            self.hang_up_if_orphaned_by(&parent);
        }
        self.family.mourners.notify(Events::READABLE);
        self.announce(Change::Ended(ending));
    }

    /// Process 1 adopts orphans only if it has asked to, since most programs would never wait for
    /// them. Otherwise they have no parent, and leave no zombies.
    fn give_up_children(&self) {
        let children = self.family.children.take();
        if children.is_empty() {
            return;
        }
        let mut ancestors = core::iter::successors(self.parent(), |it| it.parent());
        let reaper = ancestors.find(|it| it.family.is_subreaper.get());
        for child in children.into_values() {
            child.set_parent(reaper.as_ref().filter(|reaper| reaper.sees(&child)));
            child.family.exit_signal.set(Some(Signal::CHILD));
            if let Some(change @ Change::Ended(_)) = child.family.change.get() {
                child.announce(change);
                continue;
            }
            if let Some(signal) = child.family.parent_death_signal.get()
                && self.sees(&child)
            {
                let from = sender(self.id, self.credentials().user.real);
                let _ = child.send(signal, signal.info(linux::SI_USER as i32, from));
            }
            child.hang_up_if_orphaned_by(self);
        }
    }
}

/// Stops every other thread, closes everything and ends the run.
fn end_run(ending: Ending) -> ! {
    IS_RUN_ENDING.store(true, Relaxed);
    views::write_back_all();
    for process in table::each() {
        process.descriptors.part(Descriptors::default());
    }
    network::close_all_and_flush();
    calls::report_missing();
    match ending {
        Ending::Status(status) => monitor::exit(status),
        Ending::Signal(signal) => monitor::exit_by_signal(signal.number()),
    }
}
