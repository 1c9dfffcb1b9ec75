//! A part of a process that `clone` may share with another.

use alloc::rc::Rc;
use core::cell::{Ref, RefCell, RefMut, UnsafeCell};

/// Like `Rc<RefCell<T>>`, but its holder can part from the others through a shared reference.
#[derive(Default)]
pub struct Shared<T>(UnsafeCell<Rc<RefCell<T>>>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(UnsafeCell::new(Rc::new(RefCell::new(value))))
    }

    #[inline]
    fn cell(&self) -> &Rc<RefCell<T>> {
        // SAFETY: only `part` writes the pointer. No method keeps this reference but as a borrow of
        // the `RefCell`, and `part` makes sure that there is none.
        unsafe { &*self.0.get() }
    }

    #[inline]
    pub fn borrow(&self) -> Ref<'_, T> {
        self.cell().borrow()
    }

    #[inline]
    pub fn borrow_mut(&self) -> RefMut<'_, T> {
        self.cell().borrow_mut()
    }

    pub fn replace(&self, value: T) -> T {
        self.cell().replace(value)
    }

    /// Another holder of the same value.
    pub fn share(&self) -> Self {
        Self(UnsafeCell::new(self.cell().clone()))
    }

    pub fn is_shared(&self) -> bool {
        Rc::strong_count(self.cell()) > 1
    }

    /// Leaves the present value to its other holders, if it has any, and takes `own` instead.
    pub fn part(&self, own: T) {
        if !self.is_shared() {
            return drop(self.replace(own));
        }
        let own = Rc::new(RefCell::new(own));
        drop(self.borrow_mut());
        // SAFETY: the borrow above would have panicked if anything still referred to the old cell.
        drop(unsafe { self.0.get().replace(own) });
    }
}

impl<T: Clone> Shared<T> {
    pub fn get(&self) -> T {
        self.borrow().clone()
    }

    /// What a child gets: the same value if `shares`, and otherwise a copy.
    pub fn inherit(&self, shares: bool) -> Self {
        if shares { self.share() } else { Self::new(self.get()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_seen_by_sharers_until_they_part() {
        let parent = Shared::new(1);
        let (sharer, copier) = (parent.inherit(true), parent.inherit(false));
        parent.replace(2);
        assert_eq!((sharer.get(), copier.get(), parent.is_shared()), (2, 1, true));
        sharer.part(3);
        assert_eq!((sharer.get(), parent.get(), parent.is_shared()), (3, 2, false));
    }
}
