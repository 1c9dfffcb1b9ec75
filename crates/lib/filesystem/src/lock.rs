//! Advisory locks on files.

use core::ops::Range;

use gates::Cross;

/// The end of a lock that covers a file however much it grows.
pub const LOCK_END: u64 = crate::MAX_FILE_BYTES + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum LockKind {
    /// Setting it gives up whatever was held.
    Unlocked,
    Shared,
    Exclusive,
}

/// A lock on the bytes from `start` up to `end`, which is greater and at most [`LOCK_END`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Lock {
    pub kind: LockKind,
    pub start: u64,
    pub end: u64,
}

impl Lock {
    pub const fn whole(kind: LockKind) -> Self {
        Self { kind, start: 0, end: LOCK_END }
    }

    pub fn over(self, Range { start, end }: Range<u64>) -> Self {
        Self { start, end, ..self }
    }

    pub fn is_valid(self) -> bool {
        self.start < self.end && self.end <= LOCK_END
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether two owners cannot hold these at once.
    pub fn excludes(self, other: Self) -> bool {
        let kinds = [self.kind, other.kind];
        self.overlaps(other)
            && kinds.contains(&LockKind::Exclusive)
            && !kinds.contains(&LockKind::Unlocked)
    }
}

/// Linux has two families of lock, and neither sees the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum LockFamily {
    /// `fcntl`'s, on ranges of bytes.
    Record,
    /// `flock`'s, on the whole file.
    Whole,
}
