//! What a run of pages shows, and what may be done to it.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use bitflags::bitflags;
use monitor::app::Protection;
use monitor::object::{MAX_OBJECT_BYTES, Object};

use super::cache::{self, Pages};
use super::code::Code;
use super::views::Mapping;
use super::{READ_WRITE, whole_pages};
use crate::errno::{ENOMEM, Result, require, require_headroom};
use crate::file::OpenFile;

pub const ANONYMOUS: Area = Area::anonymous(READ_WRITE);

/// Pages that belong to no file, and that every process which maps them shares.
pub struct SharedMemory {
    /// It has room for any size, so that `mremap` can grow a mapping.
    pub object: Object,
    pub bytes: u64,
    label: Vec<u8>,
}

impl SharedMemory {
    /// `label` names it in `/proc/PID/maps`.
    pub fn new(bytes: u64, label: &[u8]) -> Result<Rc<Self>> {
        require(whole_pages(bytes)? <= MAX_OBJECT_BYTES, ENOMEM)?;
        require_headroom()?;
        Ok(Rc::new(Self {
            object: cache::new_object(MAX_OBJECT_BYTES)?,
            bytes,
            label: label.into(),
        }))
    }
}

#[derive(Clone)]
pub enum Backing {
    Anonymous,
    Shared(Rc<SharedMemory>),
    /// A private copy of part of a file, in the form that `code` has if there is one.
    File {
        file: Rc<OpenFile>,
        pages: Rc<Pages>,
        code: Option<Rc<Code>>,
    },
    SharedFile(Rc<Mapping>),
    /// What rewritten code jumps to. It has that code's offsets.
    Stubs(Rc<Code>),
    /// The linked program, which the plan lays out.
    Image,
}

impl PartialEq for Backing {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Anonymous, Self::Anonymous) | (Self::Image, Self::Image) => true,
            (Self::Shared(one), Self::Shared(other)) => Rc::ptr_eq(one, other),
            (Self::SharedFile(one), Self::SharedFile(other)) => Rc::ptr_eq(one, other),
            (Self::Stubs(one), Self::Stubs(other)) => Rc::ptr_eq(one, other),
            (Self::File { file, pages, code }, Self::File { file: a, pages: b, code: c }) => {
                Rc::ptr_eq(file, a)
                    && Rc::ptr_eq(pages, b)
                    && code.as_ref().map(Rc::as_ptr) == c.as_ref().map(Rc::as_ptr)
            }
            _ => false,
        }
    }
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Traits: u8 {
        /// `MADV_DONTFORK`.
        const NOT_FORKED = 1 << 0;
        /// `MADV_WIPEONFORK`.
        const WIPED_ON_FORK = 1 << 1;
        /// `mlock`.
        const LOCKED = 1 << 2;
        /// Shared pages that were mapped without the right to write them.
        const NEVER_WRITABLE = 1 << 3;
        /// A private copy of a file that is or has been writable.
        const MAY_DIFFER = 1 << 4;
        /// A private copy of a file that its process may read no more of.
        const SEALED = 1 << 5;
    }
}

#[derive(Clone, PartialEq)]
pub struct Area {
    pub protection: Protection,
    pub traits: Traits,
    pub backing: Backing,
    /// Where offset 0 of the backing would be, modulo 2^64, so that the parts of a mapping are equal.
    pub origin: u64,
}

impl Area {
    pub const fn anonymous(protection: Protection) -> Self {
        Self { protection, traits: Traits::empty(), backing: Backing::Anonymous, origin: 0 }
    }

    /// An area that shows `backing` from `offset` on at `address`.
    pub fn showing(backing: Backing, offset: u64, address: u64, protection: Protection) -> Self {
        let origin = address.wrapping_sub(offset);
        let mut area = Self { protection, traits: Traits::empty(), backing, origin };
        area.set_protection(protection);
        area
    }

    pub fn set_protection(&mut self, protection: Protection) {
        self.protection = protection;
        if protection.contains(Protection::WRITE) && matches!(self.backing, Backing::File { .. }) {
            self.traits |= Traits::MAY_DIFFER;
        }
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.origin)
    }

    pub fn offsets_of(&self, range: &Range<u64>) -> Range<u64> {
        let start = self.offset_of(range.start);
        start..start.saturating_add(range.end - range.start)
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.backing, Backing::Anonymous)
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.backing, Backing::Shared(_) | Backing::SharedFile(_))
    }

    pub fn file(&self) -> Option<&Rc<OpenFile>> {
        match &self.backing {
            // A sandbox leaves a dead one in the place of a file that is out of view.
            Backing::File { file, .. } => file.object.node().and(Some(file)),
            Backing::SharedFile(mapping) => Some(&mapping.file),
            _ => None,
        }
    }

    /// Its name, if it is of no file and has one.
    pub fn label(&self) -> &[u8] {
        match &self.backing {
            Backing::Shared(memory) => &memory.label,
            Backing::Stubs(_) => b"[stubs]",
            _ => b"",
        }
    }

    /// The object that has the page at `address`, and the page's offset there.
    pub fn source(&self, address: u64) -> Option<(&Object, u64)> {
        let offset = self.offset_of(address);
        match &self.backing {
            Backing::Anonymous | Backing::Image => None,
            Backing::Shared(memory) => Some((&memory.object, offset)),
            Backing::SharedFile(mapping) => Some((mapping.object(), offset)),
            Backing::File { code: Some(code), .. } => {
                Some((&code.patched, offset - code.offsets.start))
            }
            Backing::File { pages, .. } => Some((&pages.object, offset - pages.offsets.start)),
            Backing::Stubs(code) => Some((code.stubs.as_ref()?, offset - code.offsets.start)),
        }
    }

    /// Whether its pages may have `protection`. Shared ones never run, since a store from elsewhere
    /// would change code that has been checked.
    pub fn allows(&self, protection: Protection) -> bool {
        !(self.is_shared() && protection.contains(Protection::EXECUTE)
            || self.traits.contains(Traits::NEVER_WRITABLE)
                && protection.contains(Protection::WRITE))
    }
}
