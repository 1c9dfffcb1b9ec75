//! What [`crate::platform::x86`] asks of the machine around the CPU.

use abi::boot::{EXIT_PORT, STATUS_REFUSED};
use abi::call::{Rights, bell};
use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE};

pub use super::forgery::dismiss_interrupt;
use super::{apic, clocks, emulator, entropy, forgery, iommu, ivshmem, ports, serial, virtio};
use crate::platform::x86::boot::{self, StartInfo};
use crate::platform::x86::interrupts::{Causes, vector};
use crate::platform::x86::timer;

/// QEMU puts nothing directly after the image.
pub const START_INFO_BYTES: u64 = 0;

core::arch::global_asm!(
    include_str!("refusal.s"),
    load_offset = const IMAGE_BASE - IMAGE_PHYSICAL_BASE,
    diagnostics_port = const serial::DIAGNOSTICS_PORT,
    report_port = const serial::REPORT_PORT,
    exit_port = const EXIT_PORT,
    refused = const STATUS_REFUSED,
    options(att_syntax),
);

pub extern "C" fn main(start_info: &StartInfo, tables_start: u64, tables_end: u64) -> ! {
    serial::init();
    let settings = boot::init(start_info, tables_start..tables_end);
    clocks::init();
    apic::init();
    serial::listen();
    if crate::plan().iommu != 0 {
        iommu::init();
        forgery::init();
        virtio::require_translation();
    }
    if cfg!(feature = "nested") {
        ports::close();
    }
    #[cfg(feature = "nested")]
    super::unpaged::catch();
    entropy::init();
    virtio::console::init();
    if crate::plan().grants(Rights::NET_DEVICE) {
        virtio::net::init();
    }
    crate::settings::keep(settings);
    virtio::folders::init();
    ivshmem::init();
    emulator::init();
    timer::start_tick();
    crate::start(settings)
}

#[inline]
pub fn start_timer(delay_ns: u64) {
    apic::start_timer(u32::try_from(delay_ns).unwrap_or(u32::MAX));
}

pub fn interrupt(number: u8, _in_ring_3: bool) -> Causes {
    apic::end_interrupt();
    match number {
        vector::REQUEST => serial::serve_requests(),
        vector::NET => crate::events::ring(bell::NET_DEVICE),
        vector::CONSOLE_INPUT => crate::events::ring(bell::CONSOLE_INPUT),
        vector::DMA_FAULT => iommu::note_fault(),
        vector::TIMER if forgery::is_early_tick() => return Causes { timer: false, device: false },
        vector::TIMER => emulator::note_tick(),
        _ => {}
    }
    Causes { timer: number == vector::TIMER, device: number != vector::TIMER }
}
