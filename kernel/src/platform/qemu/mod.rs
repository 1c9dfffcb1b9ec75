//! The monitor in ring 0 of QEMU's q35 machine.

mod apic;
pub mod board;
mod calendar;
mod checkpoint;
mod clocks;
mod dma;
mod emulator;
mod entropy;
mod forgery;
mod iommu;
mod ivshmem;
mod pci;
mod ports;
mod registers;
mod serial;
#[cfg(feature = "nested")]
mod unpaged;
mod virtio;

use abi::boot::EXIT_PORT;
use abi::call::{Descriptor, Error, Queue, Stream};
use abi::device::Offloads;
use abi::folder::{Operation, Request};
use x86_64::instructions::hlt;
use x86_64::instructions::port::Port;

use super::Platform;
use super::x86::{self, interrupts, memory, timer};

pub struct Qemu;

impl Platform for Qemu {
    x86::processor_methods!();

    fn reference_ns() -> u64 {
        clocks::reference_ns()
    }

    fn settle_wall_clock() {
        clocks::await_boot_time();
    }

    fn wall_clock_ns() -> u64 {
        clocks::wall_clock_ns()
    }

    fn entropy(bytes: &mut [u8]) {
        entropy::fill(bytes);
    }

    #[inline]
    fn wait(timeout_ns: Option<u64>) {
        // Interrupts pass events on as they arrive, so there is nothing to poll.
        if timeout_ns != Some(0) {
            timer::idle(timeout_ns);
        }
    }

    fn console_read(buffer: &mut [u8]) -> Result<usize, Error> {
        virtio::console::read(buffer).unwrap_or(Ok(0))
    }

    fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error> {
        let written = match stream {
            Stream::Output => virtio::console::write(bytes),
            Stream::Error => None,
        };
        written.unwrap_or_else(|| {
            serial::write_diagnostics(bytes);
            Ok(bytes.len())
        })
    }

    fn ethernet_address() -> Option<[u8; 6]> {
        virtio::net::address()
    }

    fn offload(wanted: Offloads) -> Offloads {
        virtio::net::offload(wanted)
    }

    fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
        virtio::net::submit(queue, buffers)
    }

    fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
        virtio::net::reap(queue, buffers)
    }

    fn reset_network() {
        virtio::net::reset();
    }

    fn folder(
        operation: Operation,
        request: &Request,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64, Error> {
        match operation {
            Operation::Exchange => virtio::folders::exchange(request.handle, input, output),
            _ => Err(Error::Absent),
        }
    }

    fn kick(link: usize) {
        ivshmem::kick(link);
    }

    fn report(bytes: &[u8]) {
        serial::write_report(bytes);
    }

    fn halt(status: u8) -> ! {
        serial::drain();
        // SAFETY: the port belongs to `isa-debug-exit`, or to nothing.
        unsafe { Port::new(EXIT_PORT).write(status) };
        loop {
            hlt();
        }
    }
}
