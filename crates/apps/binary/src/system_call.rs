//! Stands in for a rewritten `syscall` instruction.

use core::mem::offset_of;

use abi::layout::{IMAGE_BASE, MAX_THREADS};
use abi::public::{HAS_AVX, HAS_AVX512, Public};
use linux_raw_sys::errno::EIO;

/// TF, DF and AC, under which Rust cannot run.
const UNUSUAL_FLAGS: u32 = 1 << 8 | 1 << 10 | 1 << 18;
const OVERFLOW_FLAG_BIT: u32 = 11;
/// The bits of the x87 status word that are not zero while its stack holds a value.
const X87_TOP: u32 = 7 << 11;

// A thread's index replaces the low 16 bits of an address.
const _: () = assert!(MAX_THREADS <= 1 << 16 && (IMAGE_BASE / 8).is_multiple_of(1 << 16));

extern "C" fn dispatch(number: u64, arguments: &[u64; 6]) -> i64 {
    posix::syscall(number, *arguments).unwrap_or(-i64::from(EIO))
}

/// # Safety
/// Only a stub may come here, by a jump, with the registers of a system call and in rcx the address
/// that follows its `syscall`. The program goes on there, or at the `syscall` if it has to trap.
#[unsafe(naked)]
pub unsafe extern "C" fn system_call() {
    core::arch::naked_asm!(
        include_str!("system_call.s"),
        dispatch = sym dispatch,
        IMAGE_BASE = const IMAGE_BASE,
        THREAD = const offset_of!(Public, thread),
        VECTOR_FEATURES = const offset_of!(Public, vector_features),
        HAS_AVX = const HAS_AVX,
        HAS_AVX512 = const HAS_AVX512,
        UNUSUAL_FLAGS = const UNUSUAL_FLAGS,
        OVERFLOW_FLAG_BIT = const OVERFLOW_FLAG_BIT,
        X87_TOP = const X87_TOP,
        TRAP = const posix::TRAP,
    )
}
