//! A first-in first-out set of handles, with constant-time removal and no allocation on insertion.

use alloc::vec::Vec;

use gates::Handle;

use crate::budget::extend_to;
use crate::types::NetError;

#[derive(Clone, Copy, Default)]
struct Links {
    queued: bool,
    previous: Option<Handle>,
    next: Option<Handle>,
}

#[derive(Default)]
pub(crate) struct Queue {
    links: Vec<Links>,
    first: Option<Handle>,
    last: Option<Handle>,
    length: usize,
}

impl Queue {
    /// Must succeed for a handle before any other method is given it.
    pub fn prepare(&mut self, handle: Handle) -> Result<(), NetError> {
        extend_to(&mut self.links, Links::default(), handle.index() + 1)
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Appends `handle`, unless it is already queued.
    pub fn push(&mut self, handle: Handle) {
        if self.links[handle.index()].queued {
            return;
        }
        self.links[handle.index()] = Links { queued: true, previous: self.last, next: None };
        match self.last.replace(handle) {
            Some(last) => self.links[last.index()].next = Some(handle),
            None => self.first = Some(handle),
        }
        self.length += 1;
    }

    pub fn pop(&mut self) -> Option<Handle> {
        let first = self.first?;
        self.remove(first);
        Some(first)
    }

    pub fn remove(&mut self, handle: Handle) {
        let Links { queued, previous, next } = core::mem::take(&mut self.links[handle.index()]);
        if !queued {
            return;
        }
        match previous {
            Some(previous) => self.links[previous.index()].next = next,
            None => self.first = next,
        }
        match next {
            Some(next) => self.links[next.index()].previous = previous,
            None => self.last = previous,
        }
        self.length -= 1;
    }
}
