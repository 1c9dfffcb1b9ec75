//! `deckhand ATTEMPT [NUMBER [NUMBER]]` has the mutineer make one attempt, or makes one from ring 3.

#![no_std]

use core::arch::asm;

use monitor::Setting;

fn argument(index: usize, room: &mut [u8; 64]) -> &str {
    let length = monitor::setting(Setting::Argument, index, room).unwrap_or(0);
    str::from_utf8(&room[..length]).expect("an argument is text")
}

/// What ring 0 would like to run, since no scan has looked at it.
#[unsafe(naked)]
extern "C" fn unscanned() {
    core::arch::naked_asm!("mov cr3, rdi", "ret")
}

pub fn main() -> i32 {
    let room = &mut [0; 64];
    let [first, second] = [2, 3].map(|index| argument(index, room).parse().unwrap_or(0));
    monitor::log(format_args!("attempting from ring {}", mutineer::ring()));
    match argument(1, room) {
        "Unscanned" => mutineer::attempt("Call", unscanned as *const () as u64, 0).unwrap(),
        // Jumps to a `syscall` of the gates', to name a way into ring 0 of its own choice.
        // SAFETY: none is claimed.
        "Inward" => unsafe { asm!("jmp {}", in(reg) first, in("rax") second, options(noreturn)) },
        name => mutineer::attempt(name, first, second).unwrap(),
    }
    monitor::log(format_args!("finished"));
    0
}
