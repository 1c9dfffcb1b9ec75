//! Sleeping threads by deadline: a binary heap that can also remove any one thread.

use monitor::thread::MAX_THREADS;

#[derive(Clone, Copy)]
struct Sleeper {
    deadline_ns: u64,
    thread: usize,
}

pub struct Deadlines {
    heap: [Sleeper; MAX_THREADS],
    length: usize,
    /// Where each thread is in the heap. Stale for a thread that is not in it.
    positions: [usize; MAX_THREADS],
}

impl Deadlines {
    pub const fn new() -> Self {
        let heap = [Sleeper { deadline_ns: 0, thread: 0 }; MAX_THREADS];
        Self { heap, length: 0, positions: [0; MAX_THREADS] }
    }

    /// The first deadline, and whose it is.
    pub fn earliest(&self) -> Option<(u64, usize)> {
        self.heap[..self.length].first().map(|sleeper| (sleeper.deadline_ns, sleeper.thread))
    }

    /// Gives a thread this deadline, in place of any other.
    pub fn set(&mut self, thread: usize, deadline_ns: u64) {
        self.cancel(thread);
        self.length += 1;
        self.settle(self.length - 1, Sleeper { deadline_ns, thread });
    }

    pub fn cancel(&mut self, thread: usize) {
        let position = self.positions[thread];
        if position < self.length && self.heap[position].thread == thread {
            self.length -= 1;
            if position < self.length {
                self.settle(position, self.heap[self.length]);
            }
        }
    }

    /// Moves a hole up or down until `sleeper` belongs in it.
    fn settle(&mut self, mut hole: usize, sleeper: Sleeper) {
        while hole > 0 && self.heap[(hole - 1) / 2].deadline_ns > sleeper.deadline_ns {
            self.put(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        while let Some(child) = self.earlier_child(hole)
            && self.heap[child].deadline_ns < sleeper.deadline_ns
        {
            self.put(hole, self.heap[child]);
            hole = child;
        }
        self.put(hole, sleeper);
    }

    fn earlier_child(&self, parent: usize) -> Option<usize> {
        let children = 2 * parent + 1..self.length.min(2 * parent + 3);
        children.min_by_key(|&child| self.heap[child].deadline_ns)
    }

    fn put(&mut self, position: usize, sleeper: Sleeper) {
        self.heap[position] = sleeper;
        self.positions[sleeper.thread] = position;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_deadline_is_that_of_a_plain_table() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut deadlines, mut table) = (Deadlines::new(), [None; MAX_THREADS]);
        for step in 0..10_000 {
            let thread = match deadlines.earliest() {
                _ if step < MAX_THREADS => step,
                Some((_, first)) if random.bool() => first,
                _ => random.usize(..MAX_THREADS),
            };
            table[thread] = (step < MAX_THREADS || random.bool()).then(|| random.u64(..500));
            match table[thread] {
                Some(deadline_ns) => deadlines.set(thread, deadline_ns),
                None => deadlines.cancel(thread),
            }
            let earliest = deadlines.earliest();
            assert_eq!(earliest.map(|first| first.0), table.iter().flatten().copied().min());
            assert!(earliest.is_none_or(|(deadline_ns, first)| table[first] == Some(deadline_ns)));
        }
    }
}
