//! A child of the copy of `run_queue`, which shows its private fields.

impl<const N: usize> super::RunQueue<N> {
    pub fn copy(&self) -> Self {
        Self { ..*self }
    }

    pub fn fields(&self, fields: &mut Vec<u64>) {
        // A new field has to be added here, and so to the model.
        let Self { states, ring, head, length, running } = *self;
        fields.extend(states.map(|state| state as u64));
        fields.extend(ring.map(|thread| thread as u64));
        fields.extend([head as u64, length as u64, crate::number(running)]);
    }
}
