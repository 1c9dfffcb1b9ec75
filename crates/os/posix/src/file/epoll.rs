//! Epoll sets. A file queues its own entry when something happens, so idle files cost nothing.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};

use linux_raw_sys::general::{EPOLLET, EPOLLONESHOT};

use super::{Object, OpenFile};
use crate::errno::{EEXIST, ELOOP, ENOENT, EPERM, Result, require, require_headroom};
use crate::layouts::EpollEvent;
use crate::watch::{Events, Observer, Watchers};

/// An entry is named by both its open file and its descriptor, as on Linux.
type Key = (*const OpenFile, i32);

#[derive(Default)]
pub struct Epoll(Rc<Set>);

#[derive(Default)]
struct Set {
    interests: RefCell<BTreeMap<Key, Rc<Interest>>>,
    /// Entries that may be ready. Its capacity always covers every entry, so queueing cannot fail.
    candidates: RefCell<VecDeque<Rc<Interest>>>,
    /// How many of the entries are themselves epoll sets.
    nested: Cell<usize>,
    watchers: Watchers,
    is_closed: Cell<bool>,
}

/// One entry of a set.
pub struct Interest {
    set: Weak<Set>,
    descriptor: i32,
    file: Weak<OpenFile>,
    is_nested: bool,
    request: Cell<EpollEvent>,
    /// What is reported. Empty once the entry is removed, or has fired its one shot.
    armed: Cell<Events>,
    is_queued: Cell<bool>,
}

impl Observer for Interest {
    fn notify(self: Rc<Self>, events: Events) {
        if self.armed.get().intersects(events)
            && let Some(set) = self.set.upgrade()
        {
            if !self.is_queued.replace(true) {
                set.candidates.borrow_mut().push_back(self);
            }
            set.watchers.notify(Events::READABLE);
        }
    }

    fn is_spent(&self) -> bool {
        self.set.upgrade().is_none_or(|set| set.is_closed.get())
    }
}

impl Interest {
    fn arm(self: &Rc<Self>, request: EpollEvent, file: &OpenFile) {
        self.request.set(request);
        self.armed.set(Events::from_bits_truncate(request.events).or_failure());
        self.clone().notify(file.object.readiness());
    }

    fn ready(&self) -> Events {
        self.file.upgrade().map_or(Events::empty(), |it| it.object.readiness() & self.armed.get())
    }

    /// Takes the entry out of its set, and out of its file's `watchers`.
    pub(super) fn detach(&self, watchers: Option<&Watchers>) {
        self.armed.set(Events::empty());
        if let Some(watchers) = watchers {
            watchers.remove(self);
        }
        if let Some(set) = self.set.upgrade() {
            set.interests.borrow_mut().remove(&(self.file.as_ptr(), self.descriptor));
            set.nested.update(|nested| nested - usize::from(self.is_nested));
        }
    }

    fn remove(self: &Rc<Self>) {
        if let Some(file) = self.file.upgrade() {
            file.interests.borrow_mut().retain(|it| !Rc::ptr_eq(it, self));
            self.detach(file.object.watchers());
        }
    }
}

impl Epoll {
    /// Adds `file`. `own` is the open file of this set.
    pub fn add(
        &self,
        own: &OpenFile,
        descriptor: i32,
        file: &Rc<OpenFile>,
        request: EpollEvent,
    ) -> Result<()> {
        let watchers = file.object.watchers().ok_or(EPERM)?;
        require(self.find(descriptor, file).is_err(), EEXIST)?;
        // Sets nest one deep, which rules out loops and bounds the recursion of a notification.
        let inner = file.downcast::<Self>();
        if let Some(inner) = inner {
            require(inner.0.nested.get() == 0 && own.interests.borrow().is_empty(), ELOOP)?;
        }
        require_headroom()?;
        self.reserve_candidate()?;
        file.interests.borrow_mut().try_reserve(1)?;
        let interest = Rc::new(Interest {
            set: Rc::downgrade(&self.0),
            descriptor,
            file: Rc::downgrade(file),
            is_nested: inner.is_some(),
            request: Cell::new(request),
            armed: Cell::default(),
            is_queued: Cell::new(false),
        });
        watchers.add(interest.clone(), Events::all())?;
        file.interests.borrow_mut().push(interest.clone());
        self.0.interests.borrow_mut().insert((Rc::as_ptr(file), descriptor), interest.clone());
        self.0.nested.update(|nested| nested + usize::from(interest.is_nested));
        interest.arm(request, file);
        Ok(())
    }

    /// Makes room in the queue for every entry and one more, beside the removed ones still in it.
    fn reserve_candidate(&self) -> Result<()> {
        let entries = self.0.interests.borrow().len() + 1;
        let mut candidates = self.0.candidates.borrow_mut();
        if candidates.len() > 2 * entries {
            candidates.retain(|it| {
                it.is_queued.set(!it.armed.get().is_empty());
                it.is_queued.get()
            });
        }
        Ok(candidates.try_reserve(entries)?)
    }

    fn find(&self, descriptor: i32, file: &Rc<OpenFile>) -> Result<Rc<Interest>> {
        require(file.object.watchers().is_some(), EPERM)?;
        self.0.interests.borrow().get(&(Rc::as_ptr(file), descriptor)).cloned().ok_or(ENOENT)
    }

    pub fn modify(&self, descriptor: i32, file: &Rc<OpenFile>, request: EpollEvent) -> Result<()> {
        self.find(descriptor, file).map(|interest| interest.arm(request, file))
    }

    pub fn remove(&self, descriptor: i32, file: &Rc<OpenFile>) -> Result<()> {
        self.find(descriptor, file).map(|interest| interest.remove())
    }

    /// Writes the events of ready entries to `room`, and counts them. A level-triggered entry goes
    /// to the back of the queue, so a small `room` starves none.
    pub fn collect(&self, room: &mut [EpollEvent]) -> usize {
        let mut candidates = self.0.candidates.borrow_mut();
        let mut count = 0;
        for _ in 0..candidates.len() {
            let Some(slot) = room.get_mut(count) else { break };
            let Some(interest) = candidates.pop_front() else { break };
            let (ready, request) = (interest.ready(), interest.request.get());
            if !ready.is_empty() {
                *slot = EpollEvent { events: ready.bits(), data: request.data };
                count += 1;
                if request.events & EPOLLONESHOT != 0 {
                    interest.armed.set(Events::empty());
                } else if request.events & EPOLLET == 0 {
                    candidates.push_back(interest);
                    continue;
                }
            }
            interest.is_queued.set(false);
        }
        count
    }
}

impl Drop for Epoll {
    fn drop(&mut self) {
        self.0.is_closed.set(true);
        // A file's entries are side by side, and all leave its lists in one pass.
        let mut previous = None;
        for ((address, _), interest) in self.0.interests.take() {
            if previous.replace(address.addr()) != Some(address.addr())
                && let Some(file) = interest.file.upgrade()
            {
                file.interests.borrow_mut().retain(|it| !it.is_spent());
                file.object.watchers().inspect(|watchers| watchers.sweep());
            }
        }
    }
}

impl Object for Epoll {
    fn readiness(&self) -> Events {
        let mut candidates = self.0.candidates.borrow_mut();
        while let Some(idle) = candidates.pop_front_if(|it| it.ready().is_empty()) {
            idle.is_queued.set(false);
        }
        Events::READABLE.when(!candidates.is_empty())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.watchers)
    }

    /// Another thread may add a socket while this one waits.
    fn needs_network(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use linux_raw_sys::general::EPOLLIN;

    use super::*;
    use crate::file::EventCounter;

    struct Fixture(Rc<OpenFile>);

    impl Fixture {
        fn new() -> Self {
            Self(OpenFile::new(Epoll::default(), 0).unwrap())
        }

        fn epoll(&self) -> &Epoll {
            self.0.downcast().unwrap()
        }

        fn add(&self, number: i32, file: &Rc<OpenFile>, flags: u32) -> Result<()> {
            let request = EpollEvent { events: EPOLLIN | flags, data: number as u64 };
            self.epoll().add(&self.0, number, file, request)
        }

        fn counter(&self, number: i32, count: u32, flags: u32) -> Rc<OpenFile> {
            let file = OpenFile::new(EventCounter::new(count, false), 0).unwrap();
            self.add(number, &file, flags).unwrap();
            file
        }

        fn wait(&self, limit: usize) -> Vec<u64> {
            let mut room = [EpollEvent::default(); 8];
            let count = self.epoll().collect(&mut room[..limit]);
            room[..count].iter().map(|event| event.data).collect()
        }
    }

    fn raise(file: &OpenFile) {
        file.object.write(&1u64.to_ne_bytes()).unwrap();
    }

    #[test]
    fn level_repeats_edge_needs_news_and_one_shot_needs_arming() {
        let set = Fixture::new();
        let files =
            [set.counter(0, 1, 0), set.counter(1, 1, EPOLLET), set.counter(2, 1, EPOLLONESHOT)];
        assert_eq!(set.wait(8), [0, 1, 2]);
        assert_eq!(set.wait(8), [0]);
        files.iter().for_each(|file| raise(file));
        assert_eq!(set.wait(8), [0, 1]);
        files[0].object.read(&mut [0; 8]).unwrap();
        set.epoll().modify(2, &files[2], EpollEvent { events: EPOLLIN, data: 9 }).unwrap();
        assert_eq!(set.wait(8), [9]);
    }

    #[test]
    fn ready_entries_take_turns_and_idle_ones_are_not_visited() {
        let set = Fixture::new();
        let files: Vec<_> = (0..1000).map(|number| set.counter(number, 0, 0)).collect();
        [5, 6, 7].into_iter().for_each(|number| raise(&files[number]));
        assert_eq!(set.epoll().0.candidates.borrow().len(), 3);
        assert_eq!([set.wait(2), set.wait(2)], [[5, 6], [7, 5]]);
    }

    #[test]
    fn closing_either_side_removes_the_entry() {
        let set = Fixture::new();
        drop(set.counter(0, 1, 0));
        assert_eq!(set.wait(8), []);
        assert!(set.epoll().0.interests.borrow().is_empty());
        let file = set.counter(0, 1, 0);
        assert_eq!(set.add(0, &file, 0), Err(EEXIST));
        drop(set);
        assert!(file.interests.borrow().is_empty());
    }

    #[test]
    fn adding_and_removing_without_waiting_does_not_grow_the_queue() {
        let set = Fixture::new();
        for _ in 0..100 {
            let file = set.counter(0, 1, 0);
            set.epoll().remove(0, &file).unwrap();
            assert_eq!(set.epoll().remove(0, &file), Err(ENOENT));
        }
        assert!(set.epoll().0.candidates.borrow().len() <= 3);
    }

    #[test]
    fn sets_nest_one_deep() {
        let [outer, inner, third] = [(); 3].map(|()| Fixture::new());
        let file = inner.counter(0, 0, 0);
        outer.add(1, &inner.0, 0).unwrap();
        assert_eq!(outer.wait(8), []);
        raise(&file);
        assert_eq!(outer.wait(8), [1]);
        assert_eq!(inner.add(2, &outer.0, 0), Err(ELOOP));
        assert_eq!(inner.add(2, &third.0, 0), Err(ELOOP));
        assert_eq!(third.add(2, &outer.0, 0), Err(ELOOP));
    }
}
