//! The ways from ring 3 into a monitor that has ring 0 to itself: `syscall`, exceptions and interrupts.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use abi::plan::Plan;
#[cfg(feature = "xen")]
use x86_64::registers::rflags::RFlags;

use super::entry::{STUB_BYTES, TrapFrame, monitor_call, save};
use super::interrupts::vector;
use super::segments::{MONITOR_STACK, MONITOR_STACK_BYTES, USER_CODE, USER_DATA};

/// One bit for each exception that pushes an error code (Intel SDM volume 3A, table 6-1).
const WITH_ERROR_CODE: u64 = 1 << 8 | 0b1_1111 << 10 | 1 << 17 | 1 << 21 | 1 << 29 | 1 << 30;

static CALLER_RSP: AtomicU64 = AtomicU64::new(0);

/// Any ring-3 code can arrive here. `rcx` and `r11` hold its `rip` and flags; the rest is its choice.
#[unsafe(naked)]
pub unsafe extern "C" fn system_call() -> ! {
    naked_asm!(
        "mov [rip + {caller_rsp}], rsp",
        "lea rsp, [rip + {stack} + {stack_bytes}]",
        // `rcx` is past the instruction, so the gate code's end is in and its start is out.
        "cmp rcx, [rip + caisson.plan + {gate_code}]",
        "jbe 2f",
        "cmp rcx, [rip + caisson.plan + {gate_code} + 8]",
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
        gate_code = const offset_of!(Plan, gate_code),
        monitor_call = sym monitor_call,
        user_data = const USER_DATA.0,
        user_code = const USER_CODE.0,
        vector = const vector::SYSTEM_CALL,
        save = sym save,
    )
}

/// One stub for each vector.
#[unsafe(naked)]
pub unsafe extern "C" fn stubs() -> ! {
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
