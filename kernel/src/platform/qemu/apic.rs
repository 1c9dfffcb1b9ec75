//! The interrupt controllers: the local APIC (Intel SDM volume 3A, chapter 11) and the I/O APIC.

use spin::Once;
use x86_64::instructions::port::Port;
use x86_64::registers::model_specific::ApicBase;

use super::interrupts::vector;
use super::registers::Registers;

const TASK_PRIORITY: usize = 0x80;
const END_OF_INTERRUPT: usize = 0xb0;
const SPURIOUS: usize = 0xf0;
const IN_SERVICE: usize = 0x100;
const TIMER: usize = 0x320;
const LEGACY_LINE: usize = 0x350;
const TIMER_COUNT: usize = 0x380;
const TIMER_LEFT: usize = 0x390;
const TIMER_DIVIDER: usize = 0x3e0;
const LOCAL_BYTES: usize = 0x400;

const SOFTWARE_ENABLE: u32 = 1 << 8;
const MASKED: u32 = 1 << 16;
const DIVIDE_BY_ONE: u32 = 0b1011;

/// A message written here, with a vector as its data, interrupts the first CPU.
pub const MESSAGE_ADDRESS: u32 = 0xfee0_0000;

const IO_APIC_ADDRESS: u64 = 0xfec0_0000;
const IO_SELECT: usize = 0;
const IO_DATA: usize = 0x10;
const IO_BYTES: usize = 0x20;
const IO_FIRST_ROUTE: u32 = 0x10;

/// The mask registers of the two 8259s.
const LEGACY_MASK_PORTS: [u16; 2] = [0x21, 0xa1];

static LOCAL: Once<Registers> = Once::new();

pub fn init() {
    for port in LEGACY_MASK_PORTS {
        // SAFETY: masking the legacy controllers touches no memory.
        unsafe { Port::new(port).write(u8::MAX) };
    }
    let address = ApicBase::read().0.start_address().as_u64();
    // SAFETY: the CPU says that its APIC is there.
    let local = LOCAL.call_once(|| unsafe { Registers::map(address, LOCAL_BYTES) });
    local.write(SPURIOUS, SOFTWARE_ENABLE | u32::from(vector::SPURIOUS));
    local.write(TASK_PRIORITY, 0u32);
    local.write(LEGACY_LINE, MASKED);
    local.write(TIMER_DIVIDER, DIVIDE_BY_ONE);
    local.write(TIMER, u32::from(vector::TIMER));
}

/// Sends the rising edges of an ISA interrupt line to the first CPU.
pub fn route(line: u32, vector: u8) {
    // SAFETY: q35 has its I/O APIC there.
    let io = unsafe { Registers::map(IO_APIC_ADDRESS, IO_BYTES) };
    for (half, value) in [(1, 0), (0, u32::from(vector))] {
        io.write(IO_SELECT, IO_FIRST_ROUTE + 2 * line + half);
        io.write(IO_DATA, value);
    }
}

pub fn end_interrupt() {
    write(END_OF_INTERRUPT, 0);
}

/// Starts the one-shot timer, which counts nanoseconds under both TCG and KVM.
pub fn start_timer(delay_ns: u32) {
    // A count of zero would stop it.
    write(TIMER_COUNT, delay_ns.max(1));
}

pub fn timer_left_ns() -> u32 {
    read(TIMER_LEFT)
}

/// Never delivers a vector below this one, a multiple of 16.
pub fn hold_back_below(vector: u8) {
    write(TASK_PRIORITY, u32::from(vector) - 1);
}

/// Whether an interrupt has been delivered and not ended.
pub fn is_serving() -> bool {
    (0..8).any(|word| read(IN_SERVICE + 0x10 * word) != 0)
}

fn read(offset: usize) -> u32 {
    LOCAL.get().map_or(0, |local| local.read(offset))
}

fn write(offset: usize, value: u32) {
    if let Some(local) = LOCAL.get() {
        local.write(offset, value);
    }
}
