//! Job control: groups, sessions, stopping and continuing.

use alloc::rc::Rc;

use linux_raw_sys::general::{SI_KERNEL, SIGHUP};

use super::{Change, FIRST_ID, Process, table};
use crate::errno::{EACCES, EPERM, ESRCH, Result, require};
use crate::file::terminal;
use crate::signal::Signal;

/// The processes of a group that are in `viewer`'s sandbox.
pub fn members(viewer: &Process, group: i32) -> impl Iterator<Item = Rc<Process>> {
    table::each().filter(move |it| it.group.get() == group && viewer.sees(it))
}

impl Process {
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Takes the default action of a signal that stops. Each thread halts where it next could run.
    pub fn stop(&self, signal: Signal) {
        // Nothing outside could continue process 1, and no shell would continue an orphaned group.
        let is_exempt = self.id == FIRST_ID || signal != Signal::STOP && self.is_group_orphaned();
        if !is_exempt && self.ending.get().is_none() && !self.is_stopped.replace(true) {
            self.threads().for_each(|thread| thread.alert());
            self.announce(Change::Stopped(signal));
        }
    }

    pub fn resume(&self) {
        if self.is_stopped.replace(false) {
            self.threads().for_each(|thread| thread.waker.wake());
            self.announce(Change::Continued);
        }
    }

    /// Whether `parent` could do job control for this process's group.
    fn is_anchored_by(&self, parent: &Self) -> bool {
        parent.group != self.group && parent.session == self.session
    }

    fn is_group_orphaned(&self) -> bool {
        !members(self, self.group.get()).any(|member| {
            !member.is_zombie() && member.parent().is_some_and(|it| member.is_anchored_by(&it))
        })
    }

    /// _exit(2): a group that is orphaned with a stopped member gets `SIGHUP` and `SIGCONT`.
    pub(super) fn hang_up_if_orphaned_by(&self, parent: &Self) {
        let group = || members(self, self.group.get());
        if self.is_anchored_by(parent)
            && group().any(|member| member.is_stopped())
            && self.is_group_orphaned()
        {
            for signal in [Signal::HANG_UP, Signal::CONTINUE] {
                group().for_each(|it| _ = it.send(signal, signal.info(SI_KERNEL as i32, 0)));
            }
        }
    }

    /// _exit(2): a session ends its hold on its terminal with its leader.
    pub(super) fn hang_up_terminal(&self) {
        if self.session.get() == self.id
            && let Some(terminal) = terminal::controlling(self)
        {
            terminal.signal_foreground(SIGHUP);
            terminal.session.set(0);
            terminal.foreground.set(0);
        }
    }

    /// setpgid(2), as this process asks for it.
    pub fn set_group_of(&self, target: &Self, group: i32) -> Result<()> {
        if target.id != self.id {
            require(self.family.children.borrow().contains_key(&target.id), ESRCH)?;
            require(target.session == self.session, EPERM)?;
            require(!target.family.has_executed.get(), EACCES)?;
        }
        require(target.session.get() != target.id, EPERM)?;
        let exists = || members(self, group).any(|member| member.session == self.session);
        require(group == target.id || exists(), EPERM)?;
        target.group.set(group);
        Ok(())
    }

    /// setsid(2).
    pub fn start_session(&self) -> Result<()> {
        require(table::each().all(|it| it.group.get() != self.id), EPERM)?;
        self.group.set(self.id);
        self.session.set(self.id);
        Ok(())
    }
}
