//! The console, the entropy source and the network device.

use abi::call::{Call, Error, Stream};
pub use abi::call::{Descriptor, NET_HEADER_BYTES, Queue};
pub use abi::device::Offloads;
use abi::device::Operation;
pub use abi::layout::QUEUE_DEPTH;

use crate::raw::call;

/// Reads standard input: zero bytes at its end, [`Error::WouldBlock`] when none has come. Needs `console`.
pub fn console_read(buffer: &mut [u8]) -> Result<usize, Error> {
    call(Call::ConsoleRead, [buffer.as_mut_ptr() as u64, buffer.len() as u64])
}

/// Writes at least one byte of `bytes`, waiting for the host if it must. Needs `console`.
pub fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error> {
    call(Call::ConsoleWrite, [stream as u64, bytes.as_ptr() as u64, bytes.len() as u64])
}

/// A fresh seed from the machine's entropy source. Needs `entropy`.
pub fn entropy() -> Result<[u8; 32], Error> {
    let mut seed = [0; 32];
    call(Call::Entropy, [seed.as_mut_ptr() as u64])?;
    Ok(seed)
}

/// The network device's Ethernet address, or [`Error::Absent`]. Needs `net-device`.
pub fn ethernet_address() -> Result<[u8; 6], Error> {
    let [address @ .., _, _] = call(Call::DeviceAddress, [])?.to_le_bytes();
    Ok(address)
}

/// Turns on those of `wanted` that the network device has, and returns them. From then on frames'
/// headers count, and with [`Offloads::SEGMENTS`] a frame may need a large buffer. Needs `net-device`.
pub fn offload(wanted: Offloads) -> Result<Offloads, Error> {
    let bits = call(Call::Device, [Operation::Offload as u64, wanted.bits().into()])?;
    Ok(Offloads::from_bits_truncate(bits as u8))
}

/// Gives pool buffers to the device, and returns how many its queue had room for. Needs `net-device`.
pub fn submit(queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error> {
    call(Call::Submit, [queue as u64, buffers.as_ptr() as u64, buffers.len() as u64])
}

/// Takes back buffers that the device has finished with, and returns how many. Needs `net-device`.
///
/// [`crate::bell::NET_DEVICE`] rings for the next frame after a call that did not fill `buffers`,
/// and for the next buffer sent after a [`submit`] that found the transmit queue full.
pub fn reap(queue: Queue, buffers: &mut [Descriptor]) -> Result<usize, Error> {
    call(Call::Reap, [queue as u64, buffers.as_mut_ptr() as u64, buffers.len() as u64])
}
