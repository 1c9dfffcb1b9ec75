//! Locks on the host, which keep its own programs and other runs out of what the guest has locked.

use alloc::vec::Vec;

use filesystem::{Error, Lock, LockFamily, LockKind, Node};

use crate::host::{Access, Handle};
use crate::store::Store;

impl Store {
    pub fn lock(&mut self, file: Node, family: LockFamily, lock: Lock) -> Result<(), Error> {
        // One lock may be cut in two, and the new one goes between.
        self.nodes.get_mut(file)?.handles.locks.try_reserve(2).map_err(|_| Error::OutOfMemory)?;
        match self.nodes.get(file)?.handles.locker {
            _ if !lock.is_valid() => Err(Error::Invalid),
            Some(locker) => self.host.lock(locker, family, lock),
            None if lock.kind == LockKind::Unlocked => Ok(()),
            None => self.choose_locker(file).and_then(|it| self.host.lock(it, family, lock)),
        }?;
        remember(&mut self.nodes.get_mut(file)?.handles.locks, family, lock);
        Ok(())
    }

    pub fn find_lock(&mut self, file: Node, wanted: Lock) -> Result<Option<Lock>, Error> {
        match self.nodes.get(file)?.handles.locker {
            _ if !wanted.is_valid() => Err(Error::Invalid),
            Some(locker) => self.host.test_lock(locker, wanted),
            None => self.host.test_lock(self.any_opened(file)?, wanted),
        }
    }

    fn any_opened(&self, file: Node) -> Result<Handle, Error> {
        self.nodes.reachable(file)?;
        let accesses = [Access::Both, Access::Write, Access::Read];
        accesses.into_iter().find_map(|it| self.opened(file, it).ok()).ok_or(Error::BadHandle)
    }

    /// One handle serves for as long as the file is held, so it is open both ways where it can be.
    fn choose_locker(&mut self, file: Node) -> Result<Handle, Error> {
        let mut locker = self.any_opened(file)?;
        if self.opened(file, Access::Both).is_err()
            && !self.host.goes_by_name()
            && let Ok(both) = self.open(file, Access::Both)
        {
            self.nodes.get_mut(file)?.handles.set(Access::Both, both);
            locker = both;
        }
        Ok(*self.nodes.get_mut(file)?.handles.locker.insert(locker))
    }
}

/// Lets `new` replace what was held of its range.
fn remember(locks: &mut Vec<(LockFamily, Lock)>, family: LockFamily, new: Lock) {
    let mut above = None;
    locks.retain_mut(|(own_family, old)| {
        if *own_family != family || !old.overlaps(new) {
            return true;
        }
        above = above.or((old.end > new.end).then(|| old.over(new.end..old.end)));
        old.end = new.start;
        old.start < old.end
    });
    let taken = (new.kind != LockKind::Unlocked).then_some(new);
    locks.extend(above.into_iter().chain(taken).map(|lock| (family, lock)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_replaces_what_it_overlaps_in_its_own_family() {
        use LockKind::{Exclusive, Shared, Unlocked};
        let record = |kind, start, end| (LockFamily::Record, Lock { kind, start, end });
        let whole = (LockFamily::Whole, Lock::whole(Shared));
        let mut locks = Vec::new();
        for (family, lock) in
            [whole, record(Shared, 0, 100), record(Exclusive, 10, 20), record(Unlocked, 15, 30)]
        {
            remember(&mut locks, family, lock);
        }
        assert_eq!(
            locks,
            [whole, record(Shared, 0, 10), record(Exclusive, 10, 15), record(Shared, 30, 100)]
        );
    }
}
