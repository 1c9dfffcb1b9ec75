//! The page cache: constant copies of files, which private mappings share until they write.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use monitor::object::{MAX_OBJECT_BYTES, MAX_OBJECTS, Object};
use vfs::{Identity, Metadata};

use super::code::Rewritten;
use super::{buffer, is_zero, steps, views, whole_pages};
use crate::errno::{ENOMEM, Result, require, require_headroom};
use crate::file::Node;
use crate::global::Global;

/// A file is loaded in whole multiples of this, so that small windows on it share an object.
const GRAIN_BYTES: u64 = 1 << 20;

/// How many copies that nothing maps are kept at most. One can have three objects.
const MAX_IDLE: usize = MAX_OBJECTS / 8;

/// They take at most one part in this many of memory, and leave as much free: an application's
/// page faults take memory without asking here.
const SHARE_OF_MEMORY: u64 = 4;

/// By file, and then by order of loading.
static CACHE: Global<BTreeMap<(Identity, u64), Rc<Pages>>> = Global::new(BTreeMap::new());

/// Counts uses.
static CLOCK: Global<u64> = Global::new(0);

/// What tells that a file is the same as before, and has not been changed by the host.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    device: u32,
    inode: u64,
    size_bytes: u64,
    modified_ns: i64,
    changed_ns: i64,
}

/// A part of a file as it once was. Past the end of the file it is zero.
pub struct Pages {
    pub object: Object,
    pub offsets: Range<u64>,
    /// Each executable part that has been asked for.
    pub(super) code: RefCell<Vec<Rewritten>>,
    version: Version,
    is_current: Cell<bool>,
    used_at: Cell<u64>,
}

impl Pages {
    /// Whether it has all these bytes, and the guest has not changed the file since.
    pub(super) fn serves(&self, offsets: &Range<u64>) -> bool {
        self.is_current.get()
            && self.offsets.start <= offsets.start
            && offsets.end <= self.offsets.end
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.version.size_bytes
    }

    fn memory_bytes(&self) -> u64 {
        let own = self.offsets.end.min(self.file_bytes()).saturating_sub(self.offsets.start);
        own + self.code.borrow().iter().map(Rewritten::memory_bytes).sum::<u64>()
    }
}

/// A copy that has the whole pages at `offsets` of a file, which `metadata` describes as it is now.
/// The caller has had shared mappings written back.
pub fn get(node: &Node, metadata: &Metadata, offsets: Range<u64>) -> Result<Rc<Pages>> {
    let &Metadata { device, inode, size_bytes, modified_ns, changed_ns, .. } = metadata;
    let version = Version { device, inode, size_bytes, modified_ns, changed_ns };
    let now = CLOCK.with(|clock| core::mem::replace(clock, *clock + 1));
    let fits = |pages: &Pages| pages.version == version && pages.serves(&offsets);
    let known = CACHE.with(|cache| {
        cache.extract_if(keys_of(node.identity), |_, it| it.version != version).for_each(expire);
        cache.range(keys_of(node.identity)).map(|(_, it)| it).find(|it| fits(it)).cloned()
    });
    let pages = match known {
        Some(pages) => pages,
        None => {
            require_headroom()?;
            // A file in a host folder gets a new identity once it has been out of use for a while.
            let renamed = CACHE.with(|cache| cache.extract_if(.., |_, it| fits(it)).next());
            let pages = renamed.map_or_else(|| load(node, version, &offsets), |(_, it)| Ok(it))?;
            CACHE.with(|cache| cache.insert((node.identity, now), pages.clone()));
            pages
        }
    };
    pages.used_at.set(now);
    Ok(pages)
}

fn keys_of(identity: Identity) -> Range<(Identity, u64)> {
    (identity, 0)..(identity, u64::MAX)
}

fn expire<Key>((_, pages): (Key, Rc<Pages>)) {
    pages.is_current.set(false);
}

/// For a caller that has changed a file. What maps it already keeps the old contents.
#[inline]
pub fn forget(identity: Identity) {
    CACHE.with(|cache| {
        if !cache.is_empty() {
            cache.extract_if(keys_of(identity), |_, _| true).for_each(expire);
        }
    });
}

fn load(node: &Node, version: Version, wanted: &Range<u64>) -> Result<Rc<Pages>> {
    let rounded_end = wanted.end.saturating_add(GRAIN_BYTES - 1) & !(GRAIN_BYTES - 1);
    let end = rounded_end.min(whole_pages(version.size_bytes)?).max(wanted.end);
    let offsets = wanted.start & !(GRAIN_BYTES - 1)..end;
    require(offsets.end - offsets.start <= MAX_OBJECT_BYTES, ENOMEM)?;
    let filled = offsets.start..end.min(version.size_bytes).max(offsets.start);
    make_room(filled.end - filled.start)?;
    let object = new_object(offsets.end - offsets.start)?;
    let mut room = buffer(&filled)?;
    for (offset, bytes) in steps(filled) {
        let stored = views::read(node.file, offset, &mut room[..bytes])?;
        if !is_zero(stored) {
            object.write(offset - offsets.start, stored)?;
        }
    }
    object.freeze()?;
    let (code, is_current, used_at) = (RefCell::default(), Cell::new(true), Cell::new(0));
    Ok(Rc::new(Pages { object, offsets, code, version, is_current, used_at }))
}

fn is_idle(pages: &Rc<Pages>) -> bool {
    Rc::strong_count(pages) == 1
}

/// Drops the copy that nothing maps and that was used longest ago, if there is one.
fn evict_oldest() -> bool {
    CACHE.with(|cache| {
        let idle = cache.iter().filter(|(_, pages)| is_idle(pages));
        let oldest = idle.min_by_key(|(_, pages)| pages.used_at.get()).map(|(key, _)| *key);
        oldest.and_then(|key| cache.remove(&key)).is_some()
    })
}

/// Evicts until `bytes` more fit comfortably. Fails if they do not fit at all.
pub(super) fn make_room(bytes: u64) -> Result<()> {
    loop {
        let memory = monitor::memory()?;
        let share_bytes = memory.total_bytes / SHARE_OF_MEMORY;
        let (count, idle_bytes) = CACHE.with(|cache| {
            let idle = cache.values().filter(|pages| is_idle(pages));
            idle.fold((0, 0), |(count, sum), pages| (count + 1, sum + pages.memory_bytes()))
        });
        let is_roomy = count < MAX_IDLE
            && idle_bytes <= share_bytes
            && bytes.saturating_add(share_bytes) <= memory.free_bytes;
        if is_roomy || !evict_oldest() {
            return require(bytes <= memory.free_bytes, ENOMEM);
        }
    }
}

/// Makes a call to the monitor, evicting for as long as it lacks memory or objects.
pub(super) fn making_room<T>(
    call: impl Fn() -> core::result::Result<T, monitor::Error>,
) -> Result<T> {
    loop {
        match call() {
            Err(monitor::Error::OutOfMemory) if evict_oldest() => {}
            result => return Ok(result?),
        }
    }
}

pub(super) fn new_object(bytes: u64) -> Result<Object> {
    making_room(|| Object::new(bytes))
}
