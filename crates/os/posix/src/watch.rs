//! Readiness, and who is told when it changes.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general as linux;

use crate::errno::Result;

bitflags::bitflags! {
    /// What a file can do without blocking, as `poll` and `epoll` both number it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Events: u32 {
        const READABLE = linux::POLLIN | linux::POLLRDNORM;
        const WRITABLE = linux::POLLOUT | linux::POLLWRNORM;
        const ERROR = linux::POLLERR;
        const HANG_UP = linux::POLLHUP;
        const READ_CLOSED = linux::POLLRDHUP;
        /// A FIFO has been opened. No file is ever ready for this.
        const OPENED = 1 << 20;
    }
}

impl Events {
    /// These, and the two that are reported whether or not they were asked for.
    pub fn or_failure(self) -> Self {
        self | Self::ERROR | Self::HANG_UP
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

/// Something that waits for a file: a thread, or an entry of an epoll set.
pub trait Observer {
    /// Says that `events` have just happened. It must not change any list of watchers.
    fn notify(self: Rc<Self>, events: Events);

    /// Whether [`Watchers::sweep`] drops it.
    fn is_spent(&self) -> bool {
        false
    }
}

/// The observers of one file, each with the events that it cares for.
#[derive(Default)]
pub struct Watchers(RefCell<Vec<(Rc<dyn Observer>, Events)>>);

impl Watchers {
    pub fn add(&self, observer: Rc<dyn Observer>, events: Events) -> Result<()> {
        let mut list = self.0.borrow_mut();
        list.try_reserve(1)?;
        list.push((observer, events));
        Ok(())
    }

    /// Adds `events` to the newest entry if that is `observer`'s, and says whether it was.
    pub fn widen<T: Observer>(&self, observer: &T, events: Events) -> bool {
        let mut list = self.0.borrow_mut();
        let own = list.last_mut().filter(|(it, _)| core::ptr::addr_eq(Rc::as_ptr(it), observer));
        own.map(|(_, wanted)| *wanted |= events).is_some()
    }

    /// Removes many observers in one pass.
    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|(observer, _)| !observer.is_spent());
    }

    /// Undoes one [`Self::add`]. The rest keep their order, by which servers' workers take turns.
    pub fn remove<T: Observer>(&self, observer: &T) {
        let mut list = self.0.borrow_mut();
        let found = list.iter().rposition(|(it, _)| core::ptr::addr_eq(Rc::as_ptr(it), observer));
        if let Some(position) = found {
            list.remove(position);
        }
    }

    pub fn notify(&self, events: Events) {
        for (observer, wanted) in self.0.borrow().iter() {
            if wanted.intersects(events) {
                observer.clone().notify(events);
            }
        }
    }
}

/// Ends one thread's sleep.
pub struct Waker {
    thread: usize,
    asleep: Cell<bool>,
}

impl Waker {
    pub fn new(thread: usize) -> Self {
        Self { thread, asleep: Cell::new(false) }
    }

    pub fn set_asleep(&self, asleep: bool) {
        self.asleep.set(asleep);
    }

    #[cfg(test)]
    pub fn is_asleep(&self) -> bool {
        self.asleep.get()
    }

    /// Wakes the thread if it sleeps. One that does not will look again before it sleeps.
    pub fn wake(&self) {
        if self.asleep.replace(false) && self.thread != monitor::thread::current() {
            // Only a crashed scheduler refuses, and then nothing runs to hear of it.
            let _ = sched::wake(self.thread);
        }
    }
}

impl Observer for Waker {
    fn notify(self: Rc<Self>, _: Events) {
        self.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_keeps_one_entry_for_an_observer() {
        let (watchers, [own, other]) = (Watchers::default(), [0; 2].map(Waker::new).map(Rc::new));
        watchers.add(other, Events::ERROR).unwrap();
        assert!(!watchers.widen(&*own, Events::READABLE));
        watchers.add(own.clone(), Events::READABLE).unwrap();
        assert!(watchers.widen(&*own, Events::WRITABLE));
        let wanted = Vec::from_iter(watchers.0.borrow().iter().map(|it| it.1));
        assert_eq!(wanted, [Events::ERROR, Events::READABLE | Events::WRITABLE]);
    }
}
