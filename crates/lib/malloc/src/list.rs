//! Doubly linked lists of a table's rows.

use core::ops::IndexMut;

use zerocopy::FromZeros;

/// The first row of a list, or of the rest of one. It holds one more than the index.
#[derive(Clone, Copy, FromZeros)]
pub struct List(u32);

#[derive(Clone, Copy, FromZeros)]
pub struct Links {
    previous: List,
    next: List,
}

pub trait Linked {
    fn links(&mut self) -> &mut Links;
}

impl List {
    pub const EMPTY: Self = Self(0);

    pub fn first(self) -> Option<usize> {
        (self.0 as usize).checked_sub(1)
    }

    /// The row is on no list.
    pub fn push(&mut self, rows: &mut impl IndexMut<usize, Output: Linked>, index: usize) {
        let next = core::mem::replace(self, Self(index as u32 + 1));
        *rows[index].links() = Links { previous: Self::EMPTY, next };
        if let Some(next) = next.first() {
            rows[next].links().previous = *self;
        }
    }

    /// The row is on this list.
    pub fn remove(&mut self, rows: &mut impl IndexMut<usize, Output: Linked>, index: usize) {
        let Links { previous, next } = *rows[index].links();
        match previous.first() {
            Some(previous) => rows[previous].links().next = next,
            None => *self = next,
        }
        if let Some(next) = next.first() {
            rows[next].links().previous = previous;
        }
    }
}
