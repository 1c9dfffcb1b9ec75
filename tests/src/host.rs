//! The machine that the tests run on, and the tool under test.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// How long anything is waited for. It bounds a failure and measures nothing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Below the ports that Linux picks for clients, so that none is taken between choice and use.
const PORTS: std::ops::Range<u32> = 12_000..32_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Linux,
    Qemu,
}

impl Platform {
    pub fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Qemu => "qemu",
        }
    }

    /// Whether every MPK isolation can run here. If not, says aloud that the test is not run.
    pub fn has_keys(self) -> bool {
        let emulated = self == Self::Qemu && launch::kvm_support().is_err();
        let read = |path| fs::read_to_string(path).unwrap();
        let release = read("/proc/sys/kernel/osrelease");
        let version: Vec<u32> = release.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
        if !emulated && !read("/proc/cpuinfo").split_whitespace().any(|flag| flag == "ospke") {
            not_run("the CPU has no protection keys");
        } else if self == Self::Linux && version[..] < [6, 12][..] {
            not_run("switched stacks need Linux 6.12");
        } else {
            return true;
        }
        false
    }

    /// Whether a guest can have a network here. If not, says aloud that the test is not run.
    pub fn has_network(self) -> bool {
        self == Self::Qemu || launch::private_link_support().map_err(|why| not_run(&why)).is_ok()
    }

    /// Whether the `binary` profile can run here. If not, says aloud that the test is not run.
    pub fn runs_binaries(self) -> bool {
        self.has_keys() && self.has_network()
    }
}

/// Says that the calling test is passing without having run.
pub fn not_run(reason: &str) {
    // The test runner hides what `eprintln!` writes in a test that passes.
    let line = format!("NOT RUN: {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// This package's folder.
pub fn folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The workspace's folder.
pub fn root() -> &'static Path {
    folder().parent().unwrap()
}

/// A command for the program that `CAISSON` names, or else for a fresh build of the tool.
pub fn tool() -> Command {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    Command::new(PATH.get_or_init(|| env::var_os("CAISSON").map_or_else(build_tool, Into::into)))
}

fn build_tool() -> PathBuf {
    let arguments = ["build", "--package", "caisson", "--message-format=json-render-diagnostics"];
    let messages = output(Command::new(env!("CARGO")).args(arguments).current_dir(root()));
    let executable = messages.lines().rev().find_map(|line| {
        serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str().map(Into::into)
    });
    executable.expect("cargo names the program that it built")
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// A port on 127.0.0.1, free for TCP and UDP, that no other test is given.
pub fn free_port() -> u16 {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id() % 100 * 200;
    let candidates = PORTS.map(|_| {
        (PORTS.start + (start + GIVEN.fetch_add(1, Ordering::Relaxed)) % PORTS.len() as u32) as u16
    });
    let mut free = candidates.filter(|&port| {
        let address = (Ipv4Addr::LOCALHOST, port);
        TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
    });
    free.next().expect("a port is free")
}

/// Connects to a forwarded port. Reads and writes fail rather than hang.
pub fn connect(port: u16) -> io::Result<TcpStream> {
    patient(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)
}

pub(crate) fn patient(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Tries until `attempt` succeeds, and fails the test with its last error if it never does.
#[track_caller]
pub fn wait_until<T, E: std::fmt::Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(start.elapsed() < PATIENCE, "gave up waiting: {error:?}"),
        }
        thread::sleep(Duration::from_millis(20).max(start.elapsed() / 10));
    }
}

/// Whether the host lets a process make a ring, which is said aloud if not.
pub fn has_io_uring() -> bool {
    // SAFETY: the parameters are the zeros that ask for nothing special.
    let made = unsafe { rustix::io_uring::io_uring_setup(1, &mut Default::default()) };
    made.inspect_err(|why| not_run(&format!("the host refuses io_uring: {why}"))).is_ok()
}
