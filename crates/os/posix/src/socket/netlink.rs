//! Enough of rtnetlink(7) to list interfaces and addresses, as `getifaddrs` and `getaddrinfo` do.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::RefCell;

use linux_raw_sys::general::S_IFSOCK;
use linux_raw_sys::net::{AF_INET, AF_UNSPEC};
use net::{Receive, Shutdown, SocketOption};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Address, Interface, Kind, Socket, Timeouts};
use crate::errno::*;
use crate::file::Object;
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

const MAX_UNREAD_ANSWERS: usize = 8;

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;

const NLM_F_MULTI: u16 = 2;
const NLM_F_DUMP: u16 = 0x300;

const ARPHRD_ETHER: u16 = 1;
const ARPHRD_LOOPBACK: u16 = 772;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;

const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_BROADCAST: u16 = 4;
const IFA_F_PERMANENT: u8 = 0x80;
const RT_SCOPE_HOST: u8 = 254;

/// A `struct nlmsghdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    bytes: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// It talks only to `posix`, so its port is just a label: the id of the process that made it.
pub struct RouteSocket {
    port: u32,
    answers: RefCell<VecDeque<Vec<u8>>>,
    watchers: Watchers,
    timeouts: Timeouts,
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [[4 + value.len() as u16, kind].as_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// A `struct ifinfomsg`, and its attributes.
fn describe_link(it: &Interface) -> Vec<u8> {
    [
        [0, if it.is_loopback() { ARPHRD_LOOPBACK } else { ARPHRD_ETHER }].as_bytes(),
        [it.index, it.flags.into(), 0].as_bytes(),
        &attribute(IFLA_IFNAME, &[it.name, b"\0"].concat()),
        &attribute(IFLA_MTU, it.mtu_bytes.as_bytes()),
    ]
    .concat()
}

/// A `struct ifaddrmsg`, and its attributes.
fn describe_address(it: &Interface) -> Vec<u8> {
    let scope = if it.is_loopback() { RT_SCOPE_HOST } else { 0 };
    let mut bytes =
        [&[AF_INET as u8, it.prefix_bits, IFA_F_PERMANENT, scope], it.index.as_bytes()].concat();
    for (kind, address) in
        [(IFA_ADDRESS, it.address), (IFA_LOCAL, it.address), (IFA_BROADCAST, it.broadcast())]
    {
        if address != 0 {
            bytes.extend(attribute(kind, &address.to_be_bytes()));
        }
    }
    bytes.extend(attribute(IFA_LABEL, &[it.name, b"\0"].concat()));
    bytes
}

impl RouteSocket {
    pub fn new(port: u32) -> Self {
        let (answers, watchers, timeouts) = Default::default();
        Self { port, answers, watchers, timeouts }
    }

    fn answer(&self, request: Header, family: u32, interfaces: &[Interface]) -> Vec<u8> {
        let message = |kind, flags, body: &[u8]| {
            let bytes = (size_of::<Header>() + body.len()) as u32;
            [Header { bytes, kind, flags, port: self.port, ..request }.as_bytes(), body].concat()
        };
        if request.flags & NLM_F_DUMP == 0 || ![RTM_GETLINK, RTM_GETADDR].contains(&request.kind) {
            let error = -EOPNOTSUPP.number();
            return message(NLMSG_ERROR, 0, &[error.as_bytes(), request.as_bytes()].concat());
        }
        let mut answer = Vec::new();
        for it in interfaces {
            if request.kind == RTM_GETLINK {
                answer.extend(message(RTM_NEWLINK, NLM_F_MULTI, &describe_link(it)));
            } else if it.address != 0 && [AF_UNSPEC, AF_INET].contains(&family) {
                answer.extend(message(RTM_NEWADDR, NLM_F_MULTI, &describe_address(it)));
            }
        }
        answer.extend(message(NLMSG_DONE, NLM_F_MULTI, &[0; 4]));
        answer
    }

    /// Returns the answer's whole length, which may be more than `room` took.
    pub fn receive(&self, room: &mut [u8], mode: Receive) -> Result<usize> {
        let mut answers = self.answers.borrow_mut();
        let first = answers.front().ok_or(EAGAIN)?;
        let (bytes, copied_bytes) = (first.len(), first.len().min(room.len()));
        room[..copied_bytes].copy_from_slice(&first[..copied_bytes]);
        answers.pop_front_if(|_| mode == Receive::Consume);
        Ok(bytes)
    }
}

impl Socket for RouteSocket {
    fn kind(&self) -> Kind {
        Kind::Datagram
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn take_error(&self) -> Option<Errno> {
        None
    }

    fn unsent_bytes(&self) -> Result<usize> {
        Ok(0)
    }

    fn shutdown(&self, _: Shutdown) -> Result<()> {
        Err(EOPNOTSUPP)
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Netlink(self.port))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Netlink(0))
    }

    fn option(&self, _: SocketOption) -> Result<u32> {
        Err(ENOPROTOOPT)
    }

    /// Its answers are small, and fit whatever the buffers' sizes.
    fn set_option(&self, option: SocketOption, _: u32) -> Result<()> {
        use SocketOption::{ReceiveBufferBytes, SendBufferBytes};
        require(matches!(option, ReceiveBufferBytes | SendBufferBytes), ENOPROTOOPT)
    }
}

impl Object for RouteSocket {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        Ok(self.receive(room, Receive::Consume)?.min(room.len()))
    }

    /// Queues the answer to the first request in `data`.
    fn write(&self, data: &[u8]) -> Result<usize> {
        let (request, body) = Header::read_from_prefix(data).or(Err(EINVAL))?;
        require(self.answers.borrow().len() < MAX_UNREAD_ANSWERS, ENOBUFS)?;
        require_headroom()?;
        let family = body.first().map_or(AF_UNSPEC, |&family| family.into());
        let answer = self.answer(request, family, &Interface::all()?);
        self.answers.borrow_mut().push_back(answer);
        self.watchers.notify(Events::READABLE);
        Ok(data.len())
    }

    fn readiness(&self) -> Events {
        Events::WRITABLE | Events::READABLE.when(!self.answers.borrow().is_empty())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, self))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}
