//! Carries the standard streams between the launcher and QEMU's sockets.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use abi::boot::request;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::{process, stdio, termios};

pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// How often a background job looks whether it has got the terminal.
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// Sends the monitor one request.
pub(crate) fn request(mut requests: &UnixStream, key: &str, value: &str) {
    // This fails only if QEMU has gone, which the supervisor learns by waiting.
    let _ = requests.write_all(format!("{key}={value}\0").as_bytes());
}

/// Copies until QEMU closes `from`. If `to` closes first, calls `closed` and discards the rest.
pub(crate) fn copy_output(mut from: &UnixStream, to: BorrowedFd<'_>, closed: impl FnOnce()) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut closed = Some(closed);
    loop {
        let length = match from.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(length) => length,
        };
        if let Some(closed) = closed.take_if(|_| write_all(to, &chunk[..length]).is_err()) {
            closed();
        }
    }
}

/// Whoever shares a standard stream may have made it non-blocking.
pub(crate) fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&to, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Copies standard input until it ends, which the monitor is told, or until QEMU closes `to`.
pub(crate) fn copy_input(mut to: &UnixStream, requests: &UnixStream) {
    let input = stdio::stdin();
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut total_bytes = 0_u64;
    loop {
        let mut watched = [
            PollFd::new(&input, PollFlags::IN),
            PollFd::from_borrowed_fd(to.as_fd(), PollFlags::RDHUP),
        ];
        if poll(&mut watched, None).is_err() {
            continue;
        }
        if !watched[1].revents().is_empty() {
            return;
        }
        // Reading a terminal from the background would stop the launcher, and its relay with it.
        if termios::tcgetpgrp(input).is_ok_and(|group| group != process::getpgrp()) {
            std::thread::sleep(FOREGROUND_CHECK);
            continue;
        }
        match rustix::io::read(input, &mut chunk[..]) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => {
                return request(requests, request::INPUT_END, &total_bytes.to_string());
            }
            Ok(length) if to.write_all(&chunk[..length]).is_ok() => total_bytes += length as u64,
            Ok(_) => return,
        }
    }
}
