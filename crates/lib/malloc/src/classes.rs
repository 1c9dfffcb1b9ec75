//! The sizes of the blocks that slabs hold.

/// Four to each doubling from 128 bytes. Past 8 KiB, the largest of which 7 to 2 fit in a slab.
#[rustfmt::skip]
pub const BLOCK_BYTES: [u16; COUNT] = [
    16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128,
    160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 896, 1024,
    1280, 1536, 1792, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192,
    9360, 10912, 13104, 16384, 21840, 32768,
];
pub const COUNT: usize = 45;
pub const MAX_BLOCK_BYTES: usize = BLOCK_BYTES[COUNT - 1] as usize;
pub const MAX_SMALL_BYTES: usize = 1024;

/// Every class is a multiple of this.
pub const STEP_BYTES: usize = 8;
/// Only the classes that are multiples of this are used.
pub const ALIGN_BYTES: usize = if cfg!(feature = "packed") { STEP_BYTES } else { 16 };

/// The class for each number of steps.
static SMALL: [u8; MAX_SMALL_BYTES / STEP_BYTES + 1] = {
    let (mut table, mut steps, mut class) = ([0; _], 0, 0);
    while steps * STEP_BYTES <= MAX_SMALL_BYTES {
        while (BLOCK_BYTES[class] as usize) < (steps * STEP_BYTES).next_multiple_of(ALIGN_BYTES) {
            class += 1;
        }
        table[steps] = class as u8;
        steps += 1;
    }
    table
};

#[inline]
pub fn of_small(bytes: usize) -> Option<usize> {
    (bytes <= MAX_SMALL_BYTES).then(|| SMALL[bytes.div_ceil(STEP_BYTES)].into())
}

/// [`COUNT`] if no class is large enough.
pub fn of(bytes: usize) -> usize {
    of_small(bytes).unwrap_or_else(|| BLOCK_BYTES.partition_point(|&it| usize::from(it) < bytes))
}
