//! The ways into ring 0: `syscall`, exceptions and interrupts.
//!
//! Nothing here trusts ring 3's stack pointer, flags or segment registers, and GS is never used.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::context::{Registers, VECTOR_BYTES, VECTOR_COMPONENTS};
use x86_64::VirtAddr;
use x86_64::registers::model_specific::{LStar, Msr, SFMask, Star};
use x86_64::registers::rflags::RFlags;

use super::interrupts::{self, vector};
use super::segments::{
    MONITOR_CODE, MONITOR_DATA, MONITOR_STACK, MONITOR_STACK_BYTES, USER_CODE, USER_DATA,
};
use super::{cpu, exit};
use crate::platform::CallFrame;
use crate::traps::Event;

const SYSENTER_CS: u32 = 0x174;

const STUB_BYTES: u64 = 16;

/// One bit for each exception that pushes an error code (Intel SDM volume 3A, table 6-1).
const WITH_ERROR_CODE: u64 = 1 << 8 | 0b1_1111 << 10 | 1 << 17 | 1 << 21 | 1 << 29 | 1 << 30;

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

    pub fn in_ring_3(&self) -> bool {
        self.cs & 3 != 0
    }
}

/// An XSAVE area.
#[repr(C, align(64))]
pub struct VectorState(pub [u8; VECTOR_BYTES]);

#[repr(transparent)]
struct SavedVectors(UnsafeCell<VectorState>);

// SAFETY: there is one CPU, and no trap that returns is nested in another from the same ring.
unsafe impl Sync for SavedVectors {}

// These are not on a stack, where the bytes that XSAVE skips would show ring 3 the monitor's data.
static RING_3_VECTORS: SavedVectors = SavedVectors(UnsafeCell::new(VectorState([0; VECTOR_BYTES])));
static RING_0_VECTORS: SavedVectors = SavedVectors(UnsafeCell::new(VectorState([0; VECTOR_BYTES])));

/// What [`system_call`] pushes for a stub in the gate code.
#[repr(C)]
struct MonitorCall {
    frame: CallFrame,
    words: [u64; 6],
    compartment: u64,
    rflags: u64,
}

static GATE_CODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static CALLER_RSP: AtomicU64 = AtomicU64::new(0);

pub fn init() {
    let gate_code = crate::plan().gate_code;
    GATE_CODE[0].store(gate_code.start, Relaxed);
    GATE_CODE[1].store(gate_code.end, Relaxed);
    Star::write(USER_CODE, USER_DATA, MONITOR_CODE, MONITOR_DATA)
        .expect("the selectors are in the order that SYSCALL needs");
    LStar::write(VirtAddr::from_ptr(system_call as *const ()));
    SFMask::write(RFlags::all());
    // SAFETY: a null selector makes SYSENTER fault.
    unsafe { Msr::new(SYSENTER_CS).write(0) };
}

/// The address of a vector's first instruction.
pub fn stub(number: u8) -> VirtAddr {
    VirtAddr::from_ptr(stubs as *const ()).align_up(STUB_BYTES) + u64::from(number) * STUB_BYTES
}

/// Any ring-3 code can arrive here. `rcx` and `r11` hold its `rip` and flags; the rest is its choice.
#[unsafe(naked)]
unsafe extern "C" fn system_call() -> ! {
    naked_asm!(
        "mov [rip + {caller_rsp}], rsp",
        "lea rsp, [rip + {stack} + {stack_bytes}]",
        // `rcx` is past the instruction, so the gate code's end is in and its start is out.
        "cmp rcx, [rip + {gate_code}]",
        "jbe 2f",
        "cmp rcx, [rip + {gate_code} + 8]",
        "ja 2f",
        ".irp register, r11, rax, r9, r8, r10, rdx, rsi, rdi, rcx",
        "push \\register",
        ".endr",
        "push qword ptr [rip + {caller_rsp}]",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "push \\register",
        ".endr",
        "mov rdi, rsp",
        "call {monitor_call}",
        // A program's own `syscall` keeps every register, so it becomes a trap like any other.
        "2:",
        "push {user_data}",
        "push qword ptr [rip + {caller_rsp}]",
        "push r11",
        "push {user_code}",
        "push rcx",
        "push 0",
        "push {vector}",
        "jmp {save}",
        caller_rsp = sym CALLER_RSP,
        stack = sym MONITOR_STACK,
        stack_bytes = const MONITOR_STACK_BYTES,
        gate_code = sym GATE_CODE,
        monitor_call = sym monitor_call,
        user_data = const USER_DATA.0,
        user_code = const USER_CODE.0,
        vector = const vector::SYSTEM_CALL,
        save = sym save,
    )
}

extern "C" fn monitor_call(call: &MonitorCall) -> ! {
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

/// One stub for each vector.
#[unsafe(naked)]
unsafe extern "C" fn stubs() -> ! {
    naked_asm!(
        ".set .Lvector, 0",
        ".rept {count}",
        ".balign {stub_bytes}",
        // It means nothing here, and can arrive while any saved state is live.
        ".if .Lvector == {non_maskable}",
        "iretq",
        ".endif",
        ".if (({with_error_code} >> .Lvector) & 1) == 0",
        "push 0",
        ".endif",
        ".byte 0x6a, .Lvector", // PUSH, in the form that keeps the stub within its bytes
        "jmp 2f",
        ".set .Lvector, .Lvector + 1",
        ".endr",
        "2:",
        "jmp {enter}",
        count = const vector::COUNT,
        non_maskable = const vector::NON_MASKABLE,
        stub_bytes = const STUB_BYTES,
        with_error_code = const WITH_ERROR_CODE,
        enter = sym enter,
    )
}

/// What every stub goes on to, once it has pushed its vector.
#[unsafe(naked)]
unsafe extern "C" fn enter() -> ! {
    naked_asm!(
        "cld",
        "test byte ptr [rsp + {cs}], 3",
        "jz {save}",
        // A trap from ring 3 moves to the monitor's stack, which leaves this one free for a page
        // fault while it is served.
        "push rax",
        "mov rax, rsp",
        "lea rsp, [rip + {stack} + {stack_bytes}]",
        ".irp offset_bytes, 56, 48, 40, 32, 24, 16, 8",
        "push qword ptr [rax + \\offset_bytes]",
        ".endr",
        "mov rax, [rax]",
        "jmp {save}",
        cs = const offset_of!(TrapFrame, cs) - offset_of!(TrapFrame, vector),
        stack = sym MONITOR_STACK,
        stack_bytes = const MONITOR_STACK_BYTES,
        save = sym save,
    )
}

/// The stub for Xen's events.
///
/// QEMU may deliver an interrupt that a nested hypervisor has injected a second time, with
/// interrupts off, at any moment until its emulation loop is next left. PAUSE leaves that loop, so
/// the echo can come only here. It is dropped, and as the gate does not switch stacks within ring 0,
/// it has not overwritten the first one's frame.
#[cfg(feature = "xen")]
#[unsafe(naked)]
pub unsafe extern "C" fn event_stub() -> ! {
    naked_asm!(
        "test dword ptr [rsp + {rflags}], {interrupts}",
        "jz 2f",
        "pause",
        "push 0",
        "push {vector}",
        "jmp {enter}",
        "2:",
        "iretq",
        rflags = const offset_of!(TrapFrame, rflags) - offset_of!(TrapFrame, rip),
        interrupts = const RFlags::INTERRUPT_FLAG.bits(),
        vector = const vector::EVENT_CHANNELS,
        enter = sym enter,
    )
}

/// Completes a [`TrapFrame`] whose fields from `vector` on are on the stack, and saves the vector
/// registers before compiled code can change them.
#[unsafe(naked)]
unsafe extern "C" fn save() -> ! {
    naked_asm!(
        ".irp register, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8",
        "push \\register",
        ".endr",
        "lea rsi, [rip + {ring_3_vectors}]",
        "lea rax, [rip + {ring_0_vectors}]",
        "test byte ptr [rsp + {cs}], 3",
        "cmovz rsi, rax",
        "mov eax, {components}",
        "xor edx, edx",
        "xsave64 [rsi]",
        "mov rdi, rsp",
        "call {handle}",
        ring_3_vectors = sym RING_3_VECTORS,
        ring_0_vectors = sym RING_0_VECTORS,
        cs = const offset_of!(TrapFrame, cs),
        components = const VECTOR_COMPONENTS,
        handle = sym interrupts::handle,
    )
}
