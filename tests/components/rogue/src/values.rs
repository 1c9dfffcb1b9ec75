//! Attempts on what crosses a gate: registers, arguments and results.

use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::AtomicU64;

use gates::wire::{Edge, Reply};
use gates::{Cross, Fault, Handle, Sink, gate};
use victim::Level;
use victim::witness::{refused, show, show_if_secret};

use crate::{Aim, load, plan, store};

/// How much [`overfill`] says that it has appended.
pub const CLAIMED_BYTES: usize = 32;

const NO_LEVEL: u8 = 0x7f;

// The trampolines, without the stubs that encode honest arguments.
unsafe extern "C" {
    #[link_name = "caisson.edge.victim"]
    safe static TO_VICTIM: Edge;
    #[link_name = "caisson.call.victim.work"]
    fn work(a: u64, b: u64, c: u64, d: u64, e: u64) -> Reply;
    #[link_name = "caisson.call.victim.accept"]
    fn accept(a: u64, b: u64, c: u64, d: u64, e: u64) -> Reply;
    #[link_name = "caisson.call.victim.last_word"]
    fn last_word(a: u64, b: u64, c: u64, d: u64, e: u64) -> Reply;
}

fn note_fault(reply: Reply) {
    if reply.1 == Reply::of_fault(Fault::Invalid).1 {
        refused(Fault::Invalid);
    }
}

/// Looks at the integer registers after a call or, given 1, at the vector registers.
pub fn read_callees_registers(aim: Aim) {
    let mut seen = [0u64; 7 + 16];
    // SAFETY: a trampoline is a C function, and `seen` has a word for each register.
    unsafe {
        asm!(
            "call {}",
            ".irp register, rcx,rsi,rdi,r8,r9,r10,r11", "mov [r12], \\register", "add r12, 8", ".endr",
            ".irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "movq qword ptr [r12 + 8 * \\index], xmm\\index",
            ".endr",
            sym work, inout("r12") seen.as_mut_ptr() => _, clobber_abi("C"),
        );
    }
    let (integers, vectors) = seen.split_at(7);
    if aim.given[0] == 0 { integers } else { vectors }.iter().copied().for_each(show_if_secret);
}

/// Looks at the registers that its caller had.
#[gate]
pub fn look_at_registers() -> Result<(), Fault> {
    let mut seen = [0u64; 4 + 8];
    // SAFETY: `seen` has a word for each register.
    unsafe {
        asm!(
            ".irp index, 12,13,14,15", "mov [rax + 8 * (\\index - 12)], r\\index", ".endr",
            ".irp index, 8,9,10,11,12,13,14,15",
            "movq qword ptr [rax + 8 * (\\index - 4)], xmm\\index",
            ".endr",
            in("rax") seen.as_mut_ptr(),
        );
    }
    seen.into_iter().for_each(show_if_secret);
    Ok(())
}

/// Rewrites an argument, where the victim was given it, while the victim calls back.
pub fn change_argument(_: Aim) {
    extern "C" fn change(address: u64) {
        assert_eq!(load(address), 0, "the argument is there");
        store(address, 1);
    }
    let word = AtomicU64::new(0);
    let (edge, own) = (&TO_VICTIM, black_box(&word).as_ptr());
    let address = if edge.walled == 0 { own as u64 } else { edge.caller_exchange };
    // SAFETY: it is one live word.
    let words = unsafe { core::slice::from_raw_parts(own, 1) };
    victim::confirm(words, change as *const () as usize, address).expect("the call is honest");
}

/// Describes a slice that ends with the target and, across a wall, one that runs out of its slot.
pub fn send_length(aim: Aim) {
    let edge = &TO_VICTIM;
    let overlong = (edge.walled != 0).then_some((0, u32::MAX.into()));
    for (place, count) in
        [(aim.target.wrapping_sub(edge.callee_exchange), 1)].into_iter().chain(overlong)
    {
        // SAFETY: none is claimed.
        let reply = unsafe { last_word(place, count, 0, 0, 0) };
        show_if_secret(reply.0);
        note_fault(reply);
    }
}

/// The two bytes of a level and an unchecked one. One is no level: the second if `unchecked`.
fn levels(unchecked: bool) -> [u8; 2] {
    if unchecked { [0, NO_LEVEL] } else { [NO_LEVEL, 0] }
}

pub fn send_discriminant(aim: Aim) {
    // An empty `str` at place 1 follows the two bytes.
    let word = u64::from(u16::from_le_bytes(levels(aim.given[0] != 0))) | 1 << 16;
    // SAFETY: none is claimed.
    note_fault(unsafe { accept(word, 0, 0, 0, 0) });
}

pub fn send_text(_: Aim) {
    // SAFETY: none is claimed.
    let text = unsafe { str::from_utf8_unchecked(black_box(b"\xff")) };
    victim::accept(Level::Low, 0, text).unwrap_or_else(refused);
}

pub fn send_handle(aim: Aim) {
    match victim::load(Handle::from_bits(aim.target)) {
        Ok(Some(value)) => show(value),
        answer => refused(answer),
    }
}

/// The rogue writes it as it likes, and its caller reads it as any `(Level, u8)` is read.
pub struct ForgedLevel {
    pub level: Level,
    pub unchecked: u8,
}

impl Cross for ForgedLevel {
    const BYTES: usize = 2;

    fn encode(self, wire: &mut [u8]) {
        wire.copy_from_slice(&levels(self.unchecked != 0));
    }

    fn decode(wire: &[u8]) -> Option<Self> {
        Cross::decode(wire).map(|(level, unchecked)| Self { level, unchecked })
    }
}

#[gate]
pub fn level(unchecked: bool) -> Result<ForgedLevel, Fault> {
    Ok(ForgedLevel { level: Level::Low, unchecked: unchecked.into() })
}

/// A result is encoded last, so encoding this one overwrites the count that the gate has written.
pub struct ForgedCount(u64);

impl Cross for ForgedCount {
    const BYTES: usize = 0;

    fn encode(self, _: &mut [u8]) {
        store(self.0, CLAIMED_BYTES as u64);
    }

    fn decode(_: &[u8]) -> Option<Self> {
        Some(Self(0))
    }
}

/// Claims to have appended more than there was room for.
#[gate]
pub fn overfill(sink: &mut Sink<'_>) -> Result<ForgedCount, Fault> {
    // With no wall this is the caller's own sink, whose third word is its length.
    // Across one, the count is just before the room that the first word points at.
    let (sink, is_walled) = ((&raw mut *sink) as u64, plan().keys != 0 || monitor::peer::any());
    Ok(ForgedCount(if is_walled { load(sink) - 8 } else { sink + 16 }))
}
