//! Monotonic and wall clocks.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Cross, Fault, gate};

/// Both clocks at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Now {
    pub monotonic_ns: u64,
    pub wall_ns: u64,
}

impl Now {
    fn read() -> Self {
        let monotonic_ns = monitor::now_ns();
        Self { monotonic_ns, wall_ns: monitor::boot_time_ns().saturating_add(monotonic_ns) }
    }
}

/// Nanoseconds since boot. Never goes back.
#[gate]
pub fn monotonic_ns() -> Result<u64, Fault> {
    Ok(monitor::now_ns())
}

/// Nanoseconds since 1970.
#[gate]
pub fn wall_ns() -> Result<u64, Fault> {
    Ok(Now::read().wall_ns)
}

#[gate]
pub fn now() -> Result<Now, Fault> {
    Ok(Now::read())
}

/// How far the wall clock is ahead of the monotonic one, to turn a date into a deadline.
#[gate]
pub fn wall_offset_ns() -> Result<u64, Fault> {
    Ok(monitor::boot_time_ns())
}

/// Nanoseconds that the machine has spent running any thread.
#[gate]
pub fn cpu_ns() -> Result<u64, Fault> {
    Ok(monitor::now_ns().saturating_sub(monitor::idle_ns()))
}
