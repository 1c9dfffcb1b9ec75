//! A child of the copy of `deadlines`, which shows its private fields.

use crate::thread::MAX_THREADS;

impl super::Deadlines {
    pub fn copy(&self) -> Self {
        Self { ..*self }
    }

    /// The table that the heap stands for.
    pub fn fields(&self, fields: &mut Vec<u64>) {
        let mut table = [0; MAX_THREADS];
        for sleeper in &self.heap[..self.length] {
            assert_eq!(table[sleeper.thread], 0, "a thread is in the heap twice");
            table[sleeper.thread] = 1 + sleeper.deadline_ns;
        }
        fields.extend(table);
    }

    /// What the table leaves out, but for the entries past the heap's end, which are never read.
    pub fn hidden(&self) -> Vec<usize> {
        let Self { heap, length, positions } = *self;
        heap[..length].iter().map(|sleeper| sleeper.thread).chain(positions).collect()
    }
}
