//! A process's table of file descriptors.

use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::{O_CLOEXEC, O_PATH};
use vfs::{Identity, Lock, LockKind, LockOwner};

use super::{Node, OpenFile};
use crate::errno::{EBADF, EMFILE, EPERM, Result, require, require_headroom};
use crate::layouts::Limit;

/// The most that `RLIMIT_NOFILE` can be raised to, which is Linux's default for `fs.nr_open`.
const MAX_DESCRIPTORS: u64 = 1 << 20;
const DEFAULT_DESCRIPTORS: u64 = 1 << 16;

#[derive(Clone)]
pub struct Slot {
    pub file: Rc<OpenFile>,
    pub close_on_exec: bool,
}

impl Slot {
    /// Of `flags`, only `O_CLOEXEC` counts.
    pub fn new(file: Rc<OpenFile>, flags: u32) -> Self {
        Self { file, close_on_exec: flags & O_CLOEXEC != 0 }
    }
}

pub struct Descriptors {
    slots: Vec<Option<Slot>>,
    /// A bit for each slot in use, which makes the search for the lowest free one short.
    used: Vec<u64>,
    /// The files on which the process may hold record locks, and what `vfs` calls it.
    locked: BTreeMap<Identity, LockOwner>,
    pub limit: Limit,
}

impl Default for Descriptors {
    fn default() -> Self {
        let limit = Limit { soft: DEFAULT_DESCRIPTORS, hard: MAX_DESCRIPTORS };
        Self { slots: Vec::new(), used: Vec::new(), locked: BTreeMap::new(), limit }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let slots = core::mem::take(&mut self.slots);
        slots.into_iter().flatten().for_each(|slot| self.end_record_locks(&slot.file));
    }
}

impl Descriptors {
    pub fn set_limit(&mut self, limit: Limit) -> Result<()> {
        require(limit.soft <= limit.hard && limit.hard <= MAX_DESCRIPTORS, EPERM)?;
        self.limit = limit;
        Ok(())
    }

    /// A child's table: the same open files, and none of the record locks.
    pub fn try_clone(&self) -> Result<Self> {
        let end = self.slots.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let mut copy = Self::default();
        copy.limit = self.limit;
        copy.slots.try_reserve_exact(end)?;
        copy.used.try_reserve_exact(end.div_ceil(64))?;
        copy.slots.extend_from_slice(&self.slots[..end]);
        copy.used.extend_from_slice(&self.used[..end.div_ceil(64)]);
        Ok(copy)
    }

    pub fn close_for_exec(&mut self) {
        for index in 0..self.slots.len() {
            if self.slots[index].as_ref().is_some_and(|slot| slot.close_on_exec) {
                let _ = self.remove(index as i32);
            }
        }
    }

    /// A number above every open descriptor.
    pub fn end(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn get(&self, descriptor: i32) -> Result<&Rc<OpenFile>> {
        let slot = self.slots.get(descriptor as usize).and_then(Option::as_ref);
        slot.map(|slot| &slot.file).ok_or(EBADF)
    }

    pub fn slot(&mut self, descriptor: i32) -> Result<&mut Slot> {
        self.slots.get_mut(descriptor as usize).and_then(Option::as_mut).ok_or(EBADF)
    }

    /// The lowest free descriptor from `minimum` up.
    pub fn lowest_free(&self, minimum: usize) -> Result<i32> {
        let mut word = minimum / 64;
        let mut used = self.used.get(word).unwrap_or(&0) | ((1 << (minimum % 64)) - 1);
        while used == u64::MAX {
            word += 1;
            used = *self.used.get(word).unwrap_or(&0);
        }
        let free = word * 64 + used.trailing_ones() as usize;
        require((free as u64) < self.limit.soft, EMFILE)?;
        Ok(free as i32)
    }

    pub fn insert(&mut self, minimum: usize, slot: Slot) -> Result<i32> {
        let descriptor = self.lowest_free(minimum)?;
        self.replace(descriptor, slot)?;
        Ok(descriptor)
    }

    /// Puts a file at `descriptor`, and returns the one that was there.
    pub fn replace(&mut self, descriptor: i32, slot: Slot) -> Result<Option<Rc<OpenFile>>> {
        let index = descriptor as usize;
        require((index as u64) < self.limit.soft, EBADF)?;
        if index >= self.slots.len() {
            let words = index / 64 + 1;
            self.slots.try_reserve(index + 1 - self.slots.len())?;
            self.used.try_reserve(words - self.used.len())?;
            self.slots.resize_with(index + 1, || None);
            self.used.resize(words, 0);
        }
        self.used[index / 64] |= 1 << (index % 64);
        let old = self.slots[index].replace(slot).map(|old| old.file);
        Ok(old.inspect(|old| self.end_record_locks(old)))
    }

    pub fn remove(&mut self, descriptor: i32) -> Result<Rc<OpenFile>> {
        let index = descriptor as usize;
        let slot = self.slots.get_mut(index).and_then(Option::take).ok_or(EBADF)?;
        self.used[index / 64] &= !(1 << (index % 64));
        self.end_record_locks(&slot.file);
        Ok(slot.file)
    }

    /// Remembers that the process has taken a record lock on a file.
    pub fn note_record_lock(&mut self, node: &Node, owner: LockOwner) -> Result<()> {
        if let Entry::Vacant(vacancy) = self.locked.entry(node.identity) {
            require_headroom()?;
            vacancy.insert(owner);
        }
        Ok(())
    }

    pub fn end_all_record_locks(&mut self) {
        for index in 0..self.slots.len() {
            if let Some(slot) = self.slots[index].clone() {
                self.end_record_locks(&slot.file);
            }
        }
    }

    /// fcntl(2): closing any descriptor of a file ends all the process's record locks on it.
    fn end_record_locks(&mut self, closed: &OpenFile) {
        if !self.locked.is_empty()
            && let Some(node) = closed.downcast::<Node>().filter(|_| !closed.has(O_PATH))
            && let Some(owner) = self.locked.remove(&node.identity)
        {
            // They end whatever the file system says.
            let _ = node.lock(owner, Lock::whole(LockKind::Unlocked));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::EventCounter;

    fn slot() -> Slot {
        Slot { file: OpenFile::new(EventCounter::new(0, false), 0).unwrap(), close_on_exec: false }
    }

    #[test]
    fn the_lowest_free_number_is_used() {
        let mut table = Descriptors::default();
        for expected in 0..200 {
            assert_eq!(table.insert(0, slot()), Ok(expected));
        }
        for descriptor in [130, 64] {
            table.remove(descriptor).unwrap();
        }
        assert_eq!(table.insert(65, slot()), Ok(130));
        assert_eq!(table.insert(0, slot()), Ok(64));
        assert_eq!(table.insert(1000, slot()), Ok(1000));
        assert_eq!(table.insert(0, slot()), Ok(200));
    }

    #[test]
    fn numbers_past_the_limit_are_refused() {
        let mut table = Descriptors::default();
        table.limit.soft = 1;
        assert_eq!(table.insert(0, slot()), Ok(0));
        assert_eq!(table.insert(0, slot()), Err(EMFILE));
        for descriptor in [-1, 1, i32::MAX] {
            assert_eq!(table.replace(descriptor, slot()).err(), Some(EBADF));
            assert_eq!(table.get(descriptor).err(), Some(EBADF));
            assert_eq!(table.remove(descriptor).err(), Some(EBADF));
        }
    }

    #[test]
    fn a_file_lives_until_its_last_descriptor_goes() {
        let mut table = Descriptors::default();
        table.insert(0, slot()).unwrap();
        let file = table.get(0).unwrap().clone();
        let weak = Rc::downgrade(&file);
        table.insert(0, Slot { file, close_on_exec: true }).unwrap();
        table.remove(0).unwrap();
        assert!(weak.upgrade().is_some());
        table.replace(1, slot()).unwrap();
        assert!(weak.upgrade().is_none());
    }
}
