//! Runs the pages that failed the scan, an instruction at a time.
//!
//! Such a page is executable only while the trap flag is set. Each instruction is looked at before
//! it runs, and the application's keys are loaded afresh after it, whatever it did.

use abi::call::Protection;
use abi::context::Registers;
use abi::layout::PAGE_BYTES;
use abi::scan::key_writes;
use spin::Mutex;

use crate::platform::{Machine, Platform};
use crate::traps::{Access, Event};
use crate::{code, plan};

pub const TRAP_FLAG: u64 = 1 << 8;

const MAX_INSTRUCTION_BYTES: usize = 15;

#[derive(Clone, Copy, PartialEq)]
enum Instruction {
    Plain,
    /// Its trap is the application's own.
    Breakpoint,
    /// It stores the trap flag, which the application did not set.
    PushFlags,
    /// It could change keys, or puts the trap off until after the next one.
    Forbidden,
}

/// An instruction that is under way.
struct Step {
    instruction: Instruction,
    /// The pages that are executable for it: the one in which it starts, and the next.
    open: [Option<u64>; 2],
}

static STEP: Mutex<Option<Step>> = Mutex::new(None);

/// Whether the application was running under the trap flag, so that its keys mean nothing.
pub fn is_under_way() -> bool {
    STEP.lock().is_some()
}

/// What becomes of an event in the application.
pub enum Outcome {
    /// It is no part of stepping.
    Raise(Event),
    Resume {
        stepping: bool,
    },
}

fn page_of(address: u64) -> u64 {
    address / PAGE_BYTES * PAGE_BYTES
}

/// Encodings are in the Intel SDM, volume 2: prefixes in sections 2.1.1 and 2.2.1.
fn classify(rip: u64) -> Instruction {
    // An instruction that runs into a page that cannot be read does not run at all.
    let readable = |&address: &u64| {
        address != rip && address % PAGE_BYTES != 0
            || code::is_stepped(address)
            || Machine::is_readable(address)
    };
    // SAFETY: each byte is in a page that has been found readable.
    let read = |address| unsafe { (address as *const u8).read_volatile() };
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let bytes = (rip..).take(MAX_INSTRUCTION_BYTES).take_while(readable).map(read);
    let mut opcode = bytes.skip_while(is_prefix);
    match core::array::from_fn::<_, 3, _>(|_| opcode.next().unwrap_or(0)) {
        [0xcc | 0xf1, ..] | [0xcd, 0x03, _] => Instruction::Breakpoint,
        [0x9c, ..] => Instruction::PushFlags,
        // MOV SS, and POP SS in compatibility mode.
        [0x8e, modrm, _] if modrm >> 3 & 7 == 2 => Instruction::Forbidden,
        [0x17, ..] => Instruction::Forbidden,
        bytes if key_writes(&bytes).next().is_some() => Instruction::Forbidden,
        _ => Instruction::Plain,
    }
}

/// Opens exactly the `wanted` pages. False if the platform has no room to, and then none is open.
///
/// No other pages have just this protection. So an open run is a mapping of its own, and closing it
/// takes no room.
fn open(was_open: [Option<u64>; 2], wanted: [Option<u64>; 2]) -> bool {
    let protect = |[first, last]: [Option<u64>; 2], protection| {
        let Some((start, last)) = first.or(last).zip(last.or(first)) else { return Ok(()) };
        Machine::protect(start..last + PAGE_BYTES, protection, plan().app.key)
    };
    was_open == wanted || {
        protect(was_open, Protection::READ).expect("pages that are being stepped can be closed");
        protect(wanted, Protection::EXECUTE).is_ok()
    }
}

/// Takes the trap flag out of `registers`, and readies the next step if there is one.
pub fn advance(event: Event, registers: &mut Registers) -> Outcome {
    let last = STEP.lock().take();
    let was_open = last.as_ref().map_or([None; 2], |step| step.open);
    if last.is_some() {
        registers.rflags &= !TRAP_FLAG;
    }
    let goes_on = match (event, last.map(|step| step.instruction)) {
        (Event::Memory { address, access: Access::Execute, .. }, _) => {
            code::is_stepped(address) && !was_open.contains(&Some(page_of(address)))
        }
        (Event::Breakpoint, Some(Instruction::PushFlags)) => {
            // SAFETY: the application has just written this byte, which holds the flag as its lowest bit.
            Machine::with_all_keys(|| unsafe { *(registers.rsp as *mut u8).add(1) &= !1 });
            true
        }
        (Event::Breakpoint, Some(Instruction::Plain)) => true,
        _ => false,
    };
    let rip = registers.rip;
    let touched = [rip, rip.saturating_add(MAX_INSTRUCTION_BYTES as u64 - 1)];
    let wanted = touched.map(|at| Some(page_of(at)).filter(|&it| goes_on && code::is_stepped(it)));
    let instruction =
        wanted.iter().any(Option::is_some).then(|| Machine::with_all_keys(|| classify(rip)));
    match instruction {
        Some(instruction) if instruction != Instruction::Forbidden => {
            if !open(was_open, wanted) {
                return Outcome::Raise(Event::OutOfMemory { address: rip });
            }
            *STEP.lock() = Some(Step { instruction, open: wanted });
            Outcome::Resume { stepping: true }
        }
        _ => {
            open(was_open, [None; 2]);
            match instruction {
                Some(_) => Outcome::Raise(Event::InvalidInstruction),
                None if goes_on && event == Event::Breakpoint => {
                    Outcome::Resume { stepping: false }
                }
                None => Outcome::Raise(event),
            }
        }
    }
}
