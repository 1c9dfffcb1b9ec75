//! What every way into the monitor leads to: a call, or a trap with all its registers saved.
//!
//! Nothing here trusts a compartment's stack pointer, flags or segment registers, and GS is never used.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::mem::offset_of;

use abi::context::{Registers, VECTOR_BYTES, VECTOR_COMPONENTS};
use x86_64::VirtAddr;
use x86_64::registers::model_specific::{LStar, Msr, SFMask, Star};
use x86_64::registers::rflags::RFlags;

use super::segments::{MONITOR_CODE, MONITOR_DATA, USER_CODE, USER_DATA};
use super::{NESTED, cpu, exit, gates, interrupts};
use crate::platform::CallFrame;
use crate::traps::Event;

const SYSENTER_CS: u32 = 0x174;

pub const STUB_BYTES: u64 = 16;

/// Set in a frame's `vector` if the monitor was running. Only a nested monitor needs it.
pub const IN_MONITOR: u64 = 1 << 8;

/// The integer state at a trap, as [`save`] pushes it.
#[repr(C)]
pub struct TrapFrame {
    /// The fields of [`Registers`] up to `rcx`.
    pub general: [u64; 15],
    pub vector: u64,
    pub error_code: u64,
    pub rip: u64,
    pub cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub ss: u64,
}

impl TrapFrame {
    /// A frame that continues in ring 3 with these registers.
    pub fn of(registers: &Registers) -> Self {
        let [general @ .., rsp, rip, rflags]: [u64; 18] = zerocopy::transmute!(*registers);
        let (cs, ss) = (USER_CODE.0.into(), USER_DATA.0.into());
        Self { general, vector: 0, error_code: 0, rip, cs, rflags, rsp, ss }
    }

    pub fn registers(&self) -> Registers {
        let mut words = [0; 18];
        words[..15].copy_from_slice(&self.general);
        words[15..].copy_from_slice(&[self.rsp, self.rip, self.rflags]);
        zerocopy::transmute!(words)
    }

    pub fn in_monitor(&self) -> bool {
        if NESTED { self.vector & IN_MONITOR != 0 } else { self.cs & 3 == 0 }
    }
}

/// An XSAVE area.
#[repr(C, align(64))]
pub struct VectorState(pub [u8; VECTOR_BYTES]);

#[repr(transparent)]
struct SavedVectors(UnsafeCell<VectorState>);

// SAFETY: there is one CPU, and no trap that returns is nested in another from the same side.
unsafe impl Sync for SavedVectors {}

// These are not on a stack, where the bytes that XSAVE skips would show ring 3 the monitor's data.
static OUTER_VECTORS: SavedVectors = SavedVectors(UnsafeCell::new(VectorState([0; VECTOR_BYTES])));
static MONITOR_VECTORS: SavedVectors =
    SavedVectors(UnsafeCell::new(VectorState([0; VECTOR_BYTES])));

/// What is pushed for a stub in the gate code.
#[repr(C)]
pub struct MonitorCall {
    frame: CallFrame,
    words: [u64; 6],
    compartment: u64,
    rflags: u64,
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
pub fn init() {
    Star::write(USER_CODE, USER_DATA, MONITOR_CODE, MONITOR_DATA)
        .expect("the selectors are in the order that SYSCALL needs");
    LStar::write(VirtAddr::from_ptr(gates::system_call as *const ()));
    SFMask::write(RFlags::all());
    // SAFETY: a null selector makes SYSENTER fault.
    unsafe { Msr::new(SYSENTER_CS).write(0) };
}

/// The address of a vector's first instruction.
pub fn stub(number: u8) -> VirtAddr {
    VirtAddr::from_ptr(gates::stubs as *const ()).align_up(STUB_BYTES)
        + u64::from(number) * STUB_BYTES
}

pub extern "C" fn monitor_call(call: &MonitorCall) -> ! {
    // Any compartment can jump to any stub, so the index is only a claim until PKRU bears it out.
    let caller = crate::plan().compartments.get(call.compartment as usize);
    match caller.filter(|caller| !cpu::uses_keys() || caller.pkru == cpu::pkru()) {
        Some(caller) => exit::leave(crate::calls::serve(caller, &call.frame, &call.words)),
        None => false_claim(call),
    }
}

#[cold]
fn false_claim(call: &MonitorCall) -> ! {
    let MonitorCall { frame, words: [rdi, rsi, rdx, r10, r8, r9], compartment: rax, rflags } =
        *call;
    let CallFrame { rbx, rbp, r12, r13, r14, r15, rsp, rip } = frame;
    let (rcx, r11) = (rip, rflags);
    #[rustfmt::skip]
    let registers = Registers {
        r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags,
    };
    // A stub is a C function, so its caller keeps nothing in vector registers.
    let vectors = VectorState(abi::context::Context::initial().vector);
    interrupts::raise(Event::SystemCall, &registers, &vectors)
}

/// Completes a [`TrapFrame`] whose fields from `vector` on are on the stack, and saves the vector
/// registers before compiled code can change them.
#[unsafe(naked)]
pub unsafe extern "C" fn save() -> ! {
    naked_asm!(
        ".irp register, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8",
        "push \\register",
        ".endr",
        "lea rsi, [rip + {outer_vectors}]",
        "lea rax, [rip + {monitor_vectors}]",
        ".if {nested}",
        "test dword ptr [rsp + {vector}], {in_monitor}",
        "cmovnz rsi, rax",
        ".else",
        "test byte ptr [rsp + {cs}], 3",
        "cmovz rsi, rax",
        ".endif",
        "mov eax, {components}",
        "xor edx, edx",
        "xsave64 [rsi]",
        "mov rdi, rsp",
        "call {handle}",
        outer_vectors = sym OUTER_VECTORS,
        monitor_vectors = sym MONITOR_VECTORS,
        nested = const NESTED as u8,
        vector = const offset_of!(TrapFrame, vector),
        in_monitor = const IN_MONITOR,
        cs = const offset_of!(TrapFrame, cs),
        components = const VECTOR_COMPONENTS,
        handle = sym interrupts::handle,
    )
}
