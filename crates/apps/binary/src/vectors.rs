//! Stands in for a rewritten `XRSTOR`.

#[unsafe(naked)]
pub unsafe extern "C" fn restore_vectors() {
    core::arch::naked_asm!("ud2")
}
