//! The entry, exit and trap gates of `gates.s`, and what they keep.

use core::arch::{global_asm, naked_asm};
use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU64};

use abi::context::{Registers, VECTOR_COMPONENTS};
use abi::frame::Departure;
use abi::layout::{MAX_COMPARTMENTS, PAGE_BYTES};
use abi::plan::{Compartment, Plan};
use x86_64::registers::control::Cr0Flags;

use crate::context::FIXED_FLAGS;
use crate::platform::CallFrame;
use crate::platform::x86::entry::{self, IN_MONITOR, STUB_BYTES, TrapFrame, VectorState};
use crate::platform::x86::interrupts::vector;
use crate::platform::x86::segments::{
    self, Descriptors, MONITOR_CODE, MONITOR_DATA, MONITOR_STACK, MONITOR_STACK_BYTES, USER_CODE,
    USER_DATA,
};
use crate::platform::x86::{boot, cpu, exit};

/// RFLAGS with nothing set but its reserved bit.
const QUIET_FLAGS: u64 = 2;

/// Where the CPU puts a trap's frame. It does so with write protection on, so this is the one page
/// of the monitor's that outer code can write.
#[repr(C, align(4096))]
struct Pad {
    /// An NMI only returns, and may arrive while the other frame is there.
    for_non_maskable: [u64; 8],
    /// For keys that are no compartment's, with which only a culprit can have been running.
    departure: Departure,
    _padding: u64,
    /// `rax`, `rcx`, `rdx` and `r11`.
    spilled: [u64; 4],
    vector: u64,
    error_code: u64,
    /// From `rip` to `ss`.
    frame: [u64; 5],
}

/// The CPU rounds a stack pointer down to this before it pushes a frame.
const STACK_ALIGN_BYTES: usize = 16;
const FRAME_END: usize = offset_of!(Pad, frame) + size_of::<[u64; 5]>();
const _: () = assert!(FRAME_END.is_multiple_of(STACK_ALIGN_BYTES));

#[repr(transparent)]
struct SharedPad(UnsafeCell<Pad>);

// SAFETY: there is one CPU, and only the gates and raw pointers reach the contents.
unsafe impl Sync for SharedPad {}

// SAFETY: it holds only integers.
static PAD: SharedPad = unsafe { core::mem::zeroed() };

/// Set from the end of a gate inward to the start of the one outward, when no outer code can run.
static BUSY: AtomicBool = AtomicBool::new(true);

/// The keys with which outer code came in, or will go on. The monitor itself has every key open.
pub static OUTER_PKRU: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("gates.s"),
    monitor_cr0 = const boot::CR0.bits(),
    write_protect = const Cr0Flags::WRITE_PROTECT.bits(),
    descriptors = sym segments::DESCRIPTORS,
    outer_cr0 = const offset_of!(Descriptors, outer_cr0),
    busy = sym BUSY,
    pkru = sym OUTER_PKRU,
    stack = sym MONITOR_STACK,
    stack_bytes = const MONITOR_STACK_BYTES,
    entry_stacks = sym segments::ENTRY_STACKS,
    exception_stack = const segments::entry_stack_end(vector::PAGE_FAULT),
    interrupt_stack = const segments::entry_stack_end(vector::FIRST_INTERRUPT),
    flags = const FIXED_FLAGS,
    quiet_flags = const QUIET_FLAGS,
    monitor_call = sym entry::monitor_call,
    save = sym entry::save,
    gate_code = const offset_of!(Plan, gate_code),
    compartments = const MAX_COMPARTMENTS,
    pad = sym PAD,
    pad_spilled = const offset_of!(Pad, spilled),
    pad_vector = const offset_of!(Pad, vector),
    pad_rip = const offset_of!(Pad, frame),
    user_code = const USER_CODE.0,
    user_data = const USER_DATA.0,
    system_call = const vector::SYSTEM_CALL,
    non_maskable = const vector::NON_MASKABLE,
    first_interrupt = const vector::FIRST_INTERRUPT,
    vectors = const vector::COUNT,
    in_monitor = const IN_MONITOR,
    stub_bytes = const STUB_BYTES,
);

unsafe extern "C" {
    #[link_name = "caisson_nested_system_call"]
    pub fn system_call() -> !;
    #[link_name = "caisson_nested_stubs"]
    pub fn stubs() -> !;
    #[link_name = "caisson.nested_gates.start"]
    safe static START: [u8; 0];
    #[link_name = "caisson.nested_gates.end"]
    safe static END: [u8; 0];
}

pub fn code() -> Range<u64> {
    START.as_ptr() as u64..END.as_ptr() as u64
}

pub fn pad() -> Range<u64> {
    let start = PAD.0.get() as u64;
    start..start + PAGE_BYTES
}

/// The stack pointer with which the CPU delivers a vector.
pub fn landing(number: u8) -> u64 {
    let end = if number == vector::NON_MASKABLE { offset_of!(Pad, departure) } else { FRAME_END };
    pad().start + end as u64
}

/// Continues `compartment` at `frame`, as [`crate::platform::Exit::Compartment`] describes.
pub fn return_to(compartment: &Compartment, frame: &CallFrame, [rax, rdi, rsi]: [u64; 3]) -> ! {
    let CallFrame { rbx, rbp, r12, r13, r14, r15, rsp, rip } = *frame;
    #[rustfmt::skip]
    let mut frame = TrapFrame::of(&Registers {
        rax, rdi, rsi, rbx, rbp, r12, r13, r14, r15, rsp, rip, rflags: FIXED_FLAGS,
        ..Registers::default()
    });
    if super::runs_in_ring_0(compartment) {
        (frame.cs, frame.ss) = (MONITOR_CODE.0.into(), MONITOR_DATA.0.into());
    }
    depart(&frame, None)
}

/// Loads every register, and continues outer code under [`OUTER_PKRU`]. Without `vectors`, those
/// registers are cleared.
pub fn depart(frame: &TrapFrame, vectors: Option<&VectorState>) -> ! {
    let TrapFrame { general: [.., rdx, rax, rcx], rip, cs, rflags, rsp, ss, .. } = *frame;
    let pkru = cpu::pkru();
    // The gate reads these last words with write protection on, and they stay behind. So they go
    // where only their owner can look.
    let place = match crate::plan().compartments.iter().find(|it| it.pkru == pkru) {
        Some(owner) => owner.doorway as *mut Departure,
        // SAFETY: the field is within the static.
        None => unsafe { &raw mut (*PAD.0.get()).departure },
    };
    // SAFETY: the place is mapped and has no other use, and the frame leads to outer code alone.
    unsafe {
        place.write_volatile(Departure { rax, rcx, rdx, rip, cs, rflags, rsp, ss });
        pass_out(frame, vectors, place, pkru)
    }
}

#[unsafe(naked)]
unsafe extern "C" fn pass_out(
    frame: &TrapFrame,
    vectors: Option<&VectorState>,
    departure: *mut Departure,
    pkru: u64,
) -> ! {
    naked_asm!(
        "mov r8, rdx",
        "test rsi, rsi",
        "jz 2f",
        "mov eax, {components}",
        "xor edx, edx",
        "xrstor64 [rsi]",
        "jmp 3f",
        "2:",
        "call {clear_vectors}",
        "3:",
        "mov eax, ecx",
        "mov rdx, r8",
        "mov rsp, rdi",
        ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx",
        "pop \\register",
        ".endr",
        "mov rsp, rdx",
        "jmp caisson_nested_exit",
        components = const VECTOR_COMPONENTS,
        clear_vectors = sym exit::clear_vectors,
    )
}
