//! The server's part of the protocol in QEMU's `docs/specs/ivshmem-spec.txt`.
//!
//! A link has two clients, whose descriptors never change, so all is said before QEMU starts.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::links::End;

const PROTOCOL_VERSION: i64 = 0;
const SHARED_MEMORY: i64 = -1;

/// Returns the server's socket, and the one for VM `number`'s device. The ID of the lower VM is 0.
pub(super) fn serve(number: usize, link: End<'_>) -> io::Result<(UnixStream, UnixStream)> {
    let id = i64::from(number > link.peer);
    let (server, client) = UnixStream::pair()?;
    send(&server, PROTOCOL_VERSION, None)?;
    send(&server, id, None)?;
    // The specification has the peer after the memory, but the device takes either order, and starts
    // the guest as soon as it has the memory. A ring for a peer that it has yet to hear of is lost.
    send(&server, 1 - id, Some(link.wakes_peer))?;
    send(&server, SHARED_MEMORY, Some(link.memory))?;
    send(&server, id, Some(link.wakes_self))?;
    Ok((server, client))
}

fn send(socket: &UnixStream, number: i64, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    sendmsg(socket, &[IoSlice::new(&number.to_le_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
