//! The monitor in ring 0 of QEMU's q35 machine.
//!
//! There is one CPU, and ring 0 takes interrupts only inside [`timer::idle`]. Interrupt handlers
//! take no lock that is held there, and nothing touches lazy memory while it holds the lock on the
//! page tables, so no lock is ever contended.

mod apic;
mod boot;
mod calendar;
mod clocks;
mod cpu;
mod entropy;
mod entry;
mod exit;
mod interrupts;
mod memory;
mod pci;
mod registers;
mod segments;
mod serial;
mod timer;
mod virtio;

use core::ops::Range;

use abi::boot::EXIT_PORT;
use abi::call::{Descriptor, Error, Memory, Protection, Queue, Stream};
use abi::folder::{Operation, Request};
use abi::public::Public;
use x86_64::instructions::hlt;
use x86_64::instructions::port::Port;

use super::{Exit, Platform};

pub struct Qemu;

impl Platform for Qemu {
    #[inline]
    fn public() -> &'static Public {
        memory::public()
    }

    fn with_all_keys<T>(access: impl FnOnce() -> T) -> T {
        let pkru = cpu::pkru();
        cpu::set_pkru(0);
        let result = access();
        cpu::set_pkru(pkru);
        result
    }

    #[inline]
    fn leave(exit: Exit) -> ! {
        exit::leave(exit)
    }

    fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
        memory::map(range, protection, key)
    }

    fn populate(range: Range<u64>) -> Result<(), Error> {
        memory::populate(range)
    }

    fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
        memory::protect(range, protection, key)
    }

    fn unmap(range: Range<u64>) -> Result<(), Error> {
        memory::unmap(range)
    }

    fn discard(range: Range<u64>) -> Result<(), Error> {
        memory::discard(range)
    }

    fn memory() -> Memory {
        memory::usage()
    }

    fn is_readable(address: u64) -> bool {
        memory::is_backed(address)
    }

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
