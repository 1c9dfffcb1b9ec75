//! The few rtnetlink(7) requests that set up a link, so that `ip` need not be installed.
//!
//! The older ioctl for a queue's length needs the real root; this does not.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, RecvFlags, SendFlags};
use rustix::process::Pid;

const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
const ATTRIBUTE_HEADER_BYTES: usize = 4;
const ALIGN_BYTES: usize = 4;
const LOOPBACK_INDEX: u32 = 1;
const INET: u8 = libc::AF_INET as u8;
/// From linux/veth.h.
const VETH_INFO_PEER: u16 = 1;

pub(super) fn bring_up_loopback(socket: &OwnedFd) -> io::Result<()> {
    request(socket, libc::RTM_SETLINK, &link_up(LOOPBACK_INDEX), &[])
}

pub(super) fn bring_up(socket: &OwnedFd, index: u32, queue_frames: u32) -> io::Result<()> {
    let queue = (libc::IFLA_TXQLEN, &queue_frames.to_ne_bytes()[..]);
    request(socket, libc::RTM_SETLINK, &link_up(index), &[queue])
}

/// An `ifinfomsg`: family and type, index, flags, and which flags to change.
fn link_up(index: u32) -> Vec<u8> {
    [0, index, libc::IFF_UP as u32, libc::IFF_UP as u32].map(u32::to_ne_bytes).concat()
}

/// Makes a veth pair whose ends are both called `name`. The other end is in the namespace of `peer`.
pub(super) fn add_veth(socket: &OwnedFd, name: &str, peer: Pid) -> io::Result<()> {
    let (any_link, name) = ([0; 16], [name.as_bytes(), b"\0"].concat());
    let place = peer.as_raw_pid().to_ne_bytes();
    let peer = encode(&any_link, &[(libc::IFLA_IFNAME, &name), (libc::IFLA_NET_NS_PID, &place)]);
    let data = encode(&[], &[(VETH_INFO_PEER, &peer)]);
    let kind = encode(&[], &[(libc::IFLA_INFO_KIND, b"veth"), (libc::IFLA_INFO_DATA, &data)]);
    let attributes = [(libc::IFLA_IFNAME, &name[..]), (libc::IFLA_LINKINFO, &kind)];
    request(socket, libc::RTM_NEWLINK, &any_link, &attributes)
}

pub(super) fn add_address(
    socket: &OwnedFd,
    index: u32,
    address: Ipv4Addr,
    prefix: u8,
) -> io::Result<()> {
    // An `ifaddrmsg`: family, prefix, flags, scope and index.
    let body = [[INET, prefix, 0, libc::RT_SCOPE_UNIVERSE], index.to_ne_bytes()].concat();
    request(socket, libc::RTM_NEWADDR, &body, &[(libc::IFA_LOCAL, &address.octets())])
}

pub(super) fn add_neighbour(
    socket: &OwnedFd,
    index: u32,
    address: Ipv4Addr,
    mac: [u8; 6],
) -> io::Result<()> {
    // An `ndmsg`: family and padding, index, state, then flags and type.
    let state = libc::NUD_PERMANENT.to_ne_bytes();
    let body = [&[INET, 0, 0, 0][..], &index.to_ne_bytes(), &state, &[0, 0]].concat();
    let attributes = [(libc::NDA_DST, &address.octets()[..]), (libc::NDA_LLADDR, &mac)];
    request(socket, libc::RTM_NEWNEIGH, &body, &attributes)
}

/// Makes every address of a block the namespace's own.
pub(super) fn claim_block(socket: &OwnedFd, base: Ipv4Addr, prefix: u8) -> io::Result<()> {
    add_route(socket, LOOPBACK_INDEX, (base, prefix), libc::RT_SCOPE_HOST, libc::RTN_LOCAL)
}

/// Excepts one address from [`claim_block`].
pub(super) fn route_to_device(socket: &OwnedFd, index: u32, address: Ipv4Addr) -> io::Result<()> {
    add_route(socket, index, (address, 32), libc::RT_SCOPE_LINK, libc::RTN_UNICAST)
}

/// Adds to the table of local routes, which is the one that `bind` and ARP go by.
fn add_route(
    socket: &OwnedFd,
    index: u32,
    (base, prefix): (Ipv4Addr, u8),
    scope: u8,
    kind: u8,
) -> io::Result<()> {
    // An `rtmsg`: family, two prefixes and service; table, origin, scope and type; flags.
    let route = [libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, scope, kind];
    let body = [[INET, prefix, 0, 0], route, [0; 4]].concat();
    let attributes = [(libc::RTA_DST, &base.octets()[..]), (libc::RTA_OIF, &index.to_ne_bytes())];
    request(socket, libc::RTM_NEWROUTE, &body, &attributes)
}

fn encode(body: &[u8], attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut message = body.to_vec();
    for (kind, value) in attributes {
        let length = (ATTRIBUTE_HEADER_BYTES + value.len()) as u16;
        message.extend([&length.to_ne_bytes(), &kind.to_ne_bytes(), *value].concat());
        message.resize(message.len().next_multiple_of(ALIGN_BYTES), 0);
    }
    message
}

fn request(
    socket: &OwnedFd,
    kind: u16,
    body: &[u8],
    attributes: &[(u16, &[u8])],
) -> io::Result<()> {
    let mut message = encode(&[&[0; HEADER_BYTES], body].concat(), attributes);
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let length = message.len() as u32;
    let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes()].concat();
    message[..header.len()].copy_from_slice(&header);
    // With an address, the sender's rights are enough. The keeper has none over another namespace.
    net::sendto(socket, &message, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;

    // The answer is a header and a negated errno. What follows repeats the request, and is cut off.
    let mut answer = [0; HEADER_BYTES + 4];
    net::recv(socket, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
