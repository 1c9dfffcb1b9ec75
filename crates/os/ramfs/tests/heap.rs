//! Runs the gates on a heap that counts its bytes and can be made to fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use filesystem::{Error, Node};
use gates::Source;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    /// How many more allocations succeed.
    static REMAINING: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Metered;

// SAFETY: every block comes from `System` and goes back to it, with the same layout.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(remaining) = REMAINING.get().checked_sub(1) else { return std::ptr::null_mut() };
        REMAINING.set(remaining);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size().cast_signed());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size().cast_signed());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: Metered = Metered;

const NAMES: std::ops::Range<u8> = b'A'..b'Y';

fn fill(root: Node) -> Result<(), Error> {
    ramfs::create_directory(root, b"directory", 0o755)?;
    ramfs::create_symlink(root, b"symlink", b"target")?;
    let file = ramfs::create_file(root, b"file", 0o644)?;
    ramfs::release(file)?;
    ramfs::allocate(file, 0, 100_000, true)?;
    ramfs::write(file, 1 << 40, Source::new(b"far"))?;
    ramfs::truncate(file, 5000)?;
    NAMES.into_iter().try_for_each(|name| ramfs::link(root, &[name], file))?;
    ramfs::rename(root, b"file", root, b"moved")
}

fn clear(root: Node) {
    let remove = |name: &[u8]| {
        assert!(matches!(ramfs::remove(root, name), Ok(()) | Err(Error::NotFound)));
    };
    [&b"directory"[..], b"symlink", b"file", b"moved"].into_iter().for_each(remove);
    NAMES.for_each(|name| remove(&[name]));
}

#[test]
fn any_allocation_may_fail_and_deleting_frees_everything() {
    let root = ramfs::root(0).unwrap();
    // The table of inodes keeps its size, so let it reach that first.
    fill(root).unwrap();
    clear(root);
    let (start_bytes, start) = (LIVE_BYTES.get(), ramfs::statistics());
    for allowed in 0.. {
        REMAINING.set(allowed);
        let outcome = fill(root);
        let full_bytes = LIVE_BYTES.get();
        clear(root);
        REMAINING.set(usize::MAX);
        assert_eq!(ramfs::statistics(), start);
        if outcome.is_ok() {
            assert!(allowed > 50 && full_bytes > start_bytes + 8192);
            assert_eq!(LIVE_BYTES.get(), start_bytes);
            break;
        }
        assert_eq!(outcome, Err(Error::NoSpace));
    }
}
