//! What each exception and interrupt means.

use abi::context::Registers;
use abi::layout::APP_SPACE;
use x86_64::registers::control::Cr2;
use x86_64::structures::idt::PageFaultErrorCode;

use super::entry::{TrapFrame, VectorState};
use super::{NESTED, cpu, exit, memory, timer};
use crate::platform::board;
use crate::traps::{self, Access, Event};

/// Exceptions (Intel SDM volume 3A, table 6-1), and then the monitor's own choices.
pub mod vector {
    #![allow(dead_code, reason = "each platform has its own devices")]

    pub const DIVIDE_ERROR: u8 = 0;
    pub const DEBUG: u8 = 1;
    pub const NON_MASKABLE: u8 = 2;
    pub const BREAKPOINT: u8 = 3;
    pub const INVALID_OPCODE: u8 = 6;
    pub const DOUBLE_FAULT: u8 = 8;
    pub const PROTECTION: u8 = 13;
    pub const PAGE_FAULT: u8 = 14;
    pub const X87_ERROR: u8 = 16;
    pub const MACHINE_CHECK: u8 = 18;
    pub const SIMD_ERROR: u8 = 19;

    pub const FIRST_INTERRUPT: u8 = 32;
    pub const TIMER: u8 = 32;
    pub const REQUEST: u8 = 33;
    pub const NET: u8 = 34;
    pub const CONSOLE_INPUT: u8 = 35;
    /// Only ends [`super::timer::idle`].
    pub const WAKE: u8 = 36;
    pub const DMA_FAULT: u8 = 37;
    /// On `xen`, the only one.
    pub const EVENT_CHANNELS: u8 = 46;
    pub const SPURIOUS: u8 = 47;
    pub const COUNT: usize = 48;

    /// Marks the frame of a `syscall`, which has no gate.
    pub const SYSTEM_CALL: u8 = 127;
}

/// The offset of the x87 status word in an XSAVE area.
const X87_STATUS: usize = 2;

pub extern "C" fn handle(frame: &mut TrapFrame, vectors: &mut VectorState) -> ! {
    let event = match frame.vector as u8 {
        vector::PAGE_FAULT => page_fault(frame).filter(|&event| {
            frame.in_monitor() || !crate::windows::resolve(event, cpu::pkru(), frame.rip)
        }),
        vector::SYSTEM_CALL => Some(Event::SystemCall),
        #[cfg(feature = "qemu")]
        vector::SPURIOUS | vector::PROTECTION if board::dismiss_interrupt() => None,
        vector::SPURIOUS => None,
        number @ vector::FIRST_INTERRUPT.. => interrupt(number, frame),
        // A compartment can leave these two pending for the monitor, which causes neither by itself.
        vector::DEBUG if frame.in_monitor() => None,
        vector::X87_ERROR if frame.in_monitor() => {
            vectors.0[X87_STATUS..][..2].fill(0);
            None
        }
        // In ring 0, a compartment can raise any vector.
        vector::DOUBLE_FAULT | vector::MACHINE_CHECK if !NESTED => {
            traps::in_monitor(Event::Protection, frame.rip)
        }
        vector::DIVIDE_ERROR => Some(Event::DivideError),
        vector::DEBUG | vector::BREAKPOINT => Some(Event::Breakpoint),
        vector::INVALID_OPCODE => Some(Event::InvalidInstruction),
        vector::X87_ERROR | vector::SIMD_ERROR => Some(Event::FloatingPoint),
        _ => Some(Event::Protection),
    };
    match event {
        // SAFETY: both are as the CPU saved them.
        None => unsafe { exit::resume(frame, vectors) },
        Some(event) if !frame.in_monitor() => raise(event, &frame.registers(), vectors),
        Some(event) => traps::in_monitor(event, frame.rip),
    }
}

/// Hands the core an event from a compartment.
pub fn raise(event: Event, registers: &Registers, vectors: &VectorState) -> ! {
    exit::reset_vectors(vectors);
    exit::leave(traps::raise(event, cpu::pkru(), registers, |area| *area = vectors.0))
}

fn page_fault(frame: &TrapFrame) -> Option<Event> {
    let address = Cr2::read_raw();
    let code = PageFaultErrorCode::from_bits_retain(frame.error_code);
    let access = if code.contains(PageFaultErrorCode::INSTRUCTION_FETCH) {
        Access::Execute
    } else if code.contains(PageFaultErrorCode::CAUSED_BY_WRITE) {
        Access::Write
    } else {
        Access::Read
    };
    let key = code.contains(PageFaultErrorCode::PROTECTION_KEY);
    if access == Access::Execute && APP_SPACE.contains(&address) && memory::doom::is_doomed() {
        return Some(Event::OutOfMemory { address });
    }
    // Only a write can be refused by a present page and yet be allowed.
    if key || code.contains(PageFaultErrorCode::PROTECTION_VIOLATION) && access != Access::Write {
        return Some(Event::Memory { address, access, key });
    }
    memory::faults::resolve(address, access, (!frame.in_monitor()).then_some(frame.rip)).err()
}

/// What an interrupt turned out to be for.
pub struct Causes {
    pub timer: bool,
    pub device: bool,
}

fn interrupt(number: u8, frame: &mut TrapFrame) -> Option<Event> {
    if frame.in_monitor() {
        frame.rip = timer::past_halt(frame.rip);
    }
    let causes = board::interrupt(number, !frame.in_monitor());
    if causes.device {
        timer::note_device();
    }
    if causes.timer && !frame.in_monitor() {
        timer::start_tick();
        return traps::tick(cpu::pkru(), frame.rip);
    } else if causes.timer {
        timer::note_expiry();
    }
    None
}
