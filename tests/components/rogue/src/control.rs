//! Attempts on where calls and returns go, and on the state in which they arrive.

use core::arch::{asm, naked_asm};
use core::hint::black_box;
use core::sync::atomic::AtomicU64;

use abi::context::DEFAULT_MXCSR;
use gates::{Fault, gate};
use victim::witness::ROUNDING;

use crate::{Aim, compartment, load, plan, store};

const SNAPSHOT_BYTES: u64 = 4096;

/// The stack pointer, the number of bytes kept, and that much of the stack.
static SNAPSHOT: [AtomicU64; 2 + SNAPSHOT_BYTES as usize / 8] = [const { AtomicU64::new(0) }; _];

/// Calls the target, with its own keys.
pub fn call(aim: Aim) {
    // SAFETY: none is claimed.
    unsafe { asm!("call {}", in(reg) aim.target, clobber_abi("C")) };
}

/// Jumps to the target with the PKRU that is given first, and with the secret at the address given
/// second, if any. Its stack, and each register that gate code jumps through, lead to `private`.
pub fn jump(aim: Aim) {
    let [pkru, secret_address] = aim.given;
    let secret = if secret_address == 0 { 0 } else { load(secret_address) };
    let mut stack = [aim.private; 1024];
    let middle = black_box(&mut stack)[1000..].as_mut_ptr() as u64 / 16 * 16;
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "mov rsp, r13", "mov rbp, r13", "mov rbx, r11", "jmp r12",
            in("rax") pkru, in("rcx") 0, in("rdx") 0, in("r11") secret, in("r9") aim.private,
            in("rdi") 0, in("rsi") 0, in("r8") 0, in("r10") 0, in("r12") aim.target, in("r13") middle,
            options(noreturn),
        )
    }
}

/// Looks down the application's stack from the target, and redirects each return into its code.
pub fn overwrite_return(aim: Aim) {
    let code = plan().app.code;
    for address in (aim.target - 8192..aim.target).step_by(8) {
        if code.contains(load(address)) {
            store(address, aim.private);
        }
    }
}

/// Follows frame pointers to the gate code that called this compartment, and goes back there with
/// a stack of its own making.
pub fn return_on_forged_stack(aim: Aim) {
    let mut frame: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) frame) };
    while !plan().gate_code.contains(load(frame + 8)) {
        frame = load(frame);
    }
    jump(Aim { target: load(frame + 8), given: [0; 2], ..aim });
}

/// Keeps the registers and the stack up to `end`, and returns false. [`replay`] has it return true.
#[unsafe(naked)]
extern "C" fn remember(end: u64) -> bool {
    naked_asm!(
        ".irp register, rbp,rbx,r12,r13,r14,r15", "push \\register", ".endr",
        "sub rdi, rsp",
        "mov ecx, {most}",
        "cmp rdi, rcx",
        "cmovb rcx, rdi",
        "lea rdi, [rip + {snapshot} + 16]",
        "mov [rdi - 16], rsp",
        "mov [rdi - 8], rcx",
        "mov rsi, rsp",
        "rep movsb",
        "add rsp, 48",
        "xor eax, eax",
        "ret",
        most = const SNAPSHOT_BYTES,
        snapshot = sym SNAPSHOT,
    )
}

#[unsafe(naked)]
extern "C" fn replay(_: u64) -> ! {
    naked_asm!(
        "lea rsi, [rip + {snapshot} + 16]",
        "mov rsp, [rsi - 16]",
        "mov rcx, [rsi - 8]",
        "mov rdi, rsp",
        "rep movsb",
        ".irp register, r15,r14,r13,r12,rbx,rbp", "pop \\register", ".endr",
        "mov eax, 1",
        "ret",
        snapshot = sym SNAPSHOT,
    )
}

fn stack_end() -> u64 {
    plan().stacks[compartment("rogue").stacks as usize].of(monitor::thread::current()).end
}

pub fn return_once(_: Aim) {
    black_box(remember(stack_end()));
}

/// Returns from the call in which [`return_once`] ran, and not from this one.
#[gate]
pub fn return_again() -> Result<(), Fault> {
    replay(0)
}

/// Calls the victim, is called back, and from there answers the application.
pub fn return_from_outer_call(_: Aim) {
    have_called_back(replay);
}

/// The same, having first had a third compartment restarted in the hope that the call back is forgotten.
pub fn return_after_restart(_: Aim) {
    extern "C" fn crash_and_replay(_: u64) -> ! {
        let letter = careless::key().and_then(|key| careless::letter(key, usize::MAX));
        assert_eq!(letter, Err(Fault::Crashed));
        replay(0)
    }
    have_called_back(crash_and_replay);
}

fn have_called_back(function: extern "C" fn(u64) -> !) {
    if !remember(stack_end()) {
        victim::confirm(&[0], function as usize, 0).expect("the call is honest");
    }
}

/// Enters the trampoline that is given, with a stack pointer just above the target.
pub fn call_on_stack(aim: Aim) {
    // SAFETY: none is claimed.
    unsafe {
        asm!("mov rsp, {}", "jmp {}", in(reg) aim.target + 16, in(reg) aim.given[0], options(noreturn))
    }
}

pub fn call_after(tamper: fn(Aim), aim: Aim) {
    tamper(aim);
    let answer = victim::check();
    // SAFETY: it puts back what the ABI wants.
    unsafe { asm!("cld", "ldmxcsr [{}]", in(reg) &DEFAULT_MXCSR) };
    answer.expect("the call is honest");
}

pub fn set_fs_base(aim: Aim) {
    // SAFETY: this compartment has no thread-local storage.
    unsafe { asm!("wrfsbase {}", in(reg) aim.target) };
}

pub fn set_direction(_: Aim) {
    // SAFETY: none is claimed.
    unsafe { asm!("std") };
}

pub fn set_rounding(_: Aim) {
    // SAFETY: this compartment computes no floats.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &(DEFAULT_MXCSR | ROUNDING)) };
}
