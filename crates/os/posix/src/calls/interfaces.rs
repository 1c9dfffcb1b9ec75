//! The `ioctl`s of sockets, most of which describe an interface (netdevice(7)).

use linux_raw_sys::ioctl;
use net::Endpoint;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sockets::{as_socket, inet_address};
use crate::errno::{EADDRNOTAVAIL, ENODEV, ENOTTY, Result, require};
use crate::file::OpenFile;
use crate::memory::Pointer;
use crate::socket::Interface;
use crate::thread::Thread;

const NAME_BYTES: usize = 16;

/// A `struct ifreq`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    name: [u8; NAME_BYTES],
    value: [u8; 24],
}

/// A `struct ifconf`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct List {
    bytes: i32,
    padding: u32,
    requests: u64,
}

impl Interface {
    fn answer(&self, value: &[u8]) -> Request {
        let mut request = Request::default();
        request.name[..self.name.len()].copy_from_slice(self.name);
        request.value[..value.len()].copy_from_slice(value);
        request
    }

    fn answer_address(&self, address: u32) -> Result<Request> {
        require(self.address != 0, EADDRNOTAVAIL)?;
        Ok(self.answer(inet_address(Endpoint::new(address.into(), 0)).as_bytes()))
    }
}

fn list(thread: &Thread, pointer: Pointer<List>) -> Result<()> {
    let list = thread.read(pointer)?;
    let room = Pointer::optional(list.requests);
    let most = room.map_or(usize::MAX, |_| list.bytes.max(0) as usize / size_of::<Request>());
    let mut count = 0;
    for entry in Interface::all()?.iter().flat_map(|it| it.answer_address(it.address)).take(most) {
        thread.write_optional(room.map(|room| room.at(count)), &entry)?;
        count += 1;
    }
    thread.write(pointer, &List { bytes: (count * size_of::<Request>()) as i32, ..list })
}

fn describe(thread: &Thread, request: u32, pointer: Pointer<Request>) -> Result<()> {
    let asked = thread.read(pointer)?;
    let is_meant = |it: &Interface| match request {
        ioctl::SIOCGIFNAME => asked.value.starts_with(it.index.as_bytes()),
        _ => asked.name.split(|&byte| byte == 0).next() == Some(it.name),
    };
    let it = Interface::all()?.into_iter().find(is_meant).ok_or(ENODEV)?;
    let answer = match request {
        ioctl::SIOCGIFFLAGS => it.answer(it.flags.as_bytes()),
        ioctl::SIOCGIFMTU => it.answer(it.mtu_bytes.as_bytes()),
        ioctl::SIOCGIFADDR => it.answer_address(it.address)?,
        ioctl::SIOCGIFNETMASK => it.answer_address(it.mask())?,
        ioctl::SIOCGIFBRDADDR => it.answer_address(it.broadcast())?,
        _ => it.answer(it.index.as_bytes()),
    };
    thread.write(pointer, &answer)
}

pub fn ioctl(thread: &Thread, file: &OpenFile, request: u32, argument: Pointer<u8>) -> Result<i32> {
    match request {
        ioctl::TIOCOUTQ => {
            thread.write(argument.cast(), &(as_socket(file)?.unsent_bytes()? as i32))
        }
        // There is never any urgent data.
        ioctl::SIOCATMARK => thread.write(argument.cast(), &0i32),
        ioctl::SIOCGIFCONF => list(thread, argument.cast()),
        ioctl::SIOCGIFNAME
        | ioctl::SIOCGIFINDEX
        | ioctl::SIOCGIFFLAGS
        | ioctl::SIOCGIFMTU
        | ioctl::SIOCGIFADDR
        | ioctl::SIOCGIFNETMASK
        | ioctl::SIOCGIFBRDADDR => describe(thread, request, argument.cast()),
        _ => Err(ENOTTY),
    }
    .map(|()| 0)
}
