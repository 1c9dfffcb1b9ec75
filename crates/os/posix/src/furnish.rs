//! What a Linux program expects to find in `/dev` and `/etc`. It is put in the root's file system
//! when a path is first used, and shows wherever a mount does not supply the same name.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use gates::Source;
use vfs::{Error, Kind, OpenFlags, Special};

use crate::accounts::{GROUPS, USERS};
use crate::errno::Result;
use crate::file::{Node, device};
use crate::global::Global;

enum Item {
    Device(u32),
    Directory(u32),
    Link(&'static str),
    Text(&'static str),
}

const DEV: &[(&str, Item)] = &[
    ("null", Item::Device(device::NULL)),
    ("zero", Item::Device(device::ZERO)),
    ("full", Item::Device(device::FULL)),
    ("random", Item::Device(device::RANDOM)),
    ("urandom", Item::Device(device::URANDOM)),
    ("tty", Item::Device(device::TTY)),
    ("console", Item::Device(device::CONSOLE)),
    ("ptmx", Item::Device(device::PTMX)),
    ("pts", Item::Directory(0o755)),
    ("shm", Item::Directory(0o1777)),
    ("fd", Item::Link("/proc/self/fd")),
    ("stdin", Item::Link("/proc/self/fd/0")),
    ("stdout", Item::Link("/proc/self/fd/1")),
    ("stderr", Item::Link("/proc/self/fd/2")),
];

const ETC: &[(&str, Item)] = &[
    ("passwd", Item::Text(USERS)),
    ("group", Item::Text(GROUPS)),
    ("hosts", Item::Text("127.0.0.1 localhost\n127.0.0.1 caisson\n")),
    // A lease may bring a name server at any time. Linux tells of its own in the same place.
    ("resolv.conf", Item::Link("/proc/net/pnp")),
];

/// These and the next are only for unmodified programs.
const MORE_ETC: &[(&str, Item)] = &[
    ("hostname", Item::Text("caisson\n")),
    ("nsswitch.conf", Item::Text("passwd: files\ngroup: files\nhosts: files dns\n")),
    ("host.conf", Item::Text("multi on\n")),
    ("protocols", Item::Text("ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nipv6 41 IPv6\n")),
    (
        "services",
        Item::Text(
            "ftp 21/tcp\nssh 22/tcp\nsmtp 25/tcp mail\ndomain 53/tcp\ndomain 53/udp\n\
             http 80/tcp www\nntp 123/udp\nhttps 443/tcp\n",
        ),
    ),
    ("shells", Item::Text("/bin/sh\n/bin/bash\n")),
    ("mtab", Item::Link("/proc/mounts")),
    ("os-release", Item::Link("/usr/lib/os-release")),
];

const ROOT: &[(&str, Item)] = &[
    ("home", Item::Directory(0o755)),
    ("root", Item::Directory(0o700)),
    ("run", Item::Directory(0o755)),
    ("var", Item::Directory(0o755)),
];
const RUN: &[(&str, Item)] = &[("lock", Item::Directory(0o1777))];
const VAR: &[(&str, Item)] = &[
    ("tmp", Item::Directory(0o1777)),
    ("log", Item::Directory(0o755)),
    ("run", Item::Link("/run")),
    ("lock", Item::Link("/run/lock")),
];

static IS_DONE: AtomicBool = AtomicBool::new(false);

static SLAVES: Global<Option<Node>> = Global::new(None);

/// The directory that was made as `/dev/pts`. Its path could since have been made to lead anywhere.
pub fn slaves() -> Option<vfs::File> {
    SLAVES.with(|it| Some(it.as_ref()?.file))
}

#[inline]
pub fn once() -> Result<()> {
    if IS_DONE.load(Relaxed) { Ok(()) } else { furnish() }
}

#[cold]
fn furnish() -> Result<()> {
    // It is refused if the profile mounts something else there.
    let _ = vfs::delegate(b"/proc");
    let dev = vfs::underlay(b"/dev")?.into();
    fill(&dev, DEV)?;
    let flags = OpenFlags::PATH | OpenFlags::NO_FOLLOW;
    let slaves = Node::from(vfs::open(Some(dev.file), b"pts", flags, 0)?);
    SLAVES.with(|it| *it = Some(slaves));
    let etc = vfs::underlay(b"/etc")?.into();
    fill(&etc, ETC)?;
    if cfg!(feature = "loader") {
        fill(&etc, MORE_ETC)?;
        let home = vfs::stat(etc.file)?.device;
        for (path, items) in [("/", ROOT), ("/run", RUN), ("/var", VAR)] {
            let directory = Node::from(vfs::open(None, path.as_bytes(), OpenFlags::PATH, 0)?);
            if directory.kind == Kind::Directory && vfs::stat(directory.file)?.device == home {
                fill(&directory, items)?;
            }
        }
    }
    IS_DONE.store(true, Relaxed);
    Ok(())
}

fn fill(directory: &Node, items: &[(&str, Item)]) -> Result<()> {
    for (name, item) in items {
        let (base, name) = (Some(directory.file), name.as_bytes());
        let made = match *item {
            Item::Device(number) => vfs::make_special(base, name, Special::Device(number), 0o666),
            Item::Directory(mode) => vfs::mkdir(base, name, mode),
            Item::Link(target) => vfs::symlink(target.as_bytes(), base, name),
            Item::Text(text) => {
                let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUSIVE;
                vfs::open(base, name, flags, 0o644).map(Node::from).and_then(|node| {
                    vfs::write_at(node.file, 0, Source::new(text.as_bytes())).map(drop)
                })
            }
        };
        if made != Err(Error::Exists) {
            made?;
        }
    }
    Ok(())
}
