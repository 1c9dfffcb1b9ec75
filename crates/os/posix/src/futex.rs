//! The queues of threads that wait on futex words.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::Cell;

use linux_raw_sys::general as linux;

use crate::global::Global;
use crate::memory::Pointer;
use crate::sandbox::SandboxId;
use crate::thread::Thread;
use crate::watch::Waker;

pub const ANY: u32 = linux::FUTEX_BITSET_MATCH_ANY;

static FUTEXES: Global<Futexes> = Global::new(Futexes { waiters: BTreeMap::new(), tickets: 0 });

/// Lends the queues of all processes.
pub fn with<R>(action: impl FnOnce(&mut Futexes) -> R) -> R {
    FUTEXES.with(action)
}

/// Which word is meant, whoever has it at whichever address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Private {
        space: usize,
        address: u64,
    },
    /// Sandboxes that still map one object cannot wake each other through it.
    Shared {
        sandbox: SandboxId,
        object: u64,
        offset: u64,
    },
}

impl Key {
    pub fn of(thread: &Thread, word: Pointer<u32>, is_private: bool) -> Self {
        let address = word.address();
        match (!is_private).then(|| thread.memory().shared_word(address)).flatten() {
            Some((object, offset)) => {
                Self::Shared { sandbox: thread.process.sandbox.borrow().id, object, offset }
            }
            None => Self::Private { space: Rc::as_ptr(&thread.address_space).addr(), address },
        }
    }
}

/// A word, and a ticket that keeps its waiters in order of arrival.
type Place = (Key, u64);

pub struct Waiter {
    waker: Rc<Waker>,
    bitset: u32,
    place: Cell<Option<Place>>,
}

impl Waiter {
    pub fn is_woken(&self) -> bool {
        self.place.get().is_none()
    }
}

#[derive(Default)]
pub struct Futexes {
    waiters: BTreeMap<Place, Rc<Waiter>>,
    tickets: u64,
}

impl Futexes {
    pub fn enqueue(&mut self, key: Key, bitset: u32, waker: Rc<Waker>) -> Rc<Waiter> {
        let waiter = Rc::new(Waiter { waker, bitset, place: Cell::new(None) });
        self.append(key, waiter.clone());
        waiter
    }

    fn append(&mut self, key: Key, waiter: Rc<Waiter>) {
        self.tickets += 1;
        waiter.place.set(Some((key, self.tickets)));
        self.waiters.insert((key, self.tickets), waiter);
    }

    pub fn has_waiters(&self, key: Key) -> bool {
        self.waiters.range((key, 0)..=(key, u64::MAX)).next().is_some()
    }

    /// Removes a waiter that has given up.
    pub fn cancel(&mut self, waiter: &Waiter) {
        if let Some(place) = waiter.place.take() {
            self.waiters.remove(&place);
        }
    }

    /// Wakes the first `limit` waiters whose bitsets meet `bitset`, and counts them.
    pub fn wake(&mut self, key: Key, bitset: u32, limit: usize) -> usize {
        self.waiters
            .extract_if((key, 0)..=(key, u64::MAX), |_, it| it.bitset & bitset != 0)
            .take(limit)
            .map(|(_, waiter)| {
                waiter.place.set(None);
                waiter.waker.wake();
            })
            .count()
    }

    /// Moves the first `limit` waiters to the end of another word's queue, and counts them.
    pub fn requeue(&mut self, from: Key, to: Key, limit: usize) -> usize {
        let queue = (from, 0)..=(from, self.tickets);
        let mut moved = 0;
        while moved < limit {
            let first = self.waiters.extract_if(queue.clone(), |_, _| true).next();
            let Some((_, waiter)) = first else { break };
            self.append(to, waiter);
            moved += 1;
        }
        moved
    }
}

/// Wakes a waiter on a word that may be shared, as Linux does for a thread that has ended.
pub fn wake_one(thread: &Thread, word: Pointer<u32>) {
    let key = Key::of(thread, word, false);
    with(|futexes| futexes.wake(key, ANY, 1));
}

/// Marks the robust futexes that the running thread holds as having lost their owner.
pub fn release_robust(thread: &Thread) {
    /// The low bit of a link says that the futex inherits priority.
    const ADDRESS: u64 = !1;
    let Some(head) = Pointer::<[u64; 3]>::optional(thread.robust_list.take()) else { return };
    let Ok([first, offset, pending]) = thread.read(head) else { return };
    let next = |&entry: &u64| thread.read(Pointer::<u64>::new(entry)).ok().map(|it| it & ADDRESS);
    let word_of = |entry: u64| Pointer::new(entry.wrapping_add(offset));
    let pending = pending & ADDRESS;
    core::iter::successors(Some(first & ADDRESS), next)
        .take_while(|&entry| entry != head.address())
        .take(linux::ROBUST_LIST_LIMIT as usize)
        .filter(|&entry| entry != pending)
        .for_each(|entry| abandon(thread, word_of(entry)));
    if pending != 0 {
        // It may have been unlocked, with the wake-up still to come.
        if thread.read(word_of(pending)) == Ok(0) {
            wake_one(thread, word_of(pending));
        }
        abandon(thread, word_of(pending));
    }
}

fn abandon(thread: &Thread, word: Pointer<u32>) {
    if let Ok(value) = thread.read(word)
        && value & linux::FUTEX_TID_MASK == thread.id.cast_unsigned()
        && thread.write(word, &(value & linux::FUTEX_WAITERS | linux::FUTEX_OWNER_DIED)).is_ok()
    {
        wake_one(thread, word);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(address: u64) -> Key {
        Key::Private { space: 0, address }
    }

    fn wait(futexes: &mut Futexes, address: u64, bitset: u32) -> Rc<Waiter> {
        let waker = Rc::new(Waker::new(0));
        waker.set_asleep(true);
        futexes.enqueue(at(address), bitset, waker)
    }

    #[test]
    fn waiters_wake_in_order_and_only_on_their_word() {
        let mut futexes = Futexes::default();
        let waiters = [8, 8, 12].map(|address| wait(&mut futexes, address, ANY));
        assert_eq!(futexes.wake(at(8), ANY, 1), 1);
        assert_eq!(waiters.each_ref().map(|it| it.is_woken()), [true, false, false]);
        assert_eq!(waiters.each_ref().map(|it| it.waker.is_asleep()), [false, true, true]);
        assert_eq!(futexes.wake(at(8), ANY, 10), 1);
    }

    #[test]
    fn a_bitset_selects_waiters() {
        let mut futexes = Futexes::default();
        let waiters = [1, 2].map(|bitset| wait(&mut futexes, 8, bitset));
        assert_eq!(futexes.wake(at(8), 2, 10), 1);
        assert_eq!(waiters.each_ref().map(|it| it.is_woken()), [false, true]);
    }

    #[test]
    fn a_requeued_waiter_wakes_and_cancels_on_its_new_word() {
        let mut futexes = Futexes::default();
        let waiters = [8; 3].map(|address| wait(&mut futexes, address, ANY));
        assert_eq!(futexes.requeue(at(8), at(16), 2), 2);
        futexes.cancel(&waiters[0]);
        assert_eq!(futexes.wake(at(16), ANY, 10), 1);
        assert!(waiters[1].is_woken() && !waiters[2].is_woken());
    }

    #[test]
    fn requeueing_to_the_same_word_ends() {
        let mut futexes = Futexes::default();
        wait(&mut futexes, 8, ANY);
        assert_eq!(futexes.requeue(at(8), at(8), usize::MAX), 1);
    }
}
