//! The archive of embedded folders, as the build writes it and `vfs` reads it.
//!
//! It is a [`Header`], a table of [`Entry`]s, and then the bytes of names, files and link targets.
//! The table starts with the root of each mount. A directory's children are adjacent, sorted by
//! name, and come after it.

#![no_std]

use core::ops::Range;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Names the format and its version.
pub const MAGIC: [u8; 16] = *b"caisson embed 1\n";

/// The symbol at the start of the archive, among the statics of the compartment that holds `vfs`.
pub const SYMBOL: &str = "caisson.embedded";

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 16],
    /// Of the whole archive.
    pub bytes: U32,
    pub mounts: U32,
    pub entries: U32,
}

/// Part of the archive's bytes, or of its table.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    pub start: U32,
    pub length: U32,
}

impl Span {
    pub fn range(self) -> Range<usize> {
        let start = self.start.get() as usize;
        start..start + self.length.get() as usize
    }
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    /// A root's is its path in the guest.
    pub name: Span,
    /// A file's bytes, a link's target, or a directory's children in the table.
    pub content: Span,
    /// A root is its own parent.
    pub parent: U32,
    pub links: U32,
    pub mode: U16,
    pub kind: u8,
    /// For a root: 1 if the guest may change its copy.
    pub writable: u8,
}

impl Entry {
    pub const FILE: u8 = 0;
    pub const DIRECTORY: u8 = 1;
    pub const SYMLINK: u8 = 2;
}

/// The default has no mounts.
#[derive(Clone, Copy, Default)]
pub struct Archive<'a> {
    mounts: usize,
    entries: &'a [Entry],
    bytes: &'a [u8],
}

impl<'a> Archive<'a> {
    pub fn parse(archive: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(archive).ok()?;
        let count = header.entries.get() as usize;
        let (entries, bytes) = <[Entry]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let mounts = header.mounts.get() as usize;
        (header.magic == MAGIC && mounts <= count).then_some(Self { mounts, entries, bytes })
    }

    /// The root of each mount, which are the first entries.
    pub fn roots(&self) -> &'a [Entry] {
        &self.entries[..self.mounts]
    }

    pub fn entries(&self) -> &'a [Entry] {
        self.entries
    }

    /// Empty if the span is not in the archive.
    pub fn bytes(&self, span: Span) -> &'a [u8] {
        self.bytes.get(span.range()).unwrap_or_default()
    }

    /// The index of the first child, and all of them. Only a directory has any.
    pub fn children(&self, entry: &Entry) -> (usize, &'a [Entry]) {
        let range = entry.content.range();
        let children = self.entries.get(range.clone()).filter(|_| entry.kind == Entry::DIRECTORY);
        (range.start, children.unwrap_or_default())
    }

    /// The index of the child with this name.
    pub fn child(&self, directory: &Entry, name: &[u8]) -> Option<usize> {
        let (first, children) = self.children(directory);
        Some(first + children.binary_search_by(|child| self.bytes(child.name).cmp(name)).ok()?)
    }
}

/// The archive in the image. Only the compartment that holds `vfs` can link to it.
#[cfg(caisson)]
pub fn linked() -> Option<Archive<'static>> {
    unsafe extern "C" {
        #[link_name = "caisson.embedded"]
        safe static HEADER: Header;
    }
    // The compiler must not take the archive to end where its header does.
    let start = core::hint::black_box((&raw const HEADER).cast::<u8>());
    // SAFETY: the build puts an archive of the size that its header gives at this symbol, and
    // nothing writes to it.
    Archive::parse(unsafe { core::slice::from_raw_parts(start, HEADER.bytes.get() as usize) })
}

/// A host test has no image, and so no embedded mounts.
#[cfg(not(caisson))]
pub fn linked() -> Option<Archive<'static>> {
    Some(Archive::default())
}
