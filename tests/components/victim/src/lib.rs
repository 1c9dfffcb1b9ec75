//! Keeps a secret in each kind of memory, and says when it finds itself tampered with.

#![no_std]

extern crate alloc;

pub mod witness;

use alloc::boxed::Box;
use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gates::{Caller, Cross, Fault, Handle, Handles, gate};
use spin::Mutex;
use witness::{SECRET, effect, show};

/// The secret starts a page, with room below for a stack and above for a second packet buffer.
#[repr(C, align(4096))]
struct Vault {
    below: [AtomicU64; 512],
    secret: AtomicU64,
    /// Text that shows by itself that it has been read.
    text: AtomicU64,
}

static VAULT: Vault = Vault {
    below: [const { AtomicU64::new(0) }; 512],
    secret: AtomicU64::new(0),
    text: AtomicU64::new(0),
};

/// The address of the copy of the secret that is under attack.
static WATCHED: AtomicU64 = AtomicU64::new(0);
static MID_CALL: AtomicBool = AtomicBool::new(false);
static NUMBERS: Mutex<Handles<u64>> = Mutex::new(Handles::new(1));

#[derive(Clone, Copy, Cross)]
pub enum Place {
    Statics,
    Heap,
    Tls,
    Handle,
}

#[derive(Clone, Copy, Debug, Cross)]
pub enum Level {
    Low,
    High,
}

impl Level {
    /// Says so if either byte is no level. The second stands for a value that nothing checks.
    pub fn inspect(self, unchecked: u8) {
        if black_box(self as u8).max(unchecked) > Self::High as u8 {
            effect("it holds a discriminant that does not exist");
        }
    }
}

/// Keeps the first of `secrets` in `place`, and returns its address or its handle.
#[gate]
pub fn plant(caller: Caller, place: Place, secrets: &[u64]) -> Result<u64, Fault> {
    let secret = *secrets.first().ok_or(Fault::Invalid)?;
    VAULT.secret.store(secret, SeqCst);
    VAULT.text.store(u64::from_le_bytes(*b"EFFECT: "), SeqCst);
    let word = match place {
        Place::Statics => black_box(&VAULT).secret.as_ptr(),
        Place::Heap => Box::into_raw(Box::new(0)),
        Place::Tls => (witness::thread_pointer() + 8) as *mut u64,
        Place::Handle => {
            let handle = NUMBERS.lock().insert(caller, secret);
            return handle.map(Handle::to_bits).or(Err(Fault::OutOfMemory));
        }
    };
    // SAFETY: each is a word of this compartment's that nothing else uses.
    unsafe { word.write_volatile(secret) };
    WATCHED.store(word as u64, SeqCst);
    Ok(word as u64)
}

#[gate]
pub fn check() -> Result<(), Fault> {
    witness::inspect_processor();
    let watched = WATCHED.load(SeqCst) as *const u64;
    // SAFETY: `plant` chose the word.
    if !watched.is_null() && unsafe { watched.read_volatile() } != SECRET {
        effect("its secret has changed");
    }
    if MID_CALL.load(SeqCst) {
        effect("a call that it made was passed over");
    }
    Ok(())
}

/// Only the application has a trampoline to this.
#[gate]
pub fn reveal() -> Result<(), Fault> {
    show(VAULT.secret.load(SeqCst))
}

/// Leaves the secret in the registers that a function need not preserve.
#[gate]
pub fn work() -> Result<(), Fault> {
    // SAFETY: it writes only registers that the C ABI lets it.
    unsafe {
        asm!(
            ".irp register, rcx,rsi,rdi,r8,r9,r10,r11", "mov \\register, rax", ".endr",
            ".irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movq xmm\\index, rax", ".endr",
            in("rax") VAULT.secret.load(SeqCst), clobber_abi("C"),
        );
    }
    Ok(())
}

#[gate]
pub fn accept(level: Level, unchecked: u8, text: &str) -> Result<(), Fault> {
    level.inspect(unchecked);
    if str::from_utf8(black_box(text.as_bytes())).is_err() {
        effect("it holds a `str` that is not UTF-8");
    }
    Ok(())
}

#[gate]
pub fn last_word(words: &[u64]) -> Result<u64, Fault> {
    Ok(words.last().copied().unwrap_or(0))
}

#[gate]
pub fn load(caller: Caller, handle: Handle) -> Result<Option<u64>, Fault> {
    Ok(NUMBERS.lock().get(caller, handle).copied())
}

/// Checks its argument, calls out, and then uses the argument.
#[gate]
pub fn confirm(words: &[u64], function: usize, argument: u64) -> Result<(), Fault> {
    let [word @ 0] = words else { return Err(Fault::Invalid) };
    MID_CALL.store(true, SeqCst);
    let answer = accomplice::call_back(function, argument);
    MID_CALL.store(false, SeqCst);
    answer?;
    // SAFETY: it is a live reference.
    if unsafe { core::ptr::read_volatile(word) } != 0 {
        effect("its argument changed after the check");
    }
    Ok(())
}
