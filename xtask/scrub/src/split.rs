//! Turns an instruction into several that hold its displacement and its immediate in parts.
//!
//! The parts are put together with MOV, LEA and BSWAP, which leave the flags alone.

use iced_x86::{
    Code, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpKind, Register,
};

use crate::equivalents::{LONG_DISPLACEMENT, has_memory, operand_bytes, register_forms};

/// What a function may use below its stack pointer (System V ABI, section 3.2.2).
const RED_ZONE_BYTES: i64 = 128;
const WORD_BYTES: i64 = 8;

/// What is taken out of a number, and added back. One that makes a new sequence is passed over.
const PARTS: [i32; 4] = [0x0141_4141, -0x0257_6879, 0x0345_1a7b, -0x0419_3c55];

type Steps = Vec<Instruction>;

/// Each way to do what `it` does, the cheapest first.
pub fn ways(it: Instruction, has_stack: bool) -> impl Iterator<Item = Steps> {
    let in_place = PARTS.into_iter().filter_map(move |part| in_own_register(it, part));
    let choices = [(false, true), (true, false), (true, true)];
    let framed =
        choices.into_iter().filter(move |_| has_stack).flat_map(move |(address, value)| {
            PARTS.into_iter().filter_map(move |part| {
                with_borrowed(it, address.then_some(part), value.then_some(part))
            })
        });
    in_place.chain(framed)
}

pub fn at(base: Register, displacement: i64) -> MemoryOperand {
    let is_short = i8::try_from(displacement).is_ok() && base.is_gpr64();
    let size = if is_short { 1 } else { LONG_DISPLACEMENT };
    MemoryOperand::with_base_displ_size(base, displacement, size)
}

pub fn lea(target: Register, base: Register, displacement: i64) -> Option<Instruction> {
    let code = if target.is_gpr64() { Code::Lea_r64_m } else { Code::Lea_r32_m };
    Instruction::with2(code, target, at(base, displacement)).ok()
}

pub fn store(offset: i64, register: Register) -> Option<Instruction> {
    Instruction::with2(Code::Mov_rm64_r64, at(Register::RSP, offset), register).ok()
}

/// The low `bytes` of a 64-bit register.
fn narrowed(register: Register, bytes: usize) -> Option<Register> {
    let first = match bytes {
        2 => Register::AX,
        4 => Register::EAX,
        8 => Register::RAX,
        _ => return None,
    };
    Some(first + register.number() as u32)
}

/// Loads the low `bytes` of `value` into the 64-bit `register`.
fn constant(register: Register, bytes: usize, value: u64, part: i32) -> Option<Steps> {
    let less = |value: u64| value.wrapping_sub(i64::from(part) as u64);
    if bytes < 8 {
        let low = narrowed(register, 4)?;
        let load = Instruction::with2(Code::Mov_r32_imm32, low, less(value) as u32).ok()?;
        return Some(vec![load, lea(low, register, part.into())?]);
    }
    let add = lea(register, register, part.into())?;
    let load = Instruction::with2(Code::Mov_r64_imm64, register, less(less(value).swap_bytes()));
    Some(vec![load.ok()?, add, Instruction::with1(Code::Bswap_r64, register).ok()?, add])
}

/// Has `it` reach its memory through the 64-bit `register`, and returns what loads that.
fn rebase(it: &mut Instruction, register: Register, part: i32) -> Option<Steps> {
    let (base, index) = (it.memory_base(), it.memory_index());
    if !has_memory(it) || base.is_gpr32() || index.is_gpr32() || index == register {
        return None;
    }
    let rest = it.memory_displacement64().wrapping_sub(i64::from(part) as u64);
    let steps = match base {
        Register::None => constant(register, 8, rest, part)?,
        _ => vec![lea(register, base, rest as i64)?],
    };
    // The accumulator's forms with a whole address in them have no base.
    if base == Register::None && it.mnemonic() == Mnemonic::Mov {
        let other = [it.op0_register(), it.op1_register()].iter().position(|it| it.is_gpr());
        if let Some(other) = other {
            it.set_code(register_forms(it)?[1 - other]);
        }
    }
    it.set_memory_base(register);
    it.set_memory_displacement64(i64::from(part) as u64);
    it.set_memory_displ_size(LONG_DISPLACEMENT);
    Some(steps)
}

/// An instruction that only overwrites a register can first build its operand there.
fn in_own_register(mut it: Instruction, part: i32) -> Option<Steps> {
    use Mnemonic::{Lea, Mov, Movsx, Movsxd, Movzx};
    let (target, register) = (it.op0_register(), it.op0_register().full_register());
    let overwrites = matches!(it.mnemonic(), Lea | Mov | Movsx | Movsxd | Movzx);
    if !overwrites || !(target.is_gpr32() || target.is_gpr64()) || register == Register::RSP {
        return None;
    }
    if let Ok(value) = it.try_immediate(1) {
        return constant(register, target.size(), value, part);
    }
    Some([rebase(&mut it, register, part)?, vec![it]].concat())
}

/// Registers that are saved below the red zone while some steps use them.
struct Frame {
    free: Vec<Register>,
    borrowed: Vec<Register>,
    /// The one that holds what the stack pointer was.
    stand_in: Option<Register>,
    steps: Steps,
}

/// What a frame's end takes from a register.
enum Exit {
    Nothing,
    StackPointer(Register),
    Jump(Register),
}

impl Frame {
    /// Replaces the stack pointer in the operands of `it`.
    fn around(it: &mut Instruction) -> Option<Self> {
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info(it).used_registers();
        let mut free = Vec::from_iter((0..16).rev().map(|number| Register::RAX + number));
        // A fault in a patch still gets a backtrace.
        free.retain(|free| ![Register::RSP, Register::RBP].contains(free));
        free.retain(|&free| used.iter().all(|it| it.register().full_register() != free));
        let mut frame = Self { free, borrowed: Vec::new(), stand_in: None, steps: Vec::new() };
        if it.memory_base().full_register() == Register::RSP {
            it.set_memory_base(narrowed(frame.stack()?, it.memory_base().size())?);
        }
        for operand in 0..it.op_count() {
            let register = it.op_register(operand);
            if it.op_kind(operand) == OpKind::Register && register.full_register() == Register::RSP
            {
                it.set_op_register(operand, narrowed(frame.stack()?, register.size())?);
            }
        }
        Some(frame)
    }

    fn borrow(&mut self) -> Option<Register> {
        self.borrowed.push(self.free.pop()?);
        self.borrowed.last().copied()
    }

    fn stack(&mut self) -> Option<Register> {
        if self.stand_in.is_none() {
            self.stand_in = Some(self.borrow()?);
        }
        self.stand_in
    }

    /// Above the saved registers is one word, for the exit.
    fn finish(self, exit: Exit) -> Option<Steps> {
        let (rsp, gap) = (Register::RSP, RED_ZONE_BYTES + WORD_BYTES);
        let saved = WORD_BYTES * self.borrowed.len() as i64;
        let mut steps = vec![lea(rsp, rsp, -gap)];
        steps.extend(self.borrowed.iter().map(|&it| Instruction::with1(Code::Push_r64, it).ok()));
        steps.extend(self.stand_in.map(|stand_in| lea(stand_in, rsp, gap + saved)));
        steps.extend(self.steps.into_iter().map(Some));
        if let Exit::StackPointer(register) | Exit::Jump(register) = exit {
            steps.push(store(saved, register));
        }
        let restored = self.borrowed.iter().rev();
        steps.extend(restored.map(|&it| Instruction::with1(Code::Pop_r64, it).ok()));
        steps.push(match exit {
            Exit::Nothing => lea(rsp, rsp, gap),
            Exit::StackPointer(_) => Instruction::with1(Code::Pop_r64, rsp).ok(),
            Exit::Jump(_) => Instruction::with1(Code::Retnq_imm16, RED_ZONE_BYTES as u32).ok(),
        });
        steps.into_iter().collect()
    }

    /// Has `it` take its immediate from a register.
    fn without_immediate(&mut self, mut it: Instruction, part: i32) -> Option<()> {
        let value = it.try_immediate(it.op_count().checked_sub(1)?).ok()?;
        let (bytes, whole) = (operand_bytes(&it)?, self.borrow()?);
        let (register, [stores, _]) = (narrowed(whole, bytes)?, copies(bytes)?);
        self.steps.extend(constant(whole, bytes, value, part)?);
        if it.mnemonic() == Mnemonic::Imul {
            let product = Instruction::with2(stores, it.op0_register(), register).ok()?;
            it.set_code(copies(bytes)?[1]);
            it.set_op0_register(register);
            self.steps.extend([it, product]);
        } else {
            it.set_code(register_forms(&it)?[0]);
            it.set_op1_kind(OpKind::Register);
            it.set_op1_register(register);
            self.steps.push(it);
        }
        Some(())
    }

    /// Loads the operand of a PUSH or a jump.
    fn load(&mut self, mut it: Instruction) -> Option<Register> {
        let register = self.borrow()?;
        it.set_code(Code::Mov_r64_rm64);
        it.set_op0_kind(OpKind::Register);
        it.set_op0_register(register);
        it.set_op1_kind(OpKind::Memory);
        self.steps.push(it);
        Some(register)
    }
}

/// MOV and IMUL between two registers of a size.
fn copies(bytes: usize) -> Option<[Code; 2]> {
    match bytes {
        2 => Some([Code::Mov_rm16_r16, Code::Imul_r16_rm16]),
        4 => Some([Code::Mov_rm32_r32, Code::Imul_r32_rm32]),
        8 => Some([Code::Mov_rm64_r64, Code::Imul_r64_rm64]),
        _ => None,
    }
}

/// Splits the `address` of `it`, its `value`, or both, by those parts.
fn with_borrowed(mut it: Instruction, address: Option<i32>, value: Option<i32>) -> Option<Steps> {
    let names_stack = |operand| it.op_register(operand).full_register() == Register::RSP;
    let may_move_stack = (0..it.op_count()).any(names_stack);
    let mut frame = Frame::around(&mut it)?;
    if let Some(part) = address {
        let register = frame.borrow()?;
        frame.steps.extend(rebase(&mut it, register, part)?);
    }
    let pushed = match (it.code(), value) {
        (Code::Jmp_rm64, None) => {
            let target = frame.load(it)?;
            return frame.finish(Exit::Jump(target));
        }
        (Code::Push_rm64, None) => Some(frame.load(it)?),
        (Code::Pushq_imm32, Some(part)) => {
            let register = frame.borrow()?;
            frame.steps.extend(constant(register, 8, it.immediate(0), part)?);
            Some(register)
        }
        _ if it.is_stack_instruction() || it.flow_control() != iced_x86::FlowControl::Next => {
            return None;
        }
        (_, Some(part)) => frame.without_immediate(it, part).map(|()| None)?,
        (_, None) => {
            frame.steps.push(it);
            None
        }
    };
    if let Some(register) = pushed {
        let stack = frame.stack()?;
        frame.steps.push(lea(stack, stack, -WORD_BYTES)?);
        frame.steps.push(Instruction::with2(Code::Mov_rm64_r64, at(stack, 0), register).ok()?);
    }
    let moved = frame.stand_in.filter(|_| may_move_stack || pushed.is_some());
    frame.finish(moved.map_or(Exit::Nothing, Exit::StackPointer))
}
