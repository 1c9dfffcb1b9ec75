//! Hands the launcher the guest's attempts to reach other machines, with no firewall rule.
//!
//! Every address is made local to the namespace, so raw sockets there see each TCP opening and each
//! datagram. The kernel, which has no listener for them, would refuse at once, and a filter on the
//! TAP device drops those refusals. What the launcher itself sends is marked, and passes.
//!
//! None of this confines the guest. The namespace does that, by having no way out.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    BPF_W, sock_filter, sock_fprog,
};
use mio::net::TcpListener;
use rustix::io::ioctl_fionbio;
use rustix::net::{self, SendFlags, netdevice, sockopt};

use super::namespace::{Namespace, Resource};
use super::{Subnet, netlink};
use crate::process::check;

const MARK: u32 = 1;
/// The kernel lowers these to `net.core.rmem_max` and `net.core.somaxconn`.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
const BACKLOG: i32 = 4096;

/// Offsets in bytes, of a header in a frame or of a field in its header.
const ETHER_TYPE: u32 = 12;
const IP: u32 = 14;
const IP_PROTOCOL: u32 = 9;
/// The kernel's own refusals have no IP options.
const IP_PAYLOAD: u32 = IP + 20;
const TCP_SEQUENCE: u32 = 4;
const TCP_FLAGS: u32 = 13;

const SYN: u32 = 0x02;
const RST: u32 = 0x04;
const ACK: u32 = 0x10;
const ICMP_UNREACHABLE: u32 = 3;

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

const fn load(size: u32, offset: u32) -> sock_filter {
    statement(BPF_LD | size | BPF_ABS, offset)
}

/// Skips `yes` or `no` instructions.
const fn jump(test: u32, k: u32, yes: u8, no: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: yes, jf: no, k }
}

const LOAD_MARK: sock_filter = load(BPF_W, (libc::SKF_AD_OFF + libc::SKF_AD_MARK) as u32);
const KEEP: sock_filter = statement(BPF_RET, u32::MAX);
const DROP: sock_filter = statement(BPF_RET, 0);

/// For a raw socket, which reads from the IP header on: the guest's SYNs and resets.
const ONLY_OPENINGS: [sock_filter; 9] = [
    LOAD_MARK,
    jump(BPF_JEQ, MARK, 6, 0),
    statement(BPF_LDX | BPF_B | BPF_MSH, 0),
    statement(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS),
    jump(BPF_JSET, RST, 2, 0),
    jump(BPF_JSET, ACK, 2, 0),
    jump(BPF_JSET, SYN, 0, 1),
    KEEP,
    DROP,
];

/// For a listener, which reads from the TCP header on: no SYN but those that the launcher repeats.
const NO_UNMARKED_OPENINGS: [sock_filter; 6] = [
    LOAD_MARK,
    jump(BPF_JEQ, MARK, 2, 0),
    load(BPF_B, TCP_FLAGS),
    jump(BPF_JSET, SYN, 1, 0),
    KEEP,
    DROP,
];

/// For frames to the guest. The reset that answers a SYN has sequence number 0 (RFC 9293, 3.10.7.1).
const NO_UNMARKED_REFUSALS: [sock_filter; 15] = [
    LOAD_MARK,
    jump(BPF_JEQ, MARK, 11, 0),
    load(BPF_H, ETHER_TYPE),
    jump(BPF_JEQ, libc::ETH_P_IP as u32, 0, 9),
    load(BPF_B, IP + IP_PROTOCOL),
    jump(BPF_JEQ, libc::IPPROTO_ICMP as u32, 0, 2),
    load(BPF_B, IP_PAYLOAD),
    jump(BPF_JEQ, ICMP_UNREACHABLE, 6, 5),
    jump(BPF_JEQ, libc::IPPROTO_TCP as u32, 0, 4),
    load(BPF_B, IP_PAYLOAD + TCP_FLAGS),
    jump(BPF_JSET, RST, 0, 2),
    load(BPF_W, IP_PAYLOAD + TCP_SEQUENCE),
    jump(BPF_JEQ, 0, 1, 0),
    KEEP,
    DROP,
];

pub(crate) struct Intercept {
    namespace: Arc<Namespace>,
    /// Gives whole IP packets: the guest's SYNs and resets.
    pub openings: OwnedFd,
    /// Gives whole IP packets: all the guest's datagrams.
    pub datagrams: OwnedFd,
    sender: OwnedFd,
}

impl Intercept {
    pub(crate) fn new(
        namespace: Arc<Namespace>,
        device: &str,
        tap: &OwnedFd,
        subnet: Subnet,
    ) -> io::Result<Self> {
        let openings = namespace.open(Resource::RawTcp)?;
        let datagrams = namespace.open(Resource::RawUdp)?;
        let sender = namespace.open(Resource::RawIp)?;
        for socket in [&openings, &datagrams, &sender] {
            ioctl_fionbio(socket, true)?;
            sockopt::set_socket_recv_buffer_size(socket, RECEIVE_BUFFER_BYTES)?;
        }
        set_option(&sender, libc::SO_MARK, &MARK)?;
        set_option(&openings, libc::SO_ATTACH_FILTER, &program(&ONLY_OPENINGS))?;

        let netlink = namespace.open(Resource::Netlink)?;
        netlink::route_to_device(
            &netlink,
            netdevice::name_to_index(&netlink, device)?,
            subnet.guest,
        )?;
        netlink::claim_block(&netlink, Ipv4Addr::UNSPECIFIED, 0)?;
        // The link's own route is longer than that one. With this, ARP is answered for all of it.
        netlink::claim_block(&netlink, subnet.base(), subnet.prefix)?;
        let filter = program(&NO_UNMARKED_REFUSALS);
        // SAFETY: this request takes a `sock_fprog`, whose instructions are static.
        check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNATTACHFILTER, &filter) })?;
        Ok(Self { namespace, openings, datagrams, sender })
    }

    /// Sends an IP packet. One that cannot be sent is lost, as on a network.
    pub(crate) fn send(&self, packet: &[u8], to: Ipv4Addr) {
        let _ = net::sendto(&self.sender, packet, SendFlags::empty(), &SocketAddrV4::new(to, 0));
    }

    /// The kernel answers a SYN that meets a socket in TIME-WAIT by itself, past every filter. That
    /// state guards against old packets, which this link does not delay.
    pub(crate) fn forgo_time_wait(&self) {
        if let Ok(limit) = self.namespace.open(Resource::TimeWaitLimit) {
            let _ = rustix::io::write(limit, b"0");
        }
    }

    /// Listens in another machine's place, for the SYNs that are repeated by [`Self::send`].
    pub(crate) fn listen_as(&self, address: SocketAddrV4) -> io::Result<TcpListener> {
        let socket = self.namespace.tcp_socket()?;
        ioctl_fionbio(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        set_option(&socket, libc::SO_ATTACH_FILTER, &program(&NO_UNMARKED_OPENINGS))?;
        net::bind(&socket, &address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(TcpListener::from_std(socket.into()))
    }
}

fn program(instructions: &'static [sock_filter]) -> sock_fprog {
    sock_fprog { len: instructions.len() as u16, filter: instructions.as_ptr().cast_mut() }
}

fn set_option<T>(socket: impl AsFd, option: libc::c_int, value: &T) -> io::Result<()> {
    let (socket, bytes) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: `value` has `bytes` readable bytes, and the options used here write nothing.
    check(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, option, value, bytes) })
}
