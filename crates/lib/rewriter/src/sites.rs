//! Decides what becomes of each `syscall`, and of each sequence that could change keys.

use core::ops::Range;

use abi::plan::Exports;
use iced_x86::{Code, Mnemonic, Register};

use crate::function::{Decoded, Function};
use crate::output::Output;
use crate::stub::{BREAKPOINT, CALL, JUMP, JUMP_BYTES, NOP, Writer};
use crate::{SYSCALL, has_key_write};

/// How many instructions before a `syscall` a stub may repeat.
const MAX_LEAD: usize = 10;
const RT_SIGRETURN: u64 = 15;
const UD2: [u8; 2] = [0x0f, 0x0b];

pub struct Sites<'a, 'code> {
    pub function: &'a Function<'a>,
    pub output: &'a mut Output<'code>,
    pub targets: &'a Exports,
}

impl Sites<'_, '_> {
    /// Does what can be done about the candidate at `offset`. They must come in order.
    pub fn mend(&mut self, offset: usize) {
        let Some(index) = self.function.index_at(offset) else { return };
        let bytes = [0, 1, 2].map(|it| self.output.byte(offset + it).unwrap_or(BREAKPOINT));
        if has_key_write(&bytes) {
            let last = self.function.index_at(offset + 2).unwrap_or(index);
            _ = (index..=last).find_map(|index| self.in_place(index, offset));
            if self.output.is_free(offset) {
                _ = (index..=last).find_map(|index| self.displace(index));
            }
        } else if self.function.get(index).is_some_and(|it| it.bytes == SYSCALL) {
            _ = self.system_call(index);
        }
    }

    /// The `syscall` stays, for calls that have to trap. So do the instructions between it and the
    /// jump to the stub, for whatever else leads to them: that only misses the short cut.
    fn system_call(&mut self, index: usize) -> Option<()> {
        let (function, routine) = (self.function, self.targets.system_call);
        let mut first = index;
        while let Some(earlier) = first.checked_sub(1).filter(|_| index - first < MAX_LEAD) {
            let Decoded { instruction, .. } = function.get(earlier)?;
            let sets_number = [Register::EAX, Register::RAX].contains(&instruction.op0_register());
            if earlier + 1 == index
                && instruction.mnemonic() == Mnemonic::Mov
                && sets_number
                && instruction.try_immediate(1).is_ok_and(|it| it == RT_SIGRETURN)
            {
                return None;
            }
            if matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Ret) {
                break;
            }
            first = earlier;
        }
        let (site, resume) = (function.start(index), function.start(index + 1));
        let mut attempt = |start: usize, is_choosy: bool| {
            let overwritten = self.room_from(start, start + 1).filter(|it| it.end <= index)?;
            let is_bypassed = function.has_label_in(function.start(start) + 1..site + 1);
            if is_choosy && (is_bypassed || overwritten.len() > 1) {
                return None;
            }
            self.jump_to_stub(overwritten, resume, |stub| {
                (start..index).try_for_each(|it| stub.moved(&function.get(it)?))?;
                stub.system_call(routine, resume as u64)
            })
        };
        // Overwriting one long instruction rests on no guess about where jumps lead.
        [true, false]
            .into_iter()
            .find_map(|it| (first..index).rev().find_map(|start| attempt(start, it)))
    }

    /// Changes one instruction so that it still lies where it did, if that ends the `sequence`.
    fn in_place(&mut self, index: usize, sequence: usize) -> Option<()> {
        let (original, offset) = (self.function.get(index)?, self.function.start(index));
        let (instruction, bytes) = (&original.instruction, original.bytes);
        let span = (offset, offset + bytes.len());
        if self.function.has_label_in(span.0 + 1..span.1) {
            return None;
        }
        match (instruction.code(), original.target(), bytes) {
            (Code::Wrpkru, ..) => self.output.replace(sequence, &[UD2[0], UD2[1], BREAKPOINT]),
            // `add edi, ebp` has another encoding.
            (_, _, [0x01, 0xef]) => self.output.replace(offset, &[0x03, 0xfd]),
            // A call keeps its return address, and gets another distance by going through a stub.
            (_, Some(target), [head @ .., _, _, _, _])
                if matches!(head, [CALL | JUMP] | [0x0f, _]) =>
            {
                self.output.divert(
                    span,
                    |it, stub| it.relative(head, stub, &[]),
                    |it| it.jump(target),
                )
            }
            (Code::Call_rm64, _, [0xff, 0x15, ..]) => self.output.divert(
                span,
                |patch, stub| patch.relative(&[NOP, CALL], stub, &[]),
                |stub| stub.relative(&[0xff, 0x25], instruction.ip_rel_memory_address(), &[]),
            ),
            _ => None,
        }
    }

    /// Moves an instruction to a stub, with any neighbours that it takes to make room for the jump.
    fn displace(&mut self, index: usize) -> Option<()> {
        let (function, routine) = (self.function, self.targets.restore_vectors);
        (index.saturating_sub(JUMP_BYTES - 1)..=index).rev().find_map(|start| {
            let moved = self.room_from(start, index + 1)?;
            let resume = function.start(moved.end);
            self.jump_to_stub(moved.clone(), resume, |stub| {
                for original in moved.clone().map(|it| function.get(it)) {
                    match original? {
                        Decoded { instruction, .. }
                            if matches!(
                                instruction.code(),
                                Code::Xrstor_mem | Code::Xrstor64_mem
                            ) =>
                        {
                            stub.restore_vectors(routine, &instruction)?
                        }
                        other => stub.moved(&other)?,
                    }
                }
                stub.jump(resume as u64)
            })
        })
    }

    /// The fewest instructions from `start`, up to `least_end` at least, that a jump fits in.
    fn room_from(&self, start: usize, least_end: usize) -> Option<Range<usize>> {
        let function = self.function;
        let fits = |&end: &usize| function.start(end) - function.start(start) >= JUMP_BYTES;
        let end = (least_end..=function.count()).find(fits)?;
        self.output.is_free(function.start(start)).then_some(start..end)
    }

    fn jump_to_stub(
        &mut self,
        overwritten: Range<usize>,
        resume: usize,
        stub: impl Fn(&mut Writer) -> Option<()>,
    ) -> Option<()> {
        let [offset, end] = [overwritten.start, overwritten.end].map(|it| self.function.start(it));
        let patch = |patch: &mut Writer, stub| {
            patch.jump(stub)?;
            (offset + JUMP_BYTES..end).try_for_each(|_| patch.put(&[BREAKPOINT]))
        };
        self.function
            .is_one_block(overwritten)
            .then(|| self.output.divert((offset, resume), patch, stub))?
    }
}
