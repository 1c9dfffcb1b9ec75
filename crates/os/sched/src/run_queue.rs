//! The round-robin run queue: a state for each thread, and a ring of those that are ready.
//!
//! Every operation keeps these true:
//! 1. A thread is in the ring, once, exactly when it is `Ready`. So the ring cannot overflow.
//! 2. At most one thread is `Running`, and only the head of the ring becomes so.
//! 3. Threads join at the tail. So a ready thread runs before any other runs twice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    Ready,
    Running,
    Blocked,
}

/// Schedules threads `0..N`. An operation whose condition fails changes nothing.
pub struct RunQueue<const N: usize> {
    states: [State; N],
    ring: [usize; N],
    head: usize,
    length: usize,
    running: Option<usize>,
}

impl<const N: usize> RunQueue<N> {
    pub const fn new() -> Self {
        Self { states: [State::Absent; N], ring: [0; N], head: 0, length: 0, running: None }
    }

    /// `None` for an id out of range.
    pub fn state(&self, thread: usize) -> Option<State> {
        self.states.get(thread).copied()
    }

    /// Makes an absent thread ready.
    pub fn admit(&mut self, thread: usize) {
        if self.state(thread) == Some(State::Absent) {
            self.enqueue(thread);
        }
    }

    /// Makes a blocked thread ready.
    pub fn unblock(&mut self, thread: usize) {
        if self.state(thread) == Some(State::Blocked) {
            self.enqueue(thread);
        }
    }

    /// Takes the running thread off the CPU, and leaves it ready.
    pub fn preempt(&mut self) {
        if let Some(thread) = self.running.take() {
            self.enqueue(thread);
        }
    }

    /// Takes the running thread off the CPU, and leaves it blocked.
    pub fn block(&mut self) {
        if let Some(thread) = self.running.take() {
            self.states[thread] = State::Blocked;
        }
    }

    /// Forgets the running thread.
    pub fn remove(&mut self) {
        if let Some(thread) = self.running.take() {
            self.states[thread] = State::Absent;
        }
    }

    /// Gives a free CPU to the thread that has been ready longest. Returns the thread that has it.
    pub fn choose(&mut self) -> Option<usize> {
        if self.running.is_none() && self.length > 0 {
            let thread = self.ring[self.head];
            self.head = (self.head + 1) % N;
            self.length -= 1;
            self.states[thread] = State::Running;
            self.running = Some(thread);
        }
        self.running
    }

    fn enqueue(&mut self, thread: usize) {
        self.ring[(self.head + self.length) % N] = thread;
        self.length += 1;
        self.states[thread] = State::Ready;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;
    use std::vec;
    use std::vec::Vec;

    use super::*;

    const THREADS: usize = 4;
    type Queue = RunQueue<THREADS>;

    fn ready(queue: &Queue) -> Vec<usize> {
        (0..queue.length).map(|index| queue.ring[(queue.head + index) % THREADS]).collect()
    }

    /// Tries every operation, with every id and one too large, in every state that can be reached.
    #[test]
    fn the_invariants_hold_in_every_reachable_state() {
        let mut seen = BTreeSet::new();
        let mut unexplored = vec![Queue::new()];
        while let Some(before) = unexplored.pop() {
            if !seen.insert((before.states.map(|state| state as u8), before.head, ready(&before))) {
                continue;
            }
            for (operation, id) in (0..6).flat_map(|step| (0..=THREADS).map(move |id| (step, id))) {
                let mut after = Queue { ..before };
                let (mut states, mut order) = (before.states, ready(&before));
                match (operation, before.running, before.state(id)) {
                    (0, _, Some(State::Absent)) | (1, _, Some(State::Blocked)) => order.push(id),
                    (2, Some(running), _) => order.push(running),
                    (3, Some(running), _) => states[running] = State::Blocked,
                    (4, Some(running), _) => states[running] = State::Absent,
                    (5, None, _) if !order.is_empty() => states[order.remove(0)] = State::Running,
                    _ => {}
                }
                order.iter().for_each(|&thread| states[thread] = State::Ready);
                match operation {
                    0 => after.admit(id),
                    1 => after.unblock(id),
                    2 => after.preempt(),
                    3 => after.block(),
                    4 => after.remove(),
                    _ => assert_eq!(after.choose(), after.running),
                }
                assert_eq!((after.states, &ready(&after)), (states, &order));
                for (thread, state) in states.into_iter().enumerate() {
                    let queued = order.iter().filter(|&&other| other == thread).count();
                    assert_eq!(queued, usize::from(state == State::Ready));
                    assert_eq!(after.running == Some(thread), state == State::Running);
                }
                unexplored.push(after);
            }
        }
        assert!(seen.len() > 1000, "only {} states were reached", seen.len());
    }
}
