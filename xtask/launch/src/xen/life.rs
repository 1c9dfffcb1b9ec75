//! One life of one domain: the orders that begin and end it, and the thread that carries its streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use abi::xen::{Frame, INPUT_WINDOW_BYTES, OUTPUT_WINDOW_BYTES};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio;

use super::Streams;
use super::console::{Decoder, MAX_SENT_BYTES, send_frame};
use super::local::Wire;
use super::nested::Nested;
use crate::diagnostics::Diagnostics;
use crate::guest::{Guest, Printer};
use crate::qemu::streams::{CHUNK_BYTES, copy_input, write_all};

/// How many lines of xl's are kept to explain a failure.
const MAX_MESSAGES: usize = 8;

/// A word that no guest can guess.
pub(super) fn token() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

pub(super) struct Surroundings {
    pub streams: Arc<Streams>,
    /// Those of VM 0.
    pub application: Arc<Streams>,
    pub has_console: bool,
    pub has_peers: bool,
    /// On a local Xen, where the domain's network device is to lead.
    pub tap: Option<OwnedFd>,
    pub nested: Option<Arc<Nested>>,
}

pub(super) struct Life {
    streams: Arc<Streams>,
    /// Either end shuts this pair down to say that the life is over.
    ended: UnixStream,
    /// The carrier's end of the report.
    report: Arc<UnixStream>,
    /// Where standard input goes, until the guest is ready for it.
    input: Option<UnixStream>,
    diagnostics: Arc<Diagnostics>,
    /// Gives how the life ended.
    carrier: Option<JoinHandle<String>>,
    copiers: Vec<JoinHandle<()>>,
    is_destroyed: bool,
}

impl Life {
    /// Returns the life, and the stream of its report.
    pub fn start(
        surroundings: Surroundings,
        configuration: &str,
        settings: &[u8],
    ) -> io::Result<(Self, UnixStream)> {
        let (token, streams) = (token()?, surroundings.streams.clone());
        let (ended, report) = (UnixStream::pair()?, UnixStream::pair()?);
        let (errors, input) = (UnixStream::pair()?, UnixStream::pair()?);
        let diagnostics = Arc::new(Diagnostics::new(errors.0, surroundings.has_peers));
        let mut life = Self {
            streams: streams.clone(),
            ended: ended.0,
            report: Arc::new(report.1),
            input: surroundings.has_console.then_some(input.0),
            diagnostics: diagnostics.clone(),
            carrier: None,
            copiers: Vec::new(),
            is_destroyed: false,
        };
        let carrier = Carrier {
            token: token.clone(),
            ended: ended.1,
            report: life.report.clone(),
            errors: errors.1,
            input: surroundings.has_console.then_some(input.1),
            has_output: surroundings.has_console,
            surroundings,
            untaken_bytes: 0,
            untold_bytes: 0,
            unfinished_line: Vec::new(),
            messages: Vec::new(),
            wire: None,
        };
        life.copiers.push(thread::Builder::new().spawn(move || diagnostics.copy())?);
        // Dom0 takes no order until the last life's output has been read, so this comes first.
        life.carrier = Some(thread::Builder::new().spawn(move || carrier.run())?);

        let order =
            format!("create {token} {} {}\n{configuration}", configuration.len(), settings.len());
        (&streams.orders).write_all(&[order.as_bytes(), settings].concat())?;
        Ok((life, report.0))
    }

    fn order(&self, order: &str) {
        // This fails only if dom0 has gone, which the carrier notices.
        let _ = (&self.streams.orders).write_all(format!("{order}\n").as_bytes());
    }
}

impl AsFd for Life {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

impl Guest for Life {
    fn ready(&mut self, _uptime: Option<Duration>) -> io::Result<()> {
        let Some(input) = self.input.take() else { return Ok(()) };
        // The carrier learns of the end of input as the stream closes, and needs no request.
        let (nowhere, _) = UnixStream::pair()?;
        self.copiers.push(thread::Builder::new().spawn(move || copy_input(&input, &nowhere))?);
        Ok(())
    }

    fn printer(&self) -> Printer {
        let diagnostics = self.diagnostics.clone();
        Box::new(move |text| diagnostics.notice(format_args!("{text}")))
    }

    fn terminate(&mut self) {
        // A guest that does not read its console is killed in the end, like any that does not stop.
        let _ = send_frame(&self.streams.console, Frame::Terminate, &[]);
    }

    fn kill(&mut self) {
        if !std::mem::replace(&mut self.is_destroyed, true) {
            self.order("destroy");
            [&self.ended, &self.report].iter().for_each(|it| _ = it.shutdown(Shutdown::Both));
        }
    }

    fn set_suspended(&mut self, suspended: bool) {
        self.order(if suspended { "pause" } else { "unpause" });
    }

    fn wait(&mut self) -> io::Result<String> {
        Ok(self.carrier.take().and_then(|carrier| carrier.join().ok()).unwrap_or_default())
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.kill();
        let _ = self.wait();
        self.copiers.drain(..).for_each(|copier| _ = copier.join());
    }
}

/// Moves bytes between the console and the launcher's streams. Its end closes `ended`.
struct Carrier {
    surroundings: Surroundings,
    token: String,
    report: Arc<UnixStream>,
    errors: UnixStream,
    input: Option<UnixStream>,
    has_output: bool,
    /// Input that the guest has not yet taken, and output that it has not been told is taken.
    untaken_bytes: u32,
    untold_bytes: u32,
    /// From dom0.
    unfinished_line: Vec<u8>,
    messages: Vec<String>,
    wire: Option<Wire>,
    ended: UnixStream,
}

/// An error is the end of the life, in words.
type Step = Result<(), String>;

impl Carrier {
    fn run(mut self) -> String {
        let (mut decoder, mut chunk) = (Decoder::new(&self.token), vec![0; CHUNK_BYTES]);
        loop {
            if let Err(how) = self.step(&mut decoder, &mut chunk) {
                return how;
            }
        }
    }

    fn step(&mut self, decoder: &mut Decoder, chunk: &mut [u8]) -> Step {
        let streams = self.surroundings.streams.clone();
        let room =
            (INPUT_WINDOW_BYTES.saturating_sub(self.untaken_bytes) as usize).min(MAX_SENT_BYTES);
        let mut watched = Vec::from_iter(
            [&self.ended, &streams.orders, &streams.console]
                .map(|it| PollFd::new(it, PollFlags::IN)),
        );
        // Input is read only when the console can take it, and otherwise that is waited for.
        let mut writable = [PollFd::new(&streams.console, PollFlags::OUT)];
        let can_send = poll(&mut writable, Some(&Default::default())) == Ok(1);
        if let Some(input) = self.input.as_ref().filter(|_| room != 0) {
            let [writable] = writable;
            watched.push(if can_send { PollFd::new(input, PollFlags::IN) } else { writable });
        }
        // An interruption only brings the next look forward.
        let _ = poll(&mut watched, None);
        let is_ready =
            |index| watched.get(index).is_some_and(|it: &PollFd| !it.revents().is_empty());
        let [killed, answered, printed, typed] = [0, 1, 2, 3].map(is_ready);

        if killed {
            return Err("destroyed by the launcher".into());
        }
        let heard = if answered { self.hear_dom0(&streams.orders, chunk) } else { Ok(()) };
        if printed {
            let count = self.read(&streams.console, chunk)?;
            decoder.extend(&chunk[..count]);
            while let Some((kind, payload)) = decoder.next() {
                self.deliver(kind, payload)?;
            }
        }
        heard?;
        match &self.input {
            Some(input) if typed && can_send => {
                let count = (&*input).read(&mut chunk[..room]).unwrap_or(0);
                self.untaken_bytes += count as u32;
                self.input.take_if(|_| count == 0);
                self.send(if count == 0 { Frame::InputEnd } else { Frame::Input }, &chunk[..count])
            }
            _ => Ok(()),
        }
    }

    fn read(&self, mut stream: &UnixStream, chunk: &mut [u8]) -> Result<usize, String> {
        stream.read(chunk).ok().filter(|&count| count != 0).ok_or_else(|| {
            match &self.surroundings.nested {
                Some(nested) => format!("the nested Xen stopped{}", nested.last_words()),
                None => "the script that drives xl stopped".into(),
            }
        })
    }

    fn send(&self, frame: Frame, payload: &[u8]) -> Step {
        send_frame(&self.surroundings.streams.console, frame, payload)
            .map_err(|cause| format!("its console takes nothing: {cause}"))
    }

    fn hear_dom0(&mut self, orders: &UnixStream, chunk: &mut [u8]) -> Step {
        let count = self.read(orders, chunk)?;
        for piece in chunk[..count].split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished_line);
                self.understand(String::from_utf8_lossy(&line).trim())?;
            }
        }
        Ok(())
    }

    fn understand(&mut self, line: &str) -> Step {
        let answer = line.split_once(&self.token).map(|(_, answer)| answer.trim());
        match answer.map(|answer| answer.split_once(' ').unwrap_or((answer, ""))) {
            Some(("begun", _)) => {
                self.messages.clear();
                // Any sooner, and the marker could have gone to the last life's domain.
                (&self.surroundings.streams.console)
                    .write_all(format!("\n{}\n", self.token).as_bytes())
                    .map_err(|cause| format!("its console takes nothing: {cause}"))?;
            }
            Some(("created", domain)) => {
                let wire = self.surroundings.tap.take().map(|tap| Wire::connect(domain, tap));
                self.wire = wire.transpose().map_err(|cause| format!("no network: {cause}"))?;
            }
            Some(_) if self.messages.is_empty() => return Err("its domain has gone".into()),
            Some(_) => return Err(self.messages.join("\n")),
            None if self.messages.len() < MAX_MESSAGES => self.messages.push(line.into()),
            None => {}
        }
        Ok(())
    }

    fn deliver(&mut self, kind: Option<Frame>, payload: &[u8]) -> Step {
        match (kind, payload.try_into().map(u32::from_le_bytes)) {
            (Some(Frame::Output), _) => {
                if self.has_output && write_all(stdio::stdout(), payload).is_err() {
                    // A guest cannot get SIGPIPE from here, and might otherwise print for ever.
                    self.has_output = false;
                    let _ =
                        send_frame(&self.surroundings.application.console, Frame::Terminate, &[]);
                }
            }
            // These fail only once the launcher has no more use for them.
            (Some(Frame::Error), _) => _ = self.errors.write_all(payload),
            (Some(Frame::Report), _) => _ = (&*self.report).write_all(payload),
            (Some(Frame::Taken), Ok(bytes)) => {
                self.untaken_bytes = self.untaken_bytes.saturating_sub(bytes);
                return Ok(());
            }
            (Some(Frame::Halt), _) => return Err("it halted".into()),
            _ => return Err("its console is not in frames".into()),
        }
        self.untold_bytes += payload.len() as u32;
        if self.untold_bytes < OUTPUT_WINDOW_BYTES / 4 {
            return Ok(());
        }
        let bytes = std::mem::take(&mut self.untold_bytes);
        self.send(Frame::Taken, &bytes.to_le_bytes())
    }
}
