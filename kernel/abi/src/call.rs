//! The monitor's calls: their numbers, the rights they need and the values they take.
//!
//! A call is a C function of its number and five words. It returns a word; the negated number of
//! an [`Error`] stands for that error. The `monitor` crate documents each call.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::numbered;

numbered! {
    pub enum Call {
        Exit,
        Panic,
        Log,
        Setting,
        GrowHeap,
        Memory,
        Relay,
        Map,
        Protect,
        Unmap,
        Discard,
        CreateThread,
        Switch,
        Wait,
        ReadContext,
        Resume,
        SetTls,
        ConsoleRead,
        ConsoleWrite,
        Entropy,
        DeviceAddress,
        Submit,
        Reap,
        Revive,
        /// Made only by trampolines: a call back along this edge opens (1) or closes (0).
        Callback,
        Folder,
        Announce,
        Notify,
        AwaitPeer,
        GiveUp,
        NewSpace,
        ReleaseSpace,
        CreateThreadIn,
        CopySpace,
        NewObject,
        CopyObject,
        DiscardObject,
        FreezeObject,
        ReleaseObject,
        Show,
        Tls,
        Checkpoint,
        /// Each of these takes the number of one of its own operations first.
        Window,
        Region,
        Mmu,
        Device,
    }
}

/// As the fourth word of [`Call::Discard`], each keeps the range and asks for such pages behind it.
pub const KEEP_IN_LARGE_PAGES: u64 = 1;
pub const KEEP_IN_SMALL_PAGES: u64 = 2;

numbered! {
    /// Why the monitor did not do what was asked.
    pub enum Error {
        /// The plan does not give the caller that right, or that memory.
        Denied = 1,
        Invalid,
        OutOfMemory,
        WouldBlock,
        /// There is no such setting or device, or no monitor at all, as in a host test.
        Absent,
        /// The other end of a console stream has gone.
        Closed,
    }
}

bitflags! {
    /// What a compartment may ask of the monitor. A component's manifest names the ones it needs.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Rights: u64 {
        /// Read the arguments and environment, and end the run. `app` always has it.
        const APPLICATION = 1 << 0;
        /// Switch threads and wait for events.
        const SCHEDULE = 1 << 1;
        /// Map and touch the application's memory, and read and set its registers.
        const SUPERVISE = 1 << 2;
        const CONSOLE = 1 << 3;
        const ENTROPY = 1 << 4;
        /// Hand packet buffers to the network device.
        const NET_DEVICE = 1 << 5;
        /// Reach the packet pool.
        const PACKETS = 1 << 6;
        /// Reach the host folders that the run has mounted.
        const HOST_FILES = 1 << 7;
        /// For a Rust application: the host's SIGTERM rings a bell, and does not end the run.
        const SIGNALS = 1 << 8;
        /// Under a nested monitor: keep page tables of its own, and load control registers.
        const MMU = 1 << 9;
    }

    /// How memory may be used. Writable and executable at once needs `insecure-writable-code`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Protection: u64 {
        const READ = 1 << 0;
        const WRITE = 1 << 1;
        const EXECUTE = 1 << 2;
    }
}

/// The doorbells that the monitor rings, as bits of a word. Bits from 8 up belong to `sched`.
///
/// A bell rings when something new arrives, not while it waits: drain the source after each ring.
pub mod bell {
    pub const CONSOLE_INPUT: u64 = 1 << 0;
    pub const NET_DEVICE: u64 = 1 << 1;
    /// The host asks the application to stop.
    pub const TERMINATE: u64 = 1 << 2;
    /// A compartment has been restarted, or may be called again after a pause.
    pub const RESTARTED: u64 = 1 << 3;
    /// Another VM has left something in a ring, or has come or gone.
    pub const PEER: u64 = 1 << 4;
    /// The host asks for a checkpoint.
    pub const CHECKPOINT: u64 = 1 << 5;
}

numbered! {
    /// An output stream of the console.
    pub enum Stream {
        Output = 1,
        Error = 2,
    }
}

numbered! {
    /// A queue of the network device, numbered as in virtio 1.2, section 5.1.2.
    pub enum Queue {
        Receive,
        Transmit,
    }
}

/// The bytes of `struct virtio_net_hdr` that precede each frame (virtio 1.2, section 5.1.6).
/// A sender leaves them zero, unless it has asked for [`crate::device::Offloads`].
pub const NET_HEADER_BYTES: usize = 12;

/// A buffer of the packet pool, on its way to or from a device.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Descriptor {
    pub index: u32,
    /// Bytes to send, room to receive, or bytes received, header included.
    pub length: u32,
}

/// The machine's memory.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Memory {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Which pages of a memory object to map, and how.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct View {
    pub object: u64,
    pub offset: u64,
    /// The bits of a [`Protection`].
    pub protection: u64,
}
