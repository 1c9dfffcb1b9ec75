//! The network device's driver.
//!
//! It keeps the packet pool's free list and the device's two queues. Frames cross its gates in
//! batches and are not copied. Every buffer that it hands out must come back through a gate.

#![no_std]
#![forbid(unsafe_code)]

mod device;
mod driver;

use device::Device;
use driver::Driver;
use gates::{Cross, Fault, Packets, gate};
use monitor::device::Offloads as Bits;
use spin::{Mutex, MutexGuard};

/// The large buffers can come to take 8 MiB, so a machine with less than this does without.
const LEAST_MEMORY_FOR_SEGMENTS: u64 = 64 << 20;

/// Work that the device takes over, as the virtio-net header of each frame says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Offloads {
    /// A frame's checksum may be unfinished, either way.
    pub checksums: bool,
    /// A TCP segment may be as long as its buffer has room for, either way.
    pub segments: bool,
}

static DRIVER: Mutex<Driver<Device>> = Mutex::new(Driver::new(Device::new()));

fn driver() -> MutexGuard<'static, Driver<Device>> {
    let mut driver = DRIVER.lock();
    driver.note_restores(monitor::checkpoint::restores());
    driver
}

/// The device's Ethernet address, or `None` if there is no device.
#[gate]
pub fn ethernet_address() -> Result<Option<[u8; 6]>, Fault> {
    Ok(monitor::device::ethernet_address().ok())
}

/// Turns on what offloads the device has. Call it before any frame moves, or there are none, and
/// again after a restore.
#[gate]
pub fn offload() -> Result<Offloads, Fault> {
    let is_roomy = monitor::memory().is_ok_and(|it| it.total_bytes >= LEAST_MEMORY_FOR_SEGMENTS);
    let granted = driver().offload(if is_roomy { Bits::all() } else { Bits::CHECKSUMS });
    Ok(Offloads {
        checksums: granted.contains(Bits::CHECKSUMS),
        segments: granted.contains(Bits::SEGMENTS),
    })
}

/// Takes back `spent` buffers, and returns frames that have arrived. Call it once to start the
/// device, again after a full batch, and whenever `NET_DEVICE` rings.
#[gate]
pub fn receive(spent: Packets) -> Result<Packets, Fault> {
    Ok(driver().receive(spent))
}

/// Sends `frames` in order, and returns up to `blanks` empty buffers. There are none while the
/// device is behind; `NET_DEVICE` then rings when it has made progress.
#[gate]
pub fn transmit(frames: Packets, blanks: usize) -> Result<Packets, Fault> {
    Ok(driver().transmit(frames, blanks))
}

/// Whether the device has yet to send a frame that it was given.
#[gate]
pub fn has_unsent() -> Result<bool, Fault> {
    Ok(driver().has_unsent())
}
