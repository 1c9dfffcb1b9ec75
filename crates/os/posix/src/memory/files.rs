//! Mapping files.

use alloc::rc::Rc;
use core::ops::Range;

use monitor::app::Protection;

use super::cache::{self, Pages};
use super::views::{self, Mapping};
use super::{AddressSpace, Area, Backing, Traits};
use crate::errno::{EACCES, ENODEV, Result, require};
use crate::file::{Node, OpenFile};

impl AddressSpace {
    pub fn map_shared_file(
        &mut self,
        range: Range<u64>,
        protection: Protection,
        file: Rc<OpenFile>,
        offset: u64,
    ) -> Result<()> {
        let can_write = file.require_writable().is_ok();
        require(can_write || !protection.contains(Protection::WRITE), EACCES)?;
        let backing = Backing::SharedFile(Mapping::new(file)?);
        let mut area = Area::showing(backing, offset, range.start, protection);
        area.traits.set(Traits::NEVER_WRITABLE, !can_write);
        self.map(range, area, true)
    }

    /// Maps a private copy of a file. For a thread of this space.
    pub fn map_file(
        &mut self,
        range: Range<u64>,
        protection: Protection,
        file: Rc<OpenFile>,
        offset: u64,
    ) -> Result<()> {
        let pages =
            self.pages_of(&file, offset..offset + (range.end - range.start), range.start)?;
        self.map_pages(range, protection, (file, pages), offset)
    }

    /// The cache's copy of a part of a file that is to be mapped at `address`.
    pub(super) fn pages_of(
        &self,
        file: &Rc<OpenFile>,
        offsets: Range<u64>,
        address: u64,
    ) -> Result<Rc<Pages>> {
        let node = file.downcast::<Node>().ok_or(ENODEV)?;
        views::write_back(node, offsets.clone())?;
        // A dynamic linker maps a library's whole span, and then each part over that.
        if let Some((_, below)) = self.areas.at(address)
            && let Backing::File { file: same, pages, .. } = &below.backing
            && Rc::ptr_eq(file, same)
            && pages.serves(&offsets)
        {
            return Ok(pages.clone());
        }
        cache::get(node, &vfs::stat(node.file)?, offsets)
    }

    /// Like [`Self::map_file`], with a copy that has the range.
    pub fn map_pages(
        &mut self,
        range: Range<u64>,
        protection: Protection,
        (file, pages): (Rc<OpenFile>, Rc<Pages>),
        offset: u64,
    ) -> Result<()> {
        let backing = Backing::File { file, pages, code: None };
        let area = Area::showing(backing, offset, range.start, protection);
        if protection == Protection::READ | Protection::EXECUTE {
            return self.map_code(range, area);
        }
        self.map_unless_there(range, area)
    }

    /// Spares the monitor a call where the same constant pages are mapped already.
    pub(super) fn map_unless_there(&mut self, range: Range<u64>, area: Area) -> Result<()> {
        if !area.traits.contains(Traits::MAY_DIFFER)
            && self.areas.all(range.clone(), |it| *it == area)
        {
            return Ok(());
        }
        self.map(range, area, true)
    }

    /// Gives files what has been stored in `range`. With `lasting`, also waits for their storage. One
    /// failure does not keep the rest from being written.
    pub fn write_back(&self, range: Range<u64>, lasting: bool) -> Result<()> {
        let results = self.areas.within(range).map(|(part, area)| match &area.backing {
            Backing::SharedFile(mapping) => mapping.sync(area.offsets_of(&part), lasting),
            _ => Ok(()),
        });
        results.reduce(Result::and).unwrap_or(Ok(()))
    }
}
