//! One page-table entry (Intel SDM volume 3A, section 4.5), and what the monitor keeps in it.
//!
//! The tables are the only record of the address space. An entry is one of:
//!
//! | Kind | Levels | Holds |
//! | --- | --- | --- |
//! | Unmapped | Any | Zero |
//! | Lazy | Any | The rights of every page under it, none of which has a frame yet |
//! | Backed | The last | Rights and a frame. It is present unless the rights are none |
//! | On loan | The last | Rights and a frame that is shared with another VM. It is not `is_mapped` |
//! | Table | Above the last | The next table |

use abi::call::Protection;
use abi::plan::MONITOR_KEY;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::traps::Access;

const PRESENT: u64 = Flags::PRESENT.bits();
const WRITABLE: u64 = Flags::WRITABLE.bits();
const USER: u64 = Flags::USER_ACCESSIBLE.bits();
const NO_EXECUTE: u64 = Flags::NO_EXECUTE.bits();
const UNCACHED: u64 = Flags::NO_CACHE.bits() | Flags::WRITE_THROUGH.bits();
/// Set from the start, which saves the CPU from writing them.
const TOUCHED: u64 = Flags::ACCESSED.bits() | Flags::DIRTY.bits();

// The CPU ignores these three.
const MAPPED: u64 = Flags::BIT_9.bits();
const READABLE: u64 = Flags::BIT_10.bits();
const BACKED: u64 = Flags::BIT_11.bits();

const FRAME: u64 = 0x000f_ffff_ffff_f000;
const KEY_SHIFT: u32 = 59;
const KEY: u64 = 0xf << KEY_SHIFT;

/// A table leaves every restriction to the entries under it.
pub const TABLE_FLAGS: u64 = PRESENT | WRITABLE | USER | TOUCHED;
/// Open to ring 0 for every use, and not [`Entry::is_mapped`].
pub const BOOT_FLAGS: u64 = PRESENT | WRITABLE | TOUCHED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Entry(u64);

impl Entry {
    pub const UNMAPPED: Self = Self(0);

    pub fn lazy(protection: Protection, key: u64) -> Self {
        let bit = |condition: bool, bit: u64| if condition { bit } else { 0 };
        Self(
            MAPPED
                | bit(!protection.is_empty(), READABLE)
                | bit(protection.contains(Protection::WRITE), WRITABLE)
                | bit(!protection.contains(Protection::EXECUTE), NO_EXECUTE)
                | bit(key != MONITOR_KEY, USER | (key << KEY_SHIFT & KEY)),
        )
    }

    /// A lazy entry for the monitor's own data.
    pub fn monitor_data() -> Self {
        Self::lazy(Protection::READ | Protection::WRITE, MONITOR_KEY)
    }

    pub fn table(frame: u64) -> Self {
        Self(frame | TABLE_FLAGS)
    }

    /// The root's entry for itself, through which ring 0 alone sees the tables as data.
    pub fn recursive(root: u64) -> Self {
        Self(root | BOOT_FLAGS | NO_EXECUTE)
    }

    #[cfg_attr(feature = "xen", expect(dead_code, reason = "a domain has no device registers"))]
    pub fn uncached(self) -> Self {
        Self(self.0 | UNCACHED)
    }

    /// This lazy entry with a frame.
    pub fn backed_by(self, frame: u64) -> Self {
        let present = if self.0 & READABLE == 0 { 0 } else { PRESENT };
        Self(self.0 | frame | BACKED | TOUCHED | present)
    }

    /// This lazy entry's rights to a frame that it does not own, and so can never free.
    #[cfg_attr(feature = "xen", expect(dead_code, reason = "links there take their frames back"))]
    pub fn on_loan(self, frame: u64) -> Self {
        Self(self.backed_by(frame).0 & !(MAPPED | BACKED))
    }

    /// The lazy entry with the same rights.
    pub fn without_frame(self) -> Self {
        Self(self.0 & !(FRAME | BACKED | TOUCHED | PRESENT))
    }

    /// This entry's frame, if it has one, with the rights of a lazy entry.
    pub fn with_rights(self, rights: Self) -> Self {
        self.frame().map_or(rights, |frame| rights.backed_by(frame))
    }

    pub fn frame(self) -> Option<u64> {
        (self.0 & BACKED != 0).then_some(self.address())
    }

    /// The frame or table that the entry points to.
    pub fn address(self) -> u64 {
        self.0 & FRAME
    }

    /// Above the last level, this means that the entry is a table.
    pub fn is_present(self) -> bool {
        self.0 & PRESENT != 0
    }

    pub fn is_mapped(self) -> bool {
        self.0 & MAPPED != 0
    }

    pub fn is_lazy(self) -> bool {
        self.0 & (MAPPED | BACKED) == MAPPED
    }

    /// Whether the rights allow an access, keys aside.
    pub fn allows(self, access: Access, from_ring_3: bool) -> bool {
        let is_user = self.0 & USER != 0;
        self.0 & READABLE != 0
            && (is_user || !from_ring_3)
            && match access {
                Access::Read => true,
                Access::Write => self.0 & WRITABLE != 0,
                Access::Execute => self.0 & NO_EXECUTE == 0 && is_user == from_ring_3,
            }
    }

    /// Whether `pkru` forbids an access (Intel SDM volume 3A, section 4.6.2).
    pub fn key_forbids(self, access: Access, pkru: u64) -> bool {
        let disabling_bits = match access {
            Access::Read => 0b01,
            Access::Write => 0b11,
            Access::Execute => 0,
        };
        self.0 & USER != 0 && pkru >> (2 * ((self.0 & KEY) >> KEY_SHIFT)) & disabling_bits != 0
    }

    pub fn bits(self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Protection = Protection::READ.union(Protection::WRITE);

    #[test]
    fn a_page_with_no_rights_keeps_its_frame() {
        let page = Entry::lazy(DATA, 3).backed_by(0x5000);
        let closed = page.with_rights(Entry::lazy(Protection::empty(), 3));
        assert!(page.is_present() && !closed.is_present() && !closed.is_lazy());
        assert!(!closed.allows(Access::Read, true));
        assert_eq!(closed.with_rights(Entry::lazy(DATA, 3)), page);
        assert_eq!(page.without_frame(), Entry::lazy(DATA, 3));
    }

    #[test]
    fn keys_govern_data_and_not_fetches() {
        let page = Entry::lazy(DATA, 15);
        let (no_access, no_write) = (0b01 << 30, 0b10 << 30);
        assert!(page.key_forbids(Access::Read, no_access));
        assert!(page.key_forbids(Access::Write, no_write));
        assert!(!page.key_forbids(Access::Read, no_write));
        assert!(!page.key_forbids(Access::Execute, no_access));
        assert!(!page.key_forbids(Access::Write, 0x3fff_ffff));
    }

    #[test]
    fn the_monitor_s_pages_are_ring_0_s_under_any_keys() {
        let page = Entry::monitor_data();
        assert!(page.allows(Access::Write, false) && !page.allows(Access::Read, true));
        assert!(!page.key_forbids(Access::Write, u32::MAX.into()));
    }
}
