//! Typed calls from a compartment to the monitor.
//!
//! Each call names the right that it needs, if any. In a host test there is no monitor: calls answer
//! [`Error::Absent`], clocks read zero, and those that never return panic.

#![no_std]

pub mod app;
pub mod checkpoint;
pub mod device;
pub mod event_log;
pub mod finding;
pub mod folder;
pub mod mmu;
pub mod object;
pub mod peer;
pub mod protected;
pub mod queues;
mod raw;
pub mod thread;
pub mod window;

use core::fmt::{self, Write};
use core::sync::atomic::Ordering::Relaxed;

pub use abi::boot::{ExtraSetting, Setting};
use abi::call::Call;
pub use abi::call::{Error, Memory, Stream, bell};
use raw::{call, diverge, public};
pub use raw::{compartment, plan};

/// The longest line that [`log`] and [`panic`] carry. The rest is cut.
const LINE_BYTES: usize = 512;

/// Nanoseconds since boot. Reads shared memory, and enters nothing.
#[inline]
pub fn now_ns() -> u64 {
    // SAFETY: RDTSC has no operands, and the monitor leaves it open to ring 3.
    public().clock.read(|| unsafe { core::arch::x86_64::_rdtsc() })
}

/// Nanoseconds since 1970 when [`now_ns`] read zero.
#[inline]
pub fn boot_time_ns() -> u64 {
    public().boot_time_ns.load(Relaxed)
}

/// How much of [`now_ns`] the machine has spent with nothing to run.
pub fn idle_ns() -> u64 {
    public().idle_ns.load(Relaxed)
}

/// How many times the calling compartment has been restarted.
pub fn restarts() -> u64 {
    compartment().map_or(0, |own| public().restarts[own.index as usize].load(Relaxed))
}

/// How many times any compartment has been restarted. When it changes, handles may have gone stale.
#[inline]
pub fn restarts_anywhere() -> u64 {
    public().restarts_anywhere.load(Relaxed)
}

/// Ends the run with the application's status. Needs `application`.
pub fn exit(status: u8) -> ! {
    diverge(Call::Exit, [status.into(), 0])
}

/// Ends the run because the application did not handle `signal`. Needs `application`.
pub fn exit_by_signal(signal: u8) -> ! {
    diverge(Call::Exit, [128 + u64::from(signal), 1])
}

/// Reports that the calling compartment cannot go on.
pub fn panic(message: fmt::Arguments) -> ! {
    let line = Line::of(message);
    diverge(Call::Panic, [line.bytes.as_ptr() as u64, line.length as u64])
}

/// Writes a line to the host's standard error, after the compartment's name.
pub fn log(message: fmt::Arguments) {
    let line = Line::of(message);
    // There is nowhere to report a failure to report.
    let _ = call(Call::Log, [line.bytes.as_ptr() as u64, line.length as u64]);
}

/// Copies as much as fits of the `index`th value of `setting`, and returns its full length.
/// Arguments and environment need `application`.
pub fn setting(setting: Setting, index: usize, value: &mut [u8]) -> Result<usize, Error> {
    numbered_setting(setting as u64, index, value)
}

/// Like [`setting`].
pub fn extra_setting(
    setting: ExtraSetting,
    index: usize,
    value: &mut [u8],
) -> Result<usize, Error> {
    numbered_setting(setting as u64, index, value)
}

fn numbered_setting(number: u64, index: usize, value: &mut [u8]) -> Result<usize, Error> {
    call(Call::Setting, [number, index as u64, value.as_mut_ptr() as u64, value.len() as u64])
}

/// Backs the next `bytes`, a multiple of the page size, of the caller's heap. Returns their address.
pub fn grow_heap(bytes: usize) -> Result<usize, Error> {
    call(Call::GrowHeap, [bytes as u64])
}

pub fn memory() -> Result<Memory, Error> {
    let mut memory = Memory::default();
    call(Call::Memory, [&raw mut memory as u64])?;
    Ok(memory)
}

/// Copies part of this thread's exchange slot to the callee's side of an edge that has no key of
/// its own, or back. Only the edge's caller may ask.
pub fn relay(edge: u64, offset: usize, bytes: usize, back: bool) -> Result<(), Error> {
    call(Call::Relay, [edge, offset as u64, bytes as u64, back.into()]).map(drop)
}

/// Formatted text, cut to fit on the stack.
struct Line {
    bytes: [u8; LINE_BYTES],
    length: usize,
}

impl Line {
    fn of(message: fmt::Arguments) -> Self {
        let mut line = Self { bytes: [0; LINE_BYTES], length: 0 };
        // A failed `Display` leaves what it wrote, which is the best there is.
        let _ = line.write_fmt(message);
        line
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let taken = text.floor_char_boundary(LINE_BYTES - self.length);
        self.bytes[self.length..][..taken].copy_from_slice(&text.as_bytes()[..taken]);
        self.length += taken;
        Ok(())
    }
}
