//! Host folders, as descriptors that lead only downwards.
//!
//! A name is one component and never `..`, and no symbolic link is followed, so whatever is found
//! from a folder's root is beneath it. What is found is only marked, with `O_PATH`. It is opened or
//! changed through its link in `/proc`, which leads to that very file whatever its name is by then.

use alloc::vec::Vec;
use core::fmt::Write;

use abi::boot::{FIRST_FOLDER_FD, RULESET_FD};
use abi::call::Error;
use abi::folder::{HOST_ERROR, Operation, Request, SET_ID_BITS};
use linux_raw_sys::errno::{EACCES, EBADF, EINVAL, ENOMEM, EPERM, EROFS};
use linux_raw_sys::general::{
    __NR_chmod, __NR_close, __NR_fallocate, __NR_fchownat, __NR_fcntl, __NR_flock, __NR_fstat,
    __NR_fstatfs, __NR_fsync, __NR_ftruncate, __NR_getdents64, __NR_landlock_restrict_self,
    __NR_linkat, __NR_lseek, __NR_mkdirat, __NR_openat, __NR_pread64, __NR_pwrite64,
    __NR_readlinkat, __NR_renameat, __NR_symlinkat, __NR_unlinkat, __NR_utimensat, AT_EMPTY_PATH,
    AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, F_OFD_GETLK, F_OFD_SETLK, FALLOC_FL_KEEP_SIZE,
    LOCK_NB, NAME_MAX, O_ACCMODE, O_APPEND, O_CREAT, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, S_IFDIR,
    S_IFMT, S_IFREG, SEEK_SET, flock, stat, statfs,
};
use spin::Mutex;
use zerocopy::IntoBytes;

use super::host;

/// The calls that this module makes once compartments run, but for `fcntl` and
/// [`CALLS_WITH_MODES`].
pub const CALLS: [u32; 18] = [
    __NR_pwrite64,
    __NR_fstat,
    __NR_close,
    __NR_fsync,
    __NR_unlinkat,
    __NR_flock,
    __NR_lseek,
    __NR_getdents64,
    __NR_ftruncate,
    __NR_fallocate,
    __NR_fstatfs,
    __NR_readlinkat,
    __NR_mkdirat,
    __NR_symlinkat,
    __NR_linkat,
    __NR_renameat,
    __NR_fchownat,
    __NR_utimensat,
];

/// All that `fcntl` may do. With `F_SETFL`, this process could make another VM's doorbell block.
pub const FCNTL_COMMANDS: [u32; 2] = [F_OFD_SETLK, F_OFD_GETLK];

/// The calls that could make a set-id file, and which of its arguments is each one's mode.
pub const CALLS_WITH_MODES: [(u32, usize); 2] = [(__NR_openat, 3), (__NR_chmod, 1)];

#[derive(Clone, Copy)]
struct Handle {
    writable: bool,
    is_root: bool,
}

/// Indexed by descriptor. The monitor's other descriptors are not here.
struct Handles(Vec<Option<Handle>>);

static HANDLES: Mutex<Handles> = Mutex::new(Handles(Vec::new()));

/// Takes the folders, and has the host put every other file out of this process's reach for good.
/// Returns whether there are any.
pub fn confine() -> bool {
    let mut handles = HANDLES.lock();
    for (fd, writable) in (FIRST_FOLDER_FD as u64..).zip(crate::folders::writable()) {
        host::require("a folder", handles.add(fd, Handle { writable, is_root: true }));
    }
    if !handles.0.is_empty() {
        // SAFETY: the call takes no memory.
        let confined = unsafe { host::call(__NR_landlock_restrict_self, [RULESET_FD as u64]) };
        host::require("Landlock", confined);
    }
    !handles.0.is_empty()
}

pub fn serve(
    operation: Operation,
    request: &Request,
    input: &[u8],
    output: &mut [u8],
) -> Result<u64, Error> {
    let mut handles = HANDLES.lock();
    match operation {
        Operation::Exchange => Err(Error::Absent),
        Operation::Root => {
            let fd = request.handle.saturating_add(FIRST_FOLDER_FD as u64);
            handles.get(fd).is_ok_and(|handle| handle.is_root).then_some(fd).ok_or(Error::Absent)
        }
        _ => {
            let result = handles.perform(operation, request, input, output);
            Ok(result.unwrap_or_else(|errno| HOST_ERROR | u64::from(errno)))
        }
    }
}

impl Handles {
    fn get(&self, fd: u64) -> Result<Handle, u32> {
        self.0.get(fd as usize).copied().flatten().ok_or(EBADF)
    }

    fn writable(&self, fd: u64) -> Result<u64, u32> {
        self.get(fd)?.writable.then_some(fd).ok_or(EROFS)
    }

    fn add(&mut self, fd: u64, handle: Handle) -> Result<u64, u32> {
        let length = self.0.len().max(fd as usize + 1);
        if self.0.try_reserve(length - self.0.len()).is_err() {
            // SAFETY: the call takes no memory.
            return unsafe { host::call(__NR_close, [fd]) }.and(Err(ENOMEM));
        }
        self.0.resize(length, None);
        self.0[fd as usize] = Some(handle);
        Ok(fd)
    }

    fn perform(
        &mut self,
        operation: Operation,
        &Request { handle: fd, values, .. }: &Request,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<u64, u32> {
        let handle = self.get(fd)?;
        let derived = Handle { is_root: false, ..handle };
        let [a, b, c, _] = values;
        if writes(operation, a) {
            self.writable(fd)?;
        }
        let (room, room_bytes) = (output.as_mut_ptr() as u64, output.len() as u64);
        let (anywhere, nothing) = (AT_FDCWD as u64, c"".as_ptr() as u64);
        let flag = |wanted: u64, flag: u32| if wanted == 0 { 0 } else { u64::from(flag) };
        // SAFETY: each call reads only the input, or strings and structures that outlive it. It
        // writes only such a structure, or the output, whose size it is told or is checked.
        unsafe {
            match operation {
                Operation::Exchange | Operation::Root => Err(EINVAL),
                Operation::Find => {
                    let (name, flags) = (Name::first(input)?.0, O_PATH | O_NOFOLLOW);
                    self.add(host::call(__NR_openat, [fd, name.address(), flags.into()])?, derived)
                }
                Operation::Open => {
                    let mut status: stat = core::mem::zeroed();
                    host::call(__NR_fstat, [fd, &raw mut status as u64])?;
                    // To open a FIFO or a device may wait for ever, or act on the host.
                    if !matches!(status.st_mode & S_IFMT, S_IFREG | S_IFDIR) {
                        return Err(EACCES);
                    }
                    let (link, flags) = (Link::to(fd), a & u64::from(O_ACCMODE | O_APPEND));
                    self.add(host::call(__NR_openat, [anywhere, link.address(), flags])?, derived)
                }
                Operation::Create => {
                    let (name, flags) = (Name::first(input)?.0, O_CREAT | O_EXCL | O_RDWR);
                    let arguments = [fd, name.address(), flags.into(), mode(a)?];
                    self.add(host::call(__NR_openat, arguments)?, derived)
                }
                Operation::Close if handle.is_root => Ok(0),
                Operation::Close => {
                    self.0[fd as usize] = None;
                    host::call(__NR_close, [fd])
                }
                Operation::Status if output.len() == size_of::<stat>() => {
                    host::call(__NR_fstat, [fd, room]).and(Ok(room_bytes))
                }
                Operation::Statistics if output.len() == size_of::<statfs>() => {
                    host::call(__NR_fstatfs, [fd, room]).and(Ok(room_bytes))
                }
                Operation::Lock => host::call(
                    __NR_fcntl,
                    [fd, F_OFD_SETLK.into(), core::ptr::from_ref(&lock(a, b, c)) as u64],
                ),
                Operation::TestLock if output.len() == size_of::<flock>() => {
                    output.copy_from_slice(lock(a, b, c).as_bytes());
                    let room = output.as_mut_ptr() as u64;
                    host::call(__NR_fcntl, [fd, F_OFD_GETLK.into(), room]).and(Ok(room_bytes))
                }
                Operation::Status | Operation::Statistics | Operation::TestLock => Err(EINVAL),
                Operation::LockWhole => host::call(__NR_flock, [fd, a | u64::from(LOCK_NB)]),
                Operation::Read => host::call(__NR_pread64, [fd, room, room_bytes, a]),
                Operation::Write => {
                    host::call(__NR_pwrite64, [fd, input.as_ptr() as u64, input.len() as u64, a])
                }
                Operation::List => {
                    host::call(__NR_lseek, [fd, a, SEEK_SET.into()])?;
                    host::call(__NR_getdents64, [fd, room, room_bytes])
                }
                Operation::Sync => host::call(__NR_fsync, [fd]),
                Operation::Truncate => host::call(__NR_ftruncate, [fd, a]),
                Operation::Allocate => {
                    host::call(__NR_fallocate, [fd, flag(c, FALLOC_FL_KEEP_SIZE), a, b])
                }
                Operation::ReadLink => host::call(__NR_readlinkat, [fd, nothing, room, room_bytes]),
                Operation::MakeDirectory => {
                    host::call(__NR_mkdirat, [fd, Name::first(input)?.0.address(), mode(a)?])
                }
                Operation::MakeSymlink => match Name::first(input)? {
                    (name, target @ [.., 0]) => {
                        host::call(__NR_symlinkat, [target.as_ptr() as u64, fd, name.address()])
                    }
                    _ => Err(EINVAL),
                },
                Operation::Link => {
                    let (file, name) = (Link::to(self.writable(a)?), Name::first(input)?.0);
                    let follow = AT_SYMLINK_FOLLOW.into();
                    host::call(__NR_linkat, [anywhere, file.address(), fd, name.address(), follow])
                }
                Operation::Remove => {
                    let name = Name::first(input)?.0;
                    host::call(__NR_unlinkat, [fd, name.address(), flag(a, AT_REMOVEDIR)])
                }
                Operation::Rename => {
                    let (old, rest) = Name::first(input)?;
                    let new = Name::first(rest)?.0;
                    host::call(__NR_renameat, [fd, old.address(), self.writable(a)?, new.address()])
                }
                Operation::SetMode => host::call(__NR_chmod, [Link::to(fd).address(), mode(a)?]),
                Operation::SetOwner => {
                    host::call(__NR_fchownat, [fd, nothing, a, b, AT_EMPTY_PATH.into()])
                }
                Operation::SetTimes => host::call(
                    __NR_utimensat,
                    [anywhere, Link::to(fd).address(), values.as_ptr() as u64],
                ),
            }
        }
    }
}

fn writes(operation: Operation, first_value: u64) -> bool {
    use Operation::{Close, Find, List, Lock, Read, ReadLink, Statistics, Status, Sync, TestLock};
    match operation {
        Find | Close | Status | Statistics | Read | List | Sync | ReadLink => false,
        // The host gives a write lock only to a descriptor that is open for writing.
        Lock | TestLock | Operation::LockWhole => false,
        Operation::Open => first_value != 0,
        _ => true,
    }
}

fn mode(value: u64) -> Result<u64, u32> {
    (value & u64::from(SET_ID_BITS) == 0).then_some(value).ok_or(EPERM)
}

/// A `struct flock` that counts from the start of the file.
fn lock(kind: u64, start: u64, length: u64) -> [u64; size_of::<flock>() / size_of::<u64>()] {
    [(kind as u16).into(), start, length, 0]
}

/// One component of a path, which does not lead upwards. It is a copy, so it stays as checked.
struct Name([u8; NAME_MAX as usize + 1]);

impl Name {
    /// The name that `input` starts with, and what follows its NUL.
    fn first(input: &[u8]) -> Result<(Self, &[u8]), u32> {
        let mut copy = [0; NAME_MAX as usize + 1];
        let copied = input.len().min(copy.len());
        copy[..copied].copy_from_slice(&input[..copied]);
        let length = copy[..copied].iter().position(|&byte| byte == 0).ok_or(EINVAL)?;
        if copy[..length].contains(&b'/') || copy[..length] == *b".." {
            return Err(EINVAL);
        }
        Ok((Self(copy), &input[length + 1..]))
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

/// The path of a descriptor's link in `/proc`.
struct Link(heapless::String<40>);

impl Link {
    fn to(fd: u64) -> Self {
        let mut path = heapless::String::new();
        write!(path, "/proc/self/fd/{fd}\0").expect("any number fits");
        Self(path)
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}
