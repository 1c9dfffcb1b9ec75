//! A server in a network namespace of its own, and what its clients cost it.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use launch::Namespace;

use super::guest::{SUBNET, TAP};
use super::process::{CpuClock, Process};

const START_LIMIT: Duration = Duration::from_secs(30);
/// A probe that the booting server missed is better repeated than left to TCP's one-second timer.
const PROBE_LIMIT: Duration = Duration::from_millis(250);
const PROBE_PAUSE: Duration = Duration::from_millis(20);
const CLIENT_LIMIT: Duration = Duration::from_secs(60);
const ENDED: &str = "the server ended";

pub struct Server {
    /// Where clients find it, inside its namespace.
    pub address: Ipv4Addr,
    process: Process,
    clock: CpuClock,
    /// Its clients'.
    namespace: Namespace,
    /// The server's, if that is another.
    _apart: Option<Namespace>,
}

/// One run of a client.
pub struct Load {
    pub output: String,
    pub server_cpu_time: Duration,
}

impl Server {
    /// A command from [`Guest::server`](super::guest::Guest::server), on a TAP device.
    pub fn guest(command: &mut Command) -> io::Result<Self> {
        let namespace = Namespace::create()?;
        namespace.create_lasting_tap(TAP, SUBNET)?;
        Self::start(namespace, SUBNET.guest, command)
    }

    /// A program of the host, on the namespace's loopback device.
    pub fn native(command: &mut Command) -> io::Result<Self> {
        Self::start(Namespace::create()?, Ipv4Addr::LOCALHOST, command)
    }

    /// A program of the host in a second namespace, at the far end of a veth pair.
    pub fn behind_veth(command: &mut Command) -> io::Result<Self> {
        let (namespace, apart) = (Namespace::create()?, Namespace::create()?);
        namespace.create_veth(&apart, TAP, SUBNET)?;
        let (address, process) = (SUBNET.guest, Process::spawn(apart.enter(command)?)?);
        Ok(Self { address, process, clock: CpuClock::default(), namespace, _apart: Some(apart) })
    }

    fn start(namespace: Namespace, address: Ipv4Addr, command: &mut Command) -> io::Result<Self> {
        let process = Process::spawn(namespace.enter(command)?)?;
        Ok(Self { address, process, clock: CpuClock::default(), namespace, _apart: None })
    }

    /// Repeats a client until it prints `answer`. This comes before any [`Self::serve`].
    pub fn await_answer(&mut self, probe: impl Fn() -> Command, answer: &str) -> io::Result<()> {
        self.await_probe(|server, limit| {
            server.run(&mut probe(), limit).is_ok_and(|output| output.trim() == answer)
        })
    }

    /// Like [`Self::await_answer`], for a server that only has to take a connection.
    pub fn await_listener(&mut self, port: u16) -> io::Result<()> {
        self.await_probe(|server, limit| server.connect(port, limit).is_ok())
    }

    fn await_probe(&mut self, succeeds: impl Fn(&Self, Duration) -> bool) -> io::Result<()> {
        let start = Instant::now();
        loop {
            if succeeds(self, PROBE_LIMIT + start.elapsed() / 4) {
                self.clock = self.process.cpu_clock()?;
                return Ok(());
            }
            if self.process.has_ended() {
                return Err(self.process.abandon("the server ended before it answered"));
            }
            if start.elapsed() > START_LIMIT {
                return Err(self.process.abandon(&format!("no answer came in {START_LIMIT:?}")));
            }
            thread::sleep(PROBE_PAUSE);
        }
    }

    /// Runs a client to its end.
    pub fn serve(&mut self, client: &mut Command) -> io::Result<Load> {
        let load = self.clock.read().and_then(|before| {
            // Nothing resets the connections of an image that has ended.
            let output = Process::spawn(self.enter(client)?)?.output_while(CLIENT_LIMIT, || {
                if self.process.has_ended() { Err(ENDED) } else { Ok(()) }
            });
            let output =
                output.map_err(|cause| io::Error::other(format!("the client: {cause}")))?;
            let server_cpu_time = self.clock.read()?.saturating_sub(before);
            if server_cpu_time.is_zero() {
                return Err(io::Error::other("the kernel counted no CPU time for the server"));
            }
            Ok(Load { output, server_cpu_time })
        });
        load.map_err(|cause| self.abandon(&cause))
    }

    /// Waits for it to end by itself, and to succeed.
    pub fn finish(self, limit: Duration) -> io::Result<()> {
        self.process.output(limit).map(drop)
    }

    /// Ends the server, and adds its last words to `cause`.
    pub fn abandon(&mut self, cause: &io::Error) -> io::Error {
        self.process.abandon(&format!("{cause}\nThe server's last words:"))
    }

    /// Makes `client` start in the server's namespace.
    pub fn enter<'a>(&self, client: &'a mut Command) -> io::Result<&'a mut Command> {
        self.namespace.enter(client)
    }

    /// The process that was started, which for an image is its launcher.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Begins to connect from this process, on a socket that does not block.
    pub fn begin_connection(&self, port: u16) -> io::Result<TcpStream> {
        let stream = TcpStream::from(self.namespace.tcp_socket()?);
        stream.set_nonblocking(true)?;
        match rustix::net::connect(&stream, &SocketAddrV4::new(self.address, port)) {
            Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(stream),
            Err(error) => Err(error.into()),
        }
    }

    /// Connects from this process. `timeout` bounds that, and each read and write.
    pub fn connect(&self, port: u16, timeout: Duration) -> io::Result<TcpStream> {
        let stream = TcpStream::from(self.namespace.tcp_socket()?);
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        rustix::net::connect(&stream, &SocketAddrV4::new(self.address, port))?;
        Ok(stream)
    }

    /// The memory of all its processes, an image's launcher among them.
    pub fn resident_bytes(&self) -> io::Result<u64> {
        super::memory::bytes_of(self.clock.processes(), super::memory::RESIDENT)
    }

    pub fn data_bytes(&self) -> io::Result<u64> {
        super::memory::bytes_of(self.clock.processes(), super::memory::DATA)
    }

    pub fn cpu_time(&self) -> io::Result<Duration> {
        self.clock.read()
    }

    /// Runs a command that sets up or reads the server's network, and gives its output.
    pub fn administer(&self, command: &mut Command) -> io::Result<String> {
        self.run(command, CLIENT_LIMIT)
    }

    fn run(&self, client: &mut Command, limit: Duration) -> io::Result<String> {
        Process::spawn(self.enter(client)?)?.output(limit)
    }
}
