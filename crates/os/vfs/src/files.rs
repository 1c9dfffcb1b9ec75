//! Operations on open files.

use filesystem::{
    Changes, DirectoryEntry, Error, Kind, MAX_FILE_BYTES, MAX_NAME_BYTES, MAX_PATH_BYTES, Metadata,
    Statistics,
};
use gates::{Caller, Sink, Source};

use crate::namespace::{Namespace, Place};
use crate::open::OpenFile;
use crate::{File, OpenFlags};

impl Namespace {
    pub fn read_at(
        &self,
        caller: Caller,
        file: File,
        offset: u64,
        data: &mut Sink,
    ) -> Result<(), Error> {
        let OpenFile { place, kind, .. } = self.opened_for(caller, file, OpenFlags::READ)?;
        check_range(offset, data.room() as u64)?;
        if kind == Kind::Directory {
            return Err(Error::IsDirectory);
        }
        self.provider(place).read(place.node, offset, data)
    }

    pub fn write_at(
        &self,
        caller: Caller,
        file: File,
        offset: u64,
        data: Source,
    ) -> Result<usize, Error> {
        let place = self.opened_for(caller, file, OpenFlags::WRITE)?.place;
        check_range(offset, data.len() as u64)?;
        let written = self.provider(place).write(place.node, offset, data)?;
        (written <= data.len()).then_some(written).ok_or(Error::Io)
    }

    pub fn append(&self, caller: Caller, file: File, data: Source) -> Result<(usize, u64), Error> {
        let place = self.opened_for(caller, file, OpenFlags::WRITE)?.place;
        let (written, end) = self.provider(place).append(place.node, data)?;
        (written <= data.len() && end <= MAX_FILE_BYTES).then_some((written, end)).ok_or(Error::Io)
    }

    pub fn truncate(&self, caller: Caller, file: File, size_bytes: u64) -> Result<(), Error> {
        check_range(0, size_bytes)?;
        let OpenFile { place, flags, .. } = self.opened_for(caller, file, OpenFlags::empty())?;
        if !flags.contains(OpenFlags::WRITE) {
            return Err(Error::Invalid);
        }
        self.provider(place).truncate(place.node, size_bytes)
    }

    pub fn allocate(
        &self,
        caller: Caller,
        file: File,
        offset: u64,
        bytes: u64,
        keep_size: bool,
    ) -> Result<(), Error> {
        let place = self.opened_for(caller, file, OpenFlags::WRITE)?.place;
        if bytes == 0 || offset.max(bytes) > MAX_FILE_BYTES {
            return Err(Error::Invalid);
        }
        check_range(offset, bytes).map_err(|_| Error::FileTooLarge)?;
        self.provider(place).allocate(place.node, offset, bytes, keep_size)
    }

    pub fn sync(&self, caller: Caller, file: File) -> Result<(), Error> {
        let place = self.opened_for(caller, file, OpenFlags::empty())?.place;
        self.provider(place).sync(place.node)
    }

    pub fn stat(&self, caller: Caller, file: File) -> Result<Metadata, Error> {
        let place = self.file(caller, file)?.place;
        Ok(place.label(self.provider(place).stat(place.node)?))
    }

    pub fn change(&self, caller: Caller, file: File, changes: Changes) -> Result<(), Error> {
        let place = self.file(caller, file)?.place;
        self.writable(place)?.change(place.node, changes)
    }

    pub fn statfs(&self, caller: Caller, file: File) -> Result<Statistics, Error> {
        let place = self.file(caller, file)?.place;
        let read_only = self.mounts[place.mount].read_only;
        Ok(Statistics { read_only, ..self.provider(place).statistics()? })
    }

    pub fn read_directory(
        &self,
        caller: Caller,
        directory: File,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        let place = as_directory(self.opened_for(caller, directory, OpenFlags::READ)?)?;
        self.provider(place).read_directory(place.node, cookie, entries)
    }

    pub fn directory_path(
        &self,
        caller: Caller,
        directory: File,
        path: &mut Sink,
    ) -> Result<(), Error> {
        let mut place = as_directory(self.file(caller, directory)?)?;
        // Filled from the end. Running out of it also stops a provider that goes in circles.
        let mut buffer = [b'/'; MAX_PATH_BYTES];
        let mut start = buffer.len();
        while place != self.root() {
            if let Some(covered) = self.mounts[place.mount].covered
                && self.is_mount_root(place)
            {
                place = covered;
            }
            let mut name = [0; MAX_NAME_BYTES];
            let mut sink = Sink::new(&mut name);
            place.node = self.provider(place).parent(place.node, &mut sink)?;
            let length = sink.len();
            start = start.checked_sub(length + 1).ok_or(Error::NameTooLong)?;
            buffer[start + 1..][..length].copy_from_slice(&name[..length]);
        }
        let whole = &buffer[start.min(buffer.len() - 1)..];
        if whole.len() > path.room() {
            return Err(Error::Range);
        }
        path.extend(whole);
        Ok(())
    }

    /// A file that was opened with `access`, and not just to mark a place.
    pub(crate) fn opened_for(
        &self,
        caller: Caller,
        file: File,
        access: OpenFlags,
    ) -> Result<OpenFile, Error> {
        let open = self.file(caller, file)?;
        let allowed = open.flags.contains(access) && !open.flags.contains(OpenFlags::PATH);
        allowed.then_some(open).ok_or(Error::BadHandle)
    }
}

fn as_directory(open: OpenFile) -> Result<Place, Error> {
    (open.kind == Kind::Directory).then_some(open.place).ok_or(Error::NotDirectory)
}

fn check_range(offset: u64, bytes: u64) -> Result<(), Error> {
    (offset.saturating_add(bytes) <= MAX_FILE_BYTES).then_some(()).ok_or(Error::Invalid)
}
