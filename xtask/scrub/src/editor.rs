//! Tries the ways to remove a sequence, the cheapest first. An edit stays only if it leaves none.

use std::collections::BTreeMap;
use std::ops::Range;

use audit::sequence;
use iced_x86::{Code as Opcode, Decoder, DecoderOptions, Instruction};

use crate::equivalents::{encode, encodings};
use crate::function::{self, Function, Step};
use crate::patch::{Patch, jump};
use crate::references::{References, SHORT_REACH_BYTES};
use crate::{Code, Data, Obstacle, overlap};

const INT3: u8 = 0xcc;
const NOP: u8 = 0x90;
const JUMP_BYTES: u64 = 5;
const SHORT_JUMP_BYTES: u64 = 2;
/// Enough for two jumps, however short each instruction is.
const MAX_BLOCK_STEPS: usize = 2 * JUMP_BYTES as usize;
/// Room left before a patch, to change the low byte of its distances and then the next.
const GAPS: [u64; 6] = [1, 2, 3, 0x111, 0x112, 0x225];

type Write = (u64, Vec<u8>);

pub struct Editor<'a> {
    code: &'a mut Code,
    references: References,
    /// Each is decoded before it, or any neighbour, is edited.
    functions: BTreeMap<u64, Function>,
    original: Vec<u8>,
    /// What is left of the room for patches.
    room: Range<u64>,
    is_full: bool,
    /// Places that nothing runs, each with room for a jump.
    islands: Vec<u64>,
}

impl<'a> Editor<'a> {
    pub fn new(code: &'a mut Code, data: &[Data]) -> Self {
        Self {
            references: References::find(code, data),
            functions: BTreeMap::new(),
            original: code.bytes.clone(),
            room: code.room.clone(),
            is_full: false,
            islands: Vec::new(),
            code,
        }
    }

    pub fn remove(&mut self, site: u64) -> Result<(), Obstacle> {
        let Some(found) = sequence::at(self.code.at(site..self.code.end())) else { return Ok(()) };
        let mut holders = Vec::from_iter((site..site + found.bytes as u64).filter_map(|address| {
            let start = self.decode_around(address)?;
            let index = self.functions[&start].index_at(address)?;
            self.functions[&start].steps[index].is_code.then_some((start, index))
        }));
        holders.dedup();
        let &(start, index) = holders.first().ok_or(Obstacle::NotCode)?;
        if self.is_meant(&self.functions[&start].steps[index], site) {
            return Err(Obstacle::Real);
        }
        self.is_full = false;
        for way in [Self::encode_anew, Self::call_through_patch, Self::detour, Self::hop] {
            for &(start, index) in &holders {
                let mut function = self.functions.remove(&start).expect("it was just decoded");
                let done = function.steps[index].is_movable && way(self, &mut function, index);
                self.functions.insert(start, function);
                if done {
                    return Ok(());
                }
            }
        }
        Err(if self.is_full { Obstacle::NoRoom } else { Obstacle::Stuck })
    }

    /// Whether only prefixes lie between the start of `step` and `site`.
    fn is_meant(&self, step: &Step, site: u64) -> bool {
        let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
        step.range().contains(&site) && self.code.at(step.range().start..site).iter().all(is_prefix)
    }

    /// The start of the function that holds `address`.
    fn decode_around(&mut self, address: u64) -> Option<u64> {
        let (range, sized) = function::bounds(self.code, &self.references, address)?;
        if !self.functions.contains_key(&range.start) {
            // A jump that has moved to a patch still leads where it did.
            std::mem::swap(&mut self.code.bytes, &mut self.original);
            let function = Function::decode(self.code, &self.references, range.clone(), sized);
            std::mem::swap(&mut self.code.bytes, &mut self.original);
            self.functions.insert(range.start, function);
            if sized {
                self.take_padding(range.end);
            }
        }
        Some(range.start)
    }

    /// What the linker filled in after a function that ends at `end`.
    fn take_padding(&mut self, end: u64) {
        let next = self.code.symbols_in(end..self.code.room.start).first();
        let padding = end..next.map_or(self.code.room.start, |it| it.range.start);
        let is_frozen = self.code.frozen.iter().any(|it| overlap(it, &padding));
        if !is_frozen && self.code.at(padding.clone()).iter().all(|&byte| byte == INT3) {
            self.add_islands(end..padding.end.min(end + SHORT_REACH_BYTES));
        }
    }

    fn add_islands(&mut self, unused: Range<u64>) {
        let starts = unused.clone().step_by(JUMP_BYTES as usize);
        self.islands.extend(starts.filter(|start| start + JUMP_BYTES <= unused.end));
    }

    fn encode_anew(&mut self, function: &mut Function, index: usize) -> bool {
        let old = function.steps[index].instruction;
        let mut fitting = encodings(old, old.ip()).filter(|bytes| bytes.len() == old.len());
        let Some(bytes) = fitting.find(|bytes| self.write(&[(old.ip(), bytes.clone())])) else {
            return false;
        };
        let new = Decoder::with_ip(64, &bytes, old.ip(), DecoderOptions::NONE).decode();
        function.steps[index].instruction = new;
        true
    }

    /// Keeps a call in its place, so that the CPU still predicts its return.
    fn call_through_patch(&mut self, function: &mut Function, index: usize) -> bool {
        let old = function.steps[index].instruction;
        let is_call = old.is_call_near() || old.is_call_near_indirect();
        let Some(spare) = (old.len() as u64).checked_sub(JUMP_BYTES).filter(|_| is_call) else {
            return false;
        };
        let done = self.patch(function, |patch| {
            patch.enter(old)?;
            let call = Instruction::with_branch(Opcode::Call_rel32_64, patch.start).ok()?;
            let call = encode(&call, old.ip() + spare)?;
            Some(vec![(old.ip(), [vec![NOP; spare as usize], call].concat())])
        });
        function.steps[index].is_movable = !done;
        done
    }

    /// Moves a step to a patch, with as few neighbours as make room for a jump.
    fn detour(&mut self, function: &mut Function, index: usize) -> bool {
        let blocks = blocks(function, index, JUMP_BYTES);
        blocks.into_iter().any(|steps| self.relocate(function, steps, None))
    }

    /// Reaches the jump to a patch by a short one, which has room where the long one has not.
    fn hop(&mut self, function: &mut Function, index: usize) -> bool {
        let blocks = blocks(function, index, SHORT_JUMP_BYTES);
        let here = function.steps[index].range().start;
        let try_islands = |editor: &mut Self, function: &mut Function| {
            let mut near = editor.islands.clone();
            near.retain(|island| island.abs_diff(here) <= SHORT_REACH_BYTES);
            let mut pairs = blocks.iter().flat_map(|steps| near.iter().map(move |it| (steps, *it)));
            pairs.any(|(steps, island)| editor.relocate(function, steps.clone(), Some(island)))
        };
        !blocks.is_empty()
            && (try_islands(self, function)
                || self.make_island(function, index) && try_islands(self, function))
    }

    /// Moves other steps to a patch, for the room that they leave near step `index`.
    fn make_island(&mut self, function: &mut Function, index: usize) -> bool {
        let here = function.steps[index].range().start;
        let reach = SHORT_REACH_BYTES - 2 * JUMP_BYTES;
        let near = index.saturating_sub(reach as usize)..index + reach as usize;
        let mut found = Vec::from_iter(near.filter_map(|first| {
            let mut ends = first + 1..=first + MAX_BLOCK_STEPS;
            let is_enough = |at: Range<u64>| {
                at.end - at.start >= 2 * JUMP_BYTES && at.start.abs_diff(here) <= reach
            };
            let end = ends.find(|&end| function.block(first..end).is_some_and(is_enough))?;
            Some(first..end).filter(|steps| !steps.contains(&index))
        }));
        found.sort_by_key(|steps| (steps.len(), steps.start.abs_diff(index)));
        found.into_iter().any(|steps| self.relocate(function, steps, None))
    }

    fn relocate(&mut self, function: &mut Function, steps: Range<usize>, via: Option<u64>) -> bool {
        let Some(place) = function.block(steps.clone()) else { return false };
        let block = Vec::from_iter(function.steps[steps.clone()].iter().map(|it| it.instruction));
        let done = self.patch(function, |patch| {
            patch.run(&block)?;
            let from = via.unwrap_or(place.start);
            let mut writes = vec![(from, encode(&jump(patch.start)?, from)?)];
            if let Some(island) = via {
                let short = Instruction::with_branch(Opcode::Jmp_rel8_64, island).ok()?;
                writes.insert(0, (place.start, encode(&short, place.start)?));
            }
            writes[0].1.resize((place.end - place.start) as usize, INT3);
            Some(writes)
        });
        if done {
            function.steps[steps].iter_mut().for_each(|step| step.is_movable = false);
            self.islands.retain(|&island| Some(island) != via);
            self.add_islands(place.start + JUMP_BYTES..place.end);
        }
        done
    }

    /// Adds the patch that `fill` makes, with the writes that lead to it.
    fn patch(
        &mut self,
        function: &Function,
        fill: impl Fn(&mut Patch) -> Option<Vec<Write>>,
    ) -> bool {
        for gap in GAPS {
            let mut patch = Patch::new(self.room.start + gap, function.has_stack);
            let Some(mut writes) = fill(&mut patch) else { continue };
            let end = patch.start + patch.bytes.len() as u64;
            self.is_full |= end > self.room.end;
            writes.push((patch.start, patch.bytes));
            if end <= self.room.end && self.write(&writes) {
                self.room.start = end;
                return true;
            }
        }
        false
    }

    /// Makes all of `writes`, or none if a sequence would have any of their bytes.
    fn write(&mut self, writes: &[Write]) -> bool {
        let mut swapped = writes.to_vec();
        self.swap(&mut swapped);
        let is_clean = writes.iter().all(|(start, bytes)| {
            let written = *start..start + bytes.len() as u64;
            let margin = sequence::MAX_BYTES as u64;
            let first = start.saturating_sub(margin).max(self.code.start);
            sequence::all(self.code.at(first..written.end + margin)).all(|(offset, found)| {
                let site = first + offset as u64;
                !overlap(&(site..site + found.bytes as u64), &written)
            })
        });
        if !is_clean {
            self.swap(&mut swapped);
        }
        is_clean
    }

    fn swap(&mut self, writes: &mut [Write]) {
        for (address, bytes) in writes {
            let offset = (*address - self.code.start) as usize;
            self.code.bytes[offset..][..bytes.len()].swap_with_slice(bytes);
        }
    }
}

/// The runs of steps with `index` in them that can move as one and have `bytes`, shortest first.
fn blocks(function: &Function, index: usize, bytes: u64) -> Vec<Range<usize>> {
    let runs = (1..=bytes as usize + 1).flat_map(|count| {
        ((index + 1).saturating_sub(count)..=index).rev().map(move |first| first..first + count)
    });
    let has_room = |place: Range<u64>| place.end - place.start >= bytes;
    runs.filter(|steps| function.block(steps.clone()).is_some_and(has_room)).collect()
}
