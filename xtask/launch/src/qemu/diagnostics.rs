//! Carries the guest's standard error, and lets the launcher put its own lines in order with it.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::stdio;

use super::streams::{CHUNK_BYTES, write_all};

/// How long a notice waits for the end of a line that the guest is writing.
const LINE_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Diagnostics {
    stream: UnixStream,
    /// Held while bytes are between the stream and standard error.
    progress: Mutex<Progress>,
}

struct Progress {
    chunk: Vec<u8>,
    mid_line: bool,
    closed: bool,
}

impl Diagnostics {
    pub fn new(stream: UnixStream) -> Self {
        let progress = Progress { chunk: vec![0; CHUNK_BYTES], mid_line: false, closed: false };
        Self { stream, progress: Mutex::new(progress) }
    }

    /// Copies until QEMU closes the stream.
    pub fn copy(&self) {
        while !self.forward().closed {
            self.await_bytes(None);
        }
    }

    /// Writes a notice after all that the guest has written so far.
    pub fn notice(&self, text: fmt::Arguments<'_>) {
        let deadline = Instant::now() + LINE_PATIENCE;
        loop {
            let progress = self.forward();
            let left = deadline.saturating_duration_since(Instant::now());
            if !progress.mid_line || progress.closed || left.is_zero() {
                return crate::notice(text);
            }
            // The lock is kept, so that the rest of the line is this thread's to read.
            self.await_bytes(Timespec::try_from(left).ok());
        }
    }

    fn await_bytes(&self, timeout: Option<Timespec>) {
        // An interruption only brings the next read forward.
        let _ = poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], timeout.as_ref());
    }

    fn forward(&self) -> MutexGuard<'_, Progress> {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        match recv(&self.stream, &mut progress.chunk[..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok((0, _)) | Err(_) => progress.closed = true,
            Ok((length, _)) => {
                // If standard error has closed, the guest must still be able to write.
                let _ = write_all(stdio::stderr(), &progress.chunk[..length]);
                progress.mid_line = progress.chunk[length - 1] != b'\n';
            }
        }
        progress
    }
}
