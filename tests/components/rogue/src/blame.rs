//! Attempts to have another compartment named for a fault.

use core::arch::asm;
use core::hint::black_box;

use crate::{Aim, compartment, control, load, plan, store};

const TRAP_FLAG: u64 = 1 << 8;

/// Runs the one instruction at the target, with the given PKRU in `eax`, and traps after it.
pub fn step(aim: Aim) {
    // SAFETY: none is claimed. IRETQ sets the flag and jumps at once.
    unsafe {
        asm!(
            "mov rsi, rsp",
            "mov edi, ss", "push rdi", "push rsi",
            "pushfq", "or qword ptr [rsp], {flag}",
            "mov edi, cs", "push rdi", "push r8",
            "iretq",
            flag = const TRAP_FLAG,
            in("r8") aim.target, in("rax") aim.given[0], in("rcx") 0, in("rdx") 0,
            options(noreturn),
        )
    }
}

/// The word that says where a trampoline next enters this compartment's stack.
fn top() -> u64 {
    let stacks = &plan().stacks[compartment("rogue").stacks as usize];
    stacks.tops.wrapping_add(monitor::thread::current()) as u64
}

/// Erases the sign that it is running, and then fails a check under another's keys.
pub fn wipe_mark(aim: Aim) {
    store(load(top()) - 8, 0);
    control::jump(aim);
}

/// Claims to be waiting for the victim, and then fails a check under the victim's keys.
pub fn invent_frame(aim: Aim) {
    let ends = ["rogue", "victim"].map(|name| compartment(name).index);
    let crossing = plan().crossings.iter().find(|it| [it.caller, it.callee] == ends);
    let mut frame = [0; 16];
    frame[1] = crossing.map_or(0, |crossing| crossing.tag);
    store(top(), black_box(&frame)[1..].as_ptr() as u64);
    control::jump(aim);
}
