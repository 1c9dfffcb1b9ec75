//! Sending and receiving on Unix sockets.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::PIPE_BUF;
use net::Receive;

use super::{End, Envelope, Kind, Parcel, Place, Sender, UnixSocket};
use crate::errno::*;
use crate::memory::CHUNK_BYTES;
use crate::thread::Thread;
use crate::watch::Events;

/// A write of up to this much to a stream is never split.
const ATOMIC_BYTES: usize = PIPE_BUF as usize;
/// Linux keeps this much of a send buffer back from a datagram.
const DATAGRAM_HEADER_BYTES: usize = 32;

impl End {
    fn room_bytes_for(&self, sender: &Self) -> usize {
        sender.options.get().send_bytes.saturating_sub(self.queue.borrow().charged_bytes())
    }

    /// Whether `sender` counts as writable. If not, it is told when that may have changed.
    pub(super) fn has_room_for(&self, sender: &Rc<Self>) -> bool {
        self.room_bytes_for(sender) >= ATOMIC_BYTES || self.turn_away(sender).is_err()
    }
}

impl UnixSocket {
    /// The socket that gets what is sent to `place`, or else to the peer.
    fn receiver(&self, place: Option<&Place>) -> Result<Rc<End>> {
        let end = &self.0;
        if end.kind != Kind::Datagram {
            if end.kind == Kind::Stream && place.is_some() {
                return Err(if end.is_connected() { EISCONN } else { EOPNOTSUPP });
            }
            require(end.is_connected(), ENOTCONN)?;
            if end.kind == Kind::Packets {
                end.error.take().map_or(Ok(()), Err)?;
            }
            return end.peer().filter(|_| !end.is_write_shut.get()).ok_or(EPIPE);
        }
        require(place.is_some() || end.is_connected(), ENOTCONN)?;
        require(!end.is_write_shut.get(), EPIPE)?;
        if self.passes_credentials() {
            self.bind_automatically()?;
        }
        let receiver = match place {
            Some(place) => end.find(place)?,
            None => end.peer().ok_or(ECONNREFUSED).inspect_err(|_| self.disconnect())?,
        };
        require(receiver.hears(end), EPERM)?;
        require(!receiver.is_read_shut.get(), EPIPE).map(|()| receiver)
    }

    /// Sends one message, or as much of a stream as fits. The envelope's files go with the first
    /// byte, and are left in it if nothing is sent.
    pub fn send(
        &self,
        data: &[u8],
        place: Option<&Place>,
        envelope: &mut Envelope,
    ) -> Result<usize> {
        let (end, receiver) = (&self.0, self.receiver(place)?);
        let is_stream = end.kind == Kind::Stream;
        let room_bytes = receiver.room_bytes_for(end);
        let (least_bytes, data) = if is_stream {
            let least_bytes = if data.len() <= ATOMIC_BYTES { data.len() } else { 1 };
            (least_bytes, &data[..data.len().min(room_bytes)])
        } else {
            // A whole chunk may be only the start of what the application wrote.
            let most_bytes = end.options.get().send_bytes - DATAGRAM_HEADER_BYTES;
            require(data.len() <= most_bytes.min(CHUNK_BYTES - 1), EMSGSIZE)?;
            (1, data)
        };
        if room_bytes < least_bytes {
            return receiver.turn_away(end).and(Err(EAGAIN));
        }
        if is_stream && data.is_empty() {
            return Ok(0);
        }
        let may_be_asked = self.passes_credentials()
            || receiver.options.get().passes_credentials
            || receiver.is_unaccepted.get();
        if may_be_asked && envelope.sender.is_none() {
            envelope.sender = Thread::current().map(|thread| Sender::real(&thread));
        }
        envelope.source = Some(end.name.borrow().clone()).filter(|name| !name.is_empty());
        receiver.queue.borrow_mut().push(data, envelope, is_stream)?;
        receiver.watchers.notify(Events::READABLE);
        // An edge-triggered writer may take a short count for a full buffer, and wait for news.
        receiver.has_room_for(end);
        Ok(data.len())
    }

    /// Returns the length of what arrived, which for a message may be more than `room` took.
    pub fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Envelope)> {
        let end = &self.0;
        let is_stream = end.kind == Kind::Stream;
        if end.kind != Kind::Datagram {
            require(end.is_connected(), if is_stream { EINVAL } else { ENOTCONN })?;
        }
        let is_empty = end.queue.borrow().is_empty();
        if is_empty || !is_stream {
            end.error.take().map_or(Ok(()), Err)?;
        }
        if is_empty {
            return require(end.is_read_shut.get(), EAGAIN).map(|()| Default::default());
        }
        let (count, bytes) = {
            let queue = end.queue.borrow();
            let (count, bytes) = match is_stream {
                true => queue.span(room.len(), self.passes_credentials()),
                false => (1, queue.first_bytes()),
            };
            let copied_bytes = bytes.min(room.len());
            queue.copy_to(&mut room[..copied_bytes]);
            (count, bytes)
        };
        if mode == Receive::Peek {
            return Ok((bytes, self.copy_envelope(count - 1)?));
        }
        let envelope = end.queue.borrow_mut().consume(count, bytes);
        end.call_back();
        Ok((bytes, envelope))
    }

    fn copy_envelope(&self, index: usize) -> Result<Envelope> {
        let (mut open_files, mut files) = (Vec::new(), Vec::new());
        let (source, sender) = {
            let queue = self.0.queue.borrow();
            let original = queue.envelope(index);
            open_files.try_reserve_exact(original.files.len())?;
            open_files.extend(original.files.iter().map(|parcel| parcel.file().clone()));
            (original.source.clone(), original.sender)
        };
        files.try_reserve_exact(open_files.len())?;
        for file in open_files {
            files.push(Parcel::new(file)?);
        }
        Ok(Envelope { source, sender, files })
    }
}
