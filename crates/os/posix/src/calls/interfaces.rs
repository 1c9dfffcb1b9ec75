//! The `ioctl`s of sockets, and the two interfaces that they describe (netdevice(7)).

use core::net::Ipv4Addr;

use linux_raw_sys::ioctl;
use linux_raw_sys::net::net_device_flags as flags;
use net::Endpoint;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sockets::{as_socket, inet_address};
use crate::errno::{EADDRNOTAVAIL, ENODEV, ENOTTY, Result, require};
use crate::file::OpenFile;
use crate::memory::Pointer;
use crate::socket::recovery;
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

struct Interface {
    index: i32,
    name: &'static [u8],
    flags: u16,
    mtu_bytes: i32,
    /// Zero until it has one.
    address: u32,
    mask: u32,
}

fn interfaces() -> Result<[Interface; 2]> {
    const WORKING: u16 = flags::IFF_UP as u16 | flags::IFF_RUNNING as u16;
    let device = recovery::patiently(net::configuration)?;
    Ok([
        Interface {
            index: 1,
            name: b"lo",
            flags: WORKING | flags::IFF_LOOPBACK as u16,
            mtu_bytes: 65536,
            address: Ipv4Addr::LOCALHOST.to_bits(),
            mask: 0xff00_0000,
        },
        Interface {
            index: 2,
            name: b"eth0",
            flags: WORKING | flags::IFF_BROADCAST as u16,
            mtu_bytes: 1500,
            address: device.address,
            mask: !u32::MAX.unbounded_shr(device.prefix_bits.into()),
        },
    ])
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
    for entry in interfaces()?.iter().flat_map(|it| it.answer_address(it.address)).take(most) {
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
    let it = interfaces()?.into_iter().find(is_meant).ok_or(ENODEV)?;
    let answer = match request {
        ioctl::SIOCGIFFLAGS => it.answer(it.flags.as_bytes()),
        ioctl::SIOCGIFMTU => it.answer(it.mtu_bytes.as_bytes()),
        ioctl::SIOCGIFADDR => it.answer_address(it.address)?,
        ioctl::SIOCGIFNETMASK => it.answer_address(it.mask)?,
        ioctl::SIOCGIFBRDADDR if it.flags & flags::IFF_BROADCAST as u16 == 0 => {
            it.answer_address(0)?
        }
        ioctl::SIOCGIFBRDADDR => it.answer_address(it.address | !it.mask)?,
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
