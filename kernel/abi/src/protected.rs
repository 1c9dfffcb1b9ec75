//! Write-protected regions and the event log: their calls, their tables and their records.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::numbered;
use crate::plan::{Span, Table};

/// The most that one write changes. The monitor copies it before any policy sees it.
pub const MAX_WRITE_BYTES: usize = 4096;
/// The most regions that one compartment has allocated at once.
pub const MAX_ALLOCATED: usize = 256;
/// The most that a compartment declares, and the most that it allocates from.
pub const MAX_DECLARED_BYTES: u64 = 4 << 20;
pub const MAX_POOL_BYTES: u64 = 4 << 20;
/// An allocated region starts on a multiple of this.
pub const ALIGN_BYTES: u64 = 16;
pub const MAX_POLICY_NAME_BYTES: usize = 32;

/// As the offset of a write: the end of what an append-only region holds.
pub const TAIL: u64 = u64::MAX;

numbered! {
    /// The first word of [`crate::call::Call::Region`].
    pub enum Operation {
        /// Takes a [`Shape`] and room for the region's address. Returns its descriptor.
        Allocate,
        Free,
        /// Takes a descriptor, an offset, and the bytes' address and count. Returns the offset.
        Write,
        /// Made by a gate's shim, as the callee. Takes an index in [`Tables::gates`].
        LogCrossing,
        /// Made by the supervisor. Takes a process, the call's number and its six arguments' address.
        LogSystemCall,
        /// Made by the supervisor. Takes a process, the call's number and its result.
        LogResult,
    }
}

numbered! {
    pub enum PolicyKind {
        Any,
        WriteOnce,
        AppendOnly,
        WriteLogged,
        /// One of [`Area::policies`].
        Own,
    }
}

/// What a region is to be.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Shape {
    pub bytes: u64,
    /// A [`PolicyKind`].
    pub policy: u64,
    /// For [`PolicyKind::Own`], padded with NULs.
    pub policy_name: [u8; MAX_POLICY_NAME_BYTES],
}

/// A static region. It lies among its owner's constants, and its address is its descriptor.
#[repr(C)]
pub struct Declaration {
    pub start: *const u8,
    pub shape: Shape,
    pub name: Table<u8>,
}

/// At the symbol `caisson.protected`.
#[repr(C)]
pub struct Tables {
    pub areas: Table<Area>,
    /// The event log's memory. Empty unless the profile has `event-log`.
    pub log: Span,
    pub gates: Table<LoggedGate>,
}

/// One compartment's protected memory: its declared regions, and then its pool.
#[repr(C)]
pub struct Area {
    pub owner: u64,
    pub span: Span,
    pub pool: Span,
    /// Where its [`Declaration`]s are.
    pub declarations: Span,
    pub policies: Table<OwnPolicy>,
}

#[repr(C)]
pub struct OwnPolicy {
    pub name: Table<u8>,
    /// Takes the region as it is, the offset, and the bytes that are to go there.
    pub allows: unsafe extern "C" fn(*const u8, usize, usize, *const u8, usize) -> bool,
}

/// One gate, as one compartment calls it.
#[repr(C)]
pub struct LoggedGate {
    /// `CALLER GATE`.
    pub label: Table<u8>,
    pub callee: u64,
    /// Its tag in [`crate::plan::Plan::crossings`]. Zero unless it is a switched-stack gate.
    pub tag: u64,
}

/// The log's entries, as records of the [report](crate::boot::report).
///
/// The value of an [`ENTRY`](record::ENTRY) is words with a space between them: its number, the
/// monotonic time in nanoseconds, the thread, the compartment that made it, and then one of these.
pub mod record {
    pub const ENTRY: &str = "event";
    /// Written as a run ends, if any entries were dropped because the host had not asked for them.
    pub const DROPPED: &str = "events-dropped";

    /// Then the caller, the gate, and whether the caller's frame shows the call: `1`, `0` or `-`.
    pub const CROSSING: &str = "crossing";
    /// Then the process, the call's number, and its arguments in hexadecimal.
    pub const SYSTEM_CALL: &str = "system-call";
    /// Then the process, the call's number and its result.
    pub const RESULT: &str = "result";
    /// Then the region, the offset, and the bytes in hexadecimal.
    pub const WRITE: &str = "write";
    /// Then the region and its size.
    pub const ALLOCATE: &str = "allocate";
    /// Then the region.
    pub const FREE: &str = "free";
}
