//! Other encodings of one instruction.

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};

/// The `displ_size` that asks for four bytes in 64-bit code.
pub const LONG_DISPLACEMENT: u32 = 8;

/// An operation's codes for 1, 2, 4 and 8 bytes: `op r/m, r`, and then `op r, r/m`.
#[rustfmt::skip]
const FORMS: [[[Code; 4]; 2]; 10] = {
    use Code::*;
    const TEST: [Code; 4] = [Test_rm8_r8, Test_rm16_r16, Test_rm32_r32, Test_rm64_r64];
    [
        [[Adc_rm8_r8, Adc_rm16_r16, Adc_rm32_r32, Adc_rm64_r64], [Adc_r8_rm8, Adc_r16_rm16, Adc_r32_rm32, Adc_r64_rm64]],
        [[Add_rm8_r8, Add_rm16_r16, Add_rm32_r32, Add_rm64_r64], [Add_r8_rm8, Add_r16_rm16, Add_r32_rm32, Add_r64_rm64]],
        [[And_rm8_r8, And_rm16_r16, And_rm32_r32, And_rm64_r64], [And_r8_rm8, And_r16_rm16, And_r32_rm32, And_r64_rm64]],
        [[Cmp_rm8_r8, Cmp_rm16_r16, Cmp_rm32_r32, Cmp_rm64_r64], [Cmp_r8_rm8, Cmp_r16_rm16, Cmp_r32_rm32, Cmp_r64_rm64]],
        [[Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64], [Mov_r8_rm8, Mov_r16_rm16, Mov_r32_rm32, Mov_r64_rm64]],
        [[Or_rm8_r8, Or_rm16_r16, Or_rm32_r32, Or_rm64_r64], [Or_r8_rm8, Or_r16_rm16, Or_r32_rm32, Or_r64_rm64]],
        [[Sbb_rm8_r8, Sbb_rm16_r16, Sbb_rm32_r32, Sbb_rm64_r64], [Sbb_r8_rm8, Sbb_r16_rm16, Sbb_r32_rm32, Sbb_r64_rm64]],
        [[Sub_rm8_r8, Sub_rm16_r16, Sub_rm32_r32, Sub_rm64_r64], [Sub_r8_rm8, Sub_r16_rm16, Sub_r32_rm32, Sub_r64_rm64]],
        [[Xor_rm8_r8, Xor_rm16_r16, Xor_rm32_r32, Xor_rm64_r64], [Xor_r8_rm8, Xor_r16_rm16, Xor_r32_rm32, Xor_r64_rm64]],
        [TEST, TEST],
    ]
};

/// The size of its first operand, if that is memory or a general register.
pub fn operand_bytes(it: &Instruction) -> Option<usize> {
    match it.op0_kind() {
        OpKind::Memory => Some(it.memory_size().size()),
        OpKind::Register if it.op0_register().is_gpr() => Some(it.op0_register().size()),
        _ => None,
    }
}

/// The codes of the same operation between a register and another, or memory. See [`FORMS`].
pub fn register_forms(it: &Instruction) -> Option<[Code; 2]> {
    let size = [1, 2, 4, 8].iter().position(|&bytes| Some(bytes) == operand_bytes(it))?;
    let forms = FORMS.iter().find(|forms| forms[0][0].mnemonic() == it.mnemonic())?;
    Some(forms.map(|codes| codes[size]))
}

pub fn has_memory(it: &Instruction) -> bool {
    it.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Either of two registers can be the one in the ModRM byte's `reg` field.
fn reversed(mut it: Instruction) -> Option<Instruction> {
    let forms = register_forms(&it).filter(|_| it.op_kinds().eq([OpKind::Register; 2]))?;
    it.set_code(forms[1 - forms.iter().position(|&code| code == it.code())?]);
    Some(it)
}

fn base_for_index(mut it: Instruction) -> Option<Instruction> {
    let (base, index) = (it.memory_base(), it.memory_index());
    it.set_memory_base(index);
    it.set_memory_index(base);
    let can_swap = base.is_gpr() && base.full_register() != Register::RSP && index.is_gpr();
    (has_memory(&it) && can_swap && it.memory_index_scale() == 1).then_some(it)
}

fn widened(mut it: Instruction) -> Option<Instruction> {
    it.set_memory_displ_size(LONG_DISPLACEMENT);
    (has_memory(&it) && it.memory_base().is_gpr64()).then_some(it)
}

/// `it` and its equivalents, as bytes for `address`.
pub fn encodings(it: Instruction, address: u64) -> impl Iterator<Item = Vec<u8>> {
    let forms = [Some, reversed, base_for_index, widened];
    forms.into_iter().filter_map(move |form| encode(&form(it)?, address))
}

pub fn encode(it: &Instruction, address: u64) -> Option<Vec<u8>> {
    let mut encoder = Encoder::new(64);
    encoder.encode(it, address).ok()?;
    Some(encoder.take_buffer())
}
