//! Clients that talk to one server without a pause, and come and go in every way.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rustix::net::sockopt::set_socket_linger;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::super::pages::Next;
use super::super::server::Server;
use super::super::unexpected;
use crate::output::diagnostic;

const CLIENTS: usize = 24;
/// Of those, this many keep a connection for as long as the server lets them.
const FAITHFUL_CLIENTS: usize = 4;
/// The others' connections last for up to this many exchanges.
const MAX_EXCHANGES: u64 = 60;
/// A longer silence is an error. Chance alone would have to lose one segment six times running.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const QUOTED_ERRORS: u64 = 10;

/// One client's side of a protocol.
pub trait Dialogue: Send {
    fn port(&self) -> u16;
    /// Makes some requests and checks their replies. Gives how many there were.
    fn exchange(&mut self, stream: &TcpStream, dice: &mut Rng) -> io::Result<(u64, Next)>;
    /// Has the server close first.
    fn take_leave(&mut self, stream: &TcpStream) -> io::Result<()>;
    /// A request that changes nothing, and has a long reply.
    fn long_request(&self) -> Vec<u8>;
}

#[derive(Default)]
pub struct Tally {
    pub requests: AtomicU64,
    pub connections: AtomicU64,
    pub aborted: AtomicU64,
    pub errors: AtomicU64,
}

struct Client<'a> {
    server: &'a Server,
    tally: &'a Tally,
    done: &'a AtomicBool,
    dialogue: Box<dyn Dialogue + 'a>,
    dice: Rng,
    is_faithful: bool,
}

/// Sets the flag however its scope ends.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Loads `server` from `cpu` for as long as `watch` runs.
pub fn during<'a, T>(
    (name, server, tally): (&str, &'a Server, &'a Tally),
    cpu: usize,
    dialogue: impl Fn(usize) -> Box<dyn Dialogue + 'a>,
    watch: impl FnOnce() -> T,
) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _finish = Finish(&done);
        for number in 0..CLIENTS {
            let (dialogue, is_faithful) = (dialogue(number), number < FAITHFUL_CLIENTS);
            let client =
                Client { server, tally, done: &done, dialogue, dice: Rng::new(), is_faithful };
            scope.spawn(move || client.run(name, cpu));
        }
        watch()
    })
}

impl Client<'_> {
    fn run(mut self, name: &str, cpu: usize) {
        let mut cpus = CpuSet::new();
        cpus.set(cpu);
        // A client that runs elsewhere only adds noise.
        let _ = sched_setaffinity(None, &cpus);
        while !self.done.load(Relaxed) {
            if let Err(cause) = self.visit() {
                if self.tally.errors.fetch_add(1, Relaxed) < QUOTED_ERRORS {
                    diagnostic(format_args!("An error from {name}: {cause}"));
                }
                thread::sleep(PAUSE_AFTER_ERROR);
            }
        }
    }

    /// The life of one connection.
    fn visit(&mut self) -> io::Result<()> {
        let stream = self.server.connect(self.dialogue.port(), PATIENCE);
        let stream = stream.map_err(at("connecting", 0))?;
        stream.set_nodelay(true)?;
        self.tally.connections.fetch_add(1, Relaxed);
        let port = stream.local_addr()?.port();
        let exchanges = if self.is_faithful { u64::MAX } else { self.dice.u64(..=MAX_EXCHANGES) };
        for _ in (0..exchanges).take_while(|_| !self.done.load(Relaxed)) {
            let exchanged = self.dialogue.exchange(&stream, &mut self.dice);
            let (requests, next) = exchanged.map_err(at("in an exchange", port))?;
            self.tally.requests.fetch_add(requests, Relaxed);
            if next == Next::Close {
                return await_end(&stream).map_err(at("after the last reply", port));
            }
        }
        self.leave(&stream).map_err(at("closing", port))
    }

    fn leave(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        let request = self.dialogue.long_request();
        match self.dice.u8(..6) {
            0 | 1 => return stream.shutdown(Shutdown::Write).and_then(|()| await_end(stream)),
            2 => return self.dialogue.take_leave(stream).and_then(|()| await_end(stream)),
            // The rest are reset: at rest, amid a request, and amid its reply.
            3 => {}
            4 => stream.write_all(&request[..request.len() / 2])?,
            _ => stream.write_all(&request).and_then(|()| stream.read_exact(&mut [0]))?,
        }
        self.tally.aborted.fetch_add(1, Relaxed);
        Ok(set_socket_linger(stream, Some(Duration::ZERO))?)
    }
}

fn await_end(mut stream: &TcpStream) -> io::Result<()> {
    let mut extra = [0; 40];
    match stream.read(&mut extra)? {
        0 => Ok(()),
        count => Err(unexpected("the stream's end", &String::from_utf8_lossy(&extra[..count]))),
    }
}

fn at(stage: &str, port: u16) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| match cause.kind() {
        io::ErrorKind::WouldBlock => {
            io::Error::other(format!("{stage}, on port {port}: silence for {PATIENCE:?}"))
        }
        _ => io::Error::other(format!("{stage}, on port {port}: {cause}")),
    }
}
