//! A private network namespace that needs no root.
//!
//! Only a process with one thread can enter a user namespace, and the launcher has several. So a
//! forked keeper lives there and hands out descriptors, which belong to the namespace wherever they
//! are used. The keeper's owner has every capability over the namespace, even from outside it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::{netlink, tap};
use crate::process::check;

const TIME_WAIT_LIMIT: &CStr = c"/proc/sys/net/ipv4/tcp_max_tw_buckets";

/// The namespace's own settings. Each is a refinement, so one that cannot be written is skipped.
const TUNING: [(&CStr, &[u8]); 4] = [
    // Router solicitations and the like would wake an idle guest.
    (c"/proc/sys/net/ipv6/conf/default/disable_ipv6", b"1"),
    // Every connection to a guest port is between one pair of addresses, so ports must not run out.
    (c"/proc/sys/net/ipv4/ip_local_port_range", b"1024 65535"),
    (TIME_WAIT_LIMIT, b"8192"),
    // A cooperative guest's pauses are not a sign of congestion.
    (c"/proc/sys/net/ipv4/tcp_slow_start_after_idle", b"0"),
];

/// What the keeper can open.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Resource {
    Tcp,
    Udp,
    Netlink,
    Tun,
    RawTcp,
    RawUdp,
    /// Sends whole IP packets.
    RawIp,
    TimeWaitLimit,
}

/// A network with nothing in it but `lo`, and no way out.
pub struct Namespace {
    pub(super) keeper: Pid,
    channel: Mutex<OwnedFd>,
}

impl Namespace {
    pub fn create() -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        let user = format!("0 {} 1", process::geteuid().as_raw());
        let group = format!("0 {} 1", process::getegid().as_raw());
        let identity = [
            (c"/proc/self/setgroups", &b"deny"[..]),
            (c"/proc/self/uid_map", user.as_bytes()),
            (c"/proc/self/gid_map", group.as_bytes()),
        ];
        // SAFETY: the child makes system calls only, does not allocate, and never returns.
        let forked = unsafe { libc::fork() };
        check(forked)?;
        let Some(keeper) = Pid::from_raw(forked) else {
            keep(&theirs, &identity);
            // SAFETY: this ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(0) }
        };
        drop(theirs);
        let namespace = Self { keeper, channel: Mutex::new(ours) };
        netlink::bring_up_loopback(&namespace.open(Resource::Netlink)?)?;
        Ok(namespace)
    }

    /// An unconnected, blocking IPv4 socket inside the namespace.
    pub fn tcp_socket(&self) -> io::Result<OwnedFd> {
        self.open(Resource::Tcp)
    }

    /// An unbound, blocking IPv4 socket inside the namespace.
    pub fn udp_socket(&self) -> io::Result<OwnedFd> {
        self.open(Resource::Udp)
    }

    /// Makes `command` run inside the namespace, as its root.
    pub fn enter<'a>(&self, command: &'a mut Command) -> io::Result<&'a mut Command> {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", self.keeper.as_raw_pid()));
        let (user, network) = (open("user")?, open("net")?);
        let enter = move || {
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
            Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
        };
        // SAFETY: `enter` makes system calls only, and does not allocate.
        Ok(unsafe { command.pre_exec(enter) })
    }

    pub(super) fn open(&self, resource: Resource) -> io::Result<OwnedFd> {
        let channel = self.channel.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        retry_on_intr(|| net::send(&*channel, &[resource as u8], SendFlags::NOSIGNAL))?;
        let mut errno = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| {
            net::recvmsg(&*channel, &mut [IoSliceMut::new(&mut errno)], &mut control, flags)
        })?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        descriptor.ok_or_else(|| match (received.bytes, i32::from_ne_bytes(errno)) {
            (0, _) => Errno::PIPE.into(),
            // The kernel drops a descriptor for which the receiver has no room.
            (_, 0) => Errno::MFILE.into(),
            (_, errno) => io::Error::from_raw_os_error(errno),
        })
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = process::kill_process(self.keeper, Signal::KILL);
        let _ = retry_on_intr(|| process::waitpid(Some(self.keeper), WaitOptions::empty()));
    }
}

/// The keeper's life. It ends when `channel` closes, which it does however the parent ends.
fn keep(channel: &OwnedFd, identity: &[(&CStr, &[u8])]) {
    let number = channel.as_raw_fd() as u32;
    // SAFETY: this process uses no descriptor but `channel` again, and runs no destructor for one.
    // The signal set is filled before it is read.
    unsafe {
        if number > 0 {
            libc::syscall(libc::SYS_close_range, 0, number - 1, 0);
        }
        libc::syscall(libc::SYS_close_range, number + 1, u32::MAX, 0);
        // Ctrl-C reaches the whole group, and connections must still be made while the guest stops.
        let mut all = MaybeUninit::uninit();
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), std::ptr::null_mut());
    }
    let entered = enter_new_namespace(identity);
    let mut request = [0];
    while let Ok(1) = retry_on_intr(|| rustix::io::read(channel, &mut request)) {
        let opened = entered.and_then(|()| open_here(request[0]));
        let errno = opened.as_ref().err().map_or(0, |error| error.raw_os_error()).to_ne_bytes();
        let descriptor = opened.as_ref().ok().map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        if net::sendmsg(channel, &[IoSlice::new(&errno)], &mut control, SendFlags::NOSIGNAL)
            .is_err()
        {
            return;
        }
    }
}

fn enter_new_namespace(identity: &[(&CStr, &[u8])]) -> Result<(), Errno> {
    let write = |&(path, text): &(&CStr, &[u8])| {
        rustix::io::write(rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?, text).map(drop)
    };
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }?;
    identity.iter().try_for_each(write)?;
    TUNING.iter().for_each(|setting| write(setting).unwrap_or(()));
    Ok(())
}

fn open_here(resource: u8) -> Result<OwnedFd, Errno> {
    let raw = |protocol| net::socket(AddressFamily::INET, SocketType::RAW, Some(protocol));
    match resource {
        n if n == Resource::Tcp as u8 => net::socket(AddressFamily::INET, SocketType::STREAM, None),
        n if n == Resource::Udp as u8 => net::socket(AddressFamily::INET, SocketType::DGRAM, None),
        // The default protocol is NETLINK_ROUTE.
        n if n == Resource::Netlink as u8 => {
            net::socket(AddressFamily::NETLINK, SocketType::RAW, None)
        }
        n if n == Resource::Tun as u8 => tap::open_tun(),
        n if n == Resource::RawTcp as u8 => raw(net::ipproto::TCP),
        n if n == Resource::RawUdp as u8 => raw(net::ipproto::UDP),
        n if n == Resource::RawIp as u8 => raw(net::ipproto::RAW),
        n if n == Resource::TimeWaitLimit as u8 => {
            rustix::fs::open(TIME_WAIT_LIMIT, OFlags::WRONLY, Mode::empty())
        }
        _ => Err(Errno::INVAL),
    }
}
