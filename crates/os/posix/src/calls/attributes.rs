//! Extended attributes: xattr(7).

use alloc::vec::Vec;

use gates::{Sink, Source};
use linux_raw_sys::general as linux;
use vfs::{Error, Kind};

use super::paths::{HERE, PathPointer};
use super::status::{NO_FOLLOW, Target};
use crate::errno::*;
use crate::file::joined;
use crate::memory::Pointer;
use crate::thread::Thread;

/// The namespaces whose attributes are kept. They mean nothing to Caisson.
const NAMESPACES: [&[u8]; 3] = [b"user.", b"trusted.", b"security."];

fn read_name(thread: &Thread, name: Pointer<u8>) -> Result<Vec<u8>> {
    let memory = thread.memory();
    let name = match memory.string(name, linux::XATTR_NAME_MAX as usize + 1) {
        Err(ENAMETOOLONG) | Ok([]) => Err(ERANGE),
        name => name,
    }?;
    let rest = NAMESPACES.iter().find_map(|it| name.strip_prefix(*it)).ok_or(EOPNOTSUPP)?;
    require(!rest.is_empty(), EINVAL)?;
    joined(&[name])
}

fn errno(error: Error) -> Errno {
    if error == Error::NotFound { ENODATA } else { error.into() }
}

/// The empty name stands for the list.
fn fetch(
    thread: &Thread,
    target: Target,
    name: &[u8],
    room: Pointer<u8>,
    bytes: usize,
) -> Result<usize> {
    let found = target.with_node(|node| {
        let mut memory = thread.memory();
        let room = memory.bytes_mut(room, bytes.min(vfs::MAX_ATTRIBUTE_BYTES))?;
        vfs::attribute(node.file, name, &mut Sink::new(room)).map_err(errno)
    });
    match found {
        Err(EOPNOTSUPP) if name.is_empty() => Ok(0),
        Ok(length) if bytes != 0 && length > bytes => Err(ERANGE),
        found => found,
    }
}

fn get(
    thread: &Thread,
    target: Target,
    name: Pointer<u8>,
    room: Pointer<u8>,
    bytes: usize,
) -> Result<usize> {
    fetch(thread, target, &read_name(thread, name)?, room, bytes)
}

fn list(thread: &Thread, target: Target, room: Pointer<u8>, bytes: usize) -> Result<usize> {
    fetch(thread, target, b"", room, bytes)
}

fn set(
    thread: &Thread,
    target: Target,
    name: Pointer<u8>,
    value: Pointer<u8>,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    require(flags & !(linux::XATTR_CREATE | linux::XATTR_REPLACE) == 0, EINVAL)?;
    let name = read_name(thread, name)?;
    require(bytes <= linux::XATTR_SIZE_MAX as usize, E2BIG)?;
    target.with_node_to_change(thread, |node| {
        let is_plain = node.is_regular() || node.kind == Kind::Directory;
        require(is_plain || !name.starts_with(b"user."), EPERM)?;
        match vfs::attribute(node.file, &name, &mut Sink::new(&mut [])) {
            Ok(_) => require(flags & linux::XATTR_CREATE == 0, EEXIST),
            Err(Error::NotFound) => require(flags & linux::XATTR_REPLACE == 0, ENODATA),
            Err(error) => Err(error.into()),
        }?;
        Ok(vfs::set_attribute(node.file, &name, Source::new(thread.memory().bytes(value, bytes)?))?)
    })
}

fn remove(thread: &Thread, target: Target, name: Pointer<u8>) -> Result<()> {
    let name = read_name(thread, name)?;
    target
        .with_node_to_change(thread, |node| vfs::remove_attribute(node.file, &name).map_err(errno))
}

/// Each operation has three calls: by a path, by a path whose last link is not followed, and by a
/// descriptor.
macro_rules! three_ways {
    ($($work:ident($($name:ident: $type:ty),*) -> $result:ty: $path:ident $link:ident $open:ident;)*) => {$(
        pub fn $path(thread: &Thread, path: PathPointer, $($name: $type),*) -> Result<$result> {
            $work(thread, Target::new(thread, HERE, path, 0)?, $($name),*)
        }

        pub fn $link(thread: &Thread, path: PathPointer, $($name: $type),*) -> Result<$result> {
            $work(thread, Target::new(thread, HERE, path, NO_FOLLOW)?, $($name),*)
        }

        pub fn $open(thread: &Thread, descriptor: i32, $($name: $type),*) -> Result<$result> {
            $work(thread, Target::opened(thread, descriptor)?, $($name),*)
        }
    )*};
}

three_ways! {
    get(name: Pointer<u8>, room: Pointer<u8>, bytes: usize) -> usize: getxattr lgetxattr fgetxattr;
    list(room: Pointer<u8>, bytes: usize) -> usize: listxattr llistxattr flistxattr;
    set(name: Pointer<u8>, value: Pointer<u8>, bytes: usize, flags: u32) -> (): setxattr lsetxattr fsetxattr;
    remove(name: Pointer<u8>) -> (): removexattr lremovexattr fremovexattr;
}
