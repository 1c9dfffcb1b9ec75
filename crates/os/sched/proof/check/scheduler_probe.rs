//! A child of the copy of `scheduler`, which shows its private fields.

use crate::thread::MAX_THREADS;
use crate::thread_set::ThreadSet;

impl super::Scheduler {
    pub fn copy(&self) -> Self {
        Self { queue: self.queue.copy(), deadlines: self.deadlines.copy(), ..*self }
    }

    /// The model's fields, for the lowest `bells` bells.
    pub fn fields(&self, bells: usize) -> Vec<u64> {
        // A new field has to be added here, and so to the model.
        let Self { queue, deadlines, latched, listeners, awaited, woken } = self;
        let mut fields = Vec::with_capacity(32);
        queue.fields(&mut fields);
        deadlines.fields(&mut fields);
        fields.extend(latched[..bells].iter().chain(&listeners[..bells]).map(bits));
        fields.extend(awaited.map(|bells| bells.bits()));
        fields.push(bits(woken));
        fields
    }

    pub fn hidden(&self) -> Vec<usize> {
        self.deadlines.hidden()
    }
}

fn bits(set: &ThreadSet) -> u64 {
    (0..MAX_THREADS).map(|thread| u64::from(set.contains(thread)) << thread).sum()
}
