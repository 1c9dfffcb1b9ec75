//! The address space and the limits that every image shares.

use core::ops::Range;

pub const PAGE_BYTES: u64 = 4096;

/// Regions start on this boundary, so that one page of sanitizer shadow describes one owner.
pub const REGION_ALIGN_BYTES: u64 = 8 * PAGE_BYTES;

/// Where the image is linked.
pub const IMAGE_BASE: u64 = 0x2000_0000_0000;

/// Where heaps, stacks, exchange areas and the packet pool start.
pub const ARENA_BASE: u64 = IMAGE_BASE + (1 << 32);

/// The end of a VM's own memory. What it shares with other VMs comes next.
pub const ARENA_END: u64 = 0x4000_0000_0000;

/// The addresses that `posix` may map for the application.
pub const APP_SPACE: Range<u64> = 0x1_0000..0x400_0000_0000;

/// On `qemu`, the physical address at which [`IMAGE_BASE`] is loaded.
pub const IMAGE_PHYSICAL_BASE: u64 = 0x10_0000;

pub const MAX_THREADS: usize = 1024;
/// Address spaces. Each process has one, unless it shares its parent's.
pub const MAX_SPACES: usize = MAX_THREADS;
/// Memory objects, and the most that one holds.
pub const MAX_OBJECTS: usize = 8192;
pub const MAX_OBJECT_BYTES: u64 = 1 << 40;
pub const MAX_COMPARTMENTS: usize = 64;
pub const MAX_VMS: usize = 8;

/// Unmapped space below each stack.
pub const STACK_GUARD_BYTES: u64 = 64 << 10;

/// What lies above the thread pointer, at the very top of a stack: the pointer itself, the
/// stack protector's canary and the rest of musl's `struct pthread`. Thread-local variables lie below it.
pub const THREAD_BLOCK_BYTES: u64 = 256;

/// The exchange space of one thread on one edge: the most that its calls can carry at once.
pub const EXCHANGE_SLOT_BYTES: u64 = 64 << 20;

/// One buffer of the packet pool: a virtio-net header and an Ethernet frame.
pub const PACKET_BYTES: usize = 2048;

/// Buffers in the packet pool.
pub const PACKET_COUNT: usize = 512;

/// A buffer for a frame of up to 64 KiB, which the device cuts up or has joined. It is an odd number
/// of cache-line pairs, so that the buffers' headers do not compete for one set.
pub const LARGE_PACKET_BYTES: usize = 513 * 128;

/// The large buffers that follow the others, in a pool that has any.
pub const LARGE_PACKETS: Range<usize> = PACKET_COUNT..PACKET_COUNT + 128;

/// Where a buffer lies, if a pool of `pool_bytes` has it.
#[inline]
pub fn packet_place(index: usize, pool_bytes: u64) -> Option<Range<usize>> {
    let (start, bytes) = match index.checked_sub(PACKET_COUNT) {
        None => (index * PACKET_BYTES, PACKET_BYTES),
        Some(_) if index >= LARGE_PACKETS.end => return None,
        Some(large) => (SMALL_POOL_BYTES + large * LARGE_PACKET_BYTES, LARGE_PACKET_BYTES),
    };
    (start + bytes <= pool_bytes as usize).then_some(start..start + bytes)
}

/// The size of a pool without large buffers, and with them.
pub const SMALL_POOL_BYTES: usize = PACKET_COUNT * PACKET_BYTES;
pub const LARGE_POOL_BYTES: usize =
    SMALL_POOL_BYTES + (LARGE_PACKETS.end - LARGE_PACKETS.start) * LARGE_PACKET_BYTES;

/// Buffers that one device queue holds at most.
pub const QUEUE_DEPTH: usize = 256;
