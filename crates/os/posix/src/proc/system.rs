//! The files of `/proc` that are about the whole system. Their formats are in proc(5).

use alloc::vec::Vec;
use core::arch::x86_64::__cpuid;

use vfs::OpenFlags;

use super::{Content, Row, Subject, Text};
use crate::calls::{NS_PER_TICK, system_names};
use crate::errno::{EIO, Result};
use crate::file::{Location, fetch_path, fill_random};
use crate::layouts::NS_PER_SECOND;
use crate::process::{State, visible};
use crate::thread::Thread;
use crate::{clock, etc};

pub const ROWS: &[Row] = &[
    ("", Content::Processes),
    ("self", Content::Link(|it, text| write!(text, "{}", it.viewer.id))),
    ("thread-self", Content::Link(own_thread)),
    ("mounts", Content::Link(|_, text| text.push(b"self/mounts"))),
    ("cmdline", Content::Fixed("\n")),
    ("cpuinfo", Content::Text(processor)),
    ("filesystems", Content::Fixed("nodev\ttmpfs\nnodev\tproc\n\tfolder\n")),
    ("loadavg", Content::Text(load)),
    ("meminfo", Content::Text(memory)),
    ("stat", Content::Text(statistics)),
    ("swaps", Content::Fixed("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")),
    ("uptime", Content::Text(uptime)),
    ("version", Content::Text(version)),
    ("vmstat", Content::Text(pages)),
    ("net", Content::Directory),
    ("net/pnp", Content::Text(|_, text| text.push(etc::resolver()?.as_bytes()))),
    ("net/sockstat", Content::Text(sockets)),
    ("sys", Content::Directory),
    ("sys/fs", Content::Directory),
    ("sys/fs/file-max", Content::Text(|_, text| writeln!(text, "{}", vfs::MAX_OPEN_FILES))),
    ("sys/fs/nr_open", Content::Fixed("1048576\n")),
    ("sys/fs/pipe-max-size", Content::Fixed("1048576\n")),
    ("sys/kernel", Content::Directory),
    ("sys/kernel/ostype", Content::Text(name_line::<0>)),
    ("sys/kernel/hostname", Content::Text(name_line::<1>)),
    ("sys/kernel/osrelease", Content::Text(name_line::<2>)),
    ("sys/kernel/version", Content::Text(name_line::<3>)),
    ("sys/kernel/domainname", Content::Text(name_line::<5>)),
    ("sys/kernel/ngroups_max", Content::Fixed("65536\n")),
    ("sys/kernel/pid_max", Content::Fixed("4194304\n")),
    ("sys/kernel/random", Content::Directory),
    ("sys/kernel/random/uuid", Content::Text(uuid)),
    ("sys/net", Content::Directory),
    ("sys/net/core", Content::Directory),
    ("sys/net/core/somaxconn", Content::Fixed("4096\n")),
    ("sys/vm", Content::Directory),
    ("sys/vm/min_free_kbytes", Content::Fixed("0\n")),
    ("sys/vm/overcommit_memory", Content::Fixed("1\n")),
];

pub fn ticks(ns: u64) -> u64 {
    ns / NS_PER_TICK
}

fn own_thread(it: &Subject, text: &mut Text) -> Result<()> {
    let thread = Thread::current().map_or(it.viewer.id, |thread| thread.id);
    write!(text, "{}/task/{thread}", it.viewer.id)
}

/// Bytes up to the first NUL.
pub fn unpadded(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A field of `uname`.
fn name_line<const FIELD: usize>(_: &Subject, text: &mut Text) -> Result<()> {
    text.push(unpadded(&system_names()[FIELD]))?;
    text.push(b"\n")
}

fn version(it: &Subject, text: &mut Text) -> Result<()> {
    text.push(b"Linux version ")?;
    text.push(unpadded(&system_names()[2]))?;
    text.push(b" ")?;
    name_line::<3>(it, text)
}

fn uuid(_: &Subject, text: &mut Text) -> Result<()> {
    let mut bytes = [0; 16];
    fill_random(&mut bytes)?;
    // RFC 9562, section 5.4.
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    for (index, byte) in bytes.iter().enumerate() {
        write!(text, "{}{byte:02x}", if [4, 6, 8, 10].contains(&index) { "-" } else { "" })?;
    }
    text.push(b"\n")
}

fn processor(_: &Subject, text: &mut Text) -> Result<()> {
    const BRAND_LEAVES: core::ops::RangeInclusive<u32> = 0x8000_0002..=0x8000_0004;
    let (vendor, features) = (__cpuid(0), __cpuid(1));
    text.push(b"processor\t: 0\nvendor_id\t: ")?;
    text.push([vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened())?;
    text.push(b"\nmodel name\t: ")?;
    let brand = BRAND_LEAVES.map(__cpuid).flat_map(|it| [it.eax, it.ebx, it.ecx, it.edx]);
    text.push(unpadded(&brand.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).trim_ascii())?;
    text.push(b"\nphysical id\t: 0\nsiblings\t: 1\ncore id\t\t: 0\ncpu cores\t: 1\n")?;
    text.push(b"flags\t\t: fpu tsc cx8 cmov mmx fxsr sse sse2 syscall lm")?;
    for (bit, name) in [(0, "pni"), (9, "ssse3"), (19, "sse4_1"), (20, "sse4_2"), (23, "popcnt")] {
        if features.ecx >> bit & 1 != 0 {
            write!(text, " {name}")?;
        }
    }
    text.push(b"\n\n")
}

fn running(it: &Subject) -> usize {
    visible(it.viewer).filter(|process| process.state() == State::Running).count()
}

/// No averages are kept.
fn load(it: &Subject, text: &mut Text) -> Result<()> {
    let threads: usize = visible(it.viewer).map(|process| process.thread_count()).sum();
    let last = visible(it.viewer).last().map_or(0, |process| process.id);
    writeln!(text, "0.00 0.00 0.00 {}/{threads} {last}", running(it))
}

fn memory(_: &Subject, text: &mut Text) -> Result<()> {
    let memory = monitor::memory()?;
    let (total, free) = (memory.total_bytes >> 10, memory.free_bytes >> 10);
    let known = [("MemTotal:", total), ("MemFree:", free), ("MemAvailable:", free)];
    let none = ["Buffers:", "Cached:", "SwapTotal:", "SwapFree:", "Shmem:", "Active:", "Inactive:"];
    let mut lines = known.into_iter().chain(none.map(|name| (name, 0)));
    lines.try_for_each(|(name, kib)| writeln!(text, "{name:16}{kib:8} kB"))
}

fn pages(_: &Subject, text: &mut Text) -> Result<()> {
    let free = monitor::memory()?.free_bytes >> 12;
    writeln!(text, "nr_free_pages {free}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0")
}

fn statistics(it: &Subject, text: &mut Text) -> Result<()> {
    let idle_ns = monitor::idle_ns();
    let (busy, idle) = (ticks(monitor::now_ns().saturating_sub(idle_ns)), ticks(idle_ns));
    for name in ["cpu ", "cpu0"] {
        writeln!(text, "{name} {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    }
    let boot = clock::wall_ns().saturating_sub(monitor::now_ns()) / NS_PER_SECOND;
    writeln!(text, "intr 0\nctxt 0\nbtime {boot}\nprocesses {}", visible(it.viewer).count())?;
    writeln!(text, "procs_running {}\nprocs_blocked 0", running(it))
}

fn uptime(_: &Subject, text: &mut Text) -> Result<()> {
    let [up, idle] = [monitor::now_ns(), monitor::idle_ns()].map(|ns| ns / (NS_PER_SECOND / 100));
    writeln!(text, "{}.{:02} {}.{:02}", up / 100, up % 100, idle / 100, idle % 100)
}

/// Linux's first three lines, and one more for the heap of the compartment that holds `net`.
fn sockets(_: &Subject, text: &mut Text) -> Result<()> {
    let it = net::statistics().map_err(|_| EIO)?;
    let in_use = it.listening.saturating_add(it.half_open).saturating_add(it.established);
    write!(
        text,
        "sockets: used {}\n\
         TCP: inuse {in_use} orphan {} tw {} alloc {} mem {}\n\
         UDP: inuse {}\n\
         HEAP: live_bytes {} buffer_bytes {}\n",
        it.open,
        it.lingering,
        it.time_wait,
        in_use.saturating_add(it.lingering),
        it.buffer_bytes.div_ceil(4096),
        it.udp,
        it.heap_live_bytes,
        it.buffer_bytes,
    )
}

/// The mounts that the viewer can see, in the format of `mountinfo` or else of `mounts`.
pub fn mounts<const IS_INFO: bool>(it: &Subject, text: &mut Text) -> Result<()> {
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    let mut line = |device: u64, path: &[u8], kind: &str, is_read_only: bool| {
        let access = if is_read_only { "ro" } else { "rw" };
        match IS_INFO {
            true => write!(text, "{device} 2 {}:{} / ", device >> 8, device & 0xff),
            false => write!(text, "{kind} "),
        }?;
        text.push_escaped(path, b" \t\n\\")?;
        match IS_INFO {
            true => writeln!(text, " {access} - {kind} {kind} {access}"),
            false => writeln!(text, " {kind} {access} 0 0"),
        }
    };
    for index in 0..vfs::MAX_MOUNTS as u32 {
        let path = fetch_path(|path| vfs::mount_point(index, path).map(drop))?;
        if path.is_empty() {
            break;
        }
        let location = Location::resolve(it.viewer, 0, path.clone())?;
        if let Ok(root) = location.open(OpenFlags::PATH, 0) {
            let found = vfs::statfs(root.file)?;
            let kind = if found.magic == TMPFS_MAGIC { "tmpfs" } else { "folder" };
            line(u64::from(index) + 2, &path, kind, found.read_only)?;
        }
    }
    line(super::DEVICE, b"/proc", "proc", false)
}
