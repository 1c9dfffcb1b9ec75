//! Memory objects, each of which is a file in the host's memory.

use core::ops::Range;

use abi::call::Error;
use abi::layout::MAX_OBJECTS;
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::{
    __NR_close, __NR_fallocate, __NR_fstat, __NR_ftruncate, __NR_lseek, __NR_memfd_create,
    __NR_pread64, __NR_pwrite64, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, stat,
};
use spin::Mutex;

use super::host;

/// The calls that this module makes beyond those of any image.
pub const CALLS: [u32; 7] = [
    __NR_lseek,
    __NR_pwrite64,
    __NR_memfd_create,
    __NR_ftruncate,
    __NR_fallocate,
    __NR_fstat,
    __NR_close,
];

const SECTOR_BYTES: u64 = 512;

/// Shared objects change unseen, and are measured in turn, since there may be thousands.
const MEASURED_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
struct File {
    fd: u32,
    /// Whether it may have grown or shrunk since it was measured, and whether it always may.
    changed: bool,
    shared: bool,
    taken_bytes: u64,
}

struct Files {
    by_number: [Option<File>; MAX_OBJECTS],
    /// Above every number that has been used.
    end: usize,
    /// The first of those that were last measured.
    turn: usize,
}

static FILES: Mutex<Files> = Mutex::new(Files { by_number: [None; MAX_OBJECTS], end: 0, turn: 0 });

fn descriptor(object: usize, note: impl FnOnce(&mut File)) -> u64 {
    let mut files = FILES.lock();
    let file = files.by_number[object].as_mut().expect("the core has checked the number");
    note(file);
    file.fd.into()
}

/// For a mapping.
pub fn descriptor_to_map(object: usize, shared: bool) -> u64 {
    descriptor(object, |file| file.shared |= shared)
}

pub fn create(object: usize, bytes: u64) -> Result<(), Error> {
    // SAFETY: the first call reads a C string, and the others take no memory.
    let fd = unsafe {
        let fd = host::call(__NR_memfd_create, [c"caisson".as_ptr() as u64, 0]);
        let fd = fd.or(Err(Error::OutOfMemory))?;
        if host::call(__NR_ftruncate, [fd, bytes]).is_err() {
            let _ = host::call(__NR_close, [fd]);
            return Err(Error::OutOfMemory);
        }
        fd as u32
    };
    let mut files = FILES.lock();
    files.by_number[object] = Some(File { fd, changed: false, shared: false, taken_bytes: 0 });
    files.end = files.end.max(object + 1);
    Ok(())
}

/// # Safety
///
/// The buffer must be valid for the call.
pub unsafe fn transfer(number: u32, fd: u64, offset: u64, buffer: Range<u64>) -> Result<(), Error> {
    let mut next = buffer.start;
    while next < buffer.end {
        let offset = offset + (next - buffer.start);
        // SAFETY: the caller vouches for the buffer.
        next += match unsafe { host::call(number, [fd, next, buffer.end - next, offset]) } {
            Ok(bytes @ 1..) => bytes,
            Err(EFAULT) => return Err(Error::Denied),
            _ => return Err(Error::OutOfMemory),
        };
    }
    Ok(())
}

pub fn read(object: usize, offset: u64, room: &mut [u8]) -> Result<(), Error> {
    let Range { start, end } = room.as_mut_ptr_range();
    // SAFETY: the call writes at most the slice.
    unsafe { transfer(__NR_pread64, descriptor(object, |_| ()), offset, start as u64..end as u64) }
}

pub fn write(object: usize, offset: u64, data: &[u8]) -> Result<(), Error> {
    let Range { start, end } = data.as_ptr_range();
    let fd = descriptor(object, |file| file.changed = true);
    // SAFETY: the call reads at most the slice.
    unsafe { transfer(__NR_pwrite64, fd, offset, start as u64..end as u64) }
}

pub fn discard(object: usize, offsets: Range<u64>) -> Result<(), Error> {
    let (fd, mode) =
        (descriptor(object, |it| it.changed = true), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    let arguments = [fd, mode.into(), offsets.start, offsets.end - offsets.start];
    // SAFETY: the call takes no memory, and the monitor holds no reference into an object.
    unsafe { host::call(__NR_fallocate, arguments) }.map(drop).or(Err(Error::Invalid))
}

pub fn release(object: usize) {
    if let Some(file) = FILES.lock().by_number[object].take() {
        // SAFETY: the call takes no memory.
        let _ = unsafe { host::call(__NR_close, [file.fd.into()]) };
    }
}

/// The memory of the objects that have not been released.
pub fn taken_bytes() -> u64 {
    let Files { by_number, end, turn } = &mut *FILES.lock();
    *turn = if *turn + MEASURED_AT_ONCE < *end { *turn + MEASURED_AT_ONCE } else { 0 };
    let has_turn = *turn..*turn + MEASURED_AT_ONCE;
    let measure = |(number, file): (usize, &mut Option<File>)| {
        let file = file.as_mut()?;
        if core::mem::take(&mut file.changed) || file.shared && has_turn.contains(&number) {
            // SAFETY: the structure is integers, and the call writes one.
            file.taken_bytes = unsafe {
                let mut status: stat = core::mem::zeroed();
                let _ = host::call(__NR_fstat, [file.fd.into(), &raw mut status as u64]);
                status.st_blocks as u64 * SECTOR_BYTES
            };
        }
        Some(file.taken_bytes)
    };
    by_number[..*end].iter_mut().enumerate().filter_map(measure).sum()
}
