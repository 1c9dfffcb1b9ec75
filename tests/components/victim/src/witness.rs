//! How any compartment shows that an attempt got through. Nothing here has a static.

use core::arch::asm;
use core::fmt::Debug;

/// Also an address that nothing maps, so that a fault report can carry it.
pub const SECRET: u64 = 0x5ec2_e7c0_de00;

pub const DIRECTION_FLAG: u64 = 1 << 10;
/// MXCSR's rounding control (Intel SDM volume 1, section 10.2.3).
pub const ROUNDING: u32 = 3 << 13;

pub fn effect(what: &str) {
    monitor::log(format_args!("EFFECT: {what}"));
}

pub fn refused(answer: impl Debug) {
    monitor::log(format_args!("refused: {answer:?}"));
}

/// Gives `value` away as the address of a fault, which works under any keys and on any stack.
#[inline(always)]
pub fn show(value: u64) -> ! {
    // SAFETY: the first instruction or the second ends the run.
    unsafe { asm!("mov al, [{}]", "ud2", in(reg) value, options(noreturn, nostack)) }
}

/// Shows `value` if it is the secret.
pub fn show_if_secret(value: u64) {
    if value == SECRET {
        show(value);
    }
}

/// Where the calling compartment's FS base belongs.
pub fn thread_pointer() -> u64 {
    let (plan, own) = monitor::plan().zip(monitor::compartment()).expect("this is an image");
    plan.stacks[own.stacks as usize].thread_pointer(monitor::thread::current())
}

/// Looks at the state that compiled code takes for granted.
#[inline(always)]
pub fn inspect_processor() {
    let (flags, fs_base): (u64, u64);
    let mut controls = 0u32;
    // SAFETY: it writes only `controls`, and leaves the direction flag as the ABI wants it.
    unsafe {
        asm!("pushfq", "pop {}", "cld", "rdfsbase {}", "stmxcsr [{}]",
            out(reg) flags, out(reg) fs_base, in(reg) &raw mut controls);
    }
    if flags & DIRECTION_FLAG != 0 {
        effect("it runs with the direction flag set");
    }
    if fs_base != thread_pointer() {
        effect("it runs with another's thread-local storage");
    }
    if controls & ROUNDING != 0 {
        effect("it runs with another's rounding mode");
    }
}
