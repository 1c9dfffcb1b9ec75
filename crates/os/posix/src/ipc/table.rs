//! What the three kinds of object have in common: keys, ids, owners and permissions.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::now_seconds;
use crate::errno::*;
use crate::thread::Thread;

pub const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
pub const IPC_NOWAIT: u32 = 0o4000;

pub const IPC_RMID: u32 = 0;
pub const IPC_SET: u32 = 1;
pub const IPC_STAT: u32 = 2;
pub const IPC_INFO: u32 = 3;

pub const READ: u32 = 0o444;
pub const WRITE: u32 = 0o222;
const ACCESS_BITS: u32 = 0o777;

/// The most objects of each kind in a sandbox.
pub const MAX_OBJECTS: usize = 1024;
/// As on Linux, an id is an index with a sequence number above it, so a stale one finds nothing.
const INDEX_BITS: u32 = 15;

/// A `struct ipc64_perm`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Permissions {
    pub key: i32,
    user: u32,
    group: u32,
    creator_user: u32,
    creator_group: u32,
    pub mode: u32,
    sequence: u16,
    unused: [u16; 11],
}

pub struct Entry<T> {
    pub id: i32,
    pub permissions: Cell<Permissions>,
    pub changed_seconds: Cell<u64>,
    pub body: T,
}

impl<T> Entry<T> {
    /// Fails unless the thread has the access that any of the three classes has in `wanted`.
    pub fn require(&self, thread: &Thread, wanted: u32) -> Result<()> {
        let (it, caller) = (self.permissions.get(), thread.credentials.borrow());
        let is_member = |group| caller.group.effective == group || caller.groups.contains(&group);
        let granted = if [it.user, it.creator_user].contains(&caller.user.effective) {
            it.mode >> 6
        } else if is_member(it.group) || is_member(it.creator_group) {
            it.mode >> 3
        } else {
            it.mode
        };
        let missing = (wanted >> 6 | wanted >> 3 | wanted) & !granted & 0o7;
        require(missing == 0 || caller.is_privileged(), EACCES)
    }

    pub fn require_owner(&self, thread: &Thread) -> Result<()> {
        let (it, caller) = (self.permissions.get(), thread.credentials.borrow());
        let is_owner = [it.user, it.creator_user].contains(&caller.user.effective);
        require(is_owner || caller.is_privileged(), EPERM)
    }

    /// `IPC_SET`.
    pub fn set(
        &self,
        thread: &Thread,
        Permissions { user, group, mode, .. }: Permissions,
    ) -> Result<()> {
        self.require_owner(thread)?;
        require(user != u32::MAX && group != u32::MAX, EINVAL)?;
        self.permissions.update(|old| {
            let mode = old.mode & !ACCESS_BITS | mode & ACCESS_BITS;
            Permissions { user, group, mode, ..old }
        });
        self.changed_seconds.set(now_seconds());
        Ok(())
    }
}

/// How a command that reads an object's status names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Id,
    Index,
    /// By index, and without need of permission.
    AnyIndex,
}

pub struct Table<T> {
    slots: RefCell<Vec<Option<Rc<Entry<T>>>>>,
    sequence: Cell<u16>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: RefCell::default(), sequence: Cell::new(0) }
    }
}

fn index_of(id: i32) -> usize {
    id as usize % (1 << INDEX_BITS)
}

impl<T> Table<T> {
    /// The id of the object with `key`, if it `fits`, or of one that `create` makes.
    pub fn open(
        &self,
        thread: &Thread,
        (key, flags): (i32, u32),
        fits: impl FnOnce(&T) -> bool,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        if key != IPC_PRIVATE {
            if let Some(found) = self.search(|it| it.permissions.get().key == key) {
                require(flags & (IPC_CREAT | IPC_EXCL) != IPC_CREAT | IPC_EXCL, EEXIST)?;
                require(fits(&found.body), EINVAL)?;
                return found.require(thread, flags & ACCESS_BITS).map(|()| found.id);
            }
            require(flags & IPC_CREAT != 0, ENOENT)?;
        }
        let body = create()?;
        let mut slots = self.slots.borrow_mut();
        let index = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        require(index < MAX_OBJECTS, ENOSPC)?;
        require_headroom()?;
        if index == slots.len() {
            slots.try_reserve(1)?;
            slots.push(None);
        }
        let sequence = self.sequence.replace(self.sequence.get().wrapping_add(1));
        let id = i32::from(sequence) << INDEX_BITS | index as i32;
        let caller = thread.credentials.borrow();
        let (user, group) = (caller.user.effective, caller.group.effective);
        let permissions = Cell::new(Permissions {
            key,
            user,
            group,
            creator_user: user,
            creator_group: group,
            mode: flags & ACCESS_BITS,
            sequence,
            ..Permissions::default()
        });
        let changed_seconds = Cell::new(now_seconds());
        slots[index] = Some(Rc::new(Entry { id, permissions, changed_seconds, body }));
        Ok(id)
    }

    fn at(&self, index: usize) -> Result<Rc<Entry<T>>> {
        self.slots.borrow().get(index).cloned().flatten().ok_or(EINVAL)
    }

    pub fn find(&self, id: i32) -> Result<Rc<Entry<T>>> {
        self.at(index_of(id)).and_then(|it| require(it.id == id, EINVAL).map(|()| it))
    }

    pub fn search(&self, is_it: impl Fn(&Entry<T>) -> bool) -> Option<Rc<Entry<T>>> {
        self.slots.borrow().iter().flatten().find(|it| is_it(it)).cloned()
    }

    /// The object whose status is asked for, and what the call returns.
    pub fn inspect(
        &self,
        thread: &Thread,
        name: i32,
        naming: Naming,
    ) -> Result<(Rc<Entry<T>>, i32)> {
        require(name >= 0, EINVAL)?;
        let entry = if naming == Naming::Id { self.find(name) } else { self.at(index_of(name)) }?;
        if naming != Naming::AnyIndex {
            entry.require(thread, READ)?;
        }
        let result = if naming == Naming::Id { 0 } else { entry.id };
        Ok((entry, result))
    }

    pub fn remove(&self, thread: &Thread, id: i32) -> Result<Rc<Entry<T>>> {
        let entry = self.find(id)?;
        entry.require_owner(thread)?;
        self.slots.borrow_mut()[index_of(id)] = None;
        Ok(entry)
    }

    pub fn retain(&self, is_kept: impl Fn(&T) -> bool) {
        self.slots
            .borrow_mut()
            .iter_mut()
            .for_each(|slot| drop(slot.take_if(|it| !is_kept(&it.body))));
    }

    pub fn for_each(&self, mut visit: impl FnMut(&Entry<T>)) {
        self.slots.borrow().iter().flatten().for_each(|it| visit(it));
    }

    pub fn sum(&self, amount: impl Fn(&T) -> usize) -> usize {
        self.slots.borrow().iter().flatten().map(|it| amount(&it.body)).sum()
    }

    /// What the `INFO` commands return.
    pub fn highest_index(&self) -> i32 {
        self.slots.borrow().iter().rposition(Option::is_some).unwrap_or(0) as i32
    }
}
