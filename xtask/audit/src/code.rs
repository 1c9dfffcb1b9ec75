//! Recognises, in decoded instructions, the changes of keys that are there on purpose.

use std::ops::Range;

use backend::Isolation;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::scan::SEQUENCE_BYTES;
use crate::{Image, Result};

/// One function, decoded from its first byte. Bytes inside an operand are no instruction of it.
pub struct Function(Vec<Instruction>);

/// A WRPKRU that is followed by its checks.
#[derive(Debug, PartialEq)]
pub struct Switch {
    pub address: u64,
    pub pkru: u32,
}

fn is(instruction: &Instruction, mnemonic: Mnemonic, register: Register) -> bool {
    instruction.mnemonic() == mnemonic && instruction.op0_register() == register
}

/// The constant of `MNEMONIC eax, CONSTANT`.
fn with_eax(instruction: &Instruction, mnemonic: Mnemonic) -> Option<u32> {
    let constant = instruction.try_immediate(1).ok()?;
    is(instruction, mnemonic, Register::EAX).then_some(constant as u32)
}

impl Function {
    pub fn at(image: &Image, range: Range<u64>) -> Result<Self> {
        Ok(Self::decode(image.bytes(range.clone())?, range.start))
    }

    fn decode(bytes: &[u8], address: u64) -> Self {
        Self(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().collect())
    }

    /// Joins a trampoline's two halves. The one in ring 3 lies higher, and holds the way back.
    pub fn followed_by(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Whether `jump` goes to a UD2 when the comparison before it fails.
    fn refuses(&self, jump: &Instruction) -> bool {
        let target = self.0.binary_search_by_key(&jump.near_branch_target(), Instruction::ip);
        jump.mnemonic() == Mnemonic::Jne
            && target.is_ok_and(|index| self.0[index].mnemonic() == Mnemonic::Ud2)
    }

    /// Each whole use of the `switch_keys` macro: the write, the check of the value written, and
    /// the check of the writer's secret.
    pub fn switches(&self) -> impl Iterator<Item = Switch> {
        self.0.array_windows().filter_map(
            |[load, write, value, wrong_value, secret, wrong_secret]| {
                let pkru = with_eax(load, Mnemonic::Mov)?;
                let checked = write.mnemonic() == Mnemonic::Wrpkru
                    && with_eax(value, Mnemonic::Cmp) == Some(pkru)
                    && self.refuses(wrong_value)
                    && secret.mnemonic() == Mnemonic::Xor
                    && secret.is_ip_rel_memory_operand()
                    && self.refuses(wrong_secret);
                checked.then_some(Switch { address: write.ip(), pkru })
            },
        )
    }

    /// The WRPKRU with which the monitor's signal entry opens every key, if it checks that it did.
    pub fn signal_switch(&self) -> Option<Switch> {
        let [write, value, wrong_value] =
            self.0.array_windows().find(|[first, _, _]| first.mnemonic() == Mnemonic::Wrpkru)?;
        let checked = is(value, Mnemonic::Test, Register::EAX)
            && value.op1_register() == Register::EAX
            && self.refuses(wrong_value);
        checked.then_some(Switch { address: write.ip(), pkru: 0 })
    }

    /// The opcode of each MOV to CR0 and WRPKRU, which are what a nested monitor's gates are for.
    pub fn protection_writes(&self) -> impl Iterator<Item = u64> {
        let writes = self
            .0
            .iter()
            .filter(|it| is(it, Mnemonic::Mov, Register::CR0) || it.mnemonic() == Mnemonic::Wrpkru);
        writes.map(|it| it.next_ip() - SEQUENCE_BYTES)
    }

    /// Where its direct calls and jumps go.
    pub fn targets(&self) -> impl Iterator<Item = u64> {
        let direct = self.0.iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
        direct.map(Instruction::near_branch_target)
    }

    /// The kind of trampoline that this is. Only a switched one distrusts the stack pointer that
    /// comes back, and loads the caller's from memory.
    pub fn mechanism(&self) -> Isolation {
        let Some(back) = self.switches().nth(1) else { return Isolation::None };
        let reloads_stack = self.0.iter().any(|it| {
            it.ip() > back.address
                && is(it, Mnemonic::Mov, Register::RSP)
                && it.op1_kind() == OpKind::Memory
        });
        if reloads_stack { Isolation::MpkSwitchedStack } else { Isolation::MpkSharedStack }
    }

    pub fn clears_registers(&self) -> bool {
        self.0.iter().any(|it| it.mnemonic() == Mnemonic::Vzeroall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCH: [&[u8]; 8] = [
        &[0xb8, 0xce, 0xff, 0xff, 0xff],             // mov eax, 0xffffffce
        &[0x0f, 0x01, 0xef],                         // wrpkru
        &[0x83, 0xf8, 0xce],                         // cmp eax, 0xffffffce
        &[0x75, 0x0a],                               // jne to the ud2
        &[0x4c, 0x33, 0x1d, 0x00, 0x10, 0x00, 0x00], // xor r11, [rip + 0x1000]
        &[0x75, 0x01],                               // jnz to the ud2
        &[0xc3],                                     // ret
        &[0x0f, 0x0b],                               // ud2
    ];

    fn switches(instructions: &[&[u8]]) -> Vec<Switch> {
        Function::decode(&instructions.concat(), 0x100).switches().collect()
    }

    #[test]
    fn a_switch_counts_only_with_each_of_its_checks() {
        assert_eq!(switches(&SWITCH), [Switch { address: 0x105, pkru: 0xffff_ffce }]);
        let weakened: [(usize, &[u8]); 6] = [
            (2, &[0x83, 0xf8, 0xcf]),
            (3, &[0x74, 0x0a]),
            (3, &[0x75, 0x09]),
            (4, &[0x4c, 0x33, 0x98, 0x00, 0x10, 0x00, 0x00]),
            (5, &[0x75, 0x00]),
            (7, &[0x66, 0x90]),
        ];
        for (index, replacement) in weakened {
            let mut code = SWITCH;
            code[index] = replacement;
            assert_eq!(switches(&code), [], "{replacement:x?}");
        }
    }

    #[test]
    fn a_monitors_gate_may_write_only_cr0_and_pkru() {
        let code: [&[u8]; 6] = [
            &[0x41, 0x0f, 0x22, 0xc3],       // mov cr0, r11
            &[0x0f, 0x22, 0xd8],             // mov cr3, rax
            &[0x44, 0x0f, 0x22, 0xc0],       // mov cr8, rax
            &[0xb8, 0x0f, 0x22, 0xc0, 0x00], // mov eax, 0xc0220f
            &[0x0f, 0x30],                   // wrmsr
            &[0x0f, 0x01, 0xef],             // wrpkru
        ];
        assert!(Function::decode(&code.concat(), 0).protection_writes().eq([1, 18]));
    }

    #[test]
    fn the_same_bytes_inside_an_operand_are_no_switch() {
        let movabs: &[u8] = &[0x48, 0xb8];
        assert_eq!(switches(&[&[movabs], &SWITCH[..]].concat()), []);
    }
}
