//! The CPU's features, control registers and protection keys.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use abi::context::VECTOR_COMPONENTS;
use x86_64::registers::control::{Cr4, Cr4Flags, Efer, EferFlags};
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

use crate::report::refuse;

const EXTENDED_FEATURES_LEAF: u32 = 7;
const XSAVE_LEAF: u32 = 0xd;

/// The low byte of XCR0, which tells [`super::exit`] what vector registers there are.
pub static VECTOR_STATE: AtomicU8 = AtomicU8::new(0);

/// What CPUID says of the features that the monitor uses (Intel SDM volume 2A, CPUID).
pub struct Features {
    xsave: bool,
    no_execute: bool,
    fsgsbase: bool,
    smep: bool,
    umip: bool,
    keys: bool,
    pub rdrand: bool,
    pub rdseed: bool,
}

impl Features {
    pub fn read() -> Self {
        let has = |register: u32, bit: u32| register >> bit & 1 != 0;
        let basic = __cpuid(1).ecx;
        let (ebx, ecx) = if __cpuid(0).eax >= EXTENDED_FEATURES_LEAF {
            let leaf = __cpuid_count(EXTENDED_FEATURES_LEAF, 0);
            (leaf.ebx, leaf.ecx)
        } else {
            (0, 0)
        };
        Self {
            xsave: has(basic, 26),
            no_execute: has(__cpuid(0x8000_0001).edx, 20),
            fsgsbase: has(ebx, 0),
            smep: has(ebx, 7),
            umip: has(ecx, 2),
            keys: has(ecx, 3),
            rdrand: has(basic, 30),
            rdseed: has(ebx, 18),
        }
    }
}

/// Turns on what the image needs, or refuses the machine.
#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
pub fn init() {
    let features = Features::read();
    for (present, what, name) in [
        (features.keys || !uses_keys(), "memory protection keys", "pku"),
        (features.no_execute, "pages that cannot be executed", "nx"),
        (features.smep, "supervisor-mode execution prevention", "smep"),
        (features.xsave, "the XSAVE instructions", "xsave"),
        (features.fsgsbase, "the FS base instructions", "fsgsbase"),
    ] {
        if !present {
            refuse(format_args!("this image needs {what} (the CPU feature {name})"));
        }
    }

    let mut control = Cr4::read()
        | Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION
        | Cr4Flags::OSXSAVE
        | Cr4Flags::FSGSBASE;
    control.set(Cr4Flags::USER_MODE_INSTRUCTION_PREVENTION, features.umip);
    control.set(Cr4Flags::PROTECTION_KEY_USER, uses_keys());
    // PKRU stays out of XCR0, so no XRSTOR, in any ring, can load it.
    let components = u64::from(__cpuid_count(XSAVE_LEAF, 0).eax) & VECTOR_COMPONENTS;
    // SAFETY: the CPU has each feature, and none changes the meaning of memory in use.
    unsafe {
        Cr4::write(control);
        Efer::update(|flags| {
            *flags |= EferFlags::NO_EXECUTE_ENABLE | EferFlags::SYSTEM_CALL_EXTENSIONS;
        });
        XCr0::write_raw(components);
        asm!("fninit", options(nomem, nostack));
    }
    const { assert!(VECTOR_COMPONENTS & XCr0Flags::MPK.bits() == 0 && VECTOR_COMPONENTS <= 0xff) };
    VECTOR_STATE.store(components as u8, Relaxed);
}

#[inline]
pub fn uses_keys() -> bool {
    crate::plan().keys != 0
}

/// The keys of the compartment that has entered the monitor.
#[cfg(feature = "nested")]
pub fn pkru() -> u64 {
    super::nested::gates::OUTER_PKRU.load(Relaxed)
}

/// The exit gate does the writing.
#[cfg(feature = "nested")]
pub fn set_pkru(value: u64) {
    super::nested::gates::OUTER_PKRU.store(value, Relaxed);
}

/// The live PKRU, or zero in an image with no keys.
#[cfg(not(feature = "nested"))]
#[inline]
pub fn pkru() -> u64 {
    if !uses_keys() {
        return 0;
    }
    let pkru: u32;
    // SAFETY: `init` has enabled keys.
    unsafe { asm!("rdpkru", in("ecx") 0, out("eax") pkru, out("edx") _, options(nomem, nostack)) };
    pkru.into()
}

/// Writes PKRU only if it changes, since under TCG each write flushes the TLB.
#[cfg(not(feature = "nested"))]
#[inline]
pub fn set_pkru(value: u64) {
    if uses_keys() && pkru() != value {
        // SAFETY: keys govern only ring 3's pages, so the monitor keeps its own memory. This page
        // is ring 0's, so no compartment can jump here.
        unsafe {
            asm!("wrpkru", in("eax") value as u32, in("ecx") 0, in("edx") 0, options(nostack))
        };
    }
}
