//! This machine's own Xen, when the launcher runs in its dom0.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;

use abi::call::NET_HEADER_BYTES;
use abi::layout::PACKET_BYTES;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netdevice};
use rustix::thread::{UnshareFlags, gettid, unshare_unsafe};

use super::{DOMAIN_SCRIPT, Streams};
use crate::error::{During, Error};
use crate::process::check;

/// Whether this machine is the control domain of a Xen host.
pub fn is_xen_host() -> bool {
    fs::read_to_string("/proc/xen/capabilities").is_ok_and(|text| text.contains("control_d"))
}

/// The scripts outlive a launcher that is killed, for as long as it takes to destroy the domains.
pub(super) fn start_scripts(names: &[String], streams: Vec<Streams>) -> Result<Vec<Child>, Error> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Missing(
            "this machine runs Xen, and only root can create a domain\n\
             Run this as root, or boot a nested Xen with `--accel tcg`."
                .into(),
        ));
    }
    let start = |(name, Streams { orders, console })| {
        let mut shell = Command::new("sh");
        shell.args(["-c", DOMAIN_SCRIPT, "caisson-domain"]).arg(name).env_remove("CAISSON_BRIDGE");
        shell.stdin(OwnedFd::from(orders.try_clone()?)).stdout(OwnedFd::from(orders));
        shell.stderr(OwnedFd::from(console)).process_group(0).spawn()
    };
    names.iter().zip(streams).map(start).collect::<io::Result<_>>().during("run sh")
}

/// Carries frames between a domain's network device and a TAP device, until it is dropped.
///
/// The device is moved to an empty network namespace, so that the domain cannot reach dom0's own
/// stack through it.
pub(super) struct Wire {
    _alive: UnixStream,
}

impl Wire {
    pub fn connect(domain: &str, tap: OwnedFd) -> io::Result<Self> {
        let device = format!("vif{domain}.0");
        let (alive, dropped) = UnixStream::pair()?;
        let ((tell, told), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<String>());
        thread::Builder::new().spawn(move || {
            // SAFETY: the table of descriptors is not among what is unshared.
            let unshared = unsafe { unshare_unsafe(UnshareFlags::NEWNET) };
            let _ = tell.send(unshared.map(|()| gettid()).map_err(io::Error::from));
            let Ok(device) = may_go_on.recv() else { return };
            match set_link(&device, &["up"]).and_then(|()| packet_socket(&device)) {
                Ok(socket) => {
                    let _ = tell.send(Ok(gettid()));
                    carry(&socket, &tap, &dropped);
                }
                Err(error) => _ = tell.send(Err(error)),
            }
        })?;
        let thread = told.recv().map_err(io::Error::other)??;
        set_link(&device, &["netns", &thread.as_raw_pid().to_string()])?;
        go_on.send(device).map_err(io::Error::other)?;
        told.recv().map_err(io::Error::other)?.map(|_| Self { _alive: alive })
    }
}

fn set_link(device: &str, change: &[&str]) -> io::Result<()> {
    let output = Command::new("ip").args(["link", "set", device]).args(change).output()?;
    let message = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    output.status.success().then_some(()).ok_or_else(message)
}

/// Sends and receives the device's frames (packet(7)).
fn packet_socket(device: &str) -> io::Result<OwnedFd> {
    let socket =
        net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    // SAFETY: all zeros is a valid `sockaddr_ll`.
    let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
    address.sll_ifindex = netdevice::name_to_index(&socket, device)? as i32;
    let bytes = size_of_val(&address) as u32;
    // SAFETY: the address is of this socket's family, and of that size.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), bytes) })?;
    Ok(socket)
}

/// Neither side uses offloads, so each header is zeros. A frame that is refused is lost, as on a wire.
fn carry(socket: &OwnedFd, tap: &OwnedFd, dropped: &UnixStream) {
    let mut packet = [0; PACKET_BYTES];
    loop {
        let mut watched = [
            PollFd::new(dropped, PollFlags::IN),
            PollFd::new(socket, PollFlags::IN),
            PollFd::new(tap, PollFlags::IN),
        ];
        if poll(&mut watched, None).is_ok() && !watched[0].revents().is_empty() {
            return;
        }
        if let Ok((bytes, _)) =
            net::recv(socket, &mut packet[NET_HEADER_BYTES..], RecvFlags::DONTWAIT)
        {
            packet[..NET_HEADER_BYTES].fill(0);
            let _ = rustix::io::write(tap, &packet[..NET_HEADER_BYTES + bytes]);
        }
        if let Ok(end @ NET_HEADER_BYTES..) = rustix::io::read(tap, &mut packet) {
            let _ = net::send(socket, &packet[NET_HEADER_BYTES..end], SendFlags::DONTWAIT);
        }
    }
}
