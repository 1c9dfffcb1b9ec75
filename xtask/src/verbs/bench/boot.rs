//! `bench boot`: from the start of QEMU to Redis's first answer, against a guest that exits at once.
//!
//! Every guest is watched from outside in the same way, and the launcher's own start is left out.

use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::host_program::HostProgram;
use super::linux_guest::{self, Peer};
use super::resp::{self, Pipeline};
use super::server::Server;
use super::statistics::interleaved;
use super::subject::{self, Subject};
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine};
use crate::failure::Failure;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "boot", default_rounds: 15, run, ..linux_guest::REDIS };

const PROFILE: &str = "redis-mpk";
const EXITING: &str = "a guest that exits at once";
const TARGET: Target = Target::AtMost(2.0);

const LIMIT: Duration = Duration::from_secs(60);
/// How often the launcher is looked at until it has started QEMU.
const WATCHING_PAUSE: Duration = Duration::from_micros(200);
/// A SYN usually waits in the TAP device until the guest reads it, and each costs the guest time.
/// So they are repeated seldom, in case one was dropped, but soon after a refusal.
const SILENCE_PAUSE: Duration = Duration::from_millis(20);
const REFUSAL_PAUSE: Duration = Duration::from_millis(2);
/// The attempts that are kept waiting for an answer.
const MAX_ATTEMPTS: usize = 50;

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let image = linux_guest::image(PROFILE)?;
    let linux = Peer::of(&image, "redis-server", &[])?;
    let port = format!("-DEXIT_PORT={}", abi::boot::EXIT_PORT);
    let value = format!("-DEXIT_VALUE={}", launch::FOREIGN_EXIT_VALUE);
    let flags =
        ["-nostdlib", "-static", "-Wl,--build-id=none,-Ttext-segment=0x100000", &port, &value];
    let kernel = HostProgram::compile_with("benches/exit.S", &flags)?;
    let mut exiting = Subject::native(EXITING);
    exiting.guest = image.guest.clone().map(|it| it.replaced_by(kernel.path(), None));
    let subjects = [exiting, image.aiming(TARGET), linux.subject.clone()];

    let progress = Progress::new();
    progress.step("Timing boots");
    let mut milliseconds = vec![Vec::new(); subjects.len()];
    for index in (0..rounds).flat_map(|round| interleaved(subjects.len(), round)) {
        let subject = &subjects[index];
        let time = sample(machine, subject).map_err(|cause| subject.failure(cause))?;
        milliseconds[index].push(1e3 * time.as_secs_f64());
    }
    let (title, unit) = ("From QEMU's start to the first PONG".into(), "Milliseconds");
    let rows = subject::rows("", &subjects, &milliseconds);
    Ok(vec![linux_guest::under_qemu(Table { benchmark: BENCHMARK.name, title, unit, rows })])
}

fn sample(machine: &Machine, subject: &Subject) -> io::Result<Duration> {
    let guest = subject.guest.as_ref().expect("each subject is a guest");
    let mut server = Server::guest(&mut guest.server(machine))?;
    let timed = await_qemu(&mut server).and_then(|qemu| {
        let start = Instant::now();
        match &*subject.name {
            EXITING => await_exit(qemu)?,
            _ => await_pong(&mut server)?,
        }
        Ok(start.elapsed())
    });
    let time = timed.map_err(|cause| server.abandon(&cause))?;
    if subject.name == EXITING {
        // QEMU also ends, and sooner, if it cannot load the kernel.
        server.finish(LIMIT)?;
    }
    Ok(time)
}

/// On a TAP device that it is given, QEMU is the launcher's only child.
fn await_qemu(server: &mut Server) -> io::Result<Pid> {
    let (launcher, start) = (server.process().id(), Instant::now());
    while !server.process().has_ended() && start.elapsed() < LIMIT {
        let children = fs::read_to_string(format!("/proc/{launcher}/task/{launcher}/children"))?;
        if let Some(child) = children.trim().parse().ok().and_then(Pid::from_raw) {
            return Ok(child);
        }
        thread::sleep(WATCHING_PAUSE);
    }
    Err(io::Error::other("the launcher started no QEMU"))
}

fn await_exit(qemu: Pid) -> io::Result<()> {
    let ended = pidfd_open(qemu, PidfdFlags::empty())?;
    match wait(&mut [PollFd::new(&ended, PollFlags::IN)], LIMIT)? {
        Some(_) => Ok(()),
        None => Err(io::Error::other(format!("QEMU did not end in {LIMIT:?}"))),
    }
}

fn await_pong(server: &mut Server) -> io::Result<()> {
    let start = Instant::now();
    let (mut attempts, mut next) = (Vec::<TcpStream>::new(), start);
    while !server.process().has_ended() && start.elapsed() < LIMIT {
        if Instant::now() >= next {
            attempts.truncate(MAX_ATTEMPTS);
            attempts.insert(0, server.begin_connection(resp::PORT)?);
            next = Instant::now() + SILENCE_PAUSE;
        }
        let mut watched: Vec<_> =
            attempts.iter().map(|it| PollFd::new(it, PollFlags::OUT)).collect();
        let pause = next.saturating_duration_since(Instant::now());
        let Some(answered) = wait(&mut watched, pause)? else { continue };
        let stream = attempts.remove(answered);
        if stream.take_error()?.is_none() {
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(LIMIT))?;
            return Pipeline::of(&[b"PING"], b"+PONG\r\n").exchange(&stream);
        }
        next = next.min(Instant::now() + REFUSAL_PAUSE);
    }
    Err(io::Error::other("no connection was accepted"))
}

/// The index of one that is ready within `limit`.
fn wait(watched: &mut [PollFd], limit: Duration) -> io::Result<Option<usize>> {
    poll(watched, Some(&Timespec::try_from(limit).map_err(io::Error::other)?))?;
    Ok(watched.iter().position(|it| !it.revents().is_empty()))
}
