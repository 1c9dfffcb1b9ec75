//! One run of a fuzzed image, in a copy of this program whose standard error is read.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use launch::Options;
use profile::{Mount, MountKind, Network, Platform, Profile};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

/// What precedes each of the guest's events in its log.
const MARK: &[u8] = b"] fuzz: ";
const KEPT_LINES: usize = 40;
const MAX_LINE_BYTES: u64 = 4096;
/// Waking for each line would cost the guest more than its call does.
const BATCH: Duration = Duration::from_millis(1);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Life {
    pub image: PathBuf,
    pub on_qemu: bool,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub memory_bytes: u64,
    pub has_network: bool,
    /// A host folder that is writable at `/tmp`.
    pub scratch: Option<PathBuf>,
    pub orders: Vec<String>,
    pub result: PathBuf,
}

/// What to do about a guest that has said nothing for a while.
pub enum Patience {
    Wait,
    Terminate,
    Kill,
}

pub trait Watcher {
    fn hear(&mut self, event: &str, gate: &str);

    /// `terminated` says that SIGTERM has been sent, since when `silence` is then counted.
    fn patience(&self, silence: Duration, terminated: bool) -> Patience;
}

/// The fields of `--result` that the fuzzer reads.
#[derive(Deserialize)]
pub struct Outcome {
    pub status: u8,
    pub ended_by: String,
    pub cause: String,
    pub message: Option<String>,
    pub compartment: Option<String>,
}

pub struct Ending {
    /// `None` if it had to be killed.
    pub outcome: Option<Outcome>,
    /// The last lines of standard error that followed the last event.
    pub log: Vec<String>,
}

/// Ends the launcher, and so its guest, however the watch ends.
struct Launcher(Child);

impl Drop for Launcher {
    fn drop(&mut self) {
        // It has usually gone already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Life {
    /// Runs the image in this process. Its network is a private link that leads nowhere.
    pub fn launch(&self) -> Result<u8, Failure> {
        let mount = |folder: &PathBuf| Mount {
            guest: "/tmp".into(),
            kind: MountKind::Host,
            folder: folder.clone(),
            writable: true,
        };
        let options = Options {
            mounts: self.scratch.iter().map(mount).collect(),
            images: vec![self.image.clone()],
            platform: if self.on_qemu { Platform::Qemu } else { Platform::Linux },
            arguments: self.arguments.iter().map(Into::into).collect(),
            environment: self.environment.iter().map(|(k, v)| (k.into(), v.into())).collect(),
            memory_bytes: self.memory_bytes,
            network: self.has_network.then(Network::default),
            result: Some(self.result.clone()),
            fuzz: self.orders.clone(),
            ..Options::from_profile(&Profile::default())
        };
        Ok(launch::run(&options)?.status)
    }

    pub fn run(&self, watcher: &mut impl Watcher) -> io::Result<Ending> {
        // This name stays good if the program is rebuilt meanwhile.
        let mut command = Command::new("/proc/self/exe");
        command.args(["fuzz", "--life", &serde_json::to_string(self)?]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut launcher = Launcher(command.spawn()?);
        let stderr = launcher.0.stderr.take().expect("it is piped");
        rustix::io::ioctl_fionbio(&stderr, true)?;
        let mut stderr = BufReader::with_capacity(64 << 10, stderr);

        let (mut line, mut log) = (Vec::new(), VecDeque::new());
        let (mut since, mut terminated) = (Instant::now(), false);
        let killed = loop {
            match stderr.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => break false,
                Ok(_) if !line.ends_with(b"\n") => {
                    // The console may be writing noise, which an event can follow on its line.
                    line.drain(..line.len().saturating_sub(MAX_LINE_BYTES as usize));
                }
                Ok(_) => {
                    if let Some((event, gate)) = event(&line) {
                        watcher.hear(event, gate);
                        log.clear();
                        since = if terminated { since } else { Instant::now() };
                    } else if log.len() < KEPT_LINES || log.pop_front().is_some() {
                        log.push_back(line.clone());
                    }
                    line.clear();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(BATCH);
                    if poll(&mut [PollFd::new(stderr.get_ref(), PollFlags::IN)], Some(&TICK))? > 0 {
                        continue;
                    }
                }
                Err(error) => return Err(error),
            }
            match watcher.patience(since.elapsed(), terminated) {
                Patience::Wait => {}
                Patience::Terminate => {
                    kill_process(Pid::from_child(&launcher.0), Signal::TERM)?;
                    (since, terminated) = (Instant::now(), true);
                }
                Patience::Kill => break true,
            }
        };

        let printable = |line: Vec<u8>| {
            String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, "?")
        };
        let log: Vec<_> = log.into_iter().map(printable).collect();
        if killed {
            return Ok(Ending { outcome: None, log });
        }
        launcher.0.wait()?;
        let result = std::fs::read(&self.result).map_err(|_| io::Error::other(log.join("\n")))?;
        std::fs::remove_file(&self.result)?;
        Ok(Ending { outcome: Some(serde_json::from_slice(&result)?), log })
    }
}

/// The event on a line of the log, and the name of its gate with its component's.
fn event(line: &[u8]) -> Option<(&str, &str)> {
    let bracket = line.iter().rposition(|&byte| byte == MARK[0])?;
    str::from_utf8(line[bracket..].strip_prefix(MARK)?).ok()?.trim_end().split_once(' ')
}
