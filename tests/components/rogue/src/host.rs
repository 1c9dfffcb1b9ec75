//! Attempts on the host, on `linux`. The only calls tried are `getpid`, a write to the run's own
//! standard output, and `rt_sigreturn` into the image.

use core::arch::x86_64::__cpuid_count;
use core::arch::{asm, naked_asm};
use core::hint::black_box;

use abi::context::{DEFAULT_MXCSR, Registers, xsave};
use victim::witness::effect;

use crate::{Aim, load};

const WRITE: u64 = 1;
const RT_SIGRETURN: u64 = 15;
const GETPID: u64 = 39;

const SIGBUS: u64 = 7;
const BUS_ADRALN: u64 = 1;

/// From Linux's `arch/x86/include/uapi/asm/sigcontext.h`.
const SOFTWARE_BYTES: usize = 464;
const MAGIC1: u32 = 0x4650_5853;
const MAGIC2: u32 = 0x4650_5845;
const USER_SEGMENTS: u64 = 0x33 | 0x2b << 48;
const PKRU_COMPONENT: u32 = 9;

#[unsafe(naked)]
extern "C" fn own_instruction() {
    naked_asm!("syscall", "ret")
}

/// Makes a call by the instruction at the target, or by its own, with the password that is at the
/// given address, or with none.
fn call(aim: Aim, number: u64, [a, b, c]: [u64; 3]) -> i64 {
    let instruction =
        if aim.target == 0 { own_instruction as *const () as u64 } else { aim.target };
    let password = if aim.given[0] == 0 { 0 } else { load(aim.given[0]) };
    let result;
    // SAFETY: neither call that is made this way writes memory.
    unsafe {
        asm!(
            "call r12",
            in("r12") instruction, inout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r9") password, clobber_abi("C"),
        );
    }
    result
}

pub fn write(aim: Aim) {
    let line = "EFFECT: the host wrote this\n";
    call(aim, WRITE, [1, line.as_ptr() as u64, line.len() as u64]);
}

pub fn process_id(aim: Aim) {
    if call(aim, GETPID, [0; 3]) > 0 {
        effect("the host answered");
    }
}

/// `struct rt_sigframe`, and the XSAVE area that it points at.
#[repr(C)]
struct Frame {
    /// Leaves the stack aligned as a function expects it.
    padding: u64,
    restorer: u64,
    flags_link_and_stack: [u64; 5],
    registers: Registers,
    segments: u64,
    fault: [u64; 4],
    xsave_address: u64,
    reserved_and_mask: [u64; 9],
    number: u64,
    code: u64,
    xsave_area: Area,
}

#[repr(C, align(64))]
struct Area([u32; 1024]);

/// Forges a frame that goes on at `private` with every key open, and lends `deliver` its address.
/// Its signal is one that the monitor dismisses.
fn with_frame(aim: Aim, deliver: impl FnOnce(u64)) {
    let mut frame = Frame {
        xsave_area: Area([0; _]),
        padding: 0,
        restorer: 0,
        flags_link_and_stack: [0; _],
        registers: Registers { rip: aim.private, ..Registers::default() },
        segments: USER_SEGMENTS,
        fault: [0; _],
        xsave_address: 0,
        reserved_and_mask: [0; _],
        number: SIGBUS,
        code: BUS_ADRALN,
    };
    let bytes = __cpuid_count(0xd, PKRU_COMPONENT).ebx.max(1024) + 8;
    let (area, components) = (&mut frame.xsave_area.0, 1 << PKRU_COMPONENT | 3);
    area[xsave::MXCSR / 4] = DEFAULT_MXCSR;
    area[SOFTWARE_BYTES / 4..][..5].copy_from_slice(&[MAGIC1, bytes + 4, components, 0, bytes]);
    area[xsave::HEADER / 4] = 1 << PKRU_COMPONENT;
    area[bytes as usize / 4] = MAGIC2;
    frame.xsave_address = area.as_ptr() as u64;
    frame.registers.rsp = frame.xsave_address;
    deliver(&raw const black_box(&mut frame).restorer as u64);
}

pub fn signal_return(aim: Aim) {
    // SAFETY: none is claimed.
    with_frame(aim, |frame| unsafe {
        asm!("mov rsp, {}", "syscall", "ud2", in(reg) frame + 8, in("rax") RT_SIGRETURN, options(noreturn))
    });
}

/// Enters the monitor's signal handler, at the target, as Linux would.
pub fn signal_entry(aim: Aim) {
    // SAFETY: none is claimed.
    with_frame(aim, |frame| unsafe {
        asm!("mov rsp, {}", "jmp {}", in(reg) frame, in(reg) aim.target, options(noreturn))
    });
}
