//! Who is sent SIGIO when a file under `O_ASYNC` becomes ready.

use alloc::rc::Rc;
use core::cell::Cell;

use linux_raw_sys::general as linux;

use super::{Epoll, Object, OpenFile};
use crate::errno::{ESRCH, Result, require, require_headroom};
use crate::process::{self, Process};
use crate::sandbox::SandboxId;
use crate::signal::{Signal, SignalFile};
use crate::watch::{Events, Observer};

#[derive(Default)]
pub struct Owner {
    /// A process, or a group if negative, or nobody if zero.
    id: Cell<i32>,
    /// That of the process that named the owner. No signal leaves it.
    sandbox: Cell<SandboxId>,
}

fn is_named(id: i32, process: &Process) -> bool {
    id == process.id || id == -process.group.get()
}

impl Observer for Owner {
    fn notify(self: Rc<Self>, _: Events) {
        let Ok(signal) = Signal::new(linux::SIGIO as i32) else { return };
        for process in process::each() {
            if is_named(self.id.get(), &process)
                && process.sandbox.borrow().id == self.sandbox.get()
            {
                // Only a queued signal can be refused.
                let _ = process.send(signal, signal.info(linux::SI_KERNEL as i32, 0));
            }
        }
    }
}

impl OpenFile {
    fn owner(&self) -> Result<Rc<Owner>> {
        require_headroom()?;
        Ok(self.owner.borrow_mut().get_or_insert_default().clone())
    }

    pub fn owner_id(&self) -> i32 {
        self.owner.borrow().as_ref().map_or(0, |owner| owner.id.get())
    }

    pub fn set_owner(&self, setter: &Process, id: i32) -> Result<()> {
        require(id == 0 || process::visible(setter).any(|it| is_named(id, &it)), ESRCH)?;
        let owner = self.owner()?;
        owner.id.set(id);
        owner.sandbox.set(setter.sandbox.borrow().id);
        Ok(())
    }

    /// As on Linux, this does nothing to a file that is always ready. Nor does it to the kinds
    /// that a signal can make ready, whose SIGIO would raise itself for ever.
    pub fn set_async(&self, is_async: bool) -> Result<()> {
        if self.downcast::<SignalFile>().is_some() || self.downcast::<Epoll>().is_some() {
            return Ok(());
        }
        let Some(watchers) = self.object.watchers() else { return Ok(()) };
        self.end_async();
        if is_async {
            // A socket says that it is writable far more often than Linux signals it.
            let writes = Events::WRITABLE.when(self.require_readable().is_err());
            watchers.add(self.owner()?, (Events::READABLE | writes).or_failure())?;
            self.flags.update(|flags| flags | linux::FASYNC);
        }
        Ok(())
    }
}

impl<T: Object + ?Sized> OpenFile<T> {
    pub(super) fn end_async(&self) {
        self.flags.update(|flags| flags & !linux::FASYNC);
        if let Some(owner) = &*self.owner.borrow()
            && let Some(watchers) = self.object.watchers()
        {
            watchers.remove(&**owner);
        }
    }
}
