//! Operations on open files.

use filesystem::{Changes, Error, Kind, MAX_FILE_BYTES, Metadata, Statistics};
use gates::{Caller, Sink, Source};

use crate::namespace::Namespace;
use crate::open::OpenFile;
use crate::{File, OpenFlags, Reach};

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
        let OpenFile { place, reach, .. } = self.file(caller, file)?;
        self.writable(place, reach)?.change(place.node, changes)
    }

    pub fn statfs(&self, caller: Caller, file: File) -> Result<Statistics, Error> {
        let OpenFile { place, reach, .. } = self.file(caller, file)?;
        let read_only = self.mounts[place.mount].read_only || reach != Reach::Write;
        Ok(Statistics { read_only, ..self.provider(place).statistics()? })
    }

    pub fn seek(
        &self,
        caller: Caller,
        file: File,
        offset: u64,
        wants_data: bool,
    ) -> Result<Option<u64>, Error> {
        let place = self.opened_for(caller, file, OpenFlags::empty())?.place;
        self.provider(place).seek(place.node, offset, wants_data)
    }

    pub fn attribute(
        &self,
        caller: Caller,
        file: File,
        name: &[u8],
        value: &mut Sink,
    ) -> Result<usize, Error> {
        let place = self.file(caller, file)?.place;
        self.provider(place).attribute(place.node, name, value)
    }

    /// With no `value`, removes it.
    pub fn set_attribute(
        &self,
        caller: Caller,
        file: File,
        name: &[u8],
        value: Option<Source>,
    ) -> Result<(), Error> {
        let OpenFile { place, reach, .. } = self.file(caller, file)?;
        let provider = self.writable(place, reach)?;
        match value {
            Some(value) => provider.set_attribute(place.node, name, value),
            None => provider.remove_attribute(place.node, name),
        }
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

fn check_range(offset: u64, bytes: u64) -> Result<(), Error> {
    (offset.saturating_add(bytes) <= MAX_FILE_BYTES).then_some(()).ok_or(Error::Invalid)
}
