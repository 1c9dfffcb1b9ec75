//! Joins two TCP streams so that each peer sees what it would over one connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use rustix::net::sockopt;

/// Reads from one stream before others get a turn.
const READS_PER_TURN: usize = 8;

/// A stream, and what edge-triggered polling has said about it.
pub(crate) struct End {
    pub stream: TcpStream,
    readable: bool,
    writable: bool,
    /// The peer has sent its last byte, though it may not have been read yet.
    closing: bool,
    /// Its last byte and its end have been passed on.
    finished: bool,
    /// Bytes that it has not yet taken. Nothing more is read for it until it has.
    backlog: Vec<u8>,
}

impl End {
    pub(crate) fn new(stream: TcpStream) -> Self {
        // Only latency depends on this, and a stream that refuses it is already broken.
        let _ = stream.set_nodelay(true);
        Self {
            stream,
            readable: false,
            writable: false,
            closing: false,
            finished: false,
            backlog: Vec::new(),
        }
    }

    pub(crate) fn note(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable() || event.is_error();
    }

    /// Whether a stream that was connecting has either connected or failed.
    pub(crate) fn has_answered(&self) -> bool {
        self.writable || self.closing
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Makes the coming close a reset.
    pub(crate) fn reset(&self) {
        let _ = sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO));
    }

    /// Writes what the stream has room for, and says how much that was.
    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.writable && written < bytes.len() {
            match self.stream.write(&bytes[written..]) {
                Ok(length) => written += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(written)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Nothing can move until there is an event.
    Waiting,
    /// Its turn ended with more to do.
    Busy,
    /// Both streams are to be dropped.
    Over,
}

/// Moves what can move in each direction. `broken` says that one of the streams has failed.
pub(crate) fn exchange(a: &mut End, b: &mut End, broken: bool, buffer: &mut [u8]) -> Progress {
    // Both directions run even if one fails, as a peer often says why just before it resets.
    match (carry(a, b, buffer), carry(b, a, buffer)) {
        _ if a.finished && b.finished => Progress::Over,
        (Ok(Progress::Waiting), Ok(Progress::Waiting)) if !broken => Progress::Waiting,
        (Ok(_), Ok(_)) if !broken => Progress::Busy,
        _ => {
            a.reset();
            b.reset();
            Progress::Over
        }
    }
}

fn carry(from: &mut End, to: &mut End, buffer: &mut [u8]) -> io::Result<Progress> {
    let mut backlog = std::mem::take(&mut to.backlog);
    backlog.drain(..to.write_some(&backlog)?);
    if !backlog.is_empty() {
        to.backlog = backlog;
    }
    for _ in 0..READS_PER_TURN {
        if to.has_backlog() || !from.readable || from.finished {
            return Ok(Progress::Waiting);
        }
        match from.stream.read(buffer) {
            Ok(0) => {
                to.stream.shutdown(Shutdown::Write)?;
                from.finished = true;
            }
            Ok(length) => {
                // A short read has emptied the stream (epoll(7)), so only its end can be left.
                from.readable = length == buffer.len() || from.closing;
                let written = to.write_some(&buffer[..length])?;
                to.backlog = buffer[written..length].to_vec();
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => from.readable = false,
            Err(error) => return Err(error),
        }
    }
    Ok(Progress::Busy)
}

/// Whether a stream that was connecting had been accepted before it failed.
pub(crate) fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}
