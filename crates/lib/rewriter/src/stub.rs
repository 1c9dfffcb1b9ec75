//! Writes the few instructions that patches and stubs are made of (Intel SDM volume 2).

use iced_x86::{Code, Instruction, Mnemonic, Register};

use crate::function::Decoded;
use crate::has_key_write;

pub const JUMP: u8 = 0xe9;
pub const CALL: u8 = 0xe8;
pub const JUMP_BYTES: usize = 5;
pub const NOP: u8 = 0x90;
pub const BREAKPOINT: u8 = 0xcc;

const MAX_BYTES: usize = 256;
const RED_ZONE_BYTES: i32 = 128;
/// Taking this from a constant changes each of its low bytes.
const DISGUISE: u32 = 0x1111_1111;

/// Instructions for one address, which is an offset from the code's start.
pub struct Writer {
    start: u64,
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl Writer {
    pub fn at(start: u64) -> Self {
        Self { start, bytes: [0; MAX_BYTES], length: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.bytes.get_mut(self.length..self.length + bytes.len())?.copy_from_slice(bytes);
        self.length += bytes.len();
        Some(())
    }

    /// An instruction that names `target` by its distance, between `head` and `tail`.
    pub fn relative(&mut self, head: &[u8], target: u64, tail: &[u8]) -> Option<()> {
        let end = self.start + (self.length + head.len() + 4 + tail.len()) as u64;
        let distance = i32::try_from(target.wrapping_sub(end) as i64).ok()?;
        [head, &distance.to_le_bytes(), tail].into_iter().try_for_each(|part| self.put(part))
    }

    pub fn jump(&mut self, target: u64) -> Option<()> {
        self.relative(&[JUMP], target, &[])
    }

    /// Does here what `original` does in its place. `None` if that cannot be done.
    pub fn moved(&mut self, original: &Decoded) -> Option<()> {
        use Mnemonic::{Call, Int, Int1, Int3, Syscall, Sysenter, Ud0, Ud1, Ud2, Wrpkru};
        let Decoded { instruction, bytes, fields } = original;
        // Two instructions may make a sequence between them.
        if let Some(last) = self.bytes().last()
            && [0x0f, 0x01, 0xae].contains(last)
        {
            self.put(&[NOP])?;
        }
        match (instruction.mnemonic(), original.target(), *bytes) {
            // These show their own address to a callee or to a signal's handler.
            (Call | Int | Int1 | Int3 | Syscall | Sysenter | Ud0 | Ud1 | Ud2 | Wrpkru, ..) => None,
            (_, Some(target), [0xeb | JUMP, ..]) => self.jump(target),
            (_, Some(target), [code @ 0x70..=0x7f, _] | [0x0f, code @ 0x80..=0x8f, ..]) => {
                self.relative(&[0x0f, 0x80 | code & 0xf], target, &[])
            }
            (_, Some(_), _) => None,
            _ if instruction.memory_base() == Register::EIP => None,
            _ if instruction.memory_base() == Register::RIP => {
                let (head, rest) = bytes.split_at_checked(fields.displacement_offset())?;
                self.relative(head, instruction.ip_rel_memory_address(), rest.get(4..)?)
            }
            _ if has_key_write(bytes) => self.disguised_constant(instruction),
            _ => self.put(bytes),
        }
    }

    /// Loads a register in two steps, neither of which changes the flags.
    fn disguised_constant(&mut self, instruction: &Instruction) -> Option<()> {
        let (value, register) = (instruction.try_immediate(1).ok()?, instruction.op0_register());
        let (number, value) = match instruction.code() {
            Code::Mov_r32_imm32 | Code::Mov_rm32_imm32 => {
                (number_of(register, Register::EAX)?, u64::from(value as u32))
            }
            Code::Mov_r64_imm64 | Code::Mov_rm64_imm32 => {
                (number_of(register, Register::RAX)?, value)
            }
            _ => return None,
        };
        self.put(&[0x48 | number >> 3, 0xb8 | number & 7])?;
        self.put(&value.wrapping_sub(DISGUISE.into()).to_le_bytes())?;
        self.load_address(number, Some(number), None, DISGUISE as i32)
    }

    /// `lea register, [base + index * scale + distance]`, with the scale as a power of two.
    fn load_address(
        &mut self,
        register: u8,
        base: Option<u8>,
        index: Option<(u8, u8)>,
        distance: i32,
    ) -> Option<()> {
        let ((index, scale), mode) =
            (index.unwrap_or((RSP, 0)), if base.is_some() { 0x80 } else { 0 });
        let base = base.unwrap_or(RBP);
        let prefix = 0x48 | register >> 3 << 2 | index >> 3 << 1 | base >> 3;
        let operands = [mode | (register & 7) << 3 | RSP, scale << 6 | (index & 7) << 3 | base & 7];
        [&[prefix, 0x8d][..], &operands, &distance.to_le_bytes()]
            .into_iter()
            .try_for_each(|it| self.put(it))
    }

    /// Leaves for `routine` with `resume` in rcx. A `syscall` would overwrite that and r11 too.
    pub fn system_call(&mut self, routine: u64, resume: u64) -> Option<()> {
        const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];
        const MOV_R11: [u8; 2] = [0x49, 0xbb];
        const JMP_R11: [u8; 3] = [0x41, 0xff, 0xe3];
        self.relative(&LEA_RCX, resume, &[])?;
        [&MOV_R11[..], &routine.to_le_bytes(), &JMP_R11].into_iter().try_for_each(|it| self.put(it))
    }

    /// Calls `routine` with the address of the operand of `xrstor` in rdi.
    pub fn restore_vectors(&mut self, routine: u64, xrstor: &Instruction) -> Option<()> {
        const PUSH_RDI_RSI: [u8; 2] = [0x57, 0x56];
        const LEA_RDI: [u8; 3] = [0x48, 0x8d, 0x3d];
        const MOV_RSI: [u8; 2] = [0x48, 0xbe];
        const CALL_RSI_POP_RSI_RDI: [u8; 4] = [0xff, 0xd6, 0x5e, 0x5f];
        if matches!(xrstor.segment_prefix(), Register::FS | Register::GS) {
            return None;
        }
        self.load_address(RSP, Some(RSP), None, -RED_ZONE_BYTES)?;
        self.put(&PUSH_RDI_RSI)?;
        if xrstor.memory_base() == Register::RIP {
            self.relative(&LEA_RDI, xrstor.ip_rel_memory_address(), &[])?;
        } else {
            let number = |register| match register {
                Register::None => Some(None),
                _ => number_of(register, Register::RAX).map(Some),
            };
            let (base, index) = (number(xrstor.memory_base())?, number(xrstor.memory_index())?);
            let index = index.map(|it| (it, xrstor.memory_index_scale().trailing_zeros() as u8));
            let pushed = if base == Some(RSP) { RED_ZONE_BYTES + 16 } else { 0 };
            let distance = i32::try_from(xrstor.memory_displacement64() as i64).ok()?;
            self.load_address(RDI, base, index, distance.checked_add(pushed)?)?;
        }
        [&MOV_RSI[..], &routine.to_le_bytes(), &CALL_RSI_POP_RSI_RDI]
            .into_iter()
            .try_for_each(|it| self.put(it))?;
        self.load_address(RSP, Some(RSP), None, RED_ZONE_BYTES)
    }
}

const RSP: u8 = 4;
const RBP: u8 = 5;
const RDI: u8 = 7;

/// `None` unless it is one of the sixteen that start with `first`.
fn number_of(register: Register, first: Register) -> Option<u8> {
    (register as usize).checked_sub(first as usize).filter(|&it| it < 16).map(|it| it as u8)
}
