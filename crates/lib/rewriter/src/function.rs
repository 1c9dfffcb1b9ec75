//! One function's instructions, and the places among them where control may arrive.

use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::Range;

use iced_x86::{ConstantOffsets, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

use crate::unwind::Extent;
use crate::{push, zeros};

const MAX_FUNCTION_BYTES: usize = 1 << 20;
/// How far a jump of two bytes reaches.
const SHORT_REACH_BYTES: usize = 130;

/// An instruction, whose addresses are offsets in the code.
pub struct Decoded<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    pub fields: ConstantOffsets,
}

impl Decoded<'_> {
    /// Where it leads, if it is a direct jump or call.
    pub fn target(&self) -> Option<u64> {
        target_of(&self.instruction)
    }
}

fn target_of(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub struct Function<'a> {
    code: &'a [u8],
    /// The offset of each instruction, and of the end.
    starts: Vec<u32>,
    /// Where its own jumps lead within it, sorted.
    labels: Vec<u32>,
    /// A jump table or the unwinder may enter it at any instruction.
    has_hidden_labels: bool,
    far_targets: &'a FarTargets<'a>,
}

impl<'a> Function<'a> {
    /// `None` unless it is surely all instructions.
    pub fn decode(code: &'a [u8], extent: Extent, far_targets: &'a FarTargets) -> Option<Self> {
        let bytes =
            code.get(extent.start..extent.end).filter(|it| it.len() <= MAX_FUNCTION_BYTES)?;
        let inside = extent.start as u64 + 1..extent.end as u64;
        let (mut starts, mut labels) = (Vec::new(), Vec::new());
        let mut has_hidden_labels = extent.has_landing_pads;
        for instruction in decoder(bytes, extent.start)? {
            let is_relative = instruction.is_ip_rel_memory_operand();
            // One that takes an address within itself may keep data there.
            if instruction.is_invalid()
                || is_relative && inside.contains(&instruction.ip_rel_memory_address())
            {
                return None;
            }
            push(&mut starts, instruction.ip32())?;
            match target_of(&instruction) {
                Some(target) if inside.contains(&target) => push(&mut labels, target as u32)?,
                Some(_) => {}
                None => {
                    has_hidden_labels |= instruction.mnemonic() == Mnemonic::Jmp && !is_relative
                }
            }
        }
        push(&mut starts, extent.end as u32)?;
        labels.sort_unstable();
        Some(Self { code, starts, labels, has_hidden_labels, far_targets })
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Of instruction `index`, which may be one past the last.
    pub fn start(&self, index: usize) -> usize {
        self.starts[index] as usize
    }

    /// The instruction that holds `offset`.
    pub fn index_at(&self, offset: usize) -> Option<usize> {
        let next = self.starts.partition_point(|&start| start as usize <= offset);
        next.checked_sub(1).filter(|&index| index < self.count())
    }

    pub fn get(&self, index: usize) -> Option<Decoded<'a>> {
        let bytes =
            &self.code[*self.starts.get(index)? as usize..*self.starts.get(index + 1)? as usize];
        let mut decoder = decoder(bytes, self.start(index))?;
        let instruction = decoder.decode();
        Some(Decoded { fields: decoder.get_constant_offsets(&instruction), instruction, bytes })
    }

    /// Whether one of its own jumps leads to an offset in `range`.
    pub fn has_label_in(&self, range: Range<usize>) -> bool {
        let first = self.labels.partition_point(|&label| (label as usize) < range.start);
        self.labels.get(first).is_some_and(|&label| (label as usize) < range.end)
    }

    /// Whether control reaches these instructions only through the first.
    pub fn is_one_block(&self, indices: Range<usize>) -> bool {
        let mut later = (indices.start + 1..indices.end).map(|index| self.start(index));
        !self.has_label_in(self.start(indices.start) + 1..self.start(indices.end))
            && later.all(|offset| {
                !self.has_hidden_labels
                    && !self.far_targets.may_hold(offset)
                    && !self.neighbour_may_jump_to(offset)
            })
    }

    /// Written assembly has short jumps from one function into the next.
    fn neighbour_may_jump_to(&self, offset: usize) -> bool {
        let before = offset.saturating_sub(SHORT_REACH_BYTES)..self.start(0);
        let after = self.start(self.count())..offset + SHORT_REACH_BYTES;
        before.chain(after).any(|at| match self.code.get(at..at + 2) {
            Some(&[0x70..=0x7f | 0xe0..=0xe3 | 0xeb, distance]) => {
                (at + 2).wrapping_add_signed((distance as i8).into()) == offset
            }
            _ => false,
        })
    }
}

fn decoder(bytes: &[u8], offset: usize) -> Option<Decoder<'_>> {
    Decoder::try_with_ip(64, bytes, offset as u64, DecoderOptions::NONE).ok()
}

/// Where any bytes of the code would lead, if they were a long jump or a call. A compiler moves a
/// function's cold parts away, and they jump back into the middle of it.
pub struct FarTargets<'a> {
    code: &'a [u8],
    /// A bit for each offset. Most code needs none of this.
    bits: OnceCell<Option<Vec<u8>>>,
}

impl<'a> FarTargets<'a> {
    pub fn new(code: &'a [u8]) -> Self {
        Self { code, bits: OnceCell::new() }
    }

    fn may_hold(&self, offset: usize) -> bool {
        let bits = self.bits.get_or_init(|| self.search());
        bits.as_ref().is_none_or(|bits| bits[offset / 8] >> (offset % 8) & 1 != 0)
    }

    fn search(&self) -> Option<Vec<u8>> {
        let (mut bits, mut previous) = (zeros(self.code.len().div_ceil(8))?, 0);
        for (at, &[opcode, distance @ ..]) in self.code.array_windows::<5>().enumerate() {
            if matches!([previous, opcode], [_, 0xe8 | 0xe9] | [0x0f, 0x80..=0x8f]) {
                let target = (at + 5).wrapping_add_signed(i32::from_le_bytes(distance) as isize);
                if let Some(byte) = bits.get_mut(target / 8) {
                    *byte |= 1 << (target % 8);
                }
            }
            previous = opcode;
        }
        Some(bits)
    }
}
