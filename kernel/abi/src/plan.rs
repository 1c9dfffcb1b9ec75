//! The read-only tables that the build writes into an image. Every field is one 64-bit word.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::call::Rights;
use crate::hardening::Hardened;
use crate::layout::{MAX_THREADS, STACK_GUARD_BYTES, THREAD_BLOCK_BYTES};
use crate::link::{Leaving, Ledger, Link};
use crate::numbered;

/// Stands for "no such compartment" and "no such address".
pub const NONE: u64 = u64::MAX;

/// The key of code, constants and the public page, which compartments can only read.
pub const PUBLIC_KEY: u64 = 0;
/// The key of the monitor's own memory on `linux`. On `qemu` that memory is ring 0's.
pub const MONITOR_KEY: u64 = 1;

/// A run of `T` in the image's read-only data.
#[repr(C)]
pub struct Table<T: 'static> {
    first: &'static [T; 0],
    length: usize,
}

impl<T> Table<T> {
    pub const fn new(items: &'static [T]) -> Self {
        Self {
            first: items.first_chunk().expect("every slice has an empty prefix"),
            length: items.len(),
        }
    }
}

impl<T> core::ops::Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the build, like `new`, writes the address and length of an immutable array.
        unsafe { core::slice::from_raw_parts(self.first.as_ptr(), self.length) }
    }
}

impl Table<u8> {
    pub fn as_str(&self) -> &str {
        core::str::from_utf8(self).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }

    pub fn contains(self, address: u64) -> bool {
        self.range().contains(&address)
    }

    pub fn bytes(self) -> u64 {
        self.end - self.start
    }
}

/// The root table, at the symbol `caisson.plan`.
#[repr(C)]
pub struct Plan {
    /// How many protection keys the image uses, key 0 included. Zero when it has no walls.
    pub keys: u64,
    pub compartments: Table<Compartment>,
    /// Every address range with an owner. Those in the ELF file come first.
    pub regions: Table<Region>,
    pub stacks: Table<Stacks>,
    /// The threads that exist at boot, numbered from 0. Thread 0 runs first.
    pub starts: Table<Entry>,
    pub edges: Table<Edge>,
    /// The switched-stack trampolines that the linker kept.
    pub crossings: Table<Crossing>,
    pub secrets: Table<Secret>,
    /// Empty unless the image was built with `--stats`.
    pub counters: Table<Counter>,
    /// The `insecure-` keys in force, to be announced at boot.
    pub warnings: Table<Table<u8>>,
    /// Where the application's traps go. Its compartment is [`NONE`] when nothing handles them.
    pub trap: Entry,
    /// Where a thread goes when it has no compartment left. [`NONE`] when there is no scheduler.
    pub scheduler: Entry,
    pub app: App,
    /// Not zero if a component takes the application's signals, and so hears the host's SIGTERM.
    pub supervised: u64,
    /// The packet pool. Empty when no component needs it.
    pub packets: Span,
    /// Not zero if every device is behind an IOMMU.
    pub iommu: u64,
    /// The network device's rings and doorbells, if its driver may own them. Else empty.
    pub queues: Span,
    /// The trampolines and the stubs that enter the monitor.
    pub gate_code: Span,
    /// The compartments with `asan` or `safestack`.
    pub hardened: Table<Hardened>,
    /// This VM's number. VM 0 holds the application, and in any other [`Plan::app`] is empty.
    pub vm: u64,
    pub links: Table<Link>,
    /// The same in all the images of one system, and different for any other.
    pub fingerprint: u64,
    /// For how long a thread that waits on another VM spins before it sleeps.
    pub spin_ns: u64,
}

impl Plan {
    /// Whether some compartment of this VM has `rights`, and so whether the VM has that device.
    pub fn grants(&self, rights: Rights) -> bool {
        self.compartments.iter().any(|compartment| compartment.rights.contains(rights))
    }
}

#[repr(C)]
pub struct Compartment {
    pub name: Table<u8>,
    pub index: u64,
    /// The names of its components, with a space between each two.
    pub components: Table<u8>,
    /// The PKRU under which it runs. Compartments with no wall between them have the same.
    pub pkru: u64,
    pub rights: Rights,
    pub code: Span,
    pub statics: Span,
    /// Where its initialised statics end, and those that start as zeros begin.
    pub data_end: u64,
    /// The most that its heap may grow to.
    pub heap: Span,
    /// Not zero if its heap may also take no more than half of the machine's memory.
    pub heap_halved: u64,
    /// Where its allocator keeps count. Only the compartment and the monitor can reach it.
    pub heap_usage: *const HeapUsage,
    /// Its index in [`Plan::stacks`].
    pub stacks: u64,
    /// On `linux`, the stub through which the monitor enters it. Under a nested monitor, its
    /// [`crate::frame::Departure`].
    pub doorway: u64,
    /// Not zero if it is `mpk-switched-stack`.
    pub switched: u64,
    /// How often in a row it may be restarted. Zero if a fault halts the image.
    pub max_restarts: u64,
    /// Zero if its calls may take any time.
    pub call_timeout_ns: u64,
    /// Its copy of the runtime for calls between VMs. Empty if it makes and serves none.
    pub rpc_code: Span,
    /// A bit for each of [`Plan::links`] on which it has a channel.
    pub links: u64,
    /// Null unless it passes packets to another VM.
    pub leaving: *const Leaving,
}

impl Compartment {
    pub fn restartable(&self) -> bool {
        self.max_restarts != 0
    }
}

/// A switched-stack trampoline, and the places in it that the monitor has to know.
#[repr(C)]
pub struct Crossing {
    pub tag: u64,
    pub caller: u64,
    pub callee: u64,
    /// Where the gate's entry returns to.
    pub entered: u64,
    /// Where a genuine return stops if the caller is not waiting for it.
    pub unexpected: u64,
    /// Where the monitor sends the caller when the callee has crashed.
    pub failed: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct HeapUsage {
    pub live_bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
}

numbered! {
    pub enum RegionKind {
        Code,
        Constants,
        /// The page described in [`crate::public`].
        Public,
        Statics,
        /// Secrets and saved stack pointers, which only trampolines use.
        GateState,
        Heap,
        Stack,
        Exchange,
        Packets,
        /// Part of a [`Link`], which another VM can change at any moment, or [`Plan::queues`].
        Shared,
        /// What only the monitor writes: a compartment's [regions](crate::protected), or the event log.
        Protected,
    }
}

#[repr(C)]
pub struct Region {
    pub span: Span,
    pub kind: RegionKind,
    /// [`MONITOR_KEY`] marks the monitor's memory, even in an image that uses no keys.
    pub key: u64,
    /// A compartment's name, `monitor`, or the names of those that share it.
    pub owner: Table<u8>,
}

/// One stack per thread, for the compartments that share them.
#[repr(C)]
pub struct Stacks {
    pub base: u64,
    /// The distance between threads' stacks, guard included.
    pub stride: u64,
    pub key: u64,
    /// Not zero if each stack ends in a block of thread-local storage.
    pub tls: u64,
    /// For each thread, the stack pointer at which a trampoline next enters these stacks.
    pub tops: *mut u64,
}

impl Stacks {
    /// The usable part of a thread's stack.
    pub fn of(&self, thread: usize) -> Range<u64> {
        let start = self.base + self.stride * thread as u64;
        start + STACK_GUARD_BYTES..start + self.stride
    }

    /// The FS base of a thread on these stacks.
    pub fn thread_pointer(&self, thread: usize) -> u64 {
        self.of(thread).end - THREAD_BLOCK_BYTES
    }
}

/// A function that the monitor enters.
#[repr(C)]
pub struct Entry {
    pub compartment: u64,
    pub address: u64,
}

/// The calls of one compartment to another.
#[repr(C)]
pub struct Edge {
    pub index: u64,
    pub caller: u64,
    pub callee: u64,
    /// Zero when no wall lies between the two, and the rest is unused.
    pub walled: u64,
    /// Where each end sees the exchange slots. If they differ, the monitor copies between them.
    pub caller_exchange: u64,
    pub callee_exchange: u64,
    /// For each thread, how much of its slot is in use. It starts an [`EdgeUsage`] in the caller's
    /// own memory; between VMs each end has one.
    pub exchange_used: *mut u32,
    /// Not zero if the caller may use it while the callee waits on the caller.
    pub calls_back: u64,
    /// The size from which a slice is lent and not copied, or [`NONE`].
    pub lend_bytes: u64,
    /// On an edge between VMs, for each thread, what it has written for the other side. Else null.
    pub ledgers: *mut Ledger,
}

impl Edge {
    /// Adds to [`EdgeUsage::copied_bytes`].
    ///
    /// # Safety
    ///
    /// The edge must be a walled one of an image, at the end whose memory has its usage.
    #[inline(always)]
    pub unsafe fn count_copy(&self, bytes: usize) {
        // SAFETY: the build reserves the whole structure.
        let copied = unsafe { &(*self.exchange_used.cast::<EdgeUsage>()).copied_bytes };
        // A locked addition would cost more than a small copy, and an image has one CPU.
        copied.store(copied.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }
}

#[repr(C)]
pub struct EdgeUsage {
    pub exchange_used: [u32; MAX_THREADS],
    /// What has been copied to and from exchange space, and the packets sent to another VM. Only
    /// `--stats` reads it.
    pub copied_bytes: AtomicU64,
}

/// Two words that the monitor fills with one random value, each readable by one side of a wall.
#[repr(C)]
pub struct Secret {
    pub copies: [*mut u64; 2],
}

#[repr(C)]
pub struct Counter {
    /// `CALLER CALLEE GATE`.
    pub label: Table<u8>,
    pub count: *const u64,
}

/// The linked application, as `posix` needs to know it.
#[repr(C)]
pub struct App {
    pub compartment: u64,
    /// The key of the memory mapped for it.
    pub key: u64,
    /// A C program's `_start`, or [`NONE`].
    pub entry: u64,
    pub code: Span,
    pub constants: Span,
    pub statics: Span,
    /// The initial image of its thread-local storage, its full size and its alignment.
    pub tls_image: Span,
    pub tls_bytes: u64,
    pub tls_align: u64,
    pub main_stack_bytes: u64,
    /// In an image that loads Linux programs, where its [`Exports`] are. Otherwise [`NONE`].
    pub exports: u64,
    /// Not zero with `insecure-writable-code`.
    pub writable_code: u64,
}

/// What the application's compartment offers the programs that are loaded into it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Exports {
    /// The routines that stand in for a rewritten `syscall` and a rewritten `XRSTOR`.
    pub system_call: u64,
    pub restore_vectors: u64,
    /// The ELF header of the vDSO.
    pub vdso: u64,
}
