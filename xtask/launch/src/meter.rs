//! Tells a monitor on `linux` how much memory its processes take. See [`abi::boot::meter`].

use std::os::fd::OwnedFd;
use std::{fs, io, thread};

use abi::boot::meter::MAX_QUESTION_WORDS;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, Pid};

const WORD_BYTES: usize = size_of::<u64>();

/// The launcher's end of the socket.
pub(crate) struct Meter(OwnedFd);

impl Meter {
    /// Also returns the monitor's end.
    pub(crate) fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(ours), theirs))
    }

    /// Answers until the monitor has gone, and only about the session that `leader` leads.
    pub(crate) fn serve(self, leader: Pid) -> io::Result<()> {
        let answer = move || {
            let mut question = [0; MAX_QUESTION_WORDS * WORD_BYTES];
            while let Ok(length @ 1..) =
                rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut question))
            {
                let mut words =
                    question[..length].as_chunks().0.iter().copied().map(u64::from_ne_bytes);
                let threshold_bytes = words.next().unwrap_or(0);
                let own: Vec<_> = words
                    .filter_map(|id| Pid::from_raw(id.try_into().ok()?))
                    .filter(|&id| process::getsid(Some(id)) == Ok(leader))
                    .collect();
                let bytes = anonymous_bytes(&own, threshold_bytes);
                // A monitor that has gone is found out by the next read.
                let _ = net::send(&self.0, &bytes.to_ne_bytes(), net::SendFlags::NOSIGNAL);
            }
        };
        thread::Builder::new().spawn(answer).map(drop)
    }
}

/// The exact figure takes a walk through every page table, so it is found only when it matters.
fn anonymous_bytes(processes: &[Pid], threshold_bytes: u64) -> u64 {
    let sum = |file, field| processes.iter().filter_map(|&id| field_bytes(id, file, field)).sum();
    match sum("status", "RssAnon:") {
        bytes if bytes < threshold_bytes => bytes,
        _ => sum("smaps_rollup", "Pss_Anon:"),
    }
}

fn field_bytes(process: Pid, file: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{}/{file}", process.as_raw_pid())).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}
