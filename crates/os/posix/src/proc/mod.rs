//! `/proc`: a tree that is made up as it is walked, and has only the viewer's sandbox in it.

mod open;
mod process;
mod system;
mod text;

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFREG};
pub use open::Open;
use text::Text;
use vfs::Kind;

use crate::errno::{EINVAL, ENOENT, ENOTDIR, Result, require};
use crate::file::{OpenFile, joined};
use crate::layouts::{Stat, Timespec};
use crate::process::{Process, find_thread, shadow};
use crate::thread::Thread;

/// Its `st_dev`, which no mount has.
pub const DEVICE: u64 = 1;

#[derive(Clone, Copy)]
enum Content {
    Directory,
    /// A directory that also has a name for each process, each thread or each descriptor.
    Processes,
    Threads,
    Descriptors,
    Fixed(&'static str),
    Text(fn(&Subject, &mut Text) -> Result<()>),
    /// Text that can also be written, in one piece.
    Setting(fn(&Subject, &mut Text) -> Result<()>, fn(&Subject, &Thread, &[u8]) -> Result<()>),
    /// A symbolic link to an absolute path, or to one that starts at `/proc`.
    Link(fn(&Subject, &mut Text) -> Result<()>),
    /// A link that leads to an open file, whatever its text says. `None` is the root.
    Jump(fn(&Subject) -> Result<Option<Rc<OpenFile>>>),
}

/// A path within `/proc` or within a process's directory, and what is there. The first is empty.
type Row = (&'static str, Content);

/// A file, directory or link. What it is about may have gone since it was found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    /// Each is zero outside the directory of one.
    process: i32,
    thread: i32,
    row: usize,
    /// For a link in `fd`, whose row it keeps.
    descriptor: Option<i32>,
}

/// Who looks at an entry, and whom it is about: the viewer, if nobody in particular.
struct Subject<'a> {
    viewer: &'a Process,
    process: Rc<Process>,
    thread: Option<Rc<Thread>>,
    descriptor: Option<i32>,
}

/// Where a path within `/proc` led.
pub enum Walked {
    Entry(Entry),
    Open(Rc<OpenFile>),
    /// Out again, to `path` from `base` or else from the root.
    Out {
        base: Option<Rc<OpenFile>>,
        path: Vec<u8>,
    },
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn number_in(name: &[u8]) -> Option<i32> {
    let is_plain = name.iter().all(u8::is_ascii_digit) && !matches!(name, [b'0', _, ..]);
    str::from_utf8(name).ok().filter(|_| is_plain)?.parse().ok()
}

impl Entry {
    pub const ROOT: Self = Self { process: 0, thread: 0, row: 0, descriptor: None };

    fn rows(self) -> &'static [Row] {
        if self.process == 0 { system::ROWS } else { process::ROWS }
    }

    fn content(self) -> Content {
        match self.descriptor {
            Some(_) => Content::Jump(process::descriptor),
            None => self.rows()[self.row].1,
        }
    }

    pub fn kind(self) -> Kind {
        match self.content() {
            Content::Directory | Content::Processes | Content::Threads | Content::Descriptors => {
                Kind::Directory
            }
            Content::Fixed(_) | Content::Text(_) | Content::Setting(..) => Kind::File,
            Content::Link(_) | Content::Jump(_) => Kind::Symlink,
        }
    }

    /// `ENOENT` once what it is about has ended, or left the viewer's sandbox.
    fn subject(self, viewer: &Process) -> Result<Subject<'_>> {
        let id = if self.process == 0 { viewer.id } else { self.process };
        let process = shadow::expose(viewer, id).map_err(|_| ENOENT)?;
        // A process's first thread has a directory for as long as the process does.
        let thread = match process.thread(self.thread) {
            Err(_) if ![0, id].contains(&self.thread) => return Err(ENOENT),
            thread => thread.ok(),
        };
        let subject = Subject { viewer, process, thread, descriptor: self.descriptor };
        if self.descriptor.is_some() {
            process::descriptor(&subject)?;
        }
        Ok(subject)
    }

    /// The entries of a directory that have rows, with their names.
    fn named_children(self) -> impl Iterator<Item = (&'static str, Self)> {
        let own = self.rows()[self.row].0;
        self.rows().iter().enumerate().skip(1).filter_map(move |(row, &(path, content))| {
            let is_nested = self.thread != 0 && matches!(content, Content::Threads);
            (split(path).0 == own && !is_nested).then(|| (split(path).1, Self { row, ..self }))
        })
    }

    /// The entry that a number names in a directory, if there is such a thing.
    fn numbered_child(self, number: i32) -> Option<Self> {
        match self.content() {
            Content::Descriptors => Some(Self { descriptor: Some(number), ..self }),
            _ if number == 0 => None,
            Content::Processes => Some(Self { process: number, ..self }),
            Content::Threads => Some(Self { thread: number, row: 0, ..self }),
            _ => None,
        }
    }

    fn child(self, viewer: &Process, name: &[u8]) -> Result<Self> {
        let named = self.named_children().find(|it| it.0.as_bytes() == name).map(|it| it.1);
        let mut child = named.or_else(|| self.numbered_child(number_in(name)?)).ok_or(ENOENT)?;
        // `/proc/TID` is there for any thread, though it is not listed.
        if self == Self::ROOT
            && let Ok(thread) = find_thread(viewer, child.process)
            && thread.id != thread.process.id
        {
            child = Self { process: thread.process.id, thread: thread.id, ..child };
        }
        child.subject(viewer).and(Ok(child))
    }

    /// `None` for `/proc` itself.
    fn parent(self) -> Option<Self> {
        let row_of = |path| self.rows().iter().position(|row| row.0 == path);
        match self {
            Self { row: 0, process: 0, .. } => None,
            Self { row: 0, thread: 0, .. } => Some(Self::ROOT),
            Self { row: 0, .. } => Some(Self { thread: 0, row: row_of("task")?, ..self }),
            _ => Some(Self { row: row_of(split(self.rows()[self.row].0).0)?, ..self }),
        }
    }

    fn inode(self) -> u64 {
        let owner = if self.thread == 0 { self.process << 1 } else { self.thread << 1 | 1 };
        let part = self.descriptor.map_or(self.row as u64, |it| it as u64 + (1 << 8));
        ((owner as u64) << 24) + part + 1
    }

    pub fn path(self) -> Result<Vec<u8>> {
        let mut text = Text::default();
        text.push(b"/proc")?;
        if self.process != 0 {
            write!(text, "/{}", self.process)?;
        }
        if self.thread != 0 {
            write!(text, "/task/{}", self.thread)?;
        }
        if self.row != 0 {
            write!(text, "/{}", self.rows()[self.row].0)?;
        }
        self.descriptor.map(|number| write!(text, "/{number}")).transpose()?;
        Ok(text.0)
    }

    pub fn status(self) -> Stat {
        let owner =
            crate::process::get(self.process).map(|it| it.credentials()).unwrap_or_default();
        let (mode, links) = match (self.kind(), self.content()) {
            (Kind::Directory, _) => (S_IFDIR | 0o555, 2),
            (Kind::Symlink, _) => (S_IFLNK | 0o777, 1),
            (_, Content::Setting(..)) => (S_IFREG | 0o644, 1),
            _ => (S_IFREG | 0o444, 1),
        };
        let now = Timespec::from_ns(crate::clock::wall_ns());
        Stat {
            device: DEVICE,
            inode: self.inode(),
            links,
            mode,
            user: owner.user.effective,
            group: owner.group.effective,
            block_bytes: 1024,
            accessed: now,
            modified: now,
            changed: now,
            ..Stat::default()
        }
    }

    /// What `readlink` gives.
    pub fn target(self, viewer: &Process) -> Result<Vec<u8>> {
        let (subject, mut text) = (self.subject(viewer)?, Text::default());
        match self.content() {
            Content::Link(write) => write(&subject, &mut text)?,
            Content::Jump(find) => match find(&subject)? {
                Some(file) => process::name_file(&file, &mut text)?,
                None => text.push(b"/")?,
            },
            _ => return Err(EINVAL),
        }
        Ok(text.0)
    }
}

/// Walks `path` from a directory of `/proc`. `follow` says whether to follow a last link.
pub fn walk(viewer: &Process, mut at: Entry, mut path: &[u8], follow: bool) -> Result<Walked> {
    let out = |base, parts: &[&[u8]]| Ok(Walked::Out { base, path: joined(parts)? });
    while !path.is_empty() {
        require(at.kind() == Kind::Directory, ENOTDIR)?;
        let start = path.iter().take_while(|&&byte| byte == b'/').count();
        let length = path[start..].iter().take_while(|&&byte| byte != b'/').count();
        let name;
        (name, path) = path[start..].split_at(length);
        at = match name {
            b"" | b"." => at,
            b".." => match at.parent() {
                Some(parent) => parent,
                None => return out(None, &[b"/", path]),
            },
            _ => at.child(viewer, name)?,
        };
        match at.content() {
            _ if path.is_empty() && !follow => {}
            Content::Link(_) => {
                let target = at.target(viewer)?;
                let start: &[u8] = if target.starts_with(b"/") { b"" } else { b"/proc/" };
                return out(None, &[start, &target, path]);
            }
            Content::Jump(find) => {
                return match find(&at.subject(viewer)?)? {
                    Some(file) if path.is_empty() => Ok(Walked::Open(file)),
                    base => out(base, &[b".", path]),
                };
            }
            _ => {}
        }
    }
    Ok(Walked::Entry(at))
}
