//! Locks on the host, which keep its own programs and other runs out of what the guest has locked.

use filesystem::{Error, Lock, LockFamily, LockKind, Node};

use crate::host::{Access, Handle};
use crate::store::Store;

impl Store {
    pub fn lock(&mut self, file: Node, family: LockFamily, lock: Lock) -> Result<(), Error> {
        match self.nodes.get(file)?.handles.locker {
            _ if !lock.is_valid() => Err(Error::Invalid),
            Some(locker) => self.host.lock(locker, family, lock),
            None if lock.kind == LockKind::Unlocked => Ok(()),
            None => self.choose_locker(file).and_then(|it| self.host.lock(it, family, lock)),
        }
    }

    pub fn find_lock(&mut self, file: Node, wanted: Lock) -> Result<Option<Lock>, Error> {
        match self.nodes.get(file)?.handles.locker {
            _ if !wanted.is_valid() => Err(Error::Invalid),
            Some(locker) => self.host.test_lock(locker, wanted),
            None => self.host.test_lock(self.any_opened(file)?, wanted),
        }
    }

    fn any_opened(&self, file: Node) -> Result<Handle, Error> {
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
