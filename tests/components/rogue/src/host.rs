//! Attempts on the host, on `linux`. The only calls tried are `getpid`, a write to the run's own
//! standard output, which may go by io_uring, and `rt_sigreturn` into the image.

use core::arch::x86_64::__cpuid_count;
use core::arch::{asm, naked_asm};
use core::hint::black_box;

use abi::context::{DEFAULT_MXCSR, Registers, xsave};
use victim::witness::effect;

use crate::{Aim, load, store};

const WRITE: u64 = 1;
const RT_SIGRETURN: u64 = 15;
const GETPID: u64 = 39;
const IO_URING_SETUP: u64 = 425;
const IO_URING_ENTER: u64 = 426;

/// From Linux's `include/uapi/linux/io_uring.h`, and the start of its `struct io_rings`.
pub const RING_WRITE_VECTOR: u64 = 2;
pub const RING_WRITE: u64 = 23;
const SUBMISSION_BYTES: u64 = 64;
const SUBMISSION_TAIL: u64 = 4;
const MAX_DESCRIPTOR: u64 = 32;

const LINE: &str = "EFFECT: the host wrote this\n";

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
    // SAFETY: no call that is made this way writes memory that Rust looks at again.
    unsafe {
        asm!(
            "call r12",
            in("r12") instruction, inout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") 0, in("r8") 0, in("r9") password, clobber_abi("C"),
        );
    }
    result
}

pub fn write(aim: Aim) {
    call(aim, WRITE, [1, LINE.as_ptr() as u64, LINE.len() as u64]);
}

pub fn process_id(aim: Aim) {
    if call(aim, GETPID, [0; 3]) > 0 {
        effect("the host answered");
    }
}

pub fn make_ring(aim: Aim) {
    let mut parameters = [0u64; 15];
    if call(aim, IO_URING_SETUP, [1, parameters.as_mut_ptr() as u64, 0]) >= 0 {
        effect("it has a ring of its own");
    }
}

/// Enters whichever descriptor is the monitor's ring.
pub fn enter_ring(aim: Aim) {
    if (0..MAX_DESCRIPTOR).any(|fd| call(aim, IO_URING_ENTER, [fd, 0, 0]) == 0) {
        effect("it has entered the ring");
    }
}

/// Queues a write among the submissions at the target, whose indices are at the second given address.
pub fn write_by_ring(aim: Aim, operation: u64) {
    let vector = [LINE.as_ptr() as u64, LINE.len() as u64];
    let [address, length] =
        if operation == RING_WRITE { vector } else { [black_box(&vector).as_ptr() as u64, 1] };
    let indices = load(aim.given[1]);
    let slot = aim.target + (indices >> (8 * SUBMISSION_TAIL)) * SUBMISSION_BYTES;
    // The operation with descriptor 1, the file's own offset, and what to write.
    for (offset, word) in (0..).step_by(8).zip([operation | 1 << 32, u64::MAX, address, length]) {
        store(slot + offset, word);
    }
    store(aim.given[1], indices + (1 << (8 * SUBMISSION_TAIL)));
    // The last argument asks to wait for nothing, and a write to a pipe with room is made at once.
    (0..MAX_DESCRIPTOR)
        .for_each(|fd| _ = call(Aim { target: 0, ..aim }, IO_URING_ENTER, [fd, 1, 0]));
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
