//! A DHCP server (RFC 2131) for a link with one client, which always gets the same address.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use rustix::net::{self, Shutdown};
use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket, DhcpRepr};

use super::{Namespace, Subnet};
use crate::process::check;

const LEASE_SECONDS: u32 = 24 * 60 * 60;
const MAX_MESSAGE_BYTES: usize = 1500;

/// Answers until it is dropped.
pub(super) struct Server {
    socket: UdpSocket,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Server {
    pub(super) fn start(namespace: &Namespace, device: &str, subnet: Subnet) -> io::Result<Self> {
        let socket = UdpSocket::from(namespace.udp_socket()?);
        // With no route, a broadcast leaves only by the device that its socket is bound to.
        let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
        let (name, length) = (device.as_ptr().cast(), device.len() as libc::socklen_t);
        // SAFETY: `name` has `length` readable bytes.
        check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, name, length) })?;
        socket.set_broadcast(true)?;
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, DHCP_SERVER_PORT))?;

        let serving = socket.try_clone()?;
        let thread = std::thread::Builder::new().spawn(move || {
            let mut message = [0; MAX_MESSAGE_BYTES];
            while let Ok(length @ 1..) = serving.recv(&mut message) {
                if let Some(reply) = answer(&message[..length], subnet) {
                    // The client asks again if this is lost.
                    let _ = serving.send_to(&reply, (Ipv4Addr::BROADCAST, DHCP_CLIENT_PORT));
                }
            }
        })?;
        Ok(Self { socket, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Linux answers ENOTCONN, but wakes the reader all the same.
        let _ = net::shutdown(&self.socket, Shutdown::Read);
        self.thread.take().map(|thread| thread.join());
    }
}

fn answer(message: &[u8], subnet: Subnet) -> Option<Vec<u8>> {
    let packet = DhcpPacket::new_checked(message).ok()?;
    let request = DhcpRepr::parse(&packet).ok()?;
    let wants_another = request.requested_ip.is_some_and(|address| address != subnet.guest);
    let (message_type, your_ip) = match request.message_type {
        DhcpMessageType::Discover => (DhcpMessageType::Offer, subnet.guest),
        DhcpMessageType::Request if wants_another => (DhcpMessageType::Nak, Ipv4Addr::UNSPECIFIED),
        DhcpMessageType::Request => (DhcpMessageType::Ack, subnet.guest),
        _ => return None,
    };
    let reply = DhcpRepr {
        message_type,
        your_ip,
        server_ip: subnet.host,
        server_identifier: Some(subnet.host),
        subnet_mask: Some(subnet.mask()),
        lease_duration: Some(LEASE_SECONDS),
        router: None,
        dns_servers: None,
        requested_ip: None,
        parameter_request_list: None,
        max_size: None,
        renew_duration: None,
        rebind_duration: None,
        ..request
    };
    let mut bytes = vec![0; reply.buffer_len()];
    reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes)).ok()?;
    Some(bytes)
}
