//! The queues of threads that wait on futex words.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::Cell;

use crate::watch::Waker;

/// A word's address, and a ticket that keeps its waiters in order of arrival.
type Place = (u64, u64);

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
    pub fn enqueue(&mut self, address: u64, bitset: u32, waker: Rc<Waker>) -> Rc<Waiter> {
        let waiter = Rc::new(Waiter { waker, bitset, place: Cell::new(None) });
        self.append(address, waiter.clone());
        waiter
    }

    fn append(&mut self, address: u64, waiter: Rc<Waiter>) {
        self.tickets += 1;
        waiter.place.set(Some((address, self.tickets)));
        self.waiters.insert((address, self.tickets), waiter);
    }

    /// Removes a waiter that has given up.
    pub fn cancel(&mut self, waiter: &Waiter) {
        if let Some(place) = waiter.place.take() {
            self.waiters.remove(&place);
        }
    }

    /// Wakes the first `limit` waiters whose bitsets meet `bitset`, and counts them.
    pub fn wake(&mut self, address: u64, bitset: u32, limit: usize) -> usize {
        self.waiters
            .extract_if((address, 0)..=(address, u64::MAX), |_, it| it.bitset & bitset != 0)
            .take(limit)
            .map(|(_, waiter)| {
                waiter.place.set(None);
                waiter.waker.wake();
            })
            .count()
    }

    /// Moves the first `limit` waiters to the end of another word's queue, and counts them.
    pub fn requeue(&mut self, from: u64, to: u64, limit: usize) -> usize {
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

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: u32 = u32::MAX;

    fn wait(futexes: &mut Futexes, address: u64, bitset: u32) -> Rc<Waiter> {
        let waker = Rc::new(Waker::new(0));
        waker.set_asleep(true);
        futexes.enqueue(address, bitset, waker)
    }

    #[test]
    fn waiters_wake_in_order_and_only_on_their_word() {
        let mut futexes = Futexes::default();
        let waiters = [8, 8, 12].map(|address| wait(&mut futexes, address, ANY));
        assert_eq!(futexes.wake(8, ANY, 1), 1);
        assert_eq!(waiters.each_ref().map(|it| it.is_woken()), [true, false, false]);
        assert_eq!(waiters.each_ref().map(|it| it.waker.is_asleep()), [false, true, true]);
        assert_eq!(futexes.wake(8, ANY, 10), 1);
    }

    #[test]
    fn a_bitset_selects_waiters() {
        let mut futexes = Futexes::default();
        let waiters = [1, 2].map(|bitset| wait(&mut futexes, 8, bitset));
        assert_eq!(futexes.wake(8, 2, 10), 1);
        assert_eq!(waiters.each_ref().map(|it| it.is_woken()), [false, true]);
    }

    #[test]
    fn a_requeued_waiter_wakes_and_cancels_on_its_new_word() {
        let mut futexes = Futexes::default();
        let waiters = [8; 3].map(|address| wait(&mut futexes, address, ANY));
        assert_eq!(futexes.requeue(8, 16, 2), 2);
        futexes.cancel(&waiters[0]);
        assert_eq!(futexes.wake(16, ANY, 10), 1);
        assert!(waiters[1].is_woken() && !waiters[2].is_woken());
    }

    #[test]
    fn requeueing_to_the_same_word_ends() {
        let mut futexes = Futexes::default();
        wait(&mut futexes, 8, ANY);
        assert_eq!(futexes.requeue(8, 8, usize::MAX), 1);
    }
}
