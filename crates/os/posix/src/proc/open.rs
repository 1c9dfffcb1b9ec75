//! An open file or directory of `/proc`. Each use checks again what its user may see.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use gates::Sink;
use linux_raw_sys::general as linux;
use vfs::{DirectoryEntry, Kind};

use super::{Content, Entry, Text};
use crate::errno::*;
use crate::file::{Object, OpenFile};
use crate::layouts::Stat;
use crate::process::{Process, shadow};
use crate::thread::Thread;

/// In a listing, a row's cookie is its index and a number's is itself, each moved up by these.
const ROWS_START: u64 = 2;
const NUMBERS_START: u64 = 1 << 8;

pub struct Open {
    pub entry: Entry,
    /// Made afresh for each read from the start.
    text: RefCell<Vec<u8>>,
    pub offset: Cell<u64>,
}

impl Open {
    pub fn open(viewer: &Process, entry: Entry, flags: u32) -> Result<Rc<OpenFile>> {
        entry.subject(viewer)?;
        let writes = flags & linux::O_ACCMODE != linux::O_RDONLY;
        match entry.kind() {
            Kind::File | Kind::Symlink if flags & linux::O_DIRECTORY != 0 => Err(ENOTDIR),
            _ if flags & linux::O_PATH != 0 => Ok(()),
            Kind::Directory => require(!writes && flags & linux::O_CREAT == 0, EISDIR),
            Kind::Symlink => Err(ELOOP),
            _ => require(!writes || matches!(entry.content(), Content::Setting(..)), EACCES),
        }?;
        OpenFile::new(Self { entry, text: RefCell::default(), offset: Cell::new(0) }, flags)
    }

    /// Gets ready for a read at `offset`. The caller has no borrow of its memory or descriptors.
    pub fn prepare(&self, viewer: &Process, offset: u64) -> Result<()> {
        let subject = self.entry.subject(viewer).map_err(|_| ESRCH)?;
        if offset == 0 || self.text.borrow().is_empty() {
            let mut text = Text::default();
            match self.entry.content() {
                Content::Fixed(fixed) => text.push(fixed.as_bytes()),
                Content::Text(write) | Content::Setting(write, _) => write(&subject, &mut text),
                _ => Err(EISDIR),
            }?;
            self.text.replace(text.0);
        }
        Ok(())
    }

    /// Takes one write. The caller has no borrow of its memory or descriptors.
    pub fn store(&self, writer: &Thread, data: &[u8]) -> Result<()> {
        let Content::Setting(_, store) = self.entry.content() else { return Err(EINVAL) };
        store(&self.entry.subject(&writer.process).map_err(|_| ESRCH)?, writer, data)
    }

    /// Lists a directory from its offset on, as [`vfs::read_directory`] does.
    pub fn list(&self, viewer: &Process, entries: &mut Sink<DirectoryEntry>) -> Result<()> {
        let (directory, cookie) = (self.entry, self.offset.get());
        let process = directory.subject(viewer)?.process;
        let mut push = |name: &[u8], entry: Entry, own_cookie: u64| {
            own_cookie < cookie
                || entries.push(DirectoryEntry::new(
                    name,
                    entry.kind(),
                    entry.inode(),
                    own_cookie + 1,
                ))
        };
        push(b".", directory, 0);
        push(b"..", directory.parent().unwrap_or(directory), 1);
        for (name, entry) in directory.named_children() {
            push(name.as_bytes(), entry, ROWS_START + entry.row as u64);
        }
        let table = process.descriptors.borrow();
        let first = cookie.saturating_sub(NUMBERS_START).min(table.end() as u64) as i32;
        let numbers: &mut dyn Iterator<Item = i32> = match directory.content() {
            Content::Processes => &mut shadow::exposed(viewer)?.into_iter(),
            Content::Threads if process.thread_count() == 0 => &mut [process.id].into_iter(),
            Content::Threads => &mut process.threads().map(|it| it.id),
            Content::Descriptors => {
                &mut (first..table.end() as i32).filter(|&it| table.get(it).is_ok())
            }
            _ => return Ok(()),
        };
        for number in numbers {
            let mut name = Text::default();
            write!(name, "{number}")?;
            let entry = directory.numbered_child(number).ok_or(EIO)?;
            if !push(&name.0, entry, NUMBERS_START + number as u64) {
                break;
            }
        }
        Ok(())
    }
}

impl Object for Open {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let bytes = self.read_at(self.offset.get(), room)?;
        self.offset.update(|offset| offset + bytes as u64);
        Ok(bytes)
    }

    fn read_at(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        Ok(Sink::new(room).extend(self.text.borrow().get(offset as usize..).unwrap_or_default()))
    }

    fn offset(&self) -> Option<&Cell<u64>> {
        Some(&self.offset)
    }

    fn status(&self) -> Result<Stat> {
        Ok(self.entry.status())
    }
}
