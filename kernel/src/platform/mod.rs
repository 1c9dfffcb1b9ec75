//! What the monitor needs from the machine under it, and one module per kind of machine.
//!
//! A platform boots, gives [`crate::heap`] some memory and calls [`crate::start`]. From then on it
//! enters the rest of the monitor through [`crate::calls::serve`] and [`crate::traps`], one entry at
//! a time, on a stack of the monitor's. The one exception is a fault on a compartment's memory while
//! a call is being served, which the platform resolves or passes to [`crate::traps::in_monitor`].

use core::ops::Range;

use abi::call::{Descriptor, Error, Memory, Protection, Queue, Stream};
use abi::context::Context;
use abi::device::Offloads;
use abi::folder::{Operation, Request};
use abi::plan::Compartment;
use abi::public::Public;

cfg_select! {
    feature = "qemu" => {
        mod qemu;
        mod x86;
        pub use qemu::Qemu as Machine;
        use qemu::board;
    }
    feature = "xen" => {
        mod x86;
        mod xen;
        pub use xen::Xen as Machine;
        use xen::board;
    }
    _ => {
        mod linux;
        pub use linux::Linux as Machine;
    }
}

/// The time slice of the application's threads.
pub const TICK_NS: u64 = 4_000_000;

/// What a C function keeps across a call, and so all that a monitor call has to save.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CallFrame {
    pub rbx: u64,
    pub rbp: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rsp: u64,
    pub rip: u64,
}

/// How the monitor hands the CPU back.
pub enum Exit {
    /// Continue at `frame` under `compartment`'s keys, with `words` in `rax`, `rdi` and `rsi`: a
    /// call's result, or a function's two arguments. Every other register is cleared, vector
    /// registers included. The FS base and the floating-point control words stay as they are.
    Compartment { compartment: &'static Compartment, frame: CallFrame, words: [u64; 3] },
    /// Continue the application, under its keys, from a context that [`crate::context`] has checked.
    App(&'static Context),
}

/// Address spaces and memory objects, which [`crate::spaces`] and [`crate::objects`] number.
///
/// Space 0 exists at boot. Spaces differ in [`crate::spaces::private_ranges`], and may differ in the
/// stacks of the threads that the plan did not start, which are used only from a thread's own space.
/// The memory methods of [`Platform`] act on the current space.
pub trait Spaces {
    /// Makes `child` a copy of the current space. Without `with_memory`, its
    /// [`abi::layout::APP_SPACE`] is empty. On failure nothing has changed.
    fn fork(child: usize, with_memory: bool) -> Result<(), Error>;
    /// Goes on in another space, with the same FS base and floating-point controls. With `ending`,
    /// the one that is left ends.
    fn enter(from: usize, to: usize, ending: bool);

    /// An object is zeros, and takes memory as it is written.
    fn create_object(object: usize, bytes: u64) -> Result<(), Error>;
    /// The buffers are the monitor's or a compartment's, and may be lazily backed.
    fn read_object(object: usize, offset: u64, room: &mut [u8]) -> Result<(), Error>;
    fn write_object(object: usize, offset: u64, data: &[u8]) -> Result<(), Error>;
    /// Frees whole pages, which then read as zero in every mapping too.
    fn discard_object(object: usize, offsets: Range<u64>) -> Result<(), Error>;
    /// The number is free again at once. The pages last until their last mapping goes.
    fn release_object(object: usize);
    /// Replaces a range with an object's pages from `offset` on. Unless `shared`, a page is copied
    /// when it is written, however it became writable, and the object no longer changes.
    fn show(
        range: Range<u64>,
        protection: Protection,
        key: u64,
        source: (usize, u64),
        shared: bool,
    ) -> Result<(), Error>;
}

/// The channel to the launcher that [`abi::checkpoint`] describes, and which pages are worth sending.
/// A machine that has none is never asked for a checkpoint.
pub trait Checkpoints {
    /// Waits until the host has all of `bytes`.
    fn send(_bytes: &[u8]) -> Result<(), Error> {
        Err(Error::Absent)
    }

    /// Waits for at least one byte.
    fn receive(_room: &mut [u8]) -> Result<usize, Error> {
        Err(Error::Absent)
    }

    /// Shows `visit` every page of a mapping in the current space that has been written since it was
    /// mapped, and perhaps others. It does not touch a long reservation.
    fn each_written(
        _range: Range<u64>,
        _visit: &mut dyn FnMut(u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        Err(Error::Absent)
    }

    /// The first page of an object, from `offset` on, that may have been written.
    fn next_in_object(_object: usize, _offset: u64) -> Result<Option<u64>, Error> {
        Err(Error::Absent)
    }
}

#[cfg(feature = "xen")]
impl Checkpoints for Machine {}

/// Regions of kind `Protected` in the ELF file, which a platform maps as zeros at boot: read-only,
/// under their keys, and the same in every space.
pub trait ProtectedMemory {
    /// Copies the monitor's own `bytes` to a range within one of them.
    fn store(address: u64, bytes: &[u8]) -> Result<(), Error>;
}

/// A kind of machine. Ranges are page-aligned, and the caller has checked whose they are.
pub trait Platform {
    /// The public page, at an address where the monitor can write it.
    fn public() -> &'static Public;

    /// Runs `access` with every compartment's memory open to it. Outside it, the monitor can count
    /// on reaching only the memory of the compartment whose call it is serving.
    fn with_all_keys<T>(access: impl FnOnce() -> T) -> T;

    /// Hands the CPU back, abandoning the monitor's stack.
    fn leave(exit: Exit) -> !;

    /// Call it before writing a compartment's memory that may be read-only or copied on write. The
    /// CPU tells a nested monitor of neither.
    fn prepare_write(_range: Range<u64>) {}

    /// The last step before the first compartment runs.
    fn seal() {}

    /// Serves an [`abi::mmu::Operation`].
    fn mmu(_caller: &Compartment, _words: [u64; 3]) -> Result<u64, Error> {
        Err(Error::Absent)
    }

    /// Replaces a range with zero pages that take memory once touched.
    fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error>;
    /// Backs a mapped, writable range now, so that touching it cannot fail.
    fn populate(range: Range<u64>) -> Result<(), Error>;
    fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error>;
    /// Like [`Platform::protect`], for data that is open already, and in the current space even if
    /// all spaces have the pages. Undoing it takes no memory.
    fn retag(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
        Self::protect(range, protection, key)
    }
    /// Fails unless all of a range of the application's is mapped to be written. It may back it.
    fn check_writable(range: Range<u64>) -> Result<(), Error>;
    fn unmap(range: Range<u64>) -> Result<(), Error>;
    /// Frees the memory behind a range and leaves it mapped.
    fn discard(range: Range<u64>) -> Result<(), Error>;
    /// Backs a range of the application's with large pages from now on, if the platform has any, or not.
    fn prefer_large_pages(_range: Range<u64>, _is_wanted: bool) -> Result<(), Error> {
        Ok(())
    }
    fn memory() -> Memory;
    /// Whether the monitor can read this address of the application's without a fault that ends the
    /// run.
    fn is_readable(address: u64) -> bool;

    /// A steady clock in nanoseconds, against which the time-stamp counter is calibrated.
    fn reference_ns() -> u64;
    /// Nanoseconds since 1970. Asked once, after [`crate::clock`] has started.
    fn wall_clock_ns() -> u64;
    /// Corrects the public boot time once `ready` is reported, before any compartment reads it.
    fn settle_wall_clock() {}
    fn entropy(bytes: &mut [u8]);

    /// Passes what has arrived to [`crate::events`], first idling up to `timeout_ns` for something
    /// to. `None` is no limit. An idle machine takes no ticks.
    fn wait(timeout_ns: Option<u64>);

    fn console_read(buffer: &mut [u8]) -> Result<usize, Error>;
    /// Writes at least one byte. [`Stream::Error`] works from the first instruction to the last.
    fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error>;

    fn ethernet_address() -> Option<[u8; 6]>;
    /// Turns on those of `wanted` that the device has, and no others.
    fn offload(_wanted: Offloads) -> Offloads {
        Offloads::empty()
    }
    /// Queues buffers, which the caller has checked against the pool. Returns how many fitted.
    fn submit(queue: Queue, buffers: &[Descriptor]) -> usize;
    fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize;
    /// Makes the network device let go of every buffer, and readies it for new ones.
    fn reset_network();

    /// Waits for the host to do an operation on one of its folders, and on nothing outside them.
    fn folder(
        operation: Operation,
        request: &Request,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64, Error>;

    /// Wakes the peer of the plan's `link`th link from its present [`Platform::wait`], or else its
    /// next. Does nothing if the peer is not there.
    ///
    /// Before it calls [`crate::start`], a platform maps each region of kind `Shared`, writable and
    /// under that region's key, to the memory that the peer has at the same address.
    fn kick(link: usize);

    /// Sends the launcher part of the report.
    fn report(bytes: &[u8]);
    fn halt(status: u8) -> !;
}
