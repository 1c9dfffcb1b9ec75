//! Turns the signals that a user sends the launcher into something to poll for.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{mem, ptr};

use libc::c_int;

use crate::process::check;

/// The reading and writing ends. Never closed, as a handler may be running on any thread.
static CHANNEL: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();
/// Held by the run that gets the signals.
static CATCHING: Mutex<()> = Mutex::new(());

/// Catches SIGINT, SIGTERM and SIGTSTP until it is dropped.
pub(crate) struct Signals {
    reader: &'static UnixStream,
    previous: Vec<(c_int, libc::sigaction)>,
    _catching: MutexGuard<'static, ()>,
}

impl Signals {
    /// Fails while another run in this process has them.
    pub(crate) fn catch() -> io::Result<Self> {
        let catching = CATCHING.try_lock().map_err(|_| io::Error::other("another run has them"))?;
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let (reader, _) = CHANNEL.get_or_init(|| (reader, writer));
        let mut signals = Self { reader, previous: Vec::new(), _catching: catching };
        while signals.next().is_some() {}

        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGTSTP] {
            // SAFETY: all zeros is a valid `sigaction`, and `note` is safe to run as a handler.
            let previous = unsafe {
                let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
                action.sa_sigaction = note as extern "C" fn(c_int) as usize;
                action.sa_flags = libc::SA_RESTART;
                check(libc::sigaction(signal, &action, &mut previous))?;
                previous
            };
            signals.previous.push((signal, previous));
        }
        Ok(signals)
    }

    /// The next signal that has arrived, if any has.
    pub(crate) fn next(&mut self) -> Option<c_int> {
        let mut byte = [0];
        matches!(self.reader.read(&mut byte), Ok(1)).then_some(byte[0].into())
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, previous) in &self.previous {
            // SAFETY: this puts back what `sigaction` gave out.
            unsafe { libc::sigaction(*signal, previous, ptr::null_mut()) };
        }
    }
}

extern "C" fn note(signal: c_int) {
    let Some((_, writer)) = CHANNEL.get() else { return };
    let byte = signal as u8;
    // SAFETY: `write` may be called in a handler, and reads one byte. `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(writer.as_raw_fd(), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
    }
}
