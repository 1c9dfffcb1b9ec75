//! The application into which `posix` loads unmodified Linux programs.
//!
//! It has no program of its own, only the routines of [`abi::plan::Exports`], which those programs
//! run with their own keys. Each process has its own copy of the statics here, so none holds state.

#![no_std]

#[cfg(caisson)]
mod system_call;
#[cfg(caisson)]
mod vdso;
#[cfg(any(caisson, test))]
mod vectors;

#[cfg(caisson)]
#[repr(C)]
struct Exports {
    system_call: unsafe extern "C" fn(),
    restore_vectors: unsafe extern "C" fn(),
    vdso: &'static u8,
}

#[cfg(caisson)]
const _: () = assert!(size_of::<Exports>() == size_of::<abi::plan::Exports>());

#[cfg(caisson)]
#[unsafe(export_name = "caisson.exports")]
static EXPORTS: Exports = Exports {
    system_call: system_call::system_call,
    restore_vectors: vectors::restore_vectors,
    vdso: &vdso::HEADER,
};

/// The plan gives every C application an entry. This one's programs bring their own.
#[cfg(caisson)]
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    core::arch::naked_asm!("ud2")
}
