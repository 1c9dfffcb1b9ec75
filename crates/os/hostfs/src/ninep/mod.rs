//! The host on `qemu`: a 9P2000.L server for each folder. A handle's number is a fid.

mod wire;

use alloc::vec::Vec;

use filesystem::{
    Changes, Error, Kind, Lock, LockFamily, MAX_PATH_BYTES, Metadata, Statistics, TimeChange,
};
use gates::Source;
// 9P2000.L numbers these as Linux does on x86-64.
use linux_raw_sys::general::{AT_REMOVEDIR, O_CREAT, O_EXCL, O_RDWR};
use monitor::folder::{MAX_TRANSFER_BYTES, Message};

use self::wire::Field::{self, Data, Text, U16, U32, U64};
use self::wire::{Reader, Wire};
use crate::host::{Access, BLOCK_BYTES, Handle, Host, Listed, Status, join_time, split_time};

const VERSION: &[u8] = b"9P2000.L";
/// The largest message: its data, and a page for the rest.
const MESSAGE_BYTES: u32 = MAX_TRANSFER_BYTES as u32 + 4096;
const MAX_WALK_NAMES: usize = 16;
const ROOT_FID: u32 = 0;
/// No fid, or no user or group, so that what is made belongs to whoever runs the server.
const NONE: u32 = u32::MAX;
/// Asks for the attributes that `stat` has.
const BASIC_ATTRIBUTES: u64 = 0x7ff;
/// QEMU fails a listing if a name vanishes between its reading it and its looking at it.
const LIST_ATTEMPTS: usize = 16;

/// The bits that say which attributes to set.
mod set {
    pub const MODE: u32 = 0x1;
    pub const USER: u32 = 0x2;
    pub const GROUP: u32 = 0x4;
    pub const SIZE: u32 = 0x8;
    pub const ACCESSED: u32 = 0x10;
    pub const MODIFIED: u32 = 0x20;
    pub const ACCESSED_AS_GIVEN: u32 = 0x80;
    pub const MODIFIED_AS_GIVEN: u32 = 0x100;
}

#[derive(Default)]
pub struct NineP {
    wire: Wire,
    last_fid: u32,
    free_fids: Vec<u32>,
}

impl NineP {
    fn ask(&mut self, to: Handle, kind: Message, fields: &[Field]) -> Result<Reader<'_>, Error> {
        self.wire.exchange(to.folder, kind, fields, 0)
    }

    fn tell(&mut self, to: Handle, kind: Message, fields: &[Field]) -> Result<(), Error> {
        self.ask(to, kind, fields).map(drop)
    }

    fn free(&mut self, fid: u32) {
        if self.free_fids.try_reserve(1).is_ok() {
            self.free_fids.push(fid);
        }
    }

    /// A new fid for what `names` lead to.
    fn walk(&mut self, from: Handle, names: &[&[u8]]) -> Result<Handle, Error> {
        let number = self.free_fids.pop().unwrap_or_else(|| {
            self.last_fid += 1;
            self.last_fid
        });
        let new = Handle { number, ..from };
        let mut parts = names.chunks(MAX_WALK_NAMES);
        self.step(from, new, parts.next().unwrap_or_default())
            .inspect_err(|_| self.free(number))?;
        self.or_close(new, |this| parts.try_for_each(|part| this.step(new, new, part)))
    }

    /// Leaves `to` as it was unless every name is found.
    fn step(&mut self, from: Handle, to: Handle, names: &[&[u8]]) -> Result<(), Error> {
        let mut fields = [U16(names.len() as u16); 3 + MAX_WALK_NAMES];
        fields[..2].copy_from_slice(&[U32(from.number), U32(to.number)]);
        fields[3..].iter_mut().zip(names).for_each(|(field, name)| *field = Text(name));
        let found = self.ask(from, Message::Walk, &fields[..3 + names.len()])?.u16()?;
        (usize::from(found) == names.len()).then_some(()).ok_or(Error::NotFound)
    }

    fn or_close(
        &mut self,
        new: Handle,
        prepare: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<Handle, Error> {
        prepare(self).map(|()| new).or_else(|error| self.close(new).and(Err(error)))
    }

    fn set(&mut self, handle: Handle, changes: Changes, size: Option<u64>) -> Result<(), Error> {
        let time = |change, now, given| match change {
            None => (0, [0, 0]),
            Some(TimeChange::Now) => (now, [0, 0]),
            Some(TimeChange::To(time_ns)) => (now | given, split_time(time_ns)),
        };
        let accessed = time(changes.accessed, set::ACCESSED, set::ACCESSED_AS_GIVEN);
        let modified = time(changes.modified, set::MODIFIED, set::MODIFIED_AS_GIVEN);
        let which = changes.mode.map_or(0, |_| set::MODE)
            | changes.user.map_or(0, |_| set::USER)
            | changes.group.map_or(0, |_| set::GROUP)
            | size.map_or(0, |_| set::SIZE);
        let fields = [
            U32(handle.number),
            U32(which | accessed.0 | modified.0),
            U32(changes.mode.unwrap_or(0)),
            U32(changes.user.unwrap_or(NONE)),
            U32(changes.group.unwrap_or(NONE)),
            U64(size.unwrap_or(0)),
            U64(accessed.1[0]),
            U64(accessed.1[1]),
            U64(modified.1[0]),
            U64(modified.1[1]),
        ];
        self.tell(handle, Message::SetAttributes, &fields)
    }

    fn fetch(&mut self, kind: Message, of: Handle, at: u64, bytes: usize) -> Result<&[u8], Error> {
        let fields = [U32(of.number), U64(at), U32(bytes as u32)];
        self.wire.exchange(of.folder, kind, &fields, bytes)?.data()
    }
}

impl Host for NineP {
    fn goes_by_name(&self) -> bool {
        true
    }

    fn root(&mut self, folder: u32) -> Result<Handle, Error> {
        let root = Handle { folder, number: ROOT_FID };
        let mut agreed = self.ask(root, Message::Version, &[U32(MESSAGE_BYTES), Text(VERSION)])?;
        if (agreed.u32()?, agreed.text()?) != (MESSAGE_BYTES, VERSION) {
            return Err(Error::Unsupported);
        }
        let fields = [U32(ROOT_FID), U32(NONE), Text(b""), Text(b""), U32(NONE)];
        self.tell(root, Message::Attach, &fields).and(Ok(root))
    }

    fn find(&mut self, from: Handle, names: &[&[u8]]) -> Result<Handle, Error> {
        if names.is_empty() { Ok(from) } else { self.walk(from, names) }
    }

    fn open(&mut self, from: Handle, names: &[&[u8]], access: Access) -> Result<Handle, Error> {
        let new = self.walk(from, names)?;
        // When it runs short of descriptors, QEMU closes files and later opens whatever has their
        // names. It spares those with `O_EXCL`, which means nothing else here.
        let fields = [U32(new.number), U32(access.flags() | O_EXCL)];
        self.or_close(new, |this| this.tell(new, Message::Open, &fields))
    }

    fn create(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<Handle, Error> {
        let (new, flags) = (self.walk(directory, &[])?, O_CREAT | O_EXCL | O_RDWR);
        let fields = [U32(new.number), Text(name), U32(flags), U32(mode), U32(NONE)];
        self.or_close(new, |this| this.tell(new, Message::Create, &fields))
    }

    fn close(&mut self, handle: Handle) -> Result<(), Error> {
        if handle.number == ROOT_FID {
            return Ok(());
        }
        // The fid is gone even if this fails.
        self.free(handle.number);
        self.tell(handle, Message::Close, &[U32(handle.number)])
    }

    fn status(&mut self, handle: Handle) -> Result<Status, Error> {
        let fields = [U32(handle.number), U64(BASIC_ATTRIBUTES)];
        let mut reply = self.ask(handle, Message::GetAttributes, &fields)?;
        let (_valid, inode, mode) = (reply.u64()?, reply.inode()?, reply.u32()?);
        let (user, group, links) = (reply.u32()?, reply.u32()?, reply.u64()?);
        let (_device, size_bytes, _block_bytes) = (reply.u64()?, reply.u64()?, reply.u64()?);
        let metadata = Metadata {
            device: 0,
            inode,
            kind: Kind::File,
            mode: 0,
            links: links.try_into().unwrap_or(u32::MAX),
            user,
            group,
            size_bytes,
            allocated_bytes: reply.u64()?.saturating_mul(BLOCK_BYTES),
            accessed_ns: join_time(reply.u64()?, reply.u64()?),
            modified_ns: join_time(reply.u64()?, reply.u64()?),
            changed_ns: join_time(reply.u64()?, reply.u64()?),
        };
        Ok(Status::new(mode, metadata))
    }

    fn statistics(&mut self, root: Handle) -> Result<Statistics, Error> {
        let mut reply = self.ask(root, Message::Statistics, &[U32(root.number)])?;
        let (magic, block_bytes, blocks) = (reply.u32()?, reply.u32()?, reply.u64()?);
        let (_free_for_root, free_blocks) = (reply.u64()?, reply.u64()?);
        let (nodes, free_nodes) = (reply.u64()?, reply.u64()?);
        Ok(Statistics {
            magic,
            block_bytes,
            blocks,
            free_blocks,
            nodes,
            free_nodes,
            read_only: false,
        })
    }

    fn change(&mut self, handle: Handle, changes: Changes) -> Result<(), Error> {
        self.set(handle, changes, None)
    }

    fn read(&mut self, file: Handle, offset: u64, bytes: usize) -> Result<&[u8], Error> {
        self.fetch(Message::Read, file, offset, bytes)
    }

    fn write(&mut self, file: Handle, offset: u64, data: Source) -> Result<usize, Error> {
        let fields = [U32(file.number), U64(offset), Data(data)];
        Ok(self.ask(file, Message::Write, &fields)?.u32()? as usize)
    }

    fn truncate(&mut self, file: Handle, size_bytes: u64) -> Result<(), Error> {
        self.set(file, Changes::default(), Some(size_bytes))
    }

    /// The protocol has no such message.
    fn allocate(&mut self, _: Handle, _: u64, _: u64, _: bool) -> Result<(), Error> {
        Err(Error::Unsupported)
    }

    fn sync(&mut self, handle: Handle) -> Result<(), Error> {
        let data_only = 0;
        self.tell(handle, Message::Sync, &[U32(handle.number), U32(data_only)])
    }

    /// QEMU grants every lock and takes none, so it is not asked. Locks hold within the guest, and
    /// the launcher keeps other runs out of a writable folder.
    fn lock(&mut self, _: Handle, _: LockFamily, _: Lock) -> Result<(), Error> {
        Ok(())
    }

    fn test_lock(&mut self, _: Handle, _: Lock) -> Result<Option<Lock>, Error> {
        Ok(None)
    }

    fn list(
        &mut self,
        directory: Handle,
        cookie: u64,
        bytes: usize,
        each: &mut dyn FnMut(Listed),
    ) -> Result<(), Error> {
        for _ in 0..LIST_ATTEMPTS {
            let mut entries = match self.fetch(Message::List, directory, cookie, bytes) {
                Err(Error::NotFound) => continue,
                fetched => Reader(fetched?),
            };
            while !entries.0.is_empty() {
                let (inode, next_cookie, [kind]) =
                    (entries.inode()?, entries.u64()?, entries.array()?);
                each(Listed { name: entries.text()?, kind, inode, next_cookie });
            }
            return Ok(());
        }
        Err(Error::NotFound)
    }

    fn read_link(&mut self, link: Handle) -> Result<&[u8], Error> {
        let fields = [U32(link.number)];
        self.wire.exchange(link.folder, Message::ReadLink, &fields, MAX_PATH_BYTES)?.text()
    }

    fn make_directory(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<(), Error> {
        let fields = [U32(directory.number), Text(name), U32(mode), U32(NONE)];
        self.tell(directory, Message::MakeDirectory, &fields)
    }

    fn make_symlink(&mut self, directory: Handle, name: &[u8], target: &[u8]) -> Result<(), Error> {
        let fields = [U32(directory.number), Text(name), Text(target), U32(NONE)];
        self.tell(directory, Message::MakeSymlink, &fields)
    }

    fn link(&mut self, directory: Handle, name: &[u8], file: Handle) -> Result<(), Error> {
        self.tell(directory, Message::Link, &[U32(directory.number), U32(file.number), Text(name)])
    }

    fn remove(&mut self, directory: Handle, name: &[u8], is_directory: bool) -> Result<(), Error> {
        let flags = if is_directory { AT_REMOVEDIR } else { 0 };
        self.tell(directory, Message::Remove, &[U32(directory.number), Text(name), U32(flags)])
    }

    fn rename(&mut self, from: (Handle, &[u8]), to: (Handle, &[u8])) -> Result<(), Error> {
        let fields = [U32(from.0.number), Text(from.1), U32(to.0.number), Text(to.1)];
        self.tell(from.0, Message::Rename, &fields)
    }
}
