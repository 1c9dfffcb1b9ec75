//! Statics that hold reference-counted state.

/// A static that every thread in `posix` shares.
pub struct Global<T>(spin::Mutex<T>);

// SAFETY: an image has one CPU, and a thread in `posix` gives it up only by calling `sched`. So the
// `Rc`s and `Cell`s that are reachable from here are never used by two threads at once. Host tests
// build objects of their own, and put none of them in a static.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(spin::Mutex::new(value))
    }

    /// Lends the value to `action`, which must neither sleep nor come back to this static.
    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.lock())
    }
}
