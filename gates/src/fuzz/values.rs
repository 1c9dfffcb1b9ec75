//! Makes well-formed values of a shape, some of them from structs that the component has returned.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use super::Shape;
use super::dice::Dice;

/// How many of each struct are kept. With few, most handles among them are still live.
const KEPT: usize = 16;

pub struct Values {
    pub dice: Dice,
    /// The hostile side's own memory, for gates that take addresses as numbers.
    pub addresses: Range<u64>,
    seen: BTreeMap<&'static str, Vec<Vec<u8>>>,
}

impl Values {
    pub fn new(seed: u64) -> Self {
        Self { dice: Dice(seed), addresses: 0..0, seen: BTreeMap::new() }
    }

    /// Keeps each struct in a genuine result: a handle, an address, a packet.
    pub fn harvest(&mut self, shape: Shape, wire: &mut [u8]) {
        if let Shape::Record(name, _) = shape
            && !name.is_empty()
        {
            let kept = self.seen.entry(name).or_default();
            if kept.len() < KEPT {
                kept.push(wire.to_vec());
            } else if !kept.iter().any(|old| old == wire) {
                kept[self.dice.below(KEPT)] = wire.to_vec();
            }
        }
        shape.each_part(wire, |part, wire| self.harvest(part, wire));
    }

    pub fn make(&mut self, shape: Shape, wire: &mut [u8]) {
        match shape {
            Shape::Number(_) => wire.chunks_mut(8).for_each(|word| self.number(word)),
            Shape::Bool => wire[0] = self.dice.below(2) as u8,
            Shape::Char => {
                let letter = char::from_u32(self.dice.number(32) as u32).unwrap_or(char::MAX);
                wire.copy_from_slice(&u32::from(letter).to_le_bytes());
            }
            Shape::Record(name, _) if self.reuse(name, wire) => {
                if self.dice.one_in(8) {
                    self.alter(shape, wire);
                }
                return;
            }
            Shape::Record(..) | Shape::Array(..) => {}
            // The first variant is `Ok` or `Some`, which has the most in it to get wrong.
            Shape::Choice(variants) => {
                let tag = if self.dice.one_in(3) { 0 } else { self.dice.below(variants.len()) };
                wire[wire.len() - 1] = tag as u8;
            }
            Shape::Batch(_, capacity) => {
                let most = if self.dice.one_in(16) { capacity } else { capacity.min(2) };
                wire[0] = self.dice.below(most + 1) as u8;
            }
        }
        shape.each_part(wire, |part, wire| self.make(part, wire));
    }

    /// Replaces one part of a well-formed value, and leaves it well-formed.
    pub fn alter(&mut self, shape: Shape, wire: &mut [u8]) {
        let mut parts = 0;
        shape.each_part(wire, |_, _| parts += 1);
        match shape {
            Shape::Number(1..=8) if self.dice.one_in(3) => {
                let mut word = [0; 8];
                word[..wire.len()].copy_from_slice(wire);
                let neighbour = self.dice.near(u64::from_le_bytes(word));
                wire.copy_from_slice(&neighbour.to_le_bytes()[..wire.len()]);
            }
            _ if parts == 0 => self.make(shape, wire),
            _ => {
                let (chosen, mut position) = (self.dice.below(parts), 0);
                shape.each_part(wire, |part, wire| {
                    if position == chosen {
                        self.alter(part, wire);
                    }
                    position += 1;
                });
            }
        }
    }

    /// Fills the elements of a slice or a sink, whose fields are not known.
    pub fn fill(&mut self, bytes: &mut [u8]) {
        match self.dice.below(4) {
            0 => self.dice.noise(bytes),
            1 => bytes.fill(b"a/.\0\xff"[self.dice.below(5)]),
            2 => bytes.chunks_mut(4).for_each(|word| self.number(word)),
            _ => bytes.chunks_mut(8).for_each(|word| self.number(word)),
        }
    }

    fn number(&mut self, wire: &mut [u8]) {
        let value = if wire.len() == 8 && !self.addresses.is_empty() && self.dice.one_in(3) {
            let Range { start, end } = self.addresses;
            start + self.dice.below((end - start) as usize) as u64 / 16 * 16
        } else {
            self.dice.number(8 * wire.len())
        };
        wire.copy_from_slice(&value.to_le_bytes()[..wire.len()]);
    }

    fn reuse(&mut self, name: &str, wire: &mut [u8]) -> bool {
        let Some(kept) = self.seen.get(name) else { return false };
        let old = &kept[self.dice.below(kept.len())];
        // Two structs may have one name.
        let reused = old.len() == wire.len() && !self.dice.one_in(8);
        if reused {
            wire.copy_from_slice(old);
        }
        reused
    }
}
