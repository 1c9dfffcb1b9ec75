//! A directory's names: found by hash, and listed by age.
//!
//! Each entry has a serial number that never changes, so a listing can resume from one. Listing
//! newest first means that a program which renames what it lists still comes to an end.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hash::BuildHasher;

use filesystem::{Error, Node};
use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::space::Space;

/// The cookies below this one stand for the places before and after `.` and `..`.
pub const FIRST_SERIAL: u64 = 3;

pub struct Entry {
    pub serial: u64,
    pub node: Node,
    /// Empty once the entry is removed.
    pub name: Box<[u8]>,
}

pub struct Directory {
    /// The root is its own parent.
    pub parent: Node,
    /// The serial number of this directory's entry in its parent.
    pub serial: u64,
    /// In order of serial number. Removed entries stay until they are the majority.
    entries: Vec<Entry>,
    /// The positions in `entries` of those that are not removed.
    positions: HashTable<usize>,
    hasher: FixedState,
    next_serial: u64,
}

/// A name that its directory has room for, so that adding it cannot fail.
pub struct Reserved(Box<[u8]>);

impl Directory {
    /// `seed` keeps names that collide from being worked out in advance.
    pub fn new(parent: Node, serial: u64, seed: u64) -> Self {
        Self {
            parent,
            serial,
            entries: Vec::new(),
            positions: HashTable::new(),
            hasher: FixedState::with_seed(seed),
            next_serial: FIRST_SERIAL,
        }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }

    pub fn get(&self, name: &[u8]) -> Option<&Entry> {
        self.position(name).map(|position| &self.entries[position])
    }

    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut Entry> {
        self.position(name).map(|position| &mut self.entries[position])
    }

    /// The entries older than `serial`, newest first.
    pub fn before(&self, serial: u64) -> impl Iterator<Item = &Entry> {
        let end = self.entries.partition_point(|entry| entry.serial < serial);
        self.entries[..end].iter().rev().filter(|entry| !entry.name.is_empty())
    }

    pub fn reserve(&mut self, name: &[u8], space: &mut Space) -> Result<Reserved, Error> {
        space.claim(size_of::<Entry>() + size_of::<usize>())?;
        self.entries.try_reserve(1).map_err(|_| Error::NoSpace)?;
        let hash = |&position: &usize| self.hasher.hash_one(&*self.entries[position].name);
        self.positions.try_reserve(1, hash).map_err(|_| Error::NoSpace)?;
        space.copy(name).map(Reserved)
    }

    /// Adds the name that was reserved last, which is not in the directory.
    pub fn insert(&mut self, name: Reserved, node: Node) {
        self.entries.push(Entry { serial: self.next_serial, node, name: name.0 });
        self.next_serial += 1;
        self.index(self.entries.len() - 1);
    }

    pub fn remove(&mut self, name: &[u8]) {
        let matches = |&position: &usize| *self.entries[position].name == *name;
        if let Ok(found) = self.positions.find_entry(self.hasher.hash_one(name), matches) {
            self.entries[found.remove().0].name = Box::default();
            if self.len() * 2 < self.entries.len() {
                self.compact();
            }
        }
    }

    fn position(&self, name: &[u8]) -> Option<usize> {
        let matches = |&position: &usize| *self.entries[position].name == *name;
        self.positions.find(self.hasher.hash_one(name), matches).copied()
    }

    /// `positions` has room.
    fn index(&mut self, position: usize) {
        let hash = |&position: &usize| self.hasher.hash_one(&*self.entries[position].name);
        self.positions.insert_unique(hash(&position), position, hash);
    }

    /// Drops removed entries. Moves to smaller tables if it can, but needs no memory.
    fn compact(&mut self) {
        self.entries.retain(|entry| !entry.name.is_empty());
        self.positions.clear();
        let (mut entries, mut positions) = (Vec::new(), HashTable::new());
        if entries.try_reserve_exact(self.entries.len()).is_ok()
            && positions.try_reserve(self.entries.len(), |_| 0).is_ok()
        {
            entries.append(&mut self.entries);
            (self.entries, self.positions) = (entries, positions);
        }
        (0..self.entries.len()).for_each(|position| self.index(position));
    }
}
