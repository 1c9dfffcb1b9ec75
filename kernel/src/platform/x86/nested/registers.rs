//! Loads of control registers and MSRs on behalf of outer code, and what each must leave as it is.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::Error;
use abi::mmu::msr;
use x86_64::VirtAddr;
use x86_64::instructions::tables::lidt;
use x86_64::registers::control::{Cr0Flags, Cr4, Cr4Flags, Efer};
use x86_64::registers::model_specific::Msr;
use x86_64::structures::DescriptorTablePointer;

use super::privileged;
use crate::platform::x86::segments::DESCRIPTORS;

/// Refuses a `value` that differs from `current` outside the `free` bits.
fn keep(current: u64, value: u64, free: u64) -> Result<(), Error> {
    ((current ^ value) & !free == 0).then_some(()).ok_or(Error::Denied)
}

/// The exit gate does the loading. ET reads as one, whatever is written.
pub fn load_cr0(value: u64) -> Result<(), Error> {
    let free = Cr0Flags::ALIGNMENT_MASK | Cr0Flags::EXTENSION_TYPE;
    keep(DESCRIPTORS.outer_cr0.load(Relaxed), value, free.bits())?;
    DESCRIPTORS.outer_cr0.store(value, Relaxed);
    Ok(())
}

pub fn load_cr4(value: u64) -> Result<(), Error> {
    keep(Cr4::read_raw(), value, Cr4Flags::PERFORMANCE_MONITOR_COUNTER.bits())?;
    // SAFETY: the one bit that may differ has no bearing on memory.
    privileged::with(|| unsafe { write_cr4(value) });
    Ok(())
}

pub fn load_msr(number: u64, value: u64) -> Result<(), Error> {
    let number = u32::try_from(number).or(Err(Error::Invalid))?;
    match number {
        msr::EFER => keep(Efer::read_raw(), value, 0)?,
        msr::KERNEL_GS_BASE => VirtAddr::try_new(value).map(drop).or(Err(Error::Invalid))?,
        _ => return Err(Error::Denied),
    }
    // SAFETY: the CPU takes the value, and the monitor never uses GS.
    privileged::with(|| unsafe { write_msr(number, value) });
    Ok(())
}

/// Also flushes the TLB.
///
/// # Safety
///
/// `root` is a root table that maps the monitor as the current one does.
pub unsafe fn load_cr3(root: u64) {
    // SAFETY: the caller vouches for the table.
    privileged::with(|| unsafe { write_cr3(root) });
}

/// # Safety
///
/// `table` is valid, and stays so.
pub unsafe fn load_interrupt_table(table: &DescriptorTablePointer) {
    // SAFETY: the caller vouches for the table.
    privileged::with(|| unsafe { write_idtr(table) });
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
unsafe fn write_idtr(table: &DescriptorTablePointer) {
    // SAFETY: as for `load_interrupt_table`.
    unsafe { lidt(table) };
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
unsafe fn write_cr3(root: u64) {
    // SAFETY: as for `load_cr3`.
    unsafe { asm!("mov cr3, {}", in(reg) root, options(nostack, preserves_flags)) };
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
unsafe fn write_cr4(value: u64) {
    // SAFETY: the caller has checked the value.
    unsafe { Cr4::write_raw(value) };
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
unsafe fn write_msr(number: u32, value: u64) {
    // SAFETY: the caller has checked the value.
    unsafe { Msr::new(number).write(value) };
}
