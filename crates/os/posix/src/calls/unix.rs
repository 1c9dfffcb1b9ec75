//! The names of Unix sockets: paths, and the abstract names that start with a zero byte (unix(7)).

use linux_raw_sys::net as linux;
use vfs::OpenFlags;

use super::paths::{HERE, Location};
use crate::errno::{EADDRINUSE, EEXIST, EINVAL, Result, require};
use crate::file::{Node, OpenFile};
use crate::memory::Pointer;
use crate::socket::{Name, Place, UnixSocket};
use crate::thread::Thread;
use crate::watch::Events;

const FAMILY_BYTES: usize = size_of::<u16>();

/// The name in a `sockaddr_un`. A path ends with one zero byte, as `getsockname` gives it.
fn read_name(thread: &Thread, address: Pointer<u8>, bytes: u32) -> Result<Name> {
    let bytes = bytes as usize;
    require((FAMILY_BYTES + 1..=size_of::<linux::sockaddr_un>()).contains(&bytes), EINVAL)?;
    require(u32::from(thread.read(address.cast::<u16>())?) == linux::AF_UNIX, EINVAL)?;
    let memory = thread.memory();
    Ok(match memory.bytes(address.at(FAMILY_BYTES), bytes - FAMILY_BYTES)? {
        name @ [0, ..] => name.into(),
        path => path.iter().copied().take_while(|&byte| byte != 0).chain([0]).collect(),
    })
}

fn open(thread: &Thread, name: &Name, flags: OpenFlags) -> Result<Node> {
    let path = name.strip_suffix(&[0]).unwrap_or(name);
    Location::of(thread, HERE, path.into())?.open(flags, 0o777 & !thread.process.umask.get())
}

pub fn bind(thread: &Thread, socket: &UnixSocket, address: Pointer<u8>, bytes: u32) -> Result<()> {
    let name = read_name(thread, address, bytes)?;
    socket.bind(name.clone(), || {
        open(thread, &name, OpenFlags::READ | OpenFlags::CREATE | OpenFlags::EXCLUSIVE)
            .map_err(|error| if error == EEXIST { EADDRINUSE } else { error })
    })
}

pub fn connect(
    thread: &Thread,
    (file, socket): (&OpenFile, &UnixSocket),
    address: Pointer<u8>,
    bytes: u32,
) -> Result<()> {
    let place = match read_name(thread, address, bytes)? {
        name if name.starts_with(&[0]) => Place::Abstract(name),
        path => Place::of(&open(thread, &path, OpenFlags::PATH)?)?,
    };
    thread.retry(file, Events::WRITABLE, file.may_block(), || socket.connect(&place))
}
