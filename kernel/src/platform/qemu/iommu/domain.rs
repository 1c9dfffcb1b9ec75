//! The pages that one device may reach: second-level tables of three levels (VT-d, section 9.8).

use alloc::vec;
use alloc::vec::Vec;

use super::UNIT;
use crate::platform::qemu::dma::DmaPage;

/// QEMU records no fault on a page that it has cached with fewer rights, so each has both.
const READ_WRITE: u64 = 0b11;
const FRAME: u64 = 0x000f_ffff_ffff_f000;

const ADDRESS_BITS: u32 = 39;
const ENTRIES: u64 = 512;

pub struct Domain {
    /// The root is first.
    tables: Vec<DmaPage>,
}

impl Domain {
    /// An empty domain for a function of the first bus. `None` if the image has no IOMMU.
    pub fn new(source: u8) -> Option<Self> {
        let (unit, root) = (UNIT.get()?, DmaPage::new());
        unit.attach(source, root.physical(0));
        Some(Self { tables: vec![root] })
    }

    /// Lets the device read and write a frame, for good.
    pub fn admit(&mut self, frame: u64) {
        assert!(frame >> ADDRESS_BITS == 0, "a frame lies beyond the IOMMU's tables");
        let offset = |shift: u32| ((frame >> shift) % ENTRIES) as usize * size_of::<u64>();
        let last = [30, 21].into_iter().fold(0, |table, shift| self.below(table, offset(shift)));
        self.tables[last].write(offset(12), frame | READ_WRITE);
    }

    /// The table that an entry leads to, which is made if there is none.
    fn below(&mut self, table: usize, offset: usize) -> usize {
        let entry: u64 = self.tables[table].read(offset);
        let is_named = |it: &DmaPage| entry != 0 && it.physical(0) == entry & FRAME;
        self.tables.iter().position(is_named).unwrap_or_else(|| {
            let new = DmaPage::new();
            self.tables[table].write(offset, new.physical(0) | READ_WRITE);
            self.tables.push(new);
            self.tables.len() - 1
        })
    }
}
