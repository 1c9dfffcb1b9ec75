//! Rewrites linked code so that it computes the same, without the bytes of [`audit::sequence`].
//!
//! No function moves, and no return address changes. An instruction is encoded anew where it is, or
//! else a jump takes its place and leads to a patch. A patch keeps the flags and the red zone.

#![forbid(unsafe_code)]

mod editor;
mod equivalents;
mod function;
mod patch;
mod references;
mod split;

use std::ops::Range;

/// One group's code, as it is linked.
pub struct Code {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub author: Author,
    /// By address.
    pub symbols: Vec<Symbol>,
    /// Room for patches, full of INT3.
    pub room: Range<u64>,
    /// What must stay as it is.
    pub frozen: Vec<Range<u64>>,
}

/// Whose code it is, which says how much may be assumed of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// It follows the ABI.
    Compartment,
    /// Its assembly may have no stack, and may know an instruction by its address.
    Monitor,
    /// They trust no stack, and `audit` has to recognise them.
    Gates,
}

pub struct Symbol {
    /// Empty if it has no size.
    pub range: Range<u64>,
    pub function: bool,
}

/// Constants or statics, which may hold jump tables and addresses of code.
pub struct Data<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

/// Why a sequence is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is no accident: the code has that instruction.
    Real,
    /// It may be data that is kept among the code.
    NotCode,
    /// The instructions that hold it cannot be moved, or cannot be written without it.
    Stuck,
    NoRoom,
}

impl Code {
    /// Removes the sequences that start at `sites`, and returns those that it could not.
    pub fn scrub(&mut self, data: &[Data], sites: &[u64]) -> Vec<(u64, Obstacle)> {
        let mut editor = editor::Editor::new(self, data);
        let left = sites.iter().filter_map(|&site| Some((site, editor.remove(site).err()?)));
        let mut left: Vec<_> = left.collect();
        // One can go with the instructions that a later one had moved.
        left.retain(|&(site, _)| audit::sequence::at(self.at(site..self.end())).is_some());
        left
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// As much of `range` as it has.
    fn at(&self, range: Range<u64>) -> &[u8] {
        let offset = |address: u64| (address.clamp(self.start, self.end()) - self.start) as usize;
        &self.bytes[offset(range.start)..offset(range.end)]
    }

    fn symbols_in(&self, range: Range<u64>) -> &[Symbol] {
        let index = |address| self.symbols.partition_point(|it| it.range.start < address);
        &self.symbols[index(range.start)..index(range.end.max(range.start))]
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
