//! Writes instructions at a new address, in bytes that hold no sequence.

use audit::sequence;
use iced_x86::{Code, FlowControl, Instruction, OpKind, Register};

use crate::{equivalents, split};

/// Parts two instructions, and shifts a distance. A plain NOP would complete an LLDT or an LGDT.
const SPACER: [u8; 2] = [0x66, 0x90];
const MAX_SPACERS: usize = 2;

pub struct Patch {
    pub start: u64,
    pub bytes: Vec<u8>,
    has_stack: bool,
}

pub fn jump(target: u64) -> Option<Instruction> {
    Instruction::with_branch(Code::Jmp_rel32_64, target).ok()
}

impl Patch {
    pub fn new(start: u64, has_stack: bool) -> Self {
        Self { start, bytes: Vec::new(), has_stack }
    }

    /// Does what `block` does, and goes on where that would.
    pub fn run(&mut self, block: &[Instruction]) -> Option<()> {
        let (last, rest) = block.split_last()?;
        rest.iter().try_for_each(|&it| self.add(it))?;
        match last.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall => {
                self.push_address(last.next_ip())?;
                self.enter(*last)
            }
            FlowControl::Next | FlowControl::ConditionalBranch => {
                self.add(*last)?;
                self.add(jump(last.next_ip())?)
            }
            _ => self.add(*last),
        }
    }

    /// Jumps where `call` would, with its return address already pushed.
    pub fn enter(&mut self, mut call: Instruction) -> Option<()> {
        if call.op0_kind() == OpKind::NearBranch64 {
            return self.add(jump(call.near_branch64())?);
        }
        call.set_code(Code::Jmp_rm64);
        if call.memory_base() == Register::RSP {
            // What lay below the stack pointer has been overwritten.
            let offset = u32::try_from(call.memory_displacement64()).ok()?;
            call.set_memory_displacement64(u64::from(offset) + 8);
            call.set_memory_displ_size(equivalents::LONG_DISPLACEMENT);
        }
        self.add(call)
    }

    /// Nothing lives in the red zone across a call.
    fn push_address(&mut self, address: u64) -> Option<()> {
        let rax = Register::RAX;
        let push = Instruction::with1(Code::Push_r64, rax).ok()?;
        let load = split::lea(rax, Register::RIP, address as i64)?;
        let pop = Instruction::with1(Code::Pop_r64, rax).ok()?;
        [push, push, load, split::store(8, rax)?, pop].into_iter().try_for_each(|it| self.add(it))
    }

    fn add(&mut self, mut it: Instruction) -> Option<()> {
        it.as_near_branch();
        let (before, ways) = (self.bytes.len(), split::ways(it, self.has_stack));
        [vec![it]].into_iter().chain(ways).find_map(|steps| {
            self.bytes.truncate(before);
            steps.into_iter().try_for_each(|step| self.put(step))
        })
    }

    fn put(&mut self, it: Instruction) -> Option<()> {
        let before = self.bytes.len();
        for spacers in (0..=MAX_SPACERS).map(|count| SPACER.repeat(count)) {
            for bytes in equivalents::encodings(it, self.start + (before + spacers.len()) as u64) {
                self.bytes.extend(spacers.iter().chain(&bytes));
                let fresh = &self.bytes[before.saturating_sub(sequence::MAX_BYTES)..];
                if sequence::all(fresh).next().is_none() {
                    return Some(());
                }
                self.bytes.truncate(before);
            }
        }
        None
    }
}
