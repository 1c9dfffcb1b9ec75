//! Reading and writing.

use linux_raw_sys::general as linux;

use crate::errno::{EINVAL, ENXIO, EOPNOTSUPP, EPIPE, ESPIPE, Result, require};
use crate::file::{Node, OpenFile, joined};
use crate::layouts::IoVector;
use crate::memory::{Buffers, CHUNK_BYTES, MAX_TRANSFER_BYTES, Pointer, views, with_staging};
use crate::proc;
use crate::signal::Signal;
use crate::socket::InetSocket;
use crate::thread::Thread;
use crate::watch::Events;

/// What a transfer waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    FirstByte,
    EveryByte,
}

impl Wait {
    /// This, unless the file does not block.
    #[inline]
    pub fn on(self, file: &OpenFile) -> Self {
        if file.may_block() { self } else { Self::Nothing }
    }
}

/// Moves chunks until all are moved, or one is cut short and there is no reason to wait. `step`
/// returns how much it moved, of how much it was offered. An error after some progress is left for
/// the next call to meet. Unless it `is_whole`, others run between chunks, and a signal ends it.
#[inline]
fn repeat(
    thread: &Thread,
    (file, wanted): (&OpenFile, Events),
    wait: Wait,
    (total_bytes, is_whole): (usize, bool),
    mut step: impl FnMut() -> Result<(usize, usize)>,
) -> Result<usize> {
    let mut done = 0;
    loop {
        let may_block = wait == Wait::EveryByte || wait == Wait::FirstByte && done == 0;
        let (moved, offered) = match thread.retry(file, wanted, may_block, &mut step) {
            Ok(progress) => progress,
            Err(_) if done > 0 => return Ok(done),
            Err(error) => return Err(error),
        };
        done += moved;
        let is_over =
            done >= total_bytes || moved == 0 || moved < offered && wait != Wait::EveryByte;
        if is_over || !is_whole && !thread.may_go_on() {
            return Ok(done);
        }
    }
}

/// How much to move, and whether in one piece: no signal cuts a stored file's transfer short.
#[inline]
fn extent(file: &OpenFile, buffers: &Buffers) -> (usize, bool) {
    (buffers.remaining_bytes(), file.downcast::<Node>().is_some())
}

/// Fills `buffers` by calling `read`.
#[inline]
pub fn read_with(
    thread: &Thread,
    file: &OpenFile,
    mut buffers: Buffers,
    wait: Wait,
    mut read: impl FnMut(&mut [u8]) -> Result<usize>,
) -> Result<usize> {
    file.require_readable()?;
    repeat(thread, (file, Events::READABLE), wait, extent(file, &buffers), || {
        let offered = buffers.chunk_bytes();
        Ok((buffers.fill(&mut thread.memory(), &mut read)?, offered))
    })
}

/// Drains `buffers` by calling `write`.
#[inline]
pub fn write_with(
    thread: &Thread,
    file: &OpenFile,
    mut buffers: Buffers,
    wait: Wait,
    mut write: impl FnMut(&[u8]) -> Result<usize>,
) -> Result<usize> {
    file.require_writable()?;
    let written = repeat(thread, (file, Events::WRITABLE), wait, extent(file, &buffers), || {
        let offered = buffers.chunk_bytes();
        Ok((buffers.drain(&mut thread.memory(), &mut write)?, offered))
    })?;
    file.sync_if_asked()?;
    Ok(written)
}

/// Sends SIGPIPE if `result` says that nobody reads.
#[inline]
pub fn signal_broken_pipe(thread: &Thread, result: Result<usize>) -> Result<usize> {
    if result == Err(EPIPE) {
        let signal = Signal::BROKEN_PIPE;
        thread.send(signal, signal.info(linux::SI_USER as i32, thread.process.id as u64))?;
    }
    result
}

/// Lets a file of `/proc` make its text for a read at `offset`, or at its own.
#[inline]
pub fn prepare_read(thread: &Thread, file: &OpenFile, offset: Option<u64>) -> Result<()> {
    match file.downcast::<proc::Open>() {
        Some(open) => open.prepare(&thread.process, offset.unwrap_or(open.offset.get())),
        None => Ok(()),
    }
}

/// A file of `/proc` takes a write in one piece, and may change the writer's memory or descriptors.
#[cold]
fn store(
    thread: &Thread,
    file: &OpenFile,
    open: &proc::Open,
    mut buffers: Buffers,
) -> Result<usize> {
    file.require_writable()?;
    require(buffers.remaining_bytes() <= CHUNK_BYTES, EINVAL)?;
    let mut copy = alloc::vec::Vec::new();
    buffers.drain(&mut thread.memory(), |data| {
        copy = joined(&[data])?;
        Ok(data.len())
    })?;
    open.store(thread, &copy).and(Ok(copy.len()))
}

#[inline]
fn read_buffers(thread: &Thread, descriptor: i32, buffers: Buffers) -> Result<usize> {
    let file = thread.file(descriptor)?;
    prepare_read(thread, &file, None)?;
    read_with(thread, &file, buffers, Wait::FirstByte.on(&file), |room| file.object.read(room))
}

#[inline]
fn write_buffers(thread: &Thread, descriptor: i32, buffers: Buffers) -> Result<usize> {
    let file = thread.file(descriptor)?;
    if let Some(open) = file.downcast() {
        return store(thread, &file, open, buffers);
    }
    let result =
        write_with(thread, &file, buffers, Wait::EveryByte.on(&file), |data| file.write(data));
    signal_broken_pipe(thread, result)
}

pub fn unsigned(value: i64) -> Result<u64> {
    u64::try_from(value).map_err(|_| EINVAL)
}

fn read_buffers_at(
    thread: &Thread,
    descriptor: i32,
    buffers: Buffers,
    offset: i64,
) -> Result<usize> {
    let (mut offset, file) = (unsigned(offset)?, thread.file(descriptor)?);
    file.object.offset().ok_or(ESPIPE)?;
    prepare_read(thread, &file, Some(offset))?;
    read_with(thread, &file, buffers, Wait::Nothing, |room| {
        file.object.read_at(offset, room).inspect(|&bytes| offset += bytes as u64)
    })
}

fn write_buffers_at(
    thread: &Thread,
    descriptor: i32,
    buffers: Buffers,
    offset: i64,
) -> Result<usize> {
    let (mut offset, file) = (unsigned(offset)?, thread.file(descriptor)?);
    let position = file.object.offset().ok_or(ESPIPE)?;
    write_with(thread, &file, buffers, Wait::Nothing, |data| {
        if file.has(linux::O_APPEND) {
            // Linux appends whatever the offset, and leaves the position alone (pwrite(2), BUGS).
            let before = position.get();
            return file.object.append(data).inspect(|_| position.set(before));
        }
        file.object.write_at(offset, data).inspect(|&bytes| offset += bytes.min(data.len()) as u64)
    })
}

pub fn vectors(thread: &Thread, array: Pointer<IoVector>, count: usize) -> Result<Buffers> {
    Buffers::vectors(&thread.memory(), array, count)
}

pub fn read(thread: &Thread, descriptor: i32, room: Pointer<u8>, bytes: usize) -> Result<usize> {
    read_buffers(thread, descriptor, Buffers::single(room, bytes))
}

pub fn write(thread: &Thread, descriptor: i32, data: Pointer<u8>, bytes: usize) -> Result<usize> {
    write_buffers(thread, descriptor, Buffers::single(data, bytes))
}

pub fn readv(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
) -> Result<usize> {
    read_buffers(thread, descriptor, vectors(thread, array, count as usize)?)
}

pub fn writev(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
) -> Result<usize> {
    write_buffers(thread, descriptor, vectors(thread, array, count as usize)?)
}

pub fn pread64(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    bytes: usize,
    offset: i64,
) -> Result<usize> {
    read_buffers_at(thread, descriptor, Buffers::single(room, bytes), offset)
}

pub fn pwrite64(
    thread: &Thread,
    descriptor: i32,
    data: Pointer<u8>,
    bytes: usize,
    offset: i64,
) -> Result<usize> {
    write_buffers_at(thread, descriptor, Buffers::single(data, bytes), offset)
}

pub fn preadv(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
    offset: i64,
) -> Result<usize> {
    read_buffers_at(thread, descriptor, vectors(thread, array, count as usize)?, offset)
}

pub fn pwritev(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
    offset: i64,
) -> Result<usize> {
    write_buffers_at(thread, descriptor, vectors(thread, array, count as usize)?, offset)
}

/// Asks for the file's own offset.
const OWN_OFFSET: i64 = -1;

/// `RWF_HIPRI` is only a hint. A transfer under `RWF_NOWAIT` is refused, as by Linux's tmpfs.
fn check_transfer_flags(flags: u32) -> Result<()> {
    const KNOWN: u32 = linux::RWF_HIPRI | linux::RWF_DSYNC | linux::RWF_SYNC | linux::RWF_APPEND;
    require(flags & !KNOWN == 0, EOPNOTSUPP)
}

pub fn preadv2(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
    offset: i64,
    _offset_high: u64,
    flags: u32,
) -> Result<usize> {
    check_transfer_flags(flags)?;
    match offset {
        OWN_OFFSET => readv(thread, descriptor, array, count),
        _ => preadv(thread, descriptor, array, count, offset),
    }
}

pub fn pwritev2(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<IoVector>,
    count: u32,
    offset: i64,
    _offset_high: u64,
    flags: u32,
) -> Result<usize> {
    check_transfer_flags(flags)?;
    let file = thread.file(descriptor)?;
    let write = || match offset {
        OWN_OFFSET => writev(thread, descriptor, array, count),
        _ => pwritev(thread, descriptor, array, count, offset),
    };
    if file.downcast::<Node>().is_none() {
        return write();
    }
    // A write to a node never sleeps, so no other thread sees these flags.
    let when = |given: u32, flag: u32| if flags & given == 0 { 0 } else { flag };
    let added = when(linux::RWF_APPEND, linux::O_APPEND)
        | when(linux::RWF_DSYNC | linux::RWF_SYNC, linux::O_DSYNC);
    let original = file.flags.replace(file.flags.get() | added);
    let result = write();
    file.flags.set(original);
    result
}

pub fn lseek(thread: &Thread, descriptor: i32, distance: i64, whence: u32) -> Result<u64> {
    let file = thread.file(descriptor)?;
    let position = file.object.offset().ok_or(ESPIPE)?;
    let size = || file.object.status().map(|status| status.bytes);
    let from =
        |base: u64| base.checked_add_signed(distance).filter(|&it| it <= vfs::MAX_FILE_BYTES);
    let target = match whence {
        linux::SEEK_SET => from(0),
        linux::SEEK_CUR => from(position.get()),
        linux::SEEK_END => from(size()?),
        linux::SEEK_DATA | linux::SEEK_HOLE => {
            let node = file.downcast::<Node>().ok_or(ENXIO)?;
            views::write_back(node, views::WHOLE_FILE)?;
            Some(vfs::seek(node.file, distance as u64, whence == linux::SEEK_DATA)?.ok_or(ENXIO)?)
        }
        _ => None,
    };
    position.set(target.ok_or(EINVAL)?);
    Ok(position.get())
}

/// How much of a file to read for one write to `output`. What a socket does not take has to be read
/// again, perhaps from the host, so it is offered little more than it has room for.
fn batch_bytes(output: &OpenFile, left_bytes: usize) -> usize {
    /// Any socket's buffer holds this much. It also lets a full socket say that it is.
    const MARGIN_BYTES: usize = 4 << 10;
    let socket = output.downcast::<InetSocket>().filter(|_| left_bytes > MARGIN_BYTES);
    let room_bytes = socket.and_then(|socket| socket.room_bytes().ok()).unwrap_or(CHUNK_BYTES);
    left_bytes.min(CHUNK_BYTES).min(room_bytes + MARGIN_BYTES)
}

pub fn sendfile(
    thread: &Thread,
    output: i32,
    input: i32,
    given_offset: Option<Pointer<i64>>,
    bytes: usize,
) -> Result<usize> {
    let (output, input) = (thread.file(output)?, thread.file(input)?);
    input.require_readable()?;
    output.require_writable()?;
    require(!output.has(linux::O_APPEND), EINVAL)?;
    let position = input.object.offset().ok_or(EINVAL)?;
    let mut offset = thread.read_optional(given_offset)?.map_or(Ok(position.get()), unsigned)?;
    prepare_read(thread, &input, Some(offset))?;
    let bytes = bytes.min(MAX_TRANSFER_BYTES);
    let end = offset.saturating_add(bytes as u64);
    let wait = Wait::EveryByte.on(&output);
    let result = repeat(thread, (&output, Events::WRITABLE), wait, (bytes, false), || {
        with_staging(
            &mut thread.memory(),
            batch_bytes(&output, (end - offset) as usize),
            |_, room| {
                let read = input.object.read_at(offset, room)?;
                let written = if read == 0 { 0 } else { output.write(&room[..read])?.min(read) };
                offset += written as u64;
                Ok((written, room.len()))
            },
        )
    });
    match given_offset {
        Some(pointer) => thread.write(pointer, &(offset as i64))?,
        None => position.set(offset),
    }
    output.sync_if_asked()?;
    signal_broken_pipe(thread, result)
}
