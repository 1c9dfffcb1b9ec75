//! The `linux` platform: the monitor as the only part of a static process that can reach the host.

mod affinity;
mod batch;
mod boot;
mod checkpoint;
mod doorway;
mod folders;
mod host;
mod io;
mod links;
mod memory;
mod objects;
mod processes;
mod protected;
mod seal;
mod signals;
mod tap;
mod usage;

use core::ops::Range;

use abi::boot::{REPORT_FD, TAP_MAC};
use abi::call::{Descriptor, Error, Memory, Protection, Queue, Stream};
use abi::device::Offloads;
use abi::folder::{Operation, Request};
use abi::public::Public;
use linux_raw_sys::general::{
    __NR_clock_gettime, __NR_getrandom, __kernel_timespec, CLOCK_MONOTONIC, CLOCK_REALTIME,
};

use super::{Exit, Platform, Spaces};
use crate::report;

pub struct Linux;

fn clock_ns(clock: u32) -> u64 {
    let mut time = __kernel_timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one timespec.
    host::require("clock_gettime", unsafe {
        host::call(__NR_clock_gettime, [clock.into(), &raw mut time as u64])
    });
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Platform for Linux {
    fn public() -> &'static Public {
        unsafe extern "C" {
            #[link_name = "caisson.public"]
            safe static PUBLIC: Public;
        }
        &PUBLIC
    }

    /// Here the monitor always runs with every key open.
    fn with_all_keys<T>(access: impl FnOnce() -> T) -> T {
        access()
    }

    fn leave(exit: Exit) -> ! {
        doorway::leave(exit)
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

    fn retag(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
        memory::retag(range, protection, key)
    }

    fn check_writable(range: Range<u64>) -> Result<(), Error> {
        memory::check_writable(range)
    }

    fn unmap(range: Range<u64>) -> Result<(), Error> {
        memory::unmap(range)
    }

    fn discard(range: Range<u64>) -> Result<(), Error> {
        memory::discard(range)
    }

    fn prefer_large_pages(range: Range<u64>, is_wanted: bool) -> Result<(), Error> {
        memory::prefer_large_pages(range, is_wanted)
    }

    fn memory() -> Memory {
        usage::memory()
    }

    fn is_readable(address: u64) -> bool {
        memory::is_readable(address)
    }

    fn reference_ns() -> u64 {
        clock_ns(CLOCK_MONOTONIC)
    }

    fn wall_clock_ns() -> u64 {
        clock_ns(CLOCK_REALTIME)
    }

    fn entropy(mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            // SAFETY: the call writes at most the slice.
            match unsafe {
                host::call(__NR_getrandom, [bytes.as_mut_ptr() as u64, bytes.len() as u64])
            } {
                Ok(filled) => bytes = &mut bytes[filled as usize..],
                Err(errno) => {
                    report::refuse(format_args!("the host gives no entropy: error {errno}"))
                }
            }
        }
    }

    fn wait(timeout_ns: Option<u64>) {
        io::wait(timeout_ns);
    }

    fn console_read(buffer: &mut [u8]) -> Result<usize, Error> {
        io::read_input(buffer)
    }

    fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error> {
        io::write(stream as i32, bytes)
    }

    fn ethernet_address() -> Option<[u8; 6]> {
        tap::attached().then_some(TAP_MAC)
    }

    fn offload(wanted: Offloads) -> Offloads {
        tap::offload(wanted)
    }

    fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
        tap::submit(queue, buffers)
    }

    fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
        tap::reap(queue, buffers)
    }

    fn reset_network() {
        tap::reset();
    }

    fn folder(
        operation: Operation,
        request: &Request,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64, Error> {
        folders::serve(operation, request, input, output)
    }

    fn kick(link: usize) {
        links::kick(link);
    }

    fn report(mut bytes: &[u8]) {
        while !bytes.is_empty()
            && let Ok(written) = io::write(REPORT_FD, bytes)
        {
            bytes = &bytes[written..];
        }
    }

    fn halt(status: u8) -> ! {
        processes::halt(status)
    }
}

impl Spaces for Linux {
    fn fork(child: usize, with_memory: bool) -> Result<(), Error> {
        processes::fork(child, with_memory)
    }

    fn enter(from: usize, to: usize, ending: bool) {
        processes::enter(from, to, ending);
    }

    fn create_object(object: usize, bytes: u64) -> Result<(), Error> {
        objects::create(object, bytes)
    }

    fn read_object(object: usize, offset: u64, room: &mut [u8]) -> Result<(), Error> {
        objects::read(object, offset, room)
    }

    fn write_object(object: usize, offset: u64, data: &[u8]) -> Result<(), Error> {
        objects::write(object, offset, data)
    }

    fn discard_object(object: usize, offsets: Range<u64>) -> Result<(), Error> {
        objects::discard(object, offsets)
    }

    fn release_object(object: usize) {
        objects::release(object);
    }

    fn show(
        range: Range<u64>,
        protection: Protection,
        key: u64,
        (object, offset): (usize, u64),
        shared: bool,
    ) -> Result<(), Error> {
        let fd = objects::descriptor_to_map(object, shared);
        memory::map_file(range, protection, key, (fd, offset), shared)
    }
}
