//! The virtual MMU of a nested monitor. The `monitor` crate documents each operation.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::numbered;

/// The addresses that outer code's own tables govern. The rest of each root is the monitor's.
pub const OUTER_SPACE: Range<u64> = 0x6000_0000_0000..0x7000_0000_0000;

/// How many pages outer code may hold, and how many entries of its tables may be present.
pub const MAX_PAGES: usize = 16_384;
pub const MAX_ENTRIES: usize = 65_536;
pub const MAX_BATCH: usize = 512;

numbered! {
    pub enum Operation {
        Allocate,
        Free,
        Kind,
        DeclareTable,
        RemoveTable,
        WriteEntries,
        LoadCr0,
        LoadCr3,
        LoadCr4,
        LoadMsr,
    }
}

numbered! {
    /// The type of a physical page, which decides how outer code may map it.
    pub enum PageKind {
        /// The caller's, to map as it likes but never to run.
        Data,
        /// The caller's tables, from the last level to the root. They can be mapped only to be read.
        Table1,
        Table2,
        Table3,
        Table4,
        /// None of the rest can be mapped at all.
        MonitorCode,
        MonitorData,
        /// Of the compartments in ring 0, and of the gates.
        OuterCode,
        UserCode,
        /// A compartment's constants or statics.
        LinkedData,
        /// What the monitor hands out itself, its own tables included, and another caller's pages.
        Managed,
    }
}

/// Bits of a page-table entry (Intel SDM volume 3A, section 4.5).
pub mod entry {
    pub const PRESENT: u64 = 1 << 0;
    pub const WRITABLE: u64 = 1 << 1;
    pub const USER: u64 = 1 << 2;
    pub const ACCESSED: u64 = 1 << 5;
    pub const DIRTY: u64 = 1 << 6;
    pub const NO_EXECUTE: u64 = 1 << 63;
    pub const FRAME: u64 = 0x000f_ffff_ffff_f000;
    pub const KEY_SHIFT: u32 = 59;
}

/// The MSRs that can be loaded (Intel SDM volume 4, table 2-2).
pub mod msr {
    pub const EFER: u32 = 0xc000_0080;
    pub const KERNEL_GS_BASE: u32 = 0xc000_0102;
}

/// A value for one entry of the table in the frame at `table`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Update {
    pub table: u64,
    pub index: u64,
    pub value: u64,
}
