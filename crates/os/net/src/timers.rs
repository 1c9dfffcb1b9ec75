//! One timer per socket, in a binary heap that knows where each is.

use alloc::vec::Vec;

use gates::Handle;

use crate::budget::extend_to;
use crate::clock::NEVER;
use crate::types::NetError;

const UNARMED: usize = usize::MAX;

#[derive(Default)]
pub(crate) struct Timers {
    heap: Vec<(u64, Handle)>,
    positions: Vec<usize>,
}

impl Timers {
    /// Must succeed for a handle before any other method is given it.
    pub fn prepare(&mut self, handle: Handle) -> Result<(), NetError> {
        extend_to(&mut self.positions, UNARMED, handle.index() + 1)?;
        self.heap
            .try_reserve(self.positions.len() - self.heap.len())
            .map_err(|_| NetError::OutOfMemory)
    }

    /// Makes the timer fire no later than `deadline_ns`. One that is due sooner stays as it is:
    /// a busy socket postpones its deadline with every segment, and firing early costs less.
    pub fn arm(&mut self, handle: Handle, deadline_ns: u64) {
        match self.positions[handle.index()] {
            _ if deadline_ns == NEVER => {}
            UNARMED => {
                self.heap.push((deadline_ns, handle));
                self.settle(self.heap.len() - 1);
            }
            position if deadline_ns < self.heap[position].0 => {
                self.heap[position].0 = deadline_ns;
                self.settle(position);
            }
            _ => {}
        }
    }

    pub fn cancel(&mut self, handle: Handle) {
        let position = core::mem::replace(&mut self.positions[handle.index()], UNARMED);
        if position != UNARMED {
            self.heap.swap_remove(position);
            if position < self.heap.len() {
                self.settle(position);
            }
        }
    }

    pub fn deadline_ns(&self) -> u64 {
        self.heap.first().map_or(NEVER, |&(deadline_ns, _)| deadline_ns)
    }

    pub fn pop_due(&mut self, now_ns: u64) -> Option<Handle> {
        let &(_, handle) = self.heap.first().filter(|&&(deadline_ns, _)| deadline_ns <= now_ns)?;
        self.cancel(handle);
        Some(handle)
    }

    /// Moves the timer at `position` up or down to where it belongs.
    fn settle(&mut self, mut position: usize) {
        let timer = self.heap[position];
        loop {
            let parent = position.checked_sub(1).map(|before| before / 2);
            let children = 2 * position + 1..self.heap.len().min(2 * position + 3);
            let next = parent.filter(|&parent| self.heap[parent].0 > timer.0).or_else(|| {
                children
                    .min_by_key(|&child| self.heap[child].0)
                    .filter(|&child| self.heap[child].0 < timer.0)
            });
            let Some(next) = next else { break };
            self.place(position, self.heap[next]);
            self.place(next, timer);
            position = next;
        }
        self.place(position, timer);
    }

    fn place(&mut self, position: usize, timer: (u64, Handle)) {
        self.heap[position] = timer;
        self.positions[timer.1.index()] = position;
    }
}

#[cfg(test)]
mod tests {
    use gates::{Caller, Handles};

    use super::*;

    #[test]
    fn timers_fire_in_order_of_their_earliest_deadline() {
        let (mut handles, mut timers) = (Handles::new(500), Timers::default());
        let mut expected = Vec::new();
        for number in 0..500 {
            let handle = handles.insert(Caller::local(), ()).unwrap();
            let (first, second) =
                (number * 7919 % 1009 * 500 + number, number * 613 % 997 * 500 + number);
            timers.prepare(handle).unwrap();
            timers.arm(handle, first);
            timers.arm(handle, second);
            expected.push((first.min(second), handle));
        }
        for (_, handle) in expected.extract_if(.., |(deadline, _)| *deadline % 3 == 0) {
            timers.cancel(handle);
        }
        expected.sort();
        for (deadline, handle) in expected {
            assert_eq!(timers.pop_due(deadline - 1), None);
            assert_eq!(timers.pop_due(deadline), Some(handle));
        }
        assert_eq!(timers.deadline_ns(), NEVER);
    }
}
