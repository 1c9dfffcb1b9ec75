//! What the compilers' checks, their runtime and the monitor agree on.

use core::ops::Range;

use crate::layout::{APP_SPACE, ARENA_END, IMAGE_BASE};
use crate::numbered;
use crate::plan::Span;

numbered! {
    /// The check that found a bug.
    pub enum Finding {
        Asan = 1,
        Ubsan,
        Cfi,
        StackProtector,
    }
}

impl Finding {
    /// Its spelling in a profile, and in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Asan => "asan",
            Self::Ubsan => "ubsan",
            Self::Cfi => "cfi",
            Self::StackProtector => "stack-protector",
        }
    }
}

numbered! {
    /// The use of memory that a check stopped. Zero stands for a finding that is not about one.
    pub enum Attempt {
        Read = 1,
        Write,
    }
}

/// The memory that one byte of shadow describes. The byte is 0 if all of it may be used, 1 to 7 if
/// that many of its first bytes may, and otherwise one of [`poison`].
pub const GRANULE_BYTES: u64 = 8;

/// Why a granule may not be used. The compilers write the values for the stack.
pub mod poison {
    pub const STACK_LEFT: u8 = 0xf1;
    pub const STACK_MIDDLE: u8 = 0xf2;
    pub const STACK_RIGHT: u8 = 0xf3;
    pub const STACK_RETURNED: u8 = 0xf5;
    pub const STACK_OUT_OF_SCOPE: u8 = 0xf8;
    pub const ALLOCA_LEFT: u8 = 0xca;
    pub const ALLOCA_RIGHT: u8 = 0xcb;
    pub const BY_PROGRAM: u8 = 0xf7;
    pub const GLOBAL: u8 = 0xf9;
    pub const HEAP: u8 = 0xfa;
    /// The granule just before a live block.
    pub const HEAP_HEADER: u8 = 0xfb;
    pub const FREED_HEADER: u8 = 0xfc;
    pub const FREED: u8 = 0xfd;
}

/// A shadow of every address that an image uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Shadow {
    pub offset: u64,
}

impl Shadow {
    pub const OF_COMPONENTS: Self = Self { offset: 0x1000_0000_0000 };
    /// A C program has its own, since `posix` works on its memory and must not be led to report by it.
    pub const OF_C_PROGRAM: Self = Self { offset: Self::OF_COMPONENTS.of(ARENA_END) };
    pub const BOTH: Range<u64> = Self::OF_COMPONENTS.offset..Self::OF_C_PROGRAM.of(ARENA_END);

    /// The address of the byte that describes `address`.
    pub const fn of(self, address: u64) -> u64 {
        (address / GRANULE_BYTES).wrapping_add(self.offset)
    }

    /// The first address that a byte of either shadow describes, if `address` is such a byte.
    pub fn described_by(address: u64) -> Option<u64> {
        let within = || (address - Self::BOTH.start) * GRANULE_BYTES % ARENA_END;
        Self::BOTH.contains(&address).then(within)
    }
}

const _: () = assert!(APP_SPACE.end <= Shadow::BOTH.start && Shadow::BOTH.end <= IMAGE_BASE);

/// What the monitor keeps up for a hardened compartment.
#[repr(C)]
pub struct Hardened {
    pub compartment: u64,
    /// The key of its private memory.
    pub key: u64,
    /// Its offset is zero without `asan`.
    pub shadow: Shadow,
    pub constants: Span,
    /// A run of [`Global`].
    pub globals: Span,
    /// With `safestack`, the index in [`crate::plan::Plan::stacks`] of the stacks for variables
    /// whose address is taken. Otherwise [`crate::plan::NONE`].
    pub unsafe_stacks: u64,
}

/// A static with a redzone after it: LLVM's `__asan_global`.
#[repr(C)]
pub struct Global {
    pub address: u64,
    pub bytes: u64,
    pub bytes_with_redzone: u64,
    _names_and_flags: [u64; 5],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_of_either_shadow_leads_back_to_its_granule() {
        for shadow in [Shadow::OF_COMPONENTS, Shadow::OF_C_PROGRAM] {
            for address in [0, APP_SPACE.start, IMAGE_BASE + 8, ARENA_END - 8] {
                assert_eq!(Shadow::described_by(shadow.of(address + 7)), Some(address));
            }
        }
        assert_eq!(Shadow::described_by(IMAGE_BASE), None);
    }
}
