//! Holding files, and their contents. Nothing is cached: a write that has returned is the host's.

use filesystem::{Error, Kind, MAX_FILE_BYTES, Node};
use gates::{Sink, Source};
use monitor::folder::MAX_TRANSFER_BYTES;

use crate::host::{Access, Handle};
use crate::store::Store;

static ZEROS: [u8; 16 << 10] = [0; 16 << 10];

impl Store {
    /// With no `access`, the hold only marks a place.
    pub fn hold(&mut self, node: Node, access: Option<Access>) -> Result<(), Error> {
        let handles = &self.nodes.get(node)?.handles;
        match access {
            Some(access) if handles.get(access).is_none() => {
                let handle = self.open(node, access)?;
                self.nodes.get_mut(node)?.handles.set(access, handle);
            }
            None if handles.all().next().is_none() => {
                let marker = self.locate(node)?;
                self.confirm(node, marker)?;
                self.nodes.get_mut(node)?.handles.marker = Some(marker);
            }
            _ => {}
        }
        self.nodes.hold(node)
    }

    pub fn release(&mut self, node: Node) -> Result<(), Error> {
        let entry = self.nodes.get_mut(node)?;
        entry.holds = entry.holds.checked_sub(1).ok_or(Error::BadHandle)?;
        let mut result = Ok(());
        if entry.holds == 0 {
            for handle in core::mem::take(&mut entry.handles).all() {
                result = result.and(self.host.close(handle));
            }
            self.nodes.note_released(node);
        }
        result
    }

    /// A new handle, which the caller keeps.
    pub fn open(&mut self, node: Node, access: Access) -> Result<Handle, Error> {
        let entry = self.nodes.reachable(node)?;
        match entry.handles.all().next() {
            _ if entry.status.is_special => Err(Error::Denied),
            _ if entry.kind() == Kind::Symlink => Err(Error::Loop),
            _ if entry.is_orphan => Err(Error::NotFound),
            Some(held) if !self.host.goes_by_name() => self.host.open(held, &[], access),
            _ => {
                let handle = self.host.open(entry.root, &self.nodes.path(node)?, access)?;
                self.confirm(node, handle).and(Ok(handle))
            }
        }
    }

    /// Checks which file a new handle has reached, and closes it if that will not do. The host may
    /// have put another in the node's place, which is as good unless the first is held.
    fn confirm(&mut self, node: Node, handle: Handle) -> Result<(), Error> {
        let confirmed = self.host.status(handle).and_then(|status| match self.nodes.get(node)? {
            entry if entry.is(&status) => Ok(()),
            entry if entry.holds == 0 && entry.kind() == status.metadata.kind => {
                self.nodes.replace(node, status)
            }
            _ => Err(Error::Stale),
        });
        confirmed.inspect_err(|_| self.discard(handle))
    }

    pub fn opened(&self, node: Node, access: Access) -> Result<Handle, Error> {
        self.nodes.reachable(node)?.handles.get(access).ok_or(Error::BadHandle)
    }

    pub fn read(&mut self, file: Node, mut offset: u64, data: &mut Sink) -> Result<(), Error> {
        let (handle, entry) = (self.opened(file, Access::Read)?, self.nodes.get(file)?);
        let end = if entry.is_orphan { entry.status.metadata.size_bytes } else { MAX_FILE_BYTES };
        let start = offset;
        loop {
            let wanted =
                data.room().min(MAX_TRANSFER_BYTES).min(end.saturating_sub(offset) as usize);
            if wanted == 0 {
                return Ok(());
            }
            match self.host.read(handle, offset, wanted) {
                Ok(part) if data.extend(part) == wanted => offset += wanted as u64,
                Err(error) if offset == start => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    pub fn write(&mut self, file: Node, offset: u64, data: Source) -> Result<usize, Error> {
        let handle = self.opened(file, Access::Write)?;
        if offset.saturating_add(data.len() as u64) > MAX_FILE_BYTES {
            return Err(Error::FileTooLarge);
        }
        if !data.is_empty() {
            self.wipe_up_to(file, handle, offset)?;
        }
        let mut written = 0;
        while written < data.len() {
            let part = data.slice(written..written + MAX_TRANSFER_BYTES);
            match self.write_part(file, handle, offset + written as u64, part) {
                Ok(bytes) => written += bytes,
                Err(error) if written == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(written)
    }

    pub fn append(&mut self, file: Node, data: Source) -> Result<(usize, u64), Error> {
        self.opened(file, Access::Write)?;
        let Ok(handle) = self.appender(file) else {
            // The file has lost its name, or has a mode by which it cannot be opened again.
            let end = self.stat(file)?.size_bytes;
            return self.write(file, end, data).map(|written| (written, end + written as u64));
        };
        let mut written = 0;
        while written < data.len() {
            let part = data.slice(written..written + MAX_TRANSFER_BYTES);
            let end = self.nodes.get(file)?.status.metadata.size_bytes;
            match self.write_part(file, handle, end, part) {
                Ok(bytes) => written += bytes,
                Err(error) if written == 0 => return Err(error),
                Err(_) => break,
            }
        }
        // Others may have appended too. The data is written, whether or not the host says more.
        let counted = self.nodes.get(file)?.status.metadata;
        Ok((written, self.stat(file).unwrap_or(counted).size_bytes))
    }

    /// A handle with which the host finds the end, so that its own appends are not written over.
    fn appender(&mut self, file: Node) -> Result<Handle, Error> {
        match self.nodes.get(file)? {
            entry if entry.is_orphan => Err(Error::NotFound),
            _ => self.opened(file, Access::Append).or_else(|_| {
                let handle = self.open(file, Access::Append)?;
                self.nodes.get_mut(file)?.handles.set(Access::Append, handle);
                Ok(handle)
            }),
        }
    }

    /// Writes at least one byte.
    fn write_part(
        &mut self,
        file: Node,
        to: Handle,
        offset: u64,
        part: Source,
    ) -> Result<usize, Error> {
        let before = self.nodes.get(file)?.status.metadata.size_bytes;
        let written = match self.host.write(to, offset, part) {
            Ok(written) if (1..=part.len()).contains(&written) => written,
            Ok(_) => return Err(Error::Io),
            // QEMU reports only the error when the disk fills midway, so the size has to tell.
            Err(error @ (Error::NoSpace | Error::OverQuota)) if self.host.goes_by_name() => {
                let after = self.stat(file).map_err(|_| error)?.size_bytes;
                let written = after.saturating_sub(offset) as usize;
                let is_partial = after > before && (1..part.len()).contains(&written);
                is_partial.then_some(written).ok_or(error)?
            }
            Err(error) => return Err(error),
        };
        let size_bytes = &mut self.nodes.get_mut(file)?.status.metadata.size_bytes;
        *size_bytes = (*size_bytes).max(offset.saturating_add(written as u64));
        Ok(written)
    }

    pub fn truncate(&mut self, file: Node, size_bytes: u64) -> Result<(), Error> {
        let handle = self.opened(file, Access::Write)?;
        match self.nodes.get(file)? {
            entry if entry.is_orphan => self.truncate_orphan(file, size_bytes),
            _ if self.host.goes_by_name() => {
                self.on(file, |this, found| this.host.truncate(found, size_bytes))
            }
            _ => self.host.truncate(handle, size_bytes),
        }?;
        self.nodes.get_mut(file)?.status.metadata.size_bytes = size_bytes;
        Ok(())
    }

    /// The host cannot cut it, but only the guest can see it. So reads stop at the size that is
    /// kept here.
    fn truncate_orphan(&mut self, file: Node, size_bytes: u64) -> Result<(), Error> {
        let entry = self.nodes.get_mut(file)?;
        if size_bytes > entry.status.metadata.size_bytes {
            return self.write(file, size_bytes - 1, Source::new(&[0])).map(drop);
        }
        entry.uncut_bytes = entry.uncut_bytes.max(entry.status.metadata.size_bytes);
        Ok(())
    }

    /// Wipes what was cut off an orphan, and would show again after a write at `offset`.
    fn wipe_up_to(&mut self, file: Node, handle: Handle, offset: u64) -> Result<(), Error> {
        let entry = self.nodes.get(file)?;
        let mut gap = entry.status.metadata.size_bytes..offset.min(entry.uncut_bytes);
        while !gap.is_empty() {
            let zeros = Source::new(&ZEROS).slice(..(gap.end - gap.start) as usize);
            gap.start += self.write_part(file, handle, gap.start, zeros)? as u64;
        }
        Ok(())
    }

    pub fn allocate(
        &mut self,
        file: Node,
        offset: u64,
        bytes: u64,
        keep: bool,
    ) -> Result<(), Error> {
        self.host.allocate(self.opened(file, Access::Write)?, offset, bytes, keep)
    }

    /// The host flushes the whole file, whichever handle wrote to it.
    pub fn sync(&mut self, node: Node) -> Result<(), Error> {
        let handle = self.opened(node, Access::Write).or(self.opened(node, Access::Read))?;
        self.host.sync(handle)
    }
}
