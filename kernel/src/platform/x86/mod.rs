//! The monitor in ring 0 of an x86-64 virtual machine: all that `qemu` and `xen` have in common.
//!
//! There is one CPU, and the monitor takes interrupts only inside [`timer::idle`]. Interrupt handlers
//! take no lock that is held there, and nothing touches lazy memory while it holds the lock on the
//! page tables, so no lock is ever contended.
//!
//! What differs is in each platform's `board` module: how boot goes on, the timer, and what its
//! interrupts mean.

pub mod boot;
pub mod cpu;
pub mod entropy;
mod entry;
pub mod exit;
#[cfg(not(feature = "nested"))]
mod gates;
pub mod interrupts;
pub mod memory;
#[cfg(feature = "nested")]
pub mod nested;
mod segments;
pub mod timer;

use core::ops::Range;

use abi::call::{Error, Protection};

use self::memory::{objects, spaces};
#[cfg(feature = "nested")]
use self::nested::gates;
use super::{Machine, Spaces};

/// Whether compartments share ring 0 with the monitor.
const NESTED: bool = cfg!(feature = "nested");

/// The methods of [`super::Platform`] that need no device, for a module that imports `x86`.
macro_rules! processor_methods {
    () => {
        #[inline]
        fn public() -> &'static abi::public::Public {
            x86::memory::public()
        }

        fn with_all_keys<T>(access: impl FnOnce() -> T) -> T {
            let pkru = x86::cpu::pkru();
            x86::cpu::set_pkru(0);
            let result = access();
            x86::cpu::set_pkru(pkru);
            result
        }

        #[inline]
        fn leave(exit: super::Exit) -> ! {
            x86::exit::leave(exit)
        }

        fn map(
            range: core::ops::Range<u64>,
            protection: abi::call::Protection,
            key: u64,
        ) -> Result<(), abi::call::Error> {
            x86::memory::map(range, protection, key)
        }

        fn populate(range: core::ops::Range<u64>) -> Result<(), abi::call::Error> {
            x86::memory::populate(range)
        }

        fn protect(
            range: core::ops::Range<u64>,
            protection: abi::call::Protection,
            key: u64,
        ) -> Result<(), abi::call::Error> {
            x86::memory::protect(range, protection, key)
        }

        fn check_writable(range: core::ops::Range<u64>) -> Result<(), abi::call::Error> {
            x86::memory::check_writable(range)
        }

        fn unmap(range: core::ops::Range<u64>) -> Result<(), abi::call::Error> {
            x86::memory::unmap(range)
        }

        fn discard(range: core::ops::Range<u64>) -> Result<(), abi::call::Error> {
            x86::memory::discard(range)
        }

        #[cfg(feature = "nested")]
        fn prepare_write(range: core::ops::Range<u64>) {
            x86::memory::faults::prepare_write(range);
        }

        #[cfg(feature = "nested")]
        fn seal() {
            x86::nested::seal();
        }

        #[cfg(feature = "nested")]
        fn mmu(caller: &abi::plan::Compartment, words: [u64; 3]) -> Result<u64, abi::call::Error> {
            x86::memory::vmmu::serve(caller, words)
        }

        fn memory() -> abi::call::Memory {
            x86::memory::usage()
        }

        fn is_readable(address: u64) -> bool {
            x86::memory::faults::is_readable(address)
        }
    };
}

pub(super) use processor_methods;

impl Spaces for Machine {
    fn fork(child: usize, with_memory: bool) -> Result<(), Error> {
        spaces::fork(child, with_memory)
    }

    fn enter(from: usize, to: usize, ending: bool) {
        spaces::enter(from, to, ending);
    }

    fn create_object(object: usize, bytes: u64) -> Result<(), Error> {
        objects::create(object, bytes)
    }

    fn read_object(object: usize, offset: u64, room: &mut [u8]) -> Result<(), Error> {
        objects::read(object, offset, room);
        Ok(())
    }

    fn write_object(object: usize, offset: u64, data: &[u8]) -> Result<(), Error> {
        objects::write(object, offset, data)
    }

    fn discard_object(object: usize, offsets: Range<u64>) -> Result<(), Error> {
        objects::discard(object, offsets);
        Ok(())
    }

    fn release_object(object: usize) {
        objects::release(object);
    }

    fn show(
        range: Range<u64>,
        protection: Protection,
        key: u64,
        source: (usize, u64),
        shared: bool,
    ) -> Result<(), Error> {
        objects::show(range, protection, key, source, shared)
    }
}
