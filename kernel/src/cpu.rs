//! Registers that belong to a thread and that no platform saves.

use core::arch::asm;
use core::arch::x86_64::_xgetbv;
use core::sync::atomic::Ordering::Relaxed;

use abi::context::{DEFAULT_MXCSR, DEFAULT_X87_CONTROL};
use abi::public::{HAS_AVX, HAS_AVX512};

use crate::platform::{Machine, Platform};

/// Bits of XCR0 (Intel SDM volume 1, section 13.3).
const XCR0_AVX: u64 = 1 << 2;
const XCR0_AVX512: u64 = 7 << 5;

/// The XSAVE components that are enabled.
pub fn xcr0() -> u64 {
    // SAFETY: each platform enables XSAVE, or refuses to start.
    unsafe { _xgetbv(0) }
}

pub fn publish_features() {
    let has = |components, feature| if xcr0() & components == components { feature } else { 0 };
    Machine::public()
        .vector_features
        .store(has(XCR0_AVX, HAS_AVX) | has(XCR0_AVX512, HAS_AVX512), Relaxed);
}

pub fn fs_base() -> u64 {
    let base;
    // SAFETY: each platform enables FSGSBASE, or refuses to start.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// `base` must be canonical.
pub fn set_fs_base(base: u64) {
    // SAFETY: the monitor has no thread-local storage of its own.
    unsafe { asm!("wrfsbase {}", in(reg) base, options(nomem, nostack, preserves_flags)) };
}

/// The floating-point control words.
#[derive(Clone, Copy, PartialEq)]
pub struct Controls {
    mxcsr: u32,
    x87: u16,
}

impl Controls {
    pub const DEFAULT: Self = Self { mxcsr: DEFAULT_MXCSR, x87: DEFAULT_X87_CONTROL };

    pub fn read() -> Self {
        let mut controls = Self::DEFAULT;
        // SAFETY: both store into `controls`, and neither waits for a pending exception.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut controls.mxcsr, in(reg) &raw mut controls.x87, options(nostack));
        }
        controls
    }

    /// Loads the words and empties the x87 stack, dropping any exception that a compartment left pending.
    pub fn load(self) {
        // SAFETY: the words came from the CPU or are the defaults, and the monitor computes no floats.
        unsafe {
            asm!("ldmxcsr [{}]", "fninit", "fldcw [{}]", in(reg) &self.mxcsr, in(reg) &self.x87, options(nostack, readonly));
        }
    }
}
