//! The reference clock (the HPET) and the wall clock (the CMOS RTC).

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::Setting;
use spin::Once;
use x86_64::instructions::port::Port;

use super::calendar::days_since_1970;
use super::memory;
use super::registers::Registers;
use crate::report::refuse;

const SECOND_NS: u64 = 1_000_000_000;
const FEMTOSECONDS_PER_NS: u128 = 1_000_000;

// IA-PC HPET specification 1.0a, section 2.3.
const HPET_ADDRESS: u64 = 0xfed0_0000;
const HPET_BYTES: usize = 0x400;
const HPET_PERIOD: usize = 0x4;
const HPET_CONFIGURATION: usize = 0x10;
const HPET_COUNTER: usize = 0xf0;
const HPET_ENABLE: u32 = 1;
const HPET_MAX_PERIOD_FS: u32 = 100_000_000;

const CMOS_INDEX_PORT: u16 = 0x70;
const CMOS_DATA_PORT: u16 = 0x71;
/// The registers of the century, year, month, day, hour, minute and second. QEMU starts the RTC
/// in 24-hour BCD.
const RTC_FIELDS: [u8; 7] = [0x32, 9, 8, 7, 4, 2, 0];

/// The launcher's time is believed when it is this close to the RTC's.
const AGREEMENT_NS: u64 = 2 * SECOND_NS;

/// How long the boot waits for the launcher's more exact time.
const ANSWER_PATIENCE_NS: u64 = SECOND_NS;

static BOOT_TIME: Once<u64> = Once::new();

struct Hpet {
    registers: Registers,
    period_fs: u32,
}

static HPET: Once<Hpet> = Once::new();

pub fn init() {
    // SAFETY: q35 has its HPET there, or nothing.
    let registers = unsafe { Registers::map(HPET_ADDRESS, HPET_BYTES) };
    let period_fs = registers.read(HPET_PERIOD);
    if !(1..=HPET_MAX_PERIOD_FS).contains(&period_fs) {
        refuse(format_args!("this image needs an HPET, which the machine lacks"));
    }
    registers.write(HPET_CONFIGURATION, HPET_ENABLE);
    HPET.call_once(|| Hpet { registers, period_fs });
}

pub fn reference_ns() -> u64 {
    let Some(Hpet { registers, period_fs }) = HPET.get() else { return 0 };
    // The counter is read in halves, so the low one may carry in between.
    loop {
        let high: u32 = registers.read(HPET_COUNTER + 4);
        let low: u32 = registers.read(HPET_COUNTER);
        if high == registers.read::<u32>(HPET_COUNTER + 4) {
            let count = u128::from(high) << 32 | u128::from(low);
            return (count * u128::from(*period_fs) / FEMTOSECONDS_PER_NS) as u64;
        }
    }
}

pub fn wall_clock_ns() -> u64 {
    let rtc_ns = rtc_seconds().saturating_mul(SECOND_NS);
    // SAFETY: RDTSC has no operands. The counter starts at zero when the machine does.
    let cycles = unsafe { _rdtsc() };
    let scale = memory::public().clock.scale.load(Relaxed);
    let since_reset_ns = ((u128::from(cycles) * u128::from(scale)) >> 32) as u64;
    crate::settings::number(Setting::LaunchTime)
        .map(|launch_ns| launch_ns.saturating_add(since_reset_ns))
        .filter(|refined_ns| refined_ns.abs_diff(rtc_ns) <= AGREEMENT_NS)
        .map_or(rtc_ns, |refined_ns| refined_ns.max(rtc_ns))
}

/// Waits for the launcher's answer to `ready`, if there is a launcher.
pub fn await_boot_time() {
    if crate::settings::number(Setting::LaunchTime).is_none() {
        return;
    }
    let deadline_ns = crate::clock::now_ns() + ANSWER_PATIENCE_NS;
    // Spinning would keep the launcher and the rest of QEMU off a CPU that they share with this.
    while !BOOT_TIME.is_completed()
        && let Some(left_ns) = deadline_ns.checked_sub(crate::clock::now_ns())
    {
        super::timer::idle(Some(left_ns));
    }
    if let Some(&boot_time_ns) = BOOT_TIME.get() {
        memory::public().boot_time_ns.store(boot_time_ns, Relaxed);
    }
}

/// An answer that comes after compartments have started is not used.
pub fn note_boot_time(boot_time_ns: u64) {
    BOOT_TIME.call_once(|| boot_time_ns);
}

fn rtc_seconds() -> u64 {
    // Two readings that agree had no update between their fields.
    loop {
        let fields = RTC_FIELDS.map(read_cmos);
        if fields == RTC_FIELDS.map(read_cmos) {
            let [century, year, month, day, hour, minute, second] =
                fields.map(|bcd| u64::from(bcd >> 4) * 10 + u64::from(bcd & 0xf));
            let days = days_since_1970(century * 100 + year, month, day);
            return ((days * 24 + hour) * 60 + minute) * 60 + second;
        }
    }
}

fn read_cmos(register: u8) -> u8 {
    // SAFETY: selecting and reading a clock register changes nothing else.
    unsafe {
        Port::new(CMOS_INDEX_PORT).write(register);
        Port::new(CMOS_DATA_PORT).read()
    }
}
