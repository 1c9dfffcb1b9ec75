//! Moving bytes from one file to another. All of them are copied.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;
use vfs::Kind;

use super::transfer::{
    Wait, prepare_read, read_with, signal_broken_pipe, unsigned, vectors, write_with,
};
use crate::errno::*;
use crate::file::{Node, Object, OpenFile, PipeEnd};
use crate::layouts::IoVector;
use crate::memory::{CHUNK_BYTES, Pointer, with_staging};
use crate::thread::Thread;
use crate::watch::Events;

const SPLICE_FLAGS: u32 =
    linux::SPLICE_F_MOVE | linux::SPLICE_F_NONBLOCK | linux::SPLICE_F_MORE | linux::SPLICE_F_GIFT;

/// The most that one `copy_file_range` copies, so that others get to run.
const MAX_COPY_BYTES: usize = 16 << 20;

/// A file, and the offset that the caller has given in place of its own.
struct Side {
    file: Rc<OpenFile>,
    given: Option<(Pointer<i64>, u64)>,
}

impl Side {
    fn pair(thread: &Thread, sides: [(i32, Option<Pointer<i64>>); 2]) -> Result<(Self, Self)> {
        let [input, output] = sides.map(|(descriptor, pointer)| {
            let file = thread.file(descriptor)?;
            require(pointer.is_none() || file.object.offset().is_some(), ESPIPE)?;
            let offset = thread.read_optional(pointer)?.map(unsigned).transpose()?;
            Ok::<_, Errno>(Self { file, given: pointer.zip(offset) })
        });
        let (input, output) = (input?, output?);
        input.file.require_readable().and(output.file.require_writable())?;
        Ok((input, output))
    }

    fn pipe(&self) -> Option<&PipeEnd> {
        self.file.downcast()
    }

    fn offset(&self) -> Option<u64> {
        self.given.map(|it| it.1).or_else(|| Some(self.file.object.offset()?.get()))
    }

    /// Leaves the bytes there, unless it is a socket or a terminal.
    fn peek(&self, room: &mut [u8]) -> Result<usize> {
        match (self.pipe(), self.offset()) {
            (Some(pipe), _) => pipe.peek(room),
            (_, Some(offset)) => self.file.object.read_at(offset, room),
            _ => self.file.object.read(room),
        }
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        match self.offset() {
            Some(offset) => self.file.object.write_at(offset, data),
            None => self.file.object.write(data),
        }
    }

    fn advance(&mut self, thread: &Thread, bytes: usize) -> Result<()> {
        if let Some((pointer, offset)) = &mut self.given {
            *offset += bytes as u64;
            return thread.write(*pointer, &offset.cast_signed());
        }
        self.file.object.offset().inspect(|it| it.update(|offset| offset + bytes as u64));
        Ok(())
    }
}

/// Copies one chunk, waiting for either side if it has to. It consumes nothing of a pipe.
fn copy(thread: &Thread, input: &Side, output: &Side, bytes: usize, flags: u32) -> Result<usize> {
    let may_block = |side: &Side| {
        side.file.may_block() && (side.pipe().is_none() || flags & linux::SPLICE_F_NONBLOCK == 0)
    };
    // The outer result is the input's, and the inner the output's.
    let step = || {
        // No more is read than will be taken, since a socket cannot take it back.
        let room_bytes = output.pipe().map_or(Ok(CHUNK_BYTES), PipeEnd::room_bytes)?;
        let bytes = bytes.min(room_bytes).min(CHUNK_BYTES);
        with_staging(&mut thread.memory(), bytes, |_, room| match input.peek(room) {
            Ok(read @ 1..) => output.write(&room[..read]).map(Ok),
            other => Ok(other),
        })
    };
    let result = thread.retry(&input.file, Events::READABLE, may_block(input), || {
        match thread.retry(&output.file, Events::WRITABLE, may_block(output), step) {
            Ok(result) => result.map(Ok),
            Err(error) => Ok(Err(error)),
        }
    });
    signal_broken_pipe(thread, result?)
}

pub fn splice(
    thread: &Thread,
    input: i32,
    input_offset: Option<Pointer<i64>>,
    output: i32,
    output_offset: Option<Pointer<i64>>,
    bytes: usize,
    flags: u32,
) -> Result<usize> {
    let (mut input, mut output) =
        Side::pair(thread, [(input, input_offset), (output, output_offset)])?;
    let is_valid = match (input.pipe(), output.pipe()) {
        (Some(first), Some(second)) => !first.shares_pipe_with(second),
        (Some(_), None) => !output.file.has(linux::O_APPEND),
        (None, pipe) => pipe.is_some(),
    };
    require(is_valid && flags & !SPLICE_FLAGS == 0, EINVAL)?;
    if bytes == 0 {
        return Ok(0);
    }
    prepare_read(thread, &input.file, input.offset())?;
    let moved = copy(thread, &input, &output, bytes, flags)?;
    input.pipe().inspect(|pipe| pipe.consume(moved));
    input.advance(thread, moved).and(output.advance(thread, moved))?;
    output.file.sync_if_asked().and(Ok(moved))
}

pub fn tee(thread: &Thread, input: i32, output: i32, bytes: usize, flags: u32) -> Result<usize> {
    let (input, output) = Side::pair(thread, [(input, None), (output, None)])?;
    let (first, second) = input.pipe().zip(output.pipe()).ok_or(EINVAL)?;
    require(!first.shares_pipe_with(second) && flags & !SPLICE_FLAGS == 0, EINVAL)?;
    if bytes == 0 { Ok(0) } else { copy(thread, &input, &output, bytes, flags) }
}

pub fn vmsplice(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: usize,
    flags: u32,
) -> Result<usize> {
    require(flags & !SPLICE_FLAGS == 0, EINVAL)?;
    let (file, buffers) = (thread.file(descriptor)?, vectors(thread, array, count)?);
    let pipe = file.downcast::<PipeEnd>().ok_or(EBADF)?;
    let wait = if flags & linux::SPLICE_F_NONBLOCK == 0 { Wait::FirstByte } else { Wait::Nothing };
    if file.require_writable().is_err() {
        return read_with(thread, &file, buffers, wait, |room| pipe.read(room));
    }
    signal_broken_pipe(thread, write_with(thread, &file, buffers, wait, |data| pipe.write(data)))
}

pub fn copy_file_range(
    thread: &Thread,
    input: i32,
    input_offset: Option<Pointer<i64>>,
    output: i32,
    output_offset: Option<Pointer<i64>>,
    bytes: usize,
    flags: u32,
) -> Result<usize> {
    require(flags == 0, EINVAL)?;
    let (mut input, mut output) =
        Side::pair(thread, [(input, input_offset), (output, output_offset)])?;
    let regular = |side: &Side| match side.file.downcast::<Node>() {
        Some(node) if node.is_regular() => Ok((node.identity, side.offset().unwrap_or(0))),
        Some(node) if node.kind == Kind::Directory => Err(EISDIR),
        _ => Err(EINVAL),
    };
    let (from, to) = (regular(&input)?, regular(&output)?);
    require(!output.file.has(linux::O_APPEND), EBADF)?;
    let bytes = input.file.object.status()?.bytes.saturating_sub(from.1).min(bytes as u64);
    require(from.0 != to.0 || from.1.abs_diff(to.1) >= bytes, EINVAL)?;
    let (bytes, mut done) = (MAX_COPY_BYTES.min(bytes as usize), 0);
    while done < bytes {
        let moved = match copy(thread, &input, &output, bytes - done, 0) {
            Err(error) if done == 0 => return Err(error),
            Ok(0) | Err(_) => break,
            Ok(moved) => moved,
        };
        input.advance(thread, moved).and(output.advance(thread, moved))?;
        done += moved;
    }
    output.file.sync_if_asked().and(Ok(done))
}
