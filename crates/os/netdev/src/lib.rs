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
use gates::{Fault, Packets, gate};
use spin::{Mutex, MutexGuard};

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
