//! The ways out of the monitor.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use abi::context::{Context, VECTOR_BYTES, VECTOR_COMPONENTS, xsave};
use x86_64::registers::xcontrol::XCr0Flags;

use super::cpu;
use super::entry::{TrapFrame, VectorState};
use crate::context::CANONICAL_END;
use crate::platform::{CallFrame, Exit};

#[inline]
pub fn leave(exit: Exit) -> ! {
    match exit {
        Exit::Compartment { compartment, mut frame, words: [rax, rdi, rsi] } => {
            frame.rip = safe_target(frame.rip);
            cpu::set_pkru(compartment.pkru);
            cfg_select! {
                feature = "nested" => super::gates::return_to(compartment, &frame, [rax, rdi, rsi]),
                // SAFETY: the target is canonical, and runs in ring 3.
                _ => unsafe { return_to_compartment(rdi, rsi, rax, &frame) },
            }
        }
        Exit::App(context) => return_to_app(context),
    }
}

/// SYSRET faults in ring 0 on an address that is not canonical. Address zero is never
/// mapped, so going there instead leaves the fault with the code that asked for it.
#[inline]
fn safe_target(rip: u64) -> u64 {
    if rip < CANONICAL_END { rip } else { 0 }
}

#[inline(never)]
fn return_to_app(context: &Context) -> ! {
    let frame = TrapFrame::of(&context.registers);
    let vectors = VectorState(context.vector);
    cpu::set_pkru(crate::compartment(crate::plan().app.compartment).pkru);
    // SAFETY: the frame is for ring 3, and the core has checked the context.
    unsafe { resume(&frame, &vectors) }
}

/// Empties the x87 and vector registers, and keeps the control words that `saved` holds.
///
/// [`leave`] clears what compiled code uses. A trap can also leave the x87 stack in use.
pub fn reset_vectors(saved: &VectorState) {
    static INITIAL: VectorState = VectorState([0; VECTOR_BYTES]);
    // SAFETY: an all-zero header selects each component's initial state, and the control words
    // came from the CPU. No exception is pending once the status word has been reset.
    unsafe {
        asm!(
            "xrstor64 [{initial}]",
            "fldcw [{saved} + {x87_control}]",
            "ldmxcsr [{saved} + {mxcsr}]",
            initial = in(reg) &INITIAL,
            saved = in(reg) saved,
            x87_control = const xsave::X87_CONTROL,
            mxcsr = const xsave::MXCSR,
            in("eax") VECTOR_COMPONENTS as u32,
            in("edx") 0,
            clobber_abi("C"),
            options(nostack),
        );
    }
}

/// Loads every register and continues where `frame` says.
///
/// # Safety
/// `frame` is one that the CPU pushed or one for ring 3, and XRSTOR accepts `vectors`.
#[inline]
pub unsafe fn resume(frame: &TrapFrame, vectors: &VectorState) -> ! {
    #[cfg(feature = "nested")]
    if !frame.in_monitor() {
        super::gates::depart(frame, Some(vectors));
    }
    // SAFETY: the caller vouches for both.
    unsafe { load(frame, vectors) }
}

#[unsafe(naked)]
unsafe extern "C" fn load(frame: &TrapFrame, vectors: &VectorState) -> ! {
    naked_asm!(
        "mov eax, {components}",
        "xor edx, edx",
        "xrstor64 [rsi]",
        "mov rsp, rdi",
        ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
        "pop \\register",
        ".endr",
        "add rsp, {skipped}",
        "iretq",
        components = const VECTOR_COMPONENTS,
        skipped = const offset_of!(TrapFrame, rip) - offset_of!(TrapFrame, vector),
    )
}

/// # Safety
/// `frame.rip` is canonical.
#[cfg(not(feature = "nested"))]
#[unsafe(naked)]
unsafe extern "C" fn return_to_compartment(rdi: u64, rsi: u64, rax: u64, frame: &CallFrame) -> ! {
    naked_asm!(
        "call {clear_vectors}",
        "mov rax, rdx",
        // Interrupts are off, and what can still arrive brings its own stack.
        "mov rsp, rcx",
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "pop \\register",
        ".endr",
        "mov rcx, [rsp + 8]",
        "mov rsp, [rsp]",
        ".irp register, edx, r8d, r9d, r10d",
        "xor \\register, \\register",
        ".endr",
        "mov r11d, {flags}",
        "sysretq",
        clear_vectors = sym clear_vectors,
        flags = const crate::context::FIXED_FLAGS,
    )
}

/// Keeps every integer register.
#[unsafe(naked)]
pub extern "C" fn clear_vectors() {
    naked_asm!(
        "test byte ptr [rip + {vector_state}], {avx}",
        "jz 3f",
        "vzeroall",
        "test byte ptr [rip + {vector_state}], {avx_512}",
        "jnz 4f",
        "ret",
        "3:",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "xorps xmm\\n, xmm\\n",
        ".endr",
        "ret",
        "4:",
        ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
        "vpxord zmm\\n, zmm\\n, zmm\\n",
        ".endr",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "kxorw k\\n, k\\n, k\\n",
        ".endr",
        "ret",
        vector_state = sym cpu::VECTOR_STATE,
        avx = const XCr0Flags::AVX.bits(),
        avx_512 = const XCr0Flags::OPMASK.bits(),
    )
}

// The pushes in `gates` and the pops above follow the order of these fields.
const _: () = assert!(offset_of!(CallFrame, rsp) == 48 && offset_of!(CallFrame, rip) == 56);
