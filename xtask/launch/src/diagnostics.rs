//! Carries the guest's standard error, and lets the launcher put its own lines in order with it.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::stdio;

use crate::qemu::streams::{CHUNK_BYTES, write_all};

/// How long anything waits for the end of a line that the guest is writing.
const LINE_PATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Diagnostics {
    stream: UnixStream,
    /// Other VMs write to standard error too, so a line is held back until it is whole.
    is_shared: bool,
    /// Held while bytes are between the stream and standard error.
    progress: Mutex<Progress>,
}

struct Progress {
    chunk: Vec<u8>,
    /// How much of `chunk` is the start of a line that is held back.
    held_bytes: usize,
    mid_line: bool,
    closed: bool,
}

impl Diagnostics {
    pub fn new(stream: UnixStream, is_shared: bool) -> Self {
        let chunk = vec![0; CHUNK_BYTES];
        let progress = Progress { chunk, held_bytes: 0, mid_line: false, closed: false };
        Self { stream, is_shared, progress: Mutex::new(progress) }
    }

    /// Copies until the guest closes the stream.
    pub fn copy(&self) {
        loop {
            let Progress { held_bytes, closed: false, .. } = *self.forward() else { return };
            let patience = Timespec::try_from(LINE_PATIENCE).ok().filter(|_| held_bytes != 0);
            // A prompt has no end of line.
            if !self.await_bytes(patience) {
                self.lock().release_all();
            }
        }
    }

    /// Writes a notice after all that the guest has written so far.
    pub fn notice(&self, text: fmt::Arguments<'_>) {
        let deadline = Instant::now() + LINE_PATIENCE;
        loop {
            let mut progress = self.forward();
            let left = deadline.saturating_duration_since(Instant::now());
            if !progress.mid_line || progress.closed || left.is_zero() {
                progress.release_all();
                return crate::notice(text);
            }
            // The lock is kept, so that the rest of the line is this thread's to read.
            self.await_bytes(Timespec::try_from(left).ok());
        }
    }

    /// False if the time ran out.
    fn await_bytes(&self, timeout: Option<Timespec>) -> bool {
        // An interruption only brings the next read forward.
        poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], timeout.as_ref()) != Ok(0)
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn forward(&self) -> MutexGuard<'_, Progress> {
        let mut progress = self.lock();
        let start = progress.held_bytes;
        match recv(&self.stream, &mut progress.chunk[start..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok((0, _)) | Err(_) => {
                progress.closed = true;
                progress.release_all();
            }
            Ok((length, _)) => {
                let end = start + length;
                (progress.held_bytes, progress.mid_line) = (end, progress.chunk[end - 1] != b'\n');
                match progress.chunk[start..end].iter().rposition(|&byte| byte == b'\n') {
                    _ if !self.is_shared || end == CHUNK_BYTES => progress.release_all(),
                    Some(last) => progress.release(start + last + 1),
                    None => {}
                }
            }
        }
        progress
    }
}

impl Progress {
    fn release(&mut self, bytes: usize) {
        // If standard error has closed, the guest must still be able to write.
        let _ = write_all(stdio::stderr(), &self.chunk[..bytes]);
        self.chunk.copy_within(bytes..self.held_bytes, 0);
        self.held_bytes -= bytes;
    }

    fn release_all(&mut self) {
        self.release(self.held_bytes);
    }
}
