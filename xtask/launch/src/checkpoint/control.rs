//! The socket on which a run takes requests. Its address is abstract, so no file is left behind.
//!
//! Anyone can connect to such a socket, or bind one like it. So each side checks who the other is.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::error::{During, Error};

/// What a client sends: the first with the file to write, and the second once that is stored.
pub(super) const WRITE: u8 = b'w';
pub(super) const WRITE_AND_HOLD: u8 = b'h';
pub(super) const STOP: u8 = b's';

/// Keeps an address within the 108 bytes that it can have.
const MAX_NAME_BYTES: usize = 48;

pub fn check_name(name: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.bytes().all(is_plain) {
        return Err(format!("expected 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` or `.`"));
    }
    Ok(name.into())
}

fn prefix() -> String {
    format!("caisson/{}/", geteuid().as_raw())
}

pub(super) fn listen(name: Option<&str>) -> io::Result<UnixListener> {
    // The random part keeps another user from taking the address first.
    let (process, random) = (std::process::id(), RandomState::new().hash_one(()));
    let address = format!("{}{process}/{}/{random:x}", prefix(), name.unwrap_or_default());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(address)?)
}

pub(super) fn is_ours(peer: &UnixStream) -> bool {
    socket_peercred(peer).is_ok_and(|peer| peer.uid == geteuid())
}

/// Tells a client that its file is written, or why not.
pub(super) fn answer(mut client: &UnixStream, result: &Result<(), String>) -> io::Result<()> {
    let cause = result.as_ref().err().map_or("", String::as_str);
    client.write_all(format!("{}\n", cause.replace('\n', " ")).as_bytes())
}

pub(super) fn read_answer(mut run: &UnixStream) -> Result<(), String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" {
        run.read_exact(&mut byte).map_err(|_| "the run ended first")?;
        line.extend(byte);
    }
    match String::from_utf8_lossy(&line).trim_end() {
        "" => Ok(()),
        cause => Err(cause.into()),
    }
}

/// Which of the user's runs is meant. With neither field, there must be only one.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub process: Option<u32>,
    pub name: Option<String>,
}

struct Run<'a> {
    address: &'a str,
    process: u32,
    name: &'a str,
}

impl fmt::Display for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--pid {}", self.process)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, " (--name {})", self.name) }
    }
}

impl<'a> Run<'a> {
    /// Reads a line of /proc/net/unix, whose last column is the address.
    fn parse(line: &'a str, prefix: &str) -> Option<Self> {
        let address = line.rsplit(' ').next()?.strip_prefix('@')?;
        let mut parts = address.strip_prefix(prefix)?.split('/');
        Some(Self { address, process: parts.next()?.parse().ok()?, name: parts.next()? })
    }

    fn connect(&self) -> Option<UnixStream> {
        let address = SocketAddr::from_abstract_name(self.address).ok()?;
        UnixStream::connect_addr(&address).ok().filter(is_ours)
    }
}

impl Choice {
    pub(super) fn connect(&self) -> Result<UnixStream, Error> {
        let table = std::fs::read("/proc/net/unix").during("list the runs")?;
        let (table, prefix) = (String::from_utf8_lossy(&table), prefix());
        let mut runs = Vec::from_iter(table.lines().filter_map(|line| Run::parse(line, &prefix)));
        // Each connection to a run is listed under its address too.
        runs.sort_by_key(|run| run.address);
        runs.dedup_by_key(|run| run.address);
        let meant = runs.into_iter().filter(|run| {
            self.process.is_none_or(|process| process == run.process)
                && self.name.as_ref().is_none_or(|name| name == run.name)
        });
        let mut found = Vec::from_iter(meant.filter_map(|run| Some((run.connect()?, run))));
        if found.len() > 1 {
            let list = String::from_iter(found.iter().map(|(_, run)| format!("\n    {run}")));
            return Err(Error::Usage(format!("there are several runs; choose one with{list}")));
        }
        found.pop().map(|(stream, _)| stream).ok_or_else(|| {
            Error::Usage(match (&self.name, self.process) {
                (Some(name), _) => format!("no run of yours is named `{name}`"),
                (_, Some(process)) => format!("process {process} is not a run of yours"),
                _ => "you have no run in progress".into(),
            })
        })
    }
}
