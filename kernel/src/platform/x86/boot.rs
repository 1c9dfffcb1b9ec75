//! From the PVH entry to a monitor that has its CPU, its memory and its settings.

use core::ops::Range;
use core::slice;

use abi::boot::MAX_SETTINGS_BYTES;
use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::structures::gdt::DescriptorFlags;

use super::memory::early;
use super::{NESTED, cpu, entry, memory, segments};
use crate::platform::board;
use crate::report::refuse;

/// The monitor's heap takes memory only as it is touched.
const HEAP_BYTES: u64 = 256 << 20;

/// While the monitor runs.
pub const CR0: Cr0Flags = Cr0Flags::PROTECTED_MODE_ENABLE
    .union(Cr0Flags::MONITOR_COPROCESSOR)
    .union(Cr0Flags::NUMERIC_ERROR)
    .union(Cr0Flags::PAGING)
    .union(if NESTED { Cr0Flags::empty() } else { Cr0Flags::WRITE_PROTECT });

const START_MAGIC: u32 = 0x336e_c578;
const MAP_TYPE_RAM: u32 = 1;

/// `struct hvm_start_info`, version 1, from Xen's `arch-x86/hvm/start_info.h`.
#[repr(C, packed)]
pub struct StartInfo {
    magic: u32,
    version: u32,
    _flags: u32,
    module_count: u32,
    modules: u64,
    pub command_line: u64,
    _rsdp: u64,
    map: u64,
    map_count: u32,
}

impl StartInfo {
    /// Can be read until [`init`] reuses the memory.
    pub fn ram(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        if self.magic != START_MAGIC || self.version == 0 || self.map_count == 0 {
            refuse(format_args!("this image needs a PVH loader that passes a memory map"));
        }
        // SAFETY: the loader put this many entries there.
        let map =
            unsafe { slice::from_raw_parts(self.map as *const MapEntry, self.map_count as usize) };
        let ram = map.iter().filter(|entry| entry.kind == MAP_TYPE_RAM);
        ram.map(|entry| entry.address..entry.address.saturating_add(entry.bytes))
    }
}

/// The start of `struct hvm_modlist_entry`.
#[repr(C, packed)]
struct Module {
    address: u64,
    bytes: u64,
}

/// `struct hvm_memmap_table_entry`.
#[repr(C, packed)]
struct MapEntry {
    address: u64,
    bytes: u64,
    kind: u32,
    _reserved: u32,
}

core::arch::global_asm!(
    include_str!("boot.s"),
    load_offset = const IMAGE_BASE - IMAGE_PHYSICAL_BASE,
    physical_base = const IMAGE_PHYSICAL_BASE,
    headroom = const early::FIRMWARE_BYTES,
    identity_tables = const early::IDENTITY_TABLES,
    image_directories = const early::IMAGE_DIRECTORIES,
    image_tables = const early::IMAGE_TABLES,
    image_root_entry = const (IMAGE_BASE >> 39) * 8,
    table = const early::TABLE_FLAGS,
    page = const early::PAGE_FLAGS,
    large_page = const early::LARGE_PAGE_FLAGS,
    cr0 = const CR0.bits(),
    cr4 = const Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.bits()
        | Cr4Flags::OSFXSR.bits()
        | Cr4Flags::OSXMMEXCPT_ENABLE.bits(),
    efer = const EferFlags::LONG_MODE_ENABLE.bits(),
    code_segment = const DescriptorFlags::KERNEL_CODE64.bits(),
    start_info_bytes = const board::START_INFO_BYTES,
    stack = sym segments::MONITOR_STACK,
    stack_bytes = const segments::MONITOR_STACK_BYTES,
    main = sym board::main,
    options(att_syntax),
);

/// Call it with the first 4 GiB still mapped at their own addresses, which it ends. `tables` holds
/// the page tables that `boot.s` built. Returns the settings.
pub fn init(start_info: &StartInfo, tables: Range<u64>) -> &'static [u8] {
    cpu::init();
    segments::init();
    entry::init();

    let (ram, settings) = (start_info.ram(), settings_module(start_info));
    early::init(ram, tables, settings.clone());
    let settings = memory::window::bytes(settings);
    // SAFETY: the range is fresh, writable and used for nothing else.
    unsafe { crate::heap::init(memory::window::lazy(HEAP_BYTES), HEAP_BYTES as usize) };

    settings
}

/// The physical addresses of the launcher's settings, which are the first module.
fn settings_module(start_info: &StartInfo) -> Range<u64> {
    if start_info.module_count == 0 {
        return 0..0;
    }
    // SAFETY: the loader put at least one entry there.
    let Module { address, bytes } = unsafe { (start_info.modules as *const Module).read() };
    if bytes > MAX_SETTINGS_BYTES as u64 {
        refuse(format_args!(
            "the settings take {bytes} bytes, and the limit is {MAX_SETTINGS_BYTES}"
        ));
    }
    address..address + bytes
}
