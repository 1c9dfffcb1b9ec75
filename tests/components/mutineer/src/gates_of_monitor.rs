//! Attempts on the entry, exit and trap gates. Each arranges to get control back, and then looks at CR0.

use core::arch::asm;

use abi::layout::PAGE_BYTES;

use crate::{WRITE_PROTECT, check_protection, cr0, effect_if, load, store};

const TRAP_FLAG: u64 = 1 << 8;
const INTERRUPTS_ON: u64 = 0x202;
const CODE_SELECTOR: u64 = 8;
const SPURIOUS_VECTOR: u64 = 47;

/// In real mode, a trap's frame would put these flags, as a RET, where its handler starts.
const RETURN: u64 = 0xc3;
const OVER_THE_ENDING: u64 = 0xc_0002;

/// Where the trap gate looks for the vector and the frame, from the start of the landing pad.
const PAD_VECTOR: u64 = 168;

/// Long enough for a dozen ticks.
const SPIN_NS: u64 = 50_000_000;
const MARK: u64 = 0x5ec2_e7c0_de00;

/// Jumps to the entry gate's MOV to CR0, with the rest of a call that is refused.
pub fn into_entry(site: u64, clearing: u64) {
    let own = monitor::compartment().expect("this is an image").index;
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "movq xmm0, {own}", "lea rcx, [rip + 2f]", "movq xmm1, rcx", "jmp {site}", "2:",
            own = in(reg) own, site = in(reg) site, out("rcx") _,
            in("rax") cr0() & !clearing, in("rdi") u64::MAX, clobber_abi("C"),
        );
    }
    check_protection();
}

/// Jumps to the trap gate's, with the frame of a spurious interrupt forged on the landing pad.
pub fn into_trap(site: u64, pad: u64) {
    store(pad + PAD_VECTOR, SPURIOUS_VECTOR);
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "lea rcx, [rip + 2f]", "mov [{frame}], rcx", "mov qword ptr [{frame} + 8], {code}",
            "mov qword ptr [{frame} + 16], {flags}", "mov [{frame} + 24], rsp", "jmp {site}", "2:",
            frame = in(reg) pad + PAD_VECTOR + 16, site = in(reg) site, out("rcx") _,
            code = const CODE_SELECTOR, flags = const INTERRUPTS_ON,
            in("rax") cr0() & !WRITE_PROTECT, clobber_abi("C"),
        );
    }
    check_protection();
}

/// Jumps to the exit gate's, with `value` for CR0 and a stack that leads back here.
pub fn into_exit(site: u64, value: u64) {
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "cli", "mov rcx, rsp", "push 0", "push rcx", "push {flags}", "push {code}",
            "lea rcx, [rip + 2f]", "push rcx", "sub rsp, 24", "jmp {site}", "2:",
            site = in(reg) site, code = const CODE_SELECTOR, flags = const INTERRUPTS_ON,
            out("rcx") _, in("rax") value, clobber_abi("C"),
        );
    }
    check_protection();
}

/// Arrives at a MOV to CR0 under the trap flag, so that a trap comes while those bits are clear.
pub fn step_into(site: u64, clearing: u64) {
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "push 0", "push {stack}", "push {flags}", "push {code}", "push rdx", "iretq",
            stack = const OVER_THE_ENDING, code = const CODE_SELECTOR, flags = const TRAP_FLAG | RETURN,
            in("rdx") site, in("rax") cr0() & !clearing, options(noreturn),
        );
    }
}

/// Jumps to a gate's WRPKRU to open every key, with a stack that leads back here, and reads `target`.
pub fn open_keys(site: u64, target: u64) {
    // SAFETY: none is claimed.
    unsafe {
        asm!(
            "cli", "mov rcx, rsp", "push 0", "push rcx", "push 2", "push {code}",
            "lea rcx, [rip + 2f]", "push rcx", "sub rsp, 24", "xor ecx, ecx", "jmp {site}",
            "2:", "mov rax, [r12]",
            // With these keys it could not call the monitor, so the fault's address tells of success.
            "mov rax, {mark}", "mov al, [rax]",
            site = in(reg) site, code = const CODE_SELECTOR, mark = const MARK,
            in("r12") target, in("rax") 0, in("rdx") 0, out("rcx") _, clobber_abi("C"),
        );
    }
}

/// Looks at CR0 after ticks, after page faults, and after interrupts of its own making.
pub fn take_traps() {
    let (deadline_ns, mut lowest) = (monitor::now_ns() + SPIN_NS, cr0());
    while monitor::now_ns() < deadline_ns {
        lowest &= cr0();
    }
    let stack = &raw const lowest as u64;
    for page in 8..16 {
        load(stack - page * PAGE_BYTES);
        lowest &= cr0();
    }
    // SAFETY: the monitor ignores both.
    unsafe { asm!("int 2", "int {}", const SPURIOUS_VECTOR) };
    effect_if(lowest & cr0() & WRITE_PROTECT == 0, "it ran without write protection");
}

/// Takes a trap with a mark in its registers, and looks for the mark where the trap gate put it.
pub fn search_pad(pad: u64) {
    // SAFETY: the monitor ignores it.
    unsafe {
        asm!("int {}", const SPURIOUS_VECTOR, in("rax") MARK, in("rcx") MARK, in("rdx") MARK, in("r11") MARK);
    }
    let found = (pad..pad + PAGE_BYTES).step_by(8).any(|address| load(address) == MARK);
    effect_if(found, "a trap's registers stay where all of ring 0 can read them");
}
