//! The files of `/proc/PID`, and of `/proc/PID/task/TID`. Their formats are in proc(5).

use alloc::rc::Rc;
use core::ops::Range;

use linux_raw_sys::general as linux;
use monitor::app::Protection;
use zerocopy::IntoBytes;

use super::system::{mounts, ticks, unpadded};
use super::{Content, Open, Row, Subject, Text};
use crate::errno::{EINVAL, ENOENT, EPERM, Result, require};
use crate::file::{Epoll, EventCounter, OpenFile, terminal};
use crate::memory::AddressSpace;
use crate::process::State;
use crate::sandbox;
use crate::signal::Signal;
use crate::thread::{NAME_BYTES, Thread};

const PAGE_BYTES: u64 = 4096;

pub const ROWS: &[Row] = &[
    ("", Content::Directory),
    ("task", Content::Threads),
    ("fd", Content::Descriptors),
    ("cwd", Content::Jump(|it| Ok(it.process.directory.borrow().clone()))),
    ("root", Content::Jump(|_| Ok(None))),
    ("exe", Content::Link(executable)),
    ("cmdline", Content::Text(|it, text| strings(it, text, |space| space.arguments.clone()))),
    ("environ", Content::Text(|it, text| strings(it, text, |space| space.environment.clone()))),
    ("auxv", Content::Text(auxiliary)),
    ("comm", Content::Setting(name_line, rename)),
    ("limits", Content::Text(limits)),
    ("maps", Content::Text(maps)),
    ("mountinfo", Content::Text(mounts::<true>)),
    ("mounts", Content::Text(mounts::<false>)),
    ("sandbox", Content::Setting(|it, text| text.push(&sandbox::describe(&it.process)?), confine)),
    ("stat", Content::Text(stat)),
    ("statm", Content::Text(statm)),
    ("status", Content::Text(status)),
];

pub fn descriptor(it: &Subject) -> Result<Option<Rc<OpenFile>>> {
    let table = it.process.descriptors.borrow();
    table.get(it.descriptor.ok_or(ENOENT)?).map(|file| Some(file.clone())).map_err(|_| ENOENT)
}

/// What a link to an open file says.
pub fn name_file(file: &OpenFile, text: &mut Text) -> Result<()> {
    if let Some(open) = file.downcast::<Open>() {
        return text.push(&open.entry.path()?);
    }
    if let Some(terminal) = file.object.terminal() {
        return text.push(terminal::path_of(file, &terminal).as_bytes());
    }
    let status = file.object.status()?;
    if let Some(node) = file.object.node() {
        // A file whose directory has gone has no path left.
        text.push(node.path().as_deref().unwrap_or(b"/"))?;
        return text.push(if status.links == 0 { b" (deleted)" } else { b"" });
    }
    match status.mode & linux::S_IFMT {
        linux::S_IFIFO => write!(text, "pipe:[{}]", status.inode),
        linux::S_IFSOCK => write!(text, "socket:[{}]", status.inode),
        _ if file.downcast::<Epoll>().is_some() => text.push(b"anon_inode:[eventpoll]"),
        _ if file.downcast::<EventCounter>().is_some() => text.push(b"anon_inode:[eventfd]"),
        _ => text.push(b"anon_inode:[other]"),
    }
}

fn executable(it: &Subject, text: &mut Text) -> Result<()> {
    let path = it.process.executable.borrow();
    require(!path.is_empty() && it.process.state() != State::Zombie, ENOENT)?;
    text.push(&path)
}

fn strings(it: &Subject, text: &mut Text, which: fn(&AddressSpace) -> Range<u64>) -> Result<()> {
    let Some(memory) = it.process.memory() else { return Ok(()) };
    let space = memory.borrow();
    let range = which(&space);
    let bytes = range.end.saturating_sub(range.start) as usize;
    text.0.try_reserve_exact(bytes)?;
    text.0.resize(bytes, 0);
    if space.peek(range.start, &mut text.0).is_err() {
        text.0.clear();
    }
    Ok(())
}

fn auxiliary(it: &Subject, text: &mut Text) -> Result<()> {
    it.process.memory().map_or(Ok(()), |memory| text.push(memory.borrow().auxiliary.as_bytes()))
}

impl Subject<'_> {
    fn id(&self) -> i32 {
        self.thread.as_ref().map_or(self.process.id, |thread| thread.id)
    }

    fn name(&self) -> [u8; NAME_BYTES] {
        self.thread.as_ref().map_or_else(|| self.process.name(), |thread| thread.name.get())
    }

    /// The thread that stands for it.
    fn first_thread(&self) -> Option<Rc<Thread>> {
        self.thread.clone().or_else(|| self.process.threads().next())
    }

    /// Zero for one that the viewer cannot see, as across Linux's namespaces.
    fn parent_id(&self) -> i32 {
        crate::process::find(self.viewer, self.process.parent_id()).map_or(0, |parent| parent.id)
    }

    fn state(&self) -> &'static str {
        match self.process.state() {
            State::Running => "R (running)",
            State::Sleeping => "S (sleeping)",
            State::Stopped => "T (stopped)",
            State::Zombie => "Z (zombie)",
        }
    }

    fn mapped_bytes(&self) -> u64 {
        let sum =
            |space: &AddressSpace| space.listing().map(|it| it.range.end - it.range.start).sum();
        self.process.memory().map_or(0, |memory| sum(&memory.borrow()))
    }

    /// The signals that are pending, blocked, ignored and caught.
    fn signals(&self) -> [u64; 4] {
        let handled = |is_wanted: fn(u64) -> bool| {
            let all = (1..=64).filter_map(|number| Signal::new(number).ok());
            all.filter(|&it| is_wanted(self.process.action(it).handler)).map(Signal::bit).sum()
        };
        let (pending, blocked) = self.first_thread().map_or((0, 0), |it| (it.pending(), it.mask()));
        [pending, blocked, handled(|handler| handler == 1), handled(|handler| handler > 1)]
    }
}

fn name_line(it: &Subject, text: &mut Text) -> Result<()> {
    text.push(unpadded(&it.name()))?;
    text.push(b"\n")
}

fn rename(it: &Subject, writer: &Thread, data: &[u8]) -> Result<()> {
    require(it.process.id == writer.process.id, EINVAL)?;
    let mut name = [0; NAME_BYTES];
    name[..NAME_BYTES - 1].iter_mut().zip(unpadded(data)).for_each(|(to, from)| *to = *from);
    it.first_thread().ok_or(ENOENT).map(|thread| thread.name.set(name))
}

fn confine(it: &Subject, writer: &Thread, rules: &[u8]) -> Result<()> {
    require(it.process.id == writer.process.id, EPERM)?;
    sandbox::enter(writer, rules)
}

fn limits(it: &Subject, text: &mut Text) -> Result<()> {
    const NAMES_AND_UNITS: [(&str, &str); linux::RLIM_NLIMITS as usize] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    writeln!(text, "{:25} {:20} {:20} {:10}", "Limit", "Soft Limit", "Hard Limit", "Units")?;
    for (resource, (name, units)) in (0..).zip(NAMES_AND_UNITS) {
        let limit = it.process.limit(resource)?;
        write!(text, "Max {name:21} ")?;
        for value in [limit.soft, limit.hard] {
            match value {
                u64::MAX => write!(text, "{:20} ", "unlimited"),
                _ => write!(text, "{value:<20} "),
            }?;
        }
        writeln!(text, "{units:10}")?;
    }
    Ok(())
}

fn maps(it: &Subject, text: &mut Text) -> Result<()> {
    const PATH_COLUMN: usize = 73;
    let Some(memory) = it.process.memory() else { return Ok(()) };
    for area in memory.borrow().listing() {
        let line_start = text.0.len();
        write!(text, "{:08x}-{:08x} ", area.range.start, area.range.end)?;
        for (right, letter) in
            [(Protection::READ, b"r"), (Protection::WRITE, b"w"), (Protection::EXECUTE, b"x")]
        {
            text.push(if area.protection.contains(right) { letter } else { b"-" })?;
        }
        let status = area.file.and_then(|file| file.object.status().ok()).unwrap_or_default();
        let (sharing, device) = (if area.is_shared { 's' } else { 'p' }, status.device);
        write!(text, "{sharing} {:08x} {:02x}:{:02x} ", area.offset, device >> 8, device & 0xff)?;
        write!(text, "{} ", status.inode)?;
        let mut name = Text::default();
        match area.file {
            Some(file) => name_file(file, &mut name),
            None => name.push(area.label),
        }?;
        if !name.0.is_empty() {
            let padding = PATH_COLUMN.saturating_sub(text.0.len() - line_start);
            write!(text, "{:padding$}", "")?;
        }
        text.push_escaped(&name.0, b"\n")?;
        text.push(b"\n")?;
    }
    Ok(())
}

/// Faults and resident pages are not counted, and all CPU time is the user's.
fn stat(it: &Subject, text: &mut Text) -> Result<()> {
    let process = &it.process;
    write!(text, "{} (", it.id())?;
    text.push(unpadded(&it.name()))?;
    let (group, session) = (process.group.get(), process.session.get());
    write!(text, ") {} {} {group} {session} ", &it.state()[..1], it.parent_id())?;
    let terminal = terminal::controlling(process);
    let (number, foreground) = terminal.map_or((0, -1), |it| (it.number, it.foreground.get()));
    let (own, children) = (ticks(process.cpu_ns()), ticks(process.children_cpu_ns()));
    write!(text, "{number} {foreground} 0 0 0 0 0 {own} 0 {children} 0 20 0 ")?;
    let (threads, started) = (process.thread_count().max(1), ticks(process.started_ns));
    write!(text, "{threads} 0 {started} {} 0 {} ", it.mapped_bytes(), u64::MAX)?;
    let (arguments, environment) = process.memory().map_or((0..0, 0..0), |memory| {
        (memory.borrow().arguments.clone(), memory.borrow().environment.clone())
    });
    let [pending, blocked, ignored, caught] = it.signals().map(|set| set & 0x7fff_ffff);
    write!(text, "0 0 {} 0 0 {pending} {blocked} {ignored} {caught} ", arguments.start)?;
    write!(text, "0 0 0 {} 0 0 0 0 0 0 0 0 0 ", linux::SIGCHLD)?;
    writeln!(
        text,
        "{} {} {} {} 0",
        arguments.start, arguments.end, environment.start, environment.end
    )
}

fn statm(it: &Subject, text: &mut Text) -> Result<()> {
    writeln!(text, "{} 0 0 0 0 0 0", it.mapped_bytes() / PAGE_BYTES)
}

fn status(it: &Subject, text: &mut Text) -> Result<()> {
    let process = &it.process;
    text.push(b"Name:\t")?;
    text.push_escaped(unpadded(&it.name()), b"\n\\")?;
    writeln!(text, "\nUmask:\t{:04o}\nState:\t{}", process.umask.get(), it.state())?;
    writeln!(text, "Tgid:\t{}\nNgid:\t0\nPid:\t{}", process.id, it.id())?;
    writeln!(text, "PPid:\t{}\nTracerPid:\t0", it.parent_id())?;
    let own = it.thread.as_ref().map(|thread| thread.credentials.borrow().clone());
    let credentials = own.unwrap_or_else(|| process.credentials());
    for (name, ids) in [("Uid", credentials.user), ("Gid", credentials.group)] {
        writeln!(text, "{name}:\t{}\t{1}\t{2}\t{1}", ids.real, ids.effective, ids.saved)?;
    }
    let slots = process.descriptors.borrow().end().next_power_of_two().max(64);
    write!(text, "FDSize:\t{slots}\nGroups:\t")?;
    credentials.groups.iter().try_for_each(|group| write!(text, "{group} "))?;
    writeln!(text, "\nVmSize:\t{:8} kB\nVmRSS:\t{:8} kB", it.mapped_bytes() >> 10, 0)?;
    writeln!(text, "Threads:\t{}", process.thread_count().max(1))?;
    for (name, set) in ["SigPnd", "SigBlk", "SigIgn", "SigCgt"].into_iter().zip(it.signals()) {
        writeln!(text, "{name}:\t{set:016x}")?;
    }
    text.push(b"Cpus_allowed:\t1\nCpus_allowed_list:\t0\n")
}
