//! Opening an ELF file, and mapping it.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::general::O_RDONLY;
use monitor::app::{APP_SPACE, Protection};
use vfs::{Metadata, OpenFlags};

use super::headers::Headers;
use crate::errno::{EACCES, EINVAL, EIO, EISDIR, ENOEXEC, ENOMEM, Result, require};
use crate::file::{Location, Node, OpenFile, joined};
use crate::memory::cache::{self, Pages};
use crate::memory::{
    AddressSpace, Area, Placement, Pointer, STUB_DISTANCE_BYTES, Zone, page_range,
    require_not_writable_code, views,
};
use crate::process::Process;

/// Enough for a script's first line, and for the headers of most programs.
const HEAD_BYTES: u64 = 1024;

/// A file that may be run.
pub struct Executable {
    file: Rc<OpenFile>,
    metadata: Metadata,
    pub head: Vec<u8>,
}

/// An ELF file, ready to be mapped.
pub struct Image {
    pub file: Rc<OpenFile>,
    pub headers: Headers,
    pages: Rc<Pages>,
}

/// As much as `file` has of a short range.
fn read(file: &OpenFile, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact((range.end - range.start) as usize)?;
    bytes.resize((range.end - range.start) as usize, 0);
    let length = file.object.read_at(range.start, &mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

impl Executable {
    pub fn open(process: &Process, directory: i32, path: &[u8], flags: OpenFlags) -> Result<Self> {
        let node = Location::resolve(process, directory, joined(&[path])?)?
            .open(OpenFlags::READ | flags, 0)
            .map_err(|error| if error == EISDIR { EACCES } else { error })?;
        require(node.is_regular(), EACCES)?;
        views::write_back(&node, views::WHOLE_FILE)?;
        let metadata = vfs::stat(node.file)?;
        // As for a privileged user, since `vfs` enforces no owner.
        require(metadata.mode & 0o111 != 0, EACCES)?;
        let file = OpenFile::new(node, O_RDONLY)?;
        Ok(Self { head: read(&file, 0..HEAD_BYTES)?, file, metadata })
    }

    /// Also gives the path of its interpreter, if it has one.
    pub fn into_image(self) -> Result<(Image, Option<Vec<u8>>)> {
        let Self { file, metadata, head } = self;
        let read_all = |range: Range<u64>| match head.get(range.start as usize..range.end as usize)
        {
            Some(bytes) => joined(&[bytes]),
            None => {
                require(range.end <= metadata.size_bytes, EIO)?;
                read(&file, range)
            }
        };
        let headers = Headers::parse(&head, metadata.size_bytes, read_all)?;
        headers.segments.iter().try_for_each(|it| require_not_writable_code(it.protection))?;
        require(headers.is_movable || APP_SPACE.start <= headers.span.start, EINVAL)?;
        let interpreter = headers.interpreter.clone().map(|range| {
            require(
                (2..=vfs::MAX_PATH_BYTES as u64 + 1).contains(&(range.end - range.start)),
                ENOEXEC,
            )?;
            let mut path = read_all(range)?;
            require(path.last() == Some(&0), ENOEXEC)?;
            path.truncate(path.iter().take_while(|&&byte| byte != 0).count());
            Ok(path)
        });
        let interpreter = interpreter.map_or(Ok(None), |path: Result<_>| path.map(Some))?;
        let pages =
            cache::get(file.downcast::<Node>().ok_or(EIO)?, &metadata, headers.offsets.clone())?;
        Ok((Image { file, headers, pages }, interpreter))
    }
}

impl Image {
    /// Maps it, and returns what has been added to its addresses, modulo 2^64.
    pub fn map(&self, memory: &mut AddressSpace) -> Result<u64> {
        let Headers { span, align_bytes, is_movable, .. } = &self.headers;
        let span_bytes = span.end - span.start;
        let bias = if *is_movable {
            let slack_bytes = align_bytes - abi::layout::PAGE_BYTES;
            let room = memory.place(Placement::Near(0, Zone::Code), span_bytes + slack_bytes)?;
            room.start.wrapping_sub(span.start).wrapping_add(slack_bytes) & !(align_bytes - 1)
        } else {
            memory.place(Placement::Exactly(span.start), span_bytes).map(|_| 0)?
        };
        let pages =
            |range: Range<u64>| page_range(range.start.wrapping_add(bias), range.end - range.start);
        if span_bytes > STUB_DISTANCE_BYTES {
            // Stubs must not take the place of a later segment.
            memory.map(pages(span.clone())?, Area::anonymous(Protection::empty()), true)?;
        }
        for segment in &self.headers.segments {
            if !segment.filled.is_empty() {
                let source = (self.file.clone(), self.pages.clone());
                memory.map_pages(
                    pages(segment.filled.clone())?,
                    segment.protection,
                    source,
                    segment.offset,
                )?;
                if segment.has_zeros && segment.protection.contains(Protection::WRITE) {
                    let (start, bytes) =
                        (segment.zeros.wrapping_add(bias), segment.filled.end - segment.zeros);
                    memory
                        .bytes_mut(Pointer::new(start), bytes as usize)
                        .map_err(|_| ENOMEM)?
                        .fill(0);
                }
            }
            if segment.filled.end < segment.end {
                let zeros = pages(segment.filled.end..segment.end)?;
                memory.map(zeros, Area::anonymous(segment.protection), true)?;
            }
        }
        Ok(bias)
    }
}
