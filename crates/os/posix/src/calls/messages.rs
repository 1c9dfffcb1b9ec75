//! Sending and receiving on sockets.

use core::mem::offset_of;

use linux_raw_sys::general::UIO_MAXIOV;
use linux_raw_sys::net as linux;
use net::Receive;

use super::control::Control;
use super::sockets::{as_inet, as_socket, read_endpoint, write_address};
use super::transfer::{Wait, read_with, signal_broken_pipe, vectors, write_with};
use super::unix::read_place;
use crate::errno::*;
use crate::layouts::{Message, Timespec};
use crate::memory::{Buffers, Pointer};
use crate::sleep::deadline_after;
use crate::socket::{Address, Envelope, Kind, Place, RouteSocket, UnixSocket};
use crate::thread::Thread;

/// Flags that only advise, or that mean something only in the other direction.
const HINTS: u32 = linux::MSG_NOSIGNAL
    | linux::MSG_MORE
    | linux::MSG_CONFIRM
    | linux::MSG_DONTROUTE
    | linux::MSG_EOR
    | linux::MSG_CMSG_CLOEXEC
    | MSG_WAITFORONE;

const MSG_WAITFORONE: u32 = 0x10000;

/// A `struct mmsghdr`.
#[repr(C)]
pub struct Counted {
    message: Message,
    bytes: u32,
}

/// `name` is the address of a `sockaddr`, or zero, and its size.
fn send(
    thread: &Thread,
    descriptor: i32,
    buffers: Buffers,
    flags: u32,
    name: (u64, u32),
    control: Control,
) -> Result<usize> {
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    require(flags & !(HINTS | linux::MSG_DONTWAIT | linux::MSG_WAITALL) == 0, EOPNOTSUPP)?;
    let address = Pointer::<u8>::optional(name.0).filter(|_| name.1 > 0);
    let wait =
        if flags & linux::MSG_DONTWAIT == 0 { Wait::EveryByte.on(&file) } else { Wait::Nothing };
    let unix = file.downcast::<UnixSocket>();
    let mut envelope = control.read(thread, unix.is_some())?;
    let result = if let Some(unix) = unix {
        let place = address.map(|address| match socket.kind() {
            Kind::Datagram => read_place(thread, address, name.1),
            // Only whether there is one matters.
            _ => Ok(Place::Abstract(Default::default())),
        });
        let place = place.transpose()?;
        write_with(thread, &file, buffers, wait, |data| {
            unix.send(data, place.as_ref(), &mut envelope)
        })
    } else if file.downcast::<RouteSocket>().is_some() {
        write_with(thread, &file, buffers, wait, |data| file.write(data))
    } else {
        let inet = as_inet(&file)?;
        let peer = address.map(|it| read_endpoint(thread, it.cast(), name.1)).transpose()?;
        write_with(thread, &file, buffers, wait, |data| inet.send(data, peer))
    };
    if flags & linux::MSG_NOSIGNAL == 0 && socket.is_stream() {
        signal_broken_pipe(thread, result)
    } else {
        result
    }
}

pub fn sendto(
    thread: &Thread,
    descriptor: i32,
    data: Pointer<u8>,
    bytes: usize,
    flags: u32,
    address: u64,
    address_bytes: u32,
) -> Result<usize> {
    let buffers = Buffers::single(data, bytes);
    send(thread, descriptor, buffers, flags, (address, address_bytes), Control::new(0, 0))
}

fn buffers_of(thread: &Thread, message: &Message) -> Result<Buffers> {
    require(message.vector_count <= UIO_MAXIOV.into(), EMSGSIZE)?;
    vectors(thread, Pointer::new(message.vectors), message.vector_count as usize)
}

/// Returns how many bytes it sent, and whether that was all.
fn send_message(
    thread: &Thread,
    descriptor: i32,
    message: Pointer<Message>,
    flags: u32,
) -> Result<(usize, bool)> {
    let message = thread.read(message)?;
    let (buffers, name) = (buffers_of(thread, &message)?, (message.name, message.name_bytes));
    let control = Control::new(message.control, message.control_bytes);
    let bytes = send(thread, descriptor, buffers, flags, name, control)?;
    Ok((bytes, bytes == buffers.remaining_bytes()))
}

pub fn sendmsg(
    thread: &Thread,
    descriptor: i32,
    message: Pointer<Message>,
    flags: u32,
) -> Result<usize> {
    Ok(send_message(thread, descriptor, message, flags)?.0)
}

/// Runs `step` on each message in turn, and counts those that are done. `step` returns the
/// message's length and whether to go on. An error after some progress ends the batch.
fn batch(
    thread: &Thread,
    descriptor: i32,
    (array, count): (Pointer<Counted>, u32),
    mut step: impl FnMut(Pointer<Message>) -> Result<(usize, bool)>,
) -> Result<u32> {
    as_socket(&*thread.file(descriptor)?)?;
    let count = count.min(UIO_MAXIOV);
    for done in 0..count {
        let entry = array.at(done as usize).cast::<u8>();
        let outcome = step(entry.cast()).and_then(|(bytes, goes_on)| {
            let length = entry.at(offset_of!(Counted, bytes)).cast();
            thread.write(length, &(bytes as u32)).map(|()| goes_on)
        });
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(done + 1),
            Err(_) if done > 0 => return Ok(done),
            Err(error) => return Err(error),
        }
    }
    Ok(count)
}

pub fn sendmmsg(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<Counted>,
    count: u32,
    flags: u32,
) -> Result<u32> {
    batch(thread, descriptor, (array, count), |it| send_message(thread, descriptor, it, flags))
}

struct Received {
    /// What the call returns.
    bytes: usize,
    is_cut: bool,
    source: Option<Address>,
}

fn receive(
    thread: &Thread,
    descriptor: i32,
    mut buffers: Buffers,
    flags: u32,
    control: &mut Control,
) -> Result<Received> {
    const KNOWN: u32 =
        HINTS | linux::MSG_DONTWAIT | linux::MSG_PEEK | linux::MSG_WAITALL | linux::MSG_TRUNC;
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    let has = |flag: u32| flags & flag != 0;
    // The queue of errors is always empty.
    require(!has(linux::MSG_ERRQUEUE), EAGAIN)?;
    require(flags & !KNOWN == 0, EOPNOTSUPP)?;
    let mode = if has(linux::MSG_PEEK) { Receive::Peek } else { Receive::Consume };
    if mode == Receive::Peek {
        buffers.keep_one_chunk();
    }
    let wait = if has(linux::MSG_DONTWAIT) {
        Wait::Nothing
    } else if has(linux::MSG_WAITALL) && socket.is_stream() && mode == Receive::Consume {
        Wait::EveryByte
    } else {
        Wait::FirstByte
    };
    let (mut whole_bytes, mut source, copied);
    (whole_bytes, source) = (0, None);
    if let Some(unix) = file.downcast::<UnixSocket>() {
        let mut envelope = Envelope::default();
        copied = read_with(thread, &file, buffers, wait.on(&file), |room| {
            // A read of a stream ends where descriptors came.
            if !envelope.files.is_empty() {
                return Ok(0);
            }
            (whole_bytes, envelope) = unix.receive(room, mode)?;
            Ok(whole_bytes)
        })?;
        if unix.passes_credentials() {
            control.put_sender(thread, envelope.sender)?;
        }
        control.put_files(thread, &envelope.files, flags)?;
        source = envelope.source.map(Address::Unix);
    } else if let Some(route) = file.downcast::<RouteSocket>() {
        copied = read_with(thread, &file, buffers, wait.on(&file), |room| {
            route.receive(room, mode).inspect(|&bytes| whole_bytes = bytes)
        })?;
        source = Some(Address::Netlink(0));
    } else {
        let inet = as_inet(&file)?;
        copied = read_with(thread, &file, buffers, wait.on(&file), |room| {
            let (bytes, sender) = inet.receive(room, mode)?;
            (whole_bytes, source) = (bytes, sender.map(Address::Inet));
            Ok(bytes)
        })?;
    }
    let is_cut = !socket.is_stream() && whole_bytes > copied;
    let bytes = if is_cut && has(linux::MSG_TRUNC) { whole_bytes } else { copied };
    Ok(Received { bytes, is_cut, source })
}

pub fn recvfrom(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    bytes: usize,
    flags: u32,
    address: Option<Pointer<u8>>,
    length: Pointer<i32>,
) -> Result<usize> {
    let buffers = Buffers::single(room, bytes);
    let received = receive(thread, descriptor, buffers, flags, &mut Control::new(0, 0))?;
    if let Some(address) = address {
        write_address(thread, received.source, address, length)?;
    }
    Ok(received.bytes)
}

pub fn recvmsg(
    thread: &Thread,
    descriptor: i32,
    pointer: Pointer<Message>,
    flags: u32,
) -> Result<usize> {
    let message = thread.read(pointer)?;
    let mut control = Control::new(message.control, message.control_bytes);
    let received = receive(thread, descriptor, buffers_of(thread, &message)?, flags, &mut control)?;
    let flags = flags & linux::MSG_CMSG_CLOEXEC
        | if received.is_cut { linux::MSG_TRUNC } else { 0 }
        | if control.is_cut { linux::MSG_CTRUNC } else { 0 };
    thread
        .write(pointer, &Message { flags, control_bytes: control.used_bytes as u64, ..message })?;
    if let Some(address) = Pointer::optional(message.name) {
        let length = pointer.cast::<u8>().at(offset_of!(Message, name_bytes)).cast();
        write_address(thread, received.source, address, length)?;
    }
    Ok(received.bytes)
}

/// As on Linux, the timeout is looked at only after each message (recvmmsg(2), BUGS).
pub fn recvmmsg(
    thread: &Thread,
    descriptor: i32,
    array: Pointer<Counted>,
    count: u32,
    mut flags: u32,
    timeout: Option<Pointer<Timespec>>,
) -> Result<u32> {
    let deadline_ns = deadline_after(thread.read_ns(timeout)?);
    let left_ns = || deadline_ns.saturating_sub(monitor::now_ns());
    let done = batch(thread, descriptor, (array, count), |message| {
        let bytes = recvmsg(thread, descriptor, message, flags)?;
        if flags & MSG_WAITFORONE != 0 {
            flags |= linux::MSG_DONTWAIT;
        }
        Ok((bytes, timeout.is_none() || left_ns() > 0))
    })?;
    thread.write_optional(timeout, &Timespec::from_ns(left_ns())).map(|()| done)
}
