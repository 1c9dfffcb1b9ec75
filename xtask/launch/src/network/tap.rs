//! TAP devices, opened as [`abi::boot::TAP_FD`] describes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice};

use super::namespace::{Namespace, Resource};
use super::{Subnet, netlink};
use crate::process::check;

/// The size of `virtio_net_hdr_v1`.
const VNET_HEADER_BYTES: libc::c_int = 12;
/// Frames that wait for the guest. The default of 1,000 overflows when many clients send at once.
const QUEUE_FRAMES: u32 = 16384;

pub(super) fn open_tun() -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/net/tun", flags, Mode::empty())
}

/// Attaches to a TAP device that exists in the caller's namespace.
pub fn open_tap(name: &str) -> io::Result<OwnedFd> {
    // Attaching would otherwise make a new device, down and with no address, for a mistyped name.
    let any = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    netdevice::name_to_index(any, name)?;
    attach(open_tun()?, name)
}

fn attach(tun: OwnedFd, name: &str) -> io::Result<OwnedFd> {
    if name.len() >= libc::IFNAMSIZ {
        return Err(Errno::NAMETOOLONG.into());
    }
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: each request gets the type of argument that tuntap's driver defines for it.
    unsafe {
        check(libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &mut request))?;
        check(libc::ioctl(tun.as_raw_fd(), libc::TUNSETVNETHDRSZ, &VNET_HEADER_BYTES))?;
        // A lasting device keeps the offloads of its previous user.
        check(libc::ioctl(tun.as_raw_fd(), libc::TUNSETOFFLOAD, 0_usize))?;
    }
    Ok(tun)
}

impl Namespace {
    /// Makes a TAP device whose host end has `subnet.host`. It lasts as long as the descriptor.
    pub fn create_tap(&self, name: &str, subnet: Subnet) -> io::Result<OwnedFd> {
        let tap = attach(self.open(Resource::Tun)?, name)?;
        let socket = self.open(Resource::Netlink)?;
        let index = netdevice::name_to_index(&socket, name)?;
        netlink::add_address(&socket, index, subnet.host, subnet.prefix)?;
        netlink::bring_up(&socket, index, QUEUE_FRAMES)?;
        // An ARP request that a booting guest misses would cost its first client a second.
        netlink::add_neighbour(&socket, index, subnet.guest, abi::boot::TAP_MAC)?;
        Ok(tap)
    }

    /// Like [`Self::create_tap`], but leaves the device free for a `run --tap` inside the namespace.
    pub fn create_lasting_tap(&self, name: &str, subnet: Subnet) -> io::Result<()> {
        let tap = self.create_tap(name, subnet)?;
        // SAFETY: this request takes a number.
        check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETPERSIST, 1_usize) })
    }
}
