//! The host on `linux`, where the monitor makes its system calls.

use alloc::vec::Vec;
use core::mem::offset_of;

use filesystem::{
    Changes, Error, Kind, LOCK_END, Lock, LockFamily, LockKind, MAX_PATH_BYTES, Metadata,
    Statistics, TimeChange,
};
use gates::Source;
use linux_raw_sys::general::{
    F_RDLCK, F_UNLCK, F_WRLCK, LOCK_EX, LOCK_SH, LOCK_UN, UTIME_NOW, UTIME_OMIT, flock,
    linux_dirent64, stat, statfs,
};
use monitor::folder::{MAX_FOLDERS, Operation, request};
use zerocopy::FromBytes;

use crate::host::{
    Access, BLOCK_BYTES, Handle, Host, Listed, Status, failure, join_time, refusal, room,
    split_time,
};

/// An odd number with well-mixed bits: 2^64 over the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Reads a field of one of Linux's structures, as the type that the caller expects.
macro_rules! field {
    ($bytes:expr, $structure:ty, $name:ident) => {
        read_at($bytes, offset_of!($structure, $name))?
    };
}

fn read_at<T: FromBytes>(bytes: &[u8], offset: usize) -> Result<T, Error> {
    let rest = bytes.get(offset..).ok_or(Error::Io)?;
    T::read_from_prefix(rest).map(|(value, _)| value).map_err(|_| Error::Io)
}

pub struct Direct {
    buffer: Vec<u8>,
    /// The host's device that each folder's root is on.
    devices: [u64; MAX_FOLDERS],
}

fn ask<const N: usize>(
    operation: Operation,
    handle: Handle,
    values: [u64; N],
    input: &[u8],
    output: &mut [u8],
) -> Result<usize, Error> {
    request(operation, handle.number, values, input, output).map_err(refusal)?.map_err(failure)
}

fn tell<const N: usize>(operation: Operation, to: Handle, values: [u64; N]) -> Result<(), Error> {
    ask(operation, to, values, &[], &mut []).map(drop)
}

fn beside(handle: Handle, number: usize) -> Handle {
    Handle { number: number as u32, ..handle }
}

/// A range as `struct flock` has it, in which a length of 0 reaches to any end.
fn lock_values(Lock { kind, start, end }: Lock) -> [u64; 3] {
    let kind = match kind {
        LockKind::Shared => F_RDLCK,
        LockKind::Exclusive => F_WRLCK,
        LockKind::Unlocked => F_UNLCK,
    };
    [kind.into(), start, if end == LOCK_END { 0 } else { end - start }]
}

impl Direct {
    /// `None` on another platform.
    pub fn connect() -> Option<Self> {
        let found = request(Operation::Root, 0, [], &[], &mut []);
        found.is_ok().then_some(Self { buffer: Vec::new(), devices: [0; MAX_FOLDERS] })
    }

    fn with_names<const N: usize>(
        &mut self,
        operation: Operation,
        directory: Handle,
        values: [u64; N],
        names: &[&[u8]],
    ) -> Result<usize, Error> {
        let input = room(&mut self.buffer, names.iter().map(|name| name.len() + 1).sum())?;
        let bytes = names.iter().flat_map(|name| name.iter().chain(&[0]));
        input.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
        ask(operation, directory, values, input, &mut [])
    }

    fn fetch<const N: usize>(
        &mut self,
        operation: Operation,
        handle: Handle,
        values: [u64; N],
        bytes: usize,
    ) -> Result<&[u8], Error> {
        let output = room(&mut self.buffer, bytes)?;
        let length = ask(operation, handle, values, &[], output)?;
        output.get(..length).ok_or(Error::Io)
    }
}

impl Host for Direct {
    fn goes_by_name(&self) -> bool {
        false
    }

    fn root(&mut self, folder: u32) -> Result<Handle, Error> {
        let asked = Handle { folder, number: folder };
        let root = beside(asked, ask(Operation::Root, asked, [], &[], &mut [])?);
        let status = self.fetch(Operation::Status, root, [], size_of::<stat>())?;
        self.devices[folder as usize] = field!(status, stat, st_dev);
        Ok(root)
    }

    fn find(&mut self, from: Handle, names: &[&[u8]]) -> Result<Handle, Error> {
        names.iter().try_fold(from, |directory, name| {
            let found = self.with_names(Operation::Find, directory, [], &[name]);
            if directory != from {
                self.close(directory)?;
            }
            Ok(beside(from, found?))
        })
    }

    fn open(&mut self, from: Handle, names: &[&[u8]], access: Access) -> Result<Handle, Error> {
        let found = self.find(from, names)?;
        let opened = ask(Operation::Open, found, [access.flags().into()], &[], &mut []);
        if found != from {
            self.close(found)?;
        }
        Ok(beside(from, opened?))
    }

    fn create(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<Handle, Error> {
        let number = self.with_names(Operation::Create, directory, [mode.into()], &[name])?;
        Ok(beside(directory, number))
    }

    fn close(&mut self, handle: Handle) -> Result<(), Error> {
        tell(Operation::Close, handle, [])
    }

    fn status(&mut self, handle: Handle) -> Result<Status, Error> {
        let home = self.devices[handle.folder as usize];
        let bytes = self.fetch(Operation::Status, handle, [], size_of::<stat>())?;
        let [device, inode, links, blocks]: [u64; 4] = [
            field!(bytes, stat, st_dev),
            field!(bytes, stat, st_ino),
            field!(bytes, stat, st_nlink),
            field!(bytes, stat, st_blocks),
        ];
        let metadata = Metadata {
            device: 0,
            // The guest sees one device, so files of another that is mounted within are moved aside.
            inode: inode ^ (device ^ home).wrapping_mul(SPREAD),
            kind: Kind::File,
            mode: 0,
            links: links.try_into().unwrap_or(u32::MAX),
            user: field!(bytes, stat, st_uid),
            group: field!(bytes, stat, st_gid),
            size_bytes: field!(bytes, stat, st_size),
            allocated_bytes: blocks.saturating_mul(BLOCK_BYTES),
            accessed_ns: join_time(
                field!(bytes, stat, st_atime),
                field!(bytes, stat, st_atime_nsec),
            ),
            modified_ns: join_time(
                field!(bytes, stat, st_mtime),
                field!(bytes, stat, st_mtime_nsec),
            ),
            changed_ns: join_time(
                field!(bytes, stat, st_ctime),
                field!(bytes, stat, st_ctime_nsec),
            ),
        };
        Ok(Status::new(field!(bytes, stat, st_mode), metadata))
    }

    fn statistics(&mut self, root: Handle) -> Result<Statistics, Error> {
        let bytes = self.fetch(Operation::Statistics, root, [], size_of::<statfs>())?;
        Ok(Statistics {
            magic: field!(bytes, statfs, f_type),
            block_bytes: field!(bytes, statfs, f_frsize),
            blocks: field!(bytes, statfs, f_blocks),
            free_blocks: field!(bytes, statfs, f_bavail),
            nodes: field!(bytes, statfs, f_files),
            free_nodes: field!(bytes, statfs, f_ffree),
            read_only: false,
        })
    }

    fn change(&mut self, handle: Handle, changes: Changes) -> Result<(), Error> {
        if changes.user.or(changes.group).is_some() {
            let owner = [changes.user, changes.group].map(|id| id.unwrap_or(u32::MAX).into());
            // In a user namespace, every id but the user's own is invalid.
            tell(Operation::SetOwner, handle, owner).map_err(|error| {
                if error == Error::Invalid { Error::NotPermitted } else { error }
            })?;
        }
        if let Some(mode) = changes.mode {
            tell(Operation::SetMode, handle, [mode.into()])?;
        }
        if changes.accessed.or(changes.modified).is_some() {
            let [[a, b], [c, d]] = [changes.accessed, changes.modified].map(|time| match time {
                None => [0, UTIME_OMIT.into()],
                Some(TimeChange::Now) => [0, UTIME_NOW.into()],
                Some(TimeChange::To(time_ns)) => split_time(time_ns),
            });
            tell(Operation::SetTimes, handle, [a, b, c, d])?;
        }
        Ok(())
    }

    fn read(&mut self, file: Handle, offset: u64, bytes: usize) -> Result<&[u8], Error> {
        self.fetch(Operation::Read, file, [offset], bytes)
    }

    fn write(&mut self, file: Handle, offset: u64, data: Source) -> Result<usize, Error> {
        let input = room(&mut self.buffer, data.len())?;
        data.copy_to(input);
        ask(Operation::Write, file, [offset], input, &mut [])
    }

    fn truncate(&mut self, file: Handle, size_bytes: u64) -> Result<(), Error> {
        tell(Operation::Truncate, file, [size_bytes])
    }

    fn allocate(&mut self, file: Handle, offset: u64, bytes: u64, keep: bool) -> Result<(), Error> {
        tell(Operation::Allocate, file, [offset, bytes, keep.into()])
    }

    fn sync(&mut self, handle: Handle) -> Result<(), Error> {
        tell(Operation::Sync, handle, [])
    }

    fn lock(&mut self, file: Handle, family: LockFamily, lock: Lock) -> Result<(), Error> {
        let whole = match (family, lock.kind) {
            (LockFamily::Record, _) => return tell(Operation::Lock, file, lock_values(lock)),
            (LockFamily::Whole, LockKind::Shared) => LOCK_SH,
            (LockFamily::Whole, LockKind::Exclusive) => LOCK_EX,
            (LockFamily::Whole, LockKind::Unlocked) => LOCK_UN,
        };
        tell(Operation::LockWhole, file, [whole.into()])
    }

    fn test_lock(&mut self, file: Handle, wanted: Lock) -> Result<Option<Lock>, Error> {
        let values = lock_values(wanted);
        let found = self.fetch(Operation::TestLock, file, values, size_of::<flock>())?;
        let (kind, start, length): (u16, u64, u64) = (
            field!(found, flock, l_type),
            field!(found, flock, l_start),
            field!(found, flock, l_len),
        );
        let kind = match kind.into() {
            F_RDLCK => LockKind::Shared,
            F_WRLCK => LockKind::Exclusive,
            _ => return Ok(None),
        };
        let end = if length == 0 { LOCK_END } else { start.saturating_add(length) };
        Ok(Some(Lock { kind, start, end }))
    }

    fn list(
        &mut self,
        directory: Handle,
        cookie: u64,
        bytes: usize,
        each: &mut dyn FnMut(Listed),
    ) -> Result<(), Error> {
        let mut rest = self.fetch(Operation::List, directory, [cookie], bytes)?;
        while !rest.is_empty() {
            let length: u16 = field!(rest, linux_dirent64, d_reclen);
            let (entry, after) = rest.split_at_checked(length.into()).ok_or(Error::Io)?;
            let padded = entry.get(offset_of!(linux_dirent64, d_name)..).ok_or(Error::Io)?;
            each(Listed {
                name: padded.split(|&byte| byte == 0).next().unwrap_or_default(),
                kind: field!(entry, linux_dirent64, d_type),
                inode: field!(entry, linux_dirent64, d_ino),
                next_cookie: field!(entry, linux_dirent64, d_off),
            });
            rest = after;
        }
        Ok(())
    }

    fn read_link(&mut self, link: Handle) -> Result<&[u8], Error> {
        self.fetch(Operation::ReadLink, link, [], MAX_PATH_BYTES)
    }

    fn make_directory(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<(), Error> {
        self.with_names(Operation::MakeDirectory, directory, [mode.into()], &[name]).map(drop)
    }

    fn make_symlink(&mut self, directory: Handle, name: &[u8], target: &[u8]) -> Result<(), Error> {
        self.with_names(Operation::MakeSymlink, directory, [], &[name, target]).map(drop)
    }

    fn link(&mut self, directory: Handle, name: &[u8], file: Handle) -> Result<(), Error> {
        self.with_names(Operation::Link, directory, [file.number.into()], &[name]).map(drop)
    }

    fn remove(&mut self, directory: Handle, name: &[u8], is_directory: bool) -> Result<(), Error> {
        self.with_names(Operation::Remove, directory, [is_directory.into()], &[name]).map(drop)
    }

    fn rename(&mut self, from: (Handle, &[u8]), to: (Handle, &[u8])) -> Result<(), Error> {
        self.with_names(Operation::Rename, from.0, [to.0.number.into()], &[from.1, to.1]).map(drop)
    }
}
