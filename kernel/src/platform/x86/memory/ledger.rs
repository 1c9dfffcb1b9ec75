//! Which objects exist, and what keeps each alive.
//!
//! An object outlasts its handle, and so the core's number for it, while an entry is a view of it.
//! So it has a number of its own here, which is what a view holds.

/// As many as a view can tell apart.
pub const MAX_RECORDS: usize = 1 << u16::BITS;

/// Zeros are a record.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// The top of its tree of frames, or zero, and how many levels that has.
    pub root: u64,
    pub levels: u32,
    /// One for the handle, and one for each page under a view.
    holds: u64,
    /// In the list that it is on, if it has no holds.
    next: Link,
}

/// A record's index plus one, or zero.
type Link = u32;

pub struct Ledger<'a> {
    records: &'a mut [Record],
    /// How many of them have ever been used. The rest have not been touched.
    used: usize,
    free: Link,
    /// Those with no holds left, whose frames are yet to be freed.
    unused: Link,
}

impl<'a> Ledger<'a> {
    pub const fn empty() -> Self {
        Self::new(&mut [])
    }

    pub const fn new(records: &'a mut [Record]) -> Self {
        Self { records, used: 0, free: 0, unused: 0 }
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    /// The record that [`Self::add`] would be the first to touch, if it would.
    pub fn next_untouched(&self) -> Option<*const Record> {
        self.records.get(self.used).filter(|_| self.free == 0).map(core::ptr::from_ref)
    }

    /// A new object, with one hold.
    pub fn add(&mut self, levels: u32) -> Option<u16> {
        let index = match self.free.checked_sub(1) {
            Some(index) => {
                self.free = self.records[index as usize].next;
                index as usize
            }
            None if self.used == self.records.len() => return None,
            None => {
                self.used += 1;
                self.used - 1
            }
        };
        self.records[index] = Record { root: 0, levels, holds: 1, next: 0 };
        Some(index as u16)
    }

    pub fn record(&mut self, object: u16) -> &mut Record {
        &mut self.records[usize::from(object)]
    }

    pub fn hold(&mut self, object: u16, count: u64) {
        self.record(object).holds += count;
    }

    pub fn let_go(&mut self, object: u16, count: u64) {
        let record = &mut self.records[usize::from(object)];
        record.holds -= count;
        if record.holds == 0 {
            record.next = core::mem::replace(&mut self.unused, Link::from(object) + 1);
        }
    }

    /// Removes an object that nothing holds. Its frames are the caller's to free.
    pub fn take_unused(&mut self) -> Option<Record> {
        let link = self.unused;
        let record = &mut self.records[link.checked_sub(1)? as usize];
        self.unused = core::mem::replace(&mut record.next, self.free);
        self.free = link;
        Some(*record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_ends_with_its_last_hold_and_its_record_is_used_again() {
        let mut records = [Record::default(); 2];
        let mut ledger = Ledger::new(&mut records);
        let [viewed, other] = [1, 2].map(|levels| ledger.add(levels).unwrap());
        assert_eq!((ledger.next_untouched(), ledger.add(3)), (None, None));

        ledger.hold(viewed, 512);
        ledger.let_go(viewed, 1);
        ledger.let_go(viewed, 511);
        assert!(ledger.take_unused().is_none());
        ledger.let_go(viewed, 1);
        ledger.let_go(other, 1);
        assert!(core::iter::from_fn(|| ledger.take_unused()).map(|it| it.levels).eq([2, 1]));
        assert_eq!([3, 3, 3].map(|levels| ledger.add(levels)), [Some(viewed), Some(other), None]);
    }
}
