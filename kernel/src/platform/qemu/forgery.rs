//! Makes harmless the interrupts that a driver with its own queues can forge.
//!
//! A device's write to 0xFEExxxxx is an interrupt, of the kind and vector that its data names. QEMU
//! delivers one in compatibility format even when interrupts are remapped, so none can be stopped.
//!
//! An NMI returns at once, and `boot.s` ends the machine after an INIT. The RAM that the firmware
//! and system management mode run in, below 1 MiB, is given to nobody.

use super::apic;
use super::interrupts::vector;
use super::registers::Registers;
use crate::plan;

/// Where the CPU goes on an SMI, while SMBASE is as after a reset (Intel SDM volume 3, "SMRAM").
pub const SMI_ENTRY: u64 = 0x3_8000;
const RSM: [u8; 2] = [0x0f, 0xaa];

/// A timer with less than this to go has as good as run out.
const TIMER_SLACK_NS: u32 = 100_000;

#[inline(never)]
pub fn init() {
    // An exception's stub would look for an error code that an interrupt does not push.
    apic::hold_back_below(vector::FIRST_INTERRUPT);
    // Under TCG the CPU takes an SMI even with `smm=off`.
    // SAFETY: this is RAM that nobody has.
    unsafe { Registers::map(SMI_ENTRY, RSM.len()) }.write(0, RSM);
}

/// Ends the interrupt in service, if there is one, after the spurious vector or a general protection
/// fault. It was a forged one, with that vector or with one that has no gate.
#[inline(never)]
pub fn dismiss_interrupt() -> bool {
    let forged = plan().iommu != 0 && apic::is_serving();
    if forged {
        apic::end_interrupt();
    }
    forged
}

/// Forged ticks would make another compartment's calls seem late.
pub fn is_early_tick() -> bool {
    plan().iommu != 0 && apic::timer_left_ns() > TIMER_SLACK_NS
}
