//! The pages that hold the monitor's writes to control registers, MSRs and descriptor tables.
//!
//! Outer code could jump to any of those, so the pages are mapped only while the monitor needs one.
//! A function goes there by `#[unsafe(link_section = ".text.privileged")]`, and the build's scan
//! finds any such instruction that is elsewhere.

use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use abi::call::Protection;

use crate::platform::x86::memory::early;

pub fn pages() -> Range<u64> {
    unsafe extern "C" {
        #[link_name = "caisson.privileged.start"]
        safe static START: [u8; 0];
        #[link_name = "caisson.privileged.end"]
        safe static END: [u8; 0];
    }
    START.as_ptr() as u64..END.as_ptr() as u64
}

/// Runs `action` with the pages mapped. Interrupts are off, so nothing else runs meanwhile.
pub fn with<T>(action: impl FnOnce() -> T) -> T {
    early::protect_code(pages(), Protection::READ | Protection::EXECUTE);
    compiler_fence(SeqCst);
    let result = action();
    compiler_fence(SeqCst);
    early::protect_code(pages(), Protection::empty());
    result
}
