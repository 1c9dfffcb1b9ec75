//! Everything that may lead into the code. Any bytes that look like a reference count as one.

use std::ops::Range;

use crate::{Code, Data};

/// How far a jump of two bytes reaches.
pub const SHORT_REACH_BYTES: u64 = 130;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A jump or a call, and where its distance is.
    Branch(u64),
    /// An entry of a jump table.
    Case,
    /// An address in constants or statics.
    Pointer,
    /// An address that code computes.
    Lea,
}

/// Targets, in order.
pub struct References(Vec<(u64, Kind)>);

impl References {
    pub fn find(code: &Code, data: &[Data]) -> Self {
        let inside = code.start..code.end();
        let mut found = Vec::new();
        for (offset, &[first, second, distance @ ..]) in code.bytes.array_windows::<6>().enumerate()
        {
            let source = code.start + offset as u64 + 2;
            let target = || (source + 4).wrapping_add_signed(i32::from_le_bytes(distance).into());
            match [first, second] {
                [_, 0xe8 | 0xe9] | [0x0f, 0x80..=0x8f] => {
                    found.push((target(), Kind::Branch(source)))
                }
                // LEA from RIP.
                [0x8d, modrm] if modrm & 0xc7 == 0x05 => {
                    found.push((target(), Kind::Lea));
                    let cases = table(data, target()).take_while(|case| inside.contains(case));
                    found.extend(cases.map(|case| (case, Kind::Case)));
                }
                _ => {}
            }
        }
        found.retain(|(target, _)| inside.contains(target));
        for Data { start, bytes } in data {
            let aligned = bytes.get((start.wrapping_neg() % 8) as usize..).unwrap_or_default();
            let words = aligned.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            found.extend(words.filter(|word| inside.contains(word)).map(|it| (it, Kind::Pointer)));
        }
        found.sort_unstable();
        Self(found)
    }

    pub fn to(&self, range: Range<u64>) -> &[(u64, Kind)] {
        let index = |address| self.0.partition_point(|&(target, _)| target < address);
        &self.0[index(range.start)..index(range.end)]
    }
}

/// Where the words from `start` on would lead, if they were a table of distances from there.
fn table(data: &[Data], start: u64) -> impl Iterator<Item = u64> {
    let rest = data.iter().find_map(|it| it.bytes.get(start.checked_sub(it.start)? as usize..));
    let entries = rest.unwrap_or_default().as_chunks().0.iter();
    entries.map(move |&entry| start.wrapping_add_signed(i32::from_le_bytes(entry).into()))
}

/// Where the bytes on both sides of `function` would lead as short jumps. Assembly has such jumps
/// from one function into the next.
pub fn from_neighbours(code: &Code, function: &Range<u64>) -> impl Iterator<Item = u64> {
    let before = function.start.saturating_sub(SHORT_REACH_BYTES).max(code.start)..function.start;
    let after = function.end..function.end + SHORT_REACH_BYTES;
    before.chain(after).filter_map(|at| match *code.at(at..at + 2) {
        [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, distance] => {
            Some((at + 2).wrapping_add_signed((distance as i8).into()))
        }
        _ => None,
    })
}
