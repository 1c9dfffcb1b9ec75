//! One function's instructions: which are surely code, where control may arrive, and which may move.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::references::{self, Kind, References};
use crate::{Author, Code, overlap};

/// How many instructions before and after a gate's WRPKRU load its value and check it.
const KEY_SWITCH: (usize, usize) = (1, 4);

pub struct Function {
    pub steps: Vec<Step>,
    /// Whether what lies below its stack pointer and its red zone is free.
    pub has_stack: bool,
}

pub struct Step {
    pub instruction: Instruction,
    pub is_code: bool,
    /// Control may arrive here from elsewhere than the step before.
    pub is_label: bool,
    pub is_movable: bool,
}

impl Step {
    pub fn range(&self) -> Range<u64> {
        self.instruction.ip()..self.instruction.next_ip()
    }
}

/// The bounds of the function that holds `address`, and whether its symbol gave its size.
pub fn bounds(code: &Code, references: &References, address: u64) -> Option<(Range<u64>, bool)> {
    // Assembly need not say that a label starts a function, but then something calls it.
    let is_called = |at| references.to(at..at + 1).iter().any(|it| matches!(it.1, Kind::Branch(_)));
    let before = code.symbols_in(code.start..address + 1);
    let function = before.iter().rfind(|it| it.function);
    let after = code.symbols_in(address + 1..code.room.start);
    let next = after.iter().find(|it| it.function).map_or(code.room.start, |it| it.range.start);
    let start = match function.map(|it| &it.range) {
        Some(range) if range.contains(&address) => {
            return Some((range.start..range.end.min(next), true));
        }
        Some(range) if range.is_empty() => range.start,
        ended => {
            let later = code.symbols_in(ended.map_or(code.start, |it| it.end)..address + 1);
            later.iter().map(|it| it.range.start).find(|&start| is_called(start))?
        }
    };
    (address < next).then_some((start..next, false))
}

fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

fn goes_on(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        && instruction.mnemonic() != Mnemonic::Int3
}

/// Whether it holds off interrupts until the next one has run.
fn casts_shadow(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Sti || instruction.op0_register() == Register::SS
}

/// Whether it does the same at any address.
fn can_run_elsewhere(it: &Instruction) -> bool {
    let flows = match it.flow_control() {
        FlowControl::Next => !casts_shadow(it),
        FlowControl::ConditionalBranch => it.is_jcc_short_or_near(),
        FlowControl::UnconditionalBranch => it.is_jmp_short_or_near(),
        FlowControl::IndirectBranch => it.is_jmp_near_indirect(),
        FlowControl::Call => it.is_call_near(),
        FlowControl::IndirectCall => it.is_call_near_indirect(),
        FlowControl::Return => it.mnemonic() == Mnemonic::Ret,
        _ => false,
    };
    flows && it.memory_base() != Register::EIP
}

impl Function {
    pub fn decode(code: &Code, references: &References, range: Range<u64>, sized: bool) -> Self {
        let decoder =
            Decoder::with_ip(64, code.at(range.clone()), range.start, DecoderOptions::NONE);
        let steps = decoder.into_iter().map(|instruction| Step {
            is_code: false,
            is_label: false,
            is_movable: can_run_elsewhere(&instruction),
            instruction,
        });
        let mut function = Self { steps: steps.collect(), has_stack: false };
        function.has_stack = match code.author {
            Author::Compartment => true,
            Author::Monitor => function.makes_a_frame(),
            Author::Gates => false,
        };
        function.find_code(code, references, &range, sized);
        function.find_labels(code, references, &range);
        function.pin(code, references, &range);
        function
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.steps.iter().map(|step| &step.instruction)
    }

    /// The step that holds `address`.
    pub fn index_at(&self, address: u64) -> Option<usize> {
        let index = self.steps.partition_point(|step| step.range().end <= address);
        self.steps.get(index)?.range().contains(&address).then_some(index)
    }

    fn starting_at(&self, address: u64) -> Option<usize> {
        self.index_at(address).filter(|&index| self.steps[index].range().start == address)
    }

    /// As every compiled function does.
    fn makes_a_frame(&self) -> bool {
        self.steps.array_windows().any(|[push, copy]| {
            let [push, copy] = [push, copy].map(|step| &step.instruction);
            (push.mnemonic(), push.op0_register()) == (Mnemonic::Push, Register::RBP)
                && (copy.op0_register(), copy.op1_register()) == (Register::RBP, Register::RSP)
        })
    }

    /// Compilers keep no data in a function. Assembly may, and then refers to it or names it.
    fn find_code(&mut self, code: &Code, references: &References, range: &Range<u64>, sized: bool) {
        let inside = range.start + 1..range.end;
        let reads_itself = self.instructions().any(|it| {
            it.is_ip_rel_memory_operand()
                && it.mnemonic() != Mnemonic::Lea
                && range.contains(&it.ip_rel_memory_address())
        });
        let is_odd = !sized
            || reads_itself
            || self.instructions().any(Instruction::is_invalid)
            || !code.symbols_in(inside.clone()).is_empty();
        let is_pointed_into = references.to(inside).iter().any(|it| it.1 == Kind::Lea);
        let jumps_anywhere = self.instructions().any(Instruction::is_jmp_near_indirect);

        // C can keep the distances between its labels, and add them to the address of one.
        let has_hidden_labels = jumps_anywhere && (is_odd || is_pointed_into);
        let is_all_code = !is_odd && (jumps_anywhere || !is_pointed_into);
        for step in &mut self.steps {
            (step.is_code, step.is_label) = (is_all_code, has_hidden_labels);
        }
        let mut pending = vec![range.start];
        while let Some(address) = pending.pop() {
            let Some(index) = self.starting_at(address) else { continue };
            let Step { instruction, is_code, .. } = &mut self.steps[index];
            if !*is_code && !instruction.is_invalid() {
                *is_code = true;
                pending.extend(target(instruction));
                pending.extend(goes_on(instruction).then_some(instruction.next_ip()));
            }
        }
    }

    fn find_labels(&mut self, code: &Code, references: &References, range: &Range<u64>) {
        let mut labels = BTreeSet::from_iter(references::from_neighbours(code, range));
        labels.extend(code.symbols_in(range.clone()).iter().map(|it| it.range.start));
        labels.extend(references.to(range.clone()).iter().filter_map(|&(label, kind)| {
            (!matches!(kind, Kind::Branch(source) if range.contains(&source))).then_some(label)
        }));
        for it in self.instructions() {
            labels.extend(target(it));
            // A call returns to what follows it, and the unwinder may land after any jump.
            if !matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
                labels.insert(it.next_ip());
            }
        }
        for step in &mut self.steps {
            step.is_label |= labels.contains(&step.range().start);
        }
    }

    fn pin(&mut self, code: &Code, references: &References, range: &Range<u64>) {
        let mut pinned = code.frozen.clone();
        let byte = |address: u64| address..address + 1;
        for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.is_code) {
            let it = &step.instruction;
            // Such as a jump over a LOCK prefix.
            let lands = target(it).filter(|&it| range.contains(&it));
            pinned.extend(lands.filter(|&it| self.starting_at(it).is_none()).map(byte));
            pinned.extend(casts_shadow(it).then(|| byte(it.next_ip())));
            if code.author == Author::Gates {
                pinned.extend(self.read_by_audit(index, range));
            }
        }
        if code.author != Author::Compartment {
            let inside = range.start + 1..range.end;
            let taken = references.to(inside.clone()).iter();
            let taken = taken.filter(|it| matches!(it.1, Kind::Pointer | Kind::Lea));
            pinned.extend(taken.map(|it| byte(it.0)));
            pinned.extend(code.symbols_in(inside).iter().map(|it| byte(it.range.start)));
        }
        pinned.retain(|it| overlap(it, range));
        for step in &mut self.steps {
            step.is_movable &= step.is_code && !pinned.iter().any(|it| overlap(it, &step.range()));
        }
    }

    /// What `audit` looks for in a trampoline, if it is at step `index`.
    fn read_by_audit(&self, index: usize, range: &Range<u64>) -> Option<Range<u64>> {
        let it = &self.steps[index].instruction;
        if it.mnemonic() == Mnemonic::Wrpkru {
            let first = &self.steps[index.saturating_sub(KEY_SWITCH.0)];
            let last = &self.steps[(index + KEY_SWITCH.1).min(self.steps.len() - 1)];
            return Some(first.range().start..last.range().end);
        }
        let is_read = it.mnemonic() == Mnemonic::Vzeroall
            || it.op0_register() == Register::RSP
            || target(it).is_some_and(|target| !range.contains(&target));
        is_read.then(|| self.steps[index].range())
    }

    /// The addresses of `steps`, if they can move as one.
    pub fn block(&self, steps: Range<usize>) -> Option<Range<u64>> {
        let steps = self.steps.get(steps)?;
        let whole =
            steps.iter().all(|it| it.is_movable) && !steps[1..].iter().any(|it| it.is_label);
        whole.then(|| steps[0].range().start..steps[steps.len() - 1].range().end)
    }
}
