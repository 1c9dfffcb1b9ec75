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

/// Zeroes the registers that compiled code here does not use, and so that no platform clears as it
/// leaves. Call it after [`Controls::load`], and before a thread enters a compartment by no gate.
pub fn scrub() {
    let features = Machine::public().vector_features.load(Relaxed);
    // SAFETY: each instruction is one that the CPU has, and writes only registers that calls clobber.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7",
            "pxor mm\\n, mm\\n",
            ".endr",
            "emms",
            clobber_abi("C"),
            options(nomem, nostack)
        );
        if features & HAS_AVX != 0 {
            asm!("vzeroall", clobber_abi("C"), options(nomem, nostack));
        }
        if features & HAS_AVX512 != 0 {
            asm!(
                ".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "vpxord zmm\\n, zmm\\n, zmm\\n",
                ".endr",
                ".irp n, 0,1,2,3,4,5,6,7",
                "kxorw k\\n, k\\n, k\\n",
                ".endr",
                clobber_abi("C"),
                options(nomem, nostack),
            );
        }
    }
}
