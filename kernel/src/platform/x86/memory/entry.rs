//! One page-table entry (Intel SDM volume 3A, section 4.5), and what the monitor keeps in it.
//!
//! The tables are the only record of the address space. An entry is one of:
//!
//! | Kind | Levels | Holds |
//! | --- | --- | --- |
//! | Unmapped | Any | Zero |
//! | Lazy | Any | The rights of every page under it, none of which has a frame yet |
//! | View | Any | Lazy, and the object whose pages will back it |
//! | Backed | The last | Rights and a frame. It is present unless the rights are none |
//! | On loan | The last | Rights and a frame that it does not own. It is not `is_mapped` |
//! | Table | Above the last | The next table |
//!
//! A backed entry is one of its frame's owners. If there may be others, it is marked either to be
//! copied when it is written, or as shared with them.

use abi::call::Protection;
use abi::layout::{MAX_OBJECT_BYTES, PAGE_BYTES};
use abi::plan::MONITOR_KEY;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::traps::Access;

const NESTED: bool = cfg!(feature = "nested");

const PRESENT: u64 = Flags::PRESENT.bits();
const WRITABLE: u64 = Flags::WRITABLE.bits();
const USER: u64 = Flags::USER_ACCESSIBLE.bits();
const NO_EXECUTE: u64 = Flags::NO_EXECUTE.bits();
const UNCACHED: u64 = Flags::NO_CACHE.bits() | Flags::WRITE_THROUGH.bits();
/// Set from the start, which saves the CPU from writing them.
const TOUCHED: u64 = Flags::ACCESSED.bits() | Flags::DIRTY.bits();

// The CPU ignores these.
const MAPPED: u64 = Flags::BIT_9.bits();
const READABLE: u64 = Flags::BIT_10.bits();
const BACKED: u64 = Flags::BIT_11.bits();
/// The right to write. [`WRITABLE`] follows it once the entry has a frame that need not be copied.
const MAY_WRITE: u64 = Flags::BIT_56.bits();
const COPY: u64 = Flags::BIT_57.bits();
const SHARED: u64 = Flags::BIT_58.bits();
/// On a table.
const PINNED: u64 = Flags::BIT_52.bits();

// A view holds the distance from its address to its offset in the object. That is the same for a
// whole mapping, so a view splits and folds like any lazy entry.
const DISTANCE: u64 = MAX_OBJECT_BYTES - PAGE_BYTES;
const OBJECT_SHIFT: u32 = MAX_OBJECT_BYTES.ilog2();
const OBJECT: u64 = (u16::MAX as u64) << OBJECT_SHIFT;
const _: () = assert!(MAX_OBJECT_BYTES.is_power_of_two() && OBJECT < MAY_WRITE);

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
        // Keys govern only user pages, and ring 0 can run only the others.
        let keyed = key != MONITOR_KEY || NESTED && !protection.contains(Protection::EXECUTE);
        Self(
            MAPPED
                | bit(!protection.is_empty(), READABLE)
                | bit(protection.contains(Protection::WRITE), MAY_WRITE)
                | bit(!protection.contains(Protection::EXECUTE), NO_EXECUTE)
                | bit(keyed, USER | (key << KEY_SHIFT & KEY)),
        )
    }

    /// A lazy entry for the monitor's own data.
    pub fn monitor_data() -> Self {
        Self::lazy(Protection::READ | Protection::WRITE, MONITOR_KEY)
    }

    /// This lazy entry as a view of an object, whose `offset` appears at `address`.
    pub fn viewing(self, object: u16, offset: u64, address: u64, shared: bool) -> Self {
        let source = u64::from(object) << OBJECT_SHIFT | offset.wrapping_sub(address) & DISTANCE;
        Self(self.0 | source | if shared { SHARED } else { COPY })
    }

    /// The object that a view shows.
    pub fn object(self) -> Option<u16> {
        (self.0 & BACKED == 0 && self.0 & (COPY | SHARED) != 0)
            .then_some((self.0 >> OBJECT_SHIFT) as u16)
    }

    /// The offset in its object that a view shows at `page`.
    pub fn offset_at(self, page: u64) -> u64 {
        page.wrapping_add(self.0 & DISTANCE) & DISTANCE
    }

    /// This table, never to be freed.
    pub fn pinned(self) -> Self {
        Self(self.0 | PINNED)
    }

    /// This table, with no page under it executable.
    pub fn never_executed(self) -> Self {
        Self(self.0 | NO_EXECUTE)
    }

    pub fn is_pinned(self) -> bool {
        self.0 & PINNED != 0
    }

    pub fn table(frame: u64) -> Self {
        Self(frame | TABLE_FLAGS)
    }

    /// The root's entry for itself, through which ring 0 alone sees the tables as data.
    pub fn recursive(root: u64) -> Self {
        Self(root | NO_EXECUTE | if NESTED { BOOT_FLAGS & !WRITABLE } else { BOOT_FLAGS })
    }

    #[cfg_attr(feature = "xen", expect(dead_code, reason = "a domain has no device registers"))]
    pub fn uncached(self) -> Self {
        Self(self.0 | UNCACHED)
    }

    /// This lazy entry with a frame.
    pub fn backed_by(self, frame: u64) -> Self {
        let present = if self.0 & READABLE == 0 { 0 } else { PRESENT };
        // A nested monitor writes its own pages with write protection off.
        let open =
            self.0 & (MAY_WRITE | COPY) == MAY_WRITE && !(NESTED && self.key() == MONITOR_KEY);
        let writable = if open { WRITABLE } else { 0 };
        Self(self.0 & !(DISTANCE | OBJECT) | frame | BACKED | TOUCHED | present | writable)
    }

    /// This backed entry, once its frame has another owner.
    pub fn with_other_owners(self) -> Self {
        if self.is_shared() { self } else { Self(self.0 & !WRITABLE | COPY) }
    }

    pub fn copies_on_write(self) -> bool {
        self.0 & COPY != 0
    }

    pub fn is_shared(self) -> bool {
        self.0 & SHARED != 0
    }

    /// This lazy entry's rights to a frame that it does not own, and so can never free.
    pub fn on_loan(self, frame: u64) -> Self {
        Self(self.backed_by(frame).0 & !(MAPPED | BACKED))
    }

    /// The lazy entry with the same rights, for pages of zeros.
    pub fn without_frame(self) -> Self {
        Self(self.0 & !(FRAME | OBJECT | COPY | SHARED | BACKED | TOUCHED | PRESENT | WRITABLE))
    }

    /// This entry's frame or object, if it has one, with the rights of a lazy entry.
    pub fn with_rights(self, rights: Self) -> Self {
        let lazy = Self(rights.0 | self.0 & (DISTANCE | OBJECT | COPY | SHARED));
        self.frame().map_or(lazy, |frame| lazy.backed_by(frame))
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
                Access::Write => self.0 & MAY_WRITE != 0,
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
        self.0 & USER != 0 && pkru >> (2 * self.key()) & disabling_bits != 0
    }

    pub fn key(self) -> u64 {
        (self.0 & KEY) >> KEY_SHIFT
    }

    #[cfg(feature = "nested")]
    pub fn flags(self) -> Flags {
        Flags::from_bits_retain(self.0)
    }

    /// This lazy entry as one that all of ring 0 can use, under any keys.
    #[cfg(feature = "nested")]
    pub fn for_ring_0(self) -> Self {
        Self(self.0 & !(USER | KEY))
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
    fn no_change_of_rights_lets_the_cpu_write_a_frame_that_has_other_owners() {
        let (constant, data) = (Entry::lazy(Protection::READ, 3), Entry::lazy(DATA, 3));
        let forked = [constant, data].map(|rights| rights.backed_by(0x5000).with_other_owners());
        let frozen = [constant, data].map(|it| it.viewing(7, 0, 0x1000, false).backed_by(0x5000));
        for page in forked.into_iter().chain(frozen) {
            let closed = page.with_rights(Entry::lazy(Protection::empty(), 3));
            for opened in [page, closed].map(|page| page.with_rights(data)) {
                assert_eq!((opened.bits() & WRITABLE, opened.frame()), (0, Some(0x5000)));
                assert!(opened.allows(Access::Write, true) && opened.copies_on_write());
                assert_eq!(opened.without_frame(), data);
            }
        }
        let shared = data.viewing(7, 0, 0x1000, true).backed_by(0x5000).with_other_owners();
        assert!(shared.bits() & data.backed_by(0x5000).bits() & WRITABLE != 0);
    }

    #[test]
    fn a_view_finds_its_offset_from_any_of_its_pages() {
        let last = MAX_OBJECT_BYTES - 0x3000;
        for (object, offset, address) in [(0, 0, 0x3ff_0000_0000), (u16::MAX, last, 0x1_0000)] {
            let view = Entry::lazy(DATA, 15).viewing(object, offset, address, true);
            let view = view.with_rights(Entry::lazy(Protection::READ, 15));
            assert!(view.is_lazy() && !view.is_present() && !view.allows(Access::Write, true));
            assert_eq!(view.object(), Some(object));
            assert_eq!(view.offset_at(address + 0x2000), offset + 0x2000);
            let page = view.backed_by(0x5000);
            assert_eq!((page.object(), page.frame()), (None, Some(0x5000)));
        }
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
    #[cfg(not(feature = "nested"))]
    fn the_monitor_s_pages_are_ring_0_s_under_any_keys() {
        let page = Entry::monitor_data();
        assert!(page.allows(Access::Write, false) && !page.allows(Access::Read, true));
        assert!(!page.key_forbids(Access::Write, u32::MAX.into()));
    }
}
