//! Code from files, rewritten once for all processes, and the stubs that it then jumps to.

use alloc::rc::Rc;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use abi::plan::{Exports, NONE};
use monitor::app::Protection;
use monitor::object::Object;

use super::{AddressSpace, Area, Backing, Pointer, page_range, whole_pages};
use crate::errno::{EACCES, EIO, Result};
use crate::file::Node;

/// How far above its code the stubs are.
pub const STUB_DISTANCE_BYTES: u64 = 1 << 30;

/// How many different parts of one copy of a file are rewritten. Any more run as they are.
const MAX_PARTS: usize = 16;

/// A part of a file with the rewriter's patches.
pub struct Code {
    pub offsets: Range<u64>,
    pub patched: Object,
    pub stubs: Option<Object>,
    /// In whole pages.
    pub stub_bytes: u64,
}

/// What the rewriter made of a part of a file: nothing, if it needs no patch.
pub struct Rewritten {
    offsets: Range<u64>,
    code: Option<Rc<Code>>,
}

impl Rewritten {
    pub fn memory_bytes(&self) -> u64 {
        self.code.as_ref().map_or(0, |code| self.offsets.end - self.offsets.start + code.stub_bytes)
    }
}

/// What the application offers to loaded programs, in an image that loads them.
pub fn exports() -> Option<Exports> {
    let address = monitor::plan()?.app.exports;
    // SAFETY: the plan says that they are there, in the application's constants, which `posix` reads.
    (address != NONE).then(|| unsafe { (address as *const Exports).read() })
}

pub fn allows_writable_code() -> bool {
    monitor::plan().is_some_and(|plan| plan.app.writable_code != 0)
}

/// Refuses memory that is writable and executable at once, unless the profile allows it.
pub fn require_not_writable_code(protection: Protection) -> Result<()> {
    static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    if !protection.contains(Protection::WRITE | Protection::EXECUTE) || allows_writable_code() {
        return Ok(());
    }
    // Once in a run: many programs only probe for it, and then do without.
    if !HAS_EXPLAINED.swap(true, Relaxed) {
        monitor::log(format_args!(
            "refused memory that is both writable and executable; if the program cannot do \
             without, set `insecure-writable-code`"
        ));
    }
    Err(EACCES)
}

impl AddressSpace {
    /// Maps an executable part of a file, rewritten if the place for its stubs is free.
    pub(super) fn map_code(&mut self, range: Range<u64>, plain: Area) -> Result<()> {
        let Backing::File { file, pages, .. } = &plain.backing else { return Err(EIO) };
        let Some(code) = self.rewritten(&range, &plain)? else {
            return self.map(range, plain, true);
        };
        let backing =
            Backing::File { file: file.clone(), pages: pages.clone(), code: Some(code.clone()) };
        // This takes away the stubs of any code that it replaces, so it comes first.
        self.map(range.clone(), Area { backing, ..plain.clone() }, true)?;
        if code.stubs.is_none() {
            return Ok(());
        }
        if let Ok(stubs) = page_range(range.start + STUB_DISTANCE_BYTES, code.stub_bytes)
            && self.areas.is_free(stubs.clone())
        {
            let offset = code.offsets.start;
            let area = Area::showing(Backing::Stubs(code), offset, stubs.start, plain.protection);
            if self.map(stubs, area, true).is_ok() {
                return Ok(());
            }
        }
        self.map(range.clone(), plain, true).or_else(|error| self.unmap(range).and(Err(error)))
    }

    /// The patched form of what `plain` would show in `range`, which this may use to read it.
    fn rewritten(&mut self, range: &Range<u64>, plain: &Area) -> Result<Option<Rc<Code>>> {
        let Backing::File { file, pages, .. } = &plain.backing else { return Err(EIO) };
        let offsets = plain.offsets_of(range);
        let mut parts = pages.code.borrow_mut();
        if let Some(known) = parts.iter().find(|it| it.offsets == offsets) {
            return Ok(known.code.clone());
        }
        let Some(exports) = exports() else { return Ok(None) };
        if parts.len() >= MAX_PARTS || offsets.start >= pages.file_bytes() {
            return Ok(None);
        }
        parts.try_reserve(1)?;
        drop(parts);
        self.map_unless_there(
            range.clone(),
            Area { protection: Protection::READ, ..plain.clone() },
        )?;
        let filled_bytes = offsets.end.min(whole_pages(pages.file_bytes())?) - offsets.start;
        let original = self.bytes(Pointer::new(range.start), filled_bytes as usize)?;
        // Without the memory for a second copy, the first still runs.
        let Ok(code) = patch(file.downcast().ok_or(EIO)?, &offsets, original, &exports) else {
            return Ok(None);
        };
        pages.code.borrow_mut().push(Rewritten { offsets, code: code.clone() });
        Ok(code)
    }

    /// Unmaps the stubs of any code whose last pages are in `range`, which is about to go.
    pub(super) fn remove_stubs_of(&mut self, range: &Range<u64>) {
        let has_code = |area: &Area| matches!(area.backing, Backing::File { code: Some(_), .. });
        let mut rest = range.clone();
        loop {
            let next = self.areas.within(rest.clone()).find(|(_, area)| has_code(area));
            let Some((part, area)) = next.map(|(part, area)| (part, area.clone())) else { return };
            rest.start = part.end;
            let Backing::File { code: Some(code), .. } = &area.backing else { continue };
            let start = area.origin.wrapping_add(code.offsets.start);
            let end = start + (code.offsets.end - code.offsets.start);
            let mut others =
                self.areas.within(start..range.start).chain(self.areas.within(range.end..end));
            if others.any(|(_, it)| it.origin == area.origin && it.backing == area.backing) {
                continue;
            }
            drop(others);
            let mut stubs =
                start + STUB_DISTANCE_BYTES..start + STUB_DISTANCE_BYTES + code.stub_bytes;
            while let Some((part, it)) = self.areas.take_next(&mut stubs) {
                // Within `range` the monitor has already replaced them.
                if it.backing == Backing::Stubs(code.clone())
                    && super::common(&part, range).is_empty()
                    && self.space.unmap(part.start, part.end - part.start).is_ok()
                {
                    self.edit().set(part, None);
                }
            }
        }
    }
}

#[cfg(not(feature = "loader"))]
fn patch(_: &Node, _: &Range<u64>, _: &[u8], _: &Exports) -> Result<Option<Rc<Code>>> {
    Ok(None)
}

/// Runs the rewriter on `original`, which is as much of `offsets` as the file has.
#[cfg(feature = "loader")]
fn patch(
    node: &Node,
    offsets: &Range<u64>,
    original: &[u8],
    exports: &Exports,
) -> Result<Option<Rc<Code>>> {
    use super::{buffer, cache, steps, views};

    /// What the decoder's tables take, which it allocates without asking.
    const DECODER_BYTES: usize = 2 << 20;
    const _: () = assert!(STUB_DISTANCE_BYTES == rewriter::STUB_DISTANCE_BYTES);

    struct Reader(vfs::File);

    impl rewriter::File for Reader {
        fn read_at(&self, offset: u64, room: &mut [u8]) -> bool {
            let wanted_bytes = room.len();
            views::read(self.0, offset, room).is_ok_and(|stored| stored.len() == wanted_bytes)
        }
    }

    let mut probe = alloc::vec::Vec::<u8>::new();
    probe.try_reserve_exact(DECODER_BYTES)?;
    drop(core::hint::black_box(probe));
    let rewrite = rewriter::rewrite(&Reader(node.file), offsets.start, original, exports);
    if rewrite.patches.is_empty() {
        return Ok(None);
    }
    cache::make_room((original.len() + rewrite.stubs.len()) as u64)?;
    let patched = cache::new_object(offsets.end - offsets.start)?;
    let whole = 0..original.len() as u64;
    let mut room = buffer(&whole)?;
    for (offset, bytes) in steps(whole) {
        let (start, step) = (offset as usize, &mut room[..bytes]);
        step.copy_from_slice(&original[start..][..bytes]);
        for patch in &rewrite.patches {
            let end = (patch.offset + patch.bytes().len()).min(start + bytes);
            for index in patch.offset.max(start)..end {
                step[index - start] = patch.bytes()[index - patch.offset];
            }
        }
        patched.write(offset, step)?;
    }
    patched.freeze()?;
    let stub_bytes = whole_pages(rewrite.stubs.len() as u64)?;
    let stubs = (stub_bytes > 0).then(|| cache::new_object(stub_bytes)).transpose()?;
    if let Some(stubs) = &stubs {
        stubs.write(0, &rewrite.stubs)?;
        stubs.freeze()?;
    }
    Ok(Some(Rc::new(Code { offsets: offsets.clone(), patched, stubs, stub_bytes })))
}
