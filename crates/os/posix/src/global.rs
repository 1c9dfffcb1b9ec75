//! Statics that hold reference-counted state.

/// A static that every thread in `posix` shares.
pub struct Global<T>(spin::Mutex<T>);

// SAFETY: an image has one CPU, and a thread in `posix` gives it up only by calling `sched`. So the
// `Rc`s and `Cell`s that are reachable from here are never used by two threads at once. In host tests
// each thread has a value of its own.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(spin::Mutex::new(value))
    }

    /// Lends the value to `action`, which must neither sleep nor come back to this static.
    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.mutex().lock())
    }

    #[cfg(not(test))]
    #[inline]
    fn mutex(&self) -> &spin::Mutex<T> {
        &self.0
    }

    /// Tests run side by side, and each thread of theirs stands for a machine.
    #[cfg(test)]
    fn mutex(&self) -> &spin::Mutex<T> {
        use alloc::boxed::Box;
        use alloc::collections::BTreeMap;
        use core::cell::RefCell;

        std::thread_local! {
            static COPIES: RefCell<BTreeMap<*const (), *const ()>> = RefCell::default();
        }
        // SAFETY: the static is never changed, so it is still a constant, which owns nothing.
        let copy = || Box::into_raw(Box::new(unsafe { (&raw const self.0).read() })) as *const ();
        let key = (&raw const *self).cast();
        let own = COPIES.with_borrow_mut(|copies| *copies.entry(key).or_insert_with(copy));
        // SAFETY: it is the leaked copy of this very static.
        unsafe { &*own.cast() }
    }
}
