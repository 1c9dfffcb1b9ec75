//! The names of Unix sockets: paths, and the abstract names that start with a zero byte (unix(7)).

use linux_raw_sys::net as linux;
use vfs::OpenFlags;

use super::paths::{HERE, Location};
use crate::errno::{EADDRINUSE, EEXIST, EINVAL, Result, require};
use crate::file::OpenFile;
use crate::memory::Pointer;
use crate::socket::{Kind, Name, Place, Sender, Socket, UnixSocket};
use crate::thread::Thread;
use crate::watch::Events;

const FAMILY_BYTES: usize = size_of::<u16>();

/// The name in a `sockaddr_un`. A path ends with one zero byte, as `getsockname` gives it.
fn read_name(thread: &Thread, address: Pointer<u8>, bytes: u32) -> Result<Name> {
    let bytes = bytes as usize;
    require((FAMILY_BYTES + 1..=size_of::<linux::sockaddr_un>()).contains(&bytes), EINVAL)?;
    require(has_family(thread, address, linux::AF_UNIX)?, EINVAL)?;
    let memory = thread.memory();
    Ok(match memory.bytes(address.at(FAMILY_BYTES), bytes - FAMILY_BYTES)? {
        name @ [0, ..] => name.into(),
        path => path.iter().copied().take_while(|&byte| byte != 0).chain([0]).collect(),
    })
}

fn locate(thread: &Thread, name: &Name) -> Result<Location> {
    Location::of(thread, HERE, name.strip_suffix(&[0]).unwrap_or(name).into())
}

/// What a `sockaddr_un` leads to.
pub fn read_place(thread: &Thread, address: Pointer<u8>, bytes: u32) -> Result<Place> {
    match read_name(thread, address, bytes)? {
        name if name.starts_with(&[0]) => Ok(Place::Abstract(name)),
        path => Place::of(&locate(thread, &path)?.open(OpenFlags::PATH, 0)?),
    }
}

fn has_family(thread: &Thread, address: Pointer<u8>, family: u32) -> Result<bool> {
    Ok(u32::from(thread.read(address.cast::<u16>())?) == family)
}

pub fn bind(thread: &Thread, socket: &UnixSocket, address: Pointer<u8>, bytes: u32) -> Result<()> {
    if bytes as usize == FAMILY_BYTES && has_family(thread, address, linux::AF_UNIX)? {
        return socket.bind_automatically();
    }
    let name = read_name(thread, address, bytes)?;
    socket.bind(name.clone(), || {
        let made = locate(thread, &name)?.make_socket(0o777 & !thread.process.umask.get());
        made.map_err(|error| if error == EEXIST { EADDRINUSE } else { error })
    })
}

pub fn connect(
    thread: &Thread,
    (file, socket): (&OpenFile, &UnixSocket),
    address: Pointer<u8>,
    bytes: u32,
) -> Result<()> {
    if socket.kind() == Kind::Datagram
        && bytes as usize >= FAMILY_BYTES
        && has_family(thread, address, linux::AF_UNSPEC)?
    {
        socket.disconnect();
        return Ok(());
    }
    let (place, caller) = (read_place(thread, address, bytes)?, Sender::effective(thread));
    thread.retry(file, Events::WRITABLE, file.may_block(), || socket.connect(&place, caller))
}
