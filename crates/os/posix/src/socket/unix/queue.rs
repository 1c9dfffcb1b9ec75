//! What has arrived at a Unix socket: bytes, and the records that divide them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Name, Parcel};
use crate::errno::{Result, require_room};
use crate::thread::Thread;

/// What a record counts for beside its bytes, so that empty ones fill a queue too.
const RECORD_BYTES: usize = 256;
/// A queue that has been emptied keeps a buffer of up to this size.
const KEPT_BYTES: usize = 64 << 10;

/// A `struct ucred`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sender {
    pub process: i32,
    pub user: u32,
    pub group: u32,
}

impl Sender {
    /// Who a message is from, unless it says otherwise.
    pub fn real(thread: &Thread) -> Self {
        let it = thread.credentials.borrow();
        Self { process: thread.process.id, user: it.user.real, group: it.group.real }
    }

    /// Who a connection is from.
    pub fn effective(thread: &Thread) -> Self {
        let it = thread.credentials.borrow();
        Self { process: thread.process.id, user: it.user.effective, group: it.group.effective }
    }
}

/// What goes with some bytes. Dropping one may close sockets, so no queue may be borrowed then.
#[derive(Default)]
pub struct Envelope {
    /// The name of the socket that sent them, if it had one.
    pub source: Option<Name>,
    pub sender: Option<Sender>,
    pub files: Vec<Parcel>,
}

struct Record {
    bytes: usize,
    envelope: Envelope,
}

#[derive(Default)]
pub(super) struct Queue {
    data: VecDeque<u8>,
    records: VecDeque<Record>,
}

/// Makes room for `more` items, and leaves the heap its headroom.
fn reserve<T>(items: &mut VecDeque<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() < more {
        require_room(2 * (items.len() + more) * size_of::<T>())?;
        items.try_reserve(more)?;
    }
    Ok(())
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    pub fn first_bytes(&self) -> usize {
        self.records.front().map_or(0, |record| record.bytes)
    }

    /// How much of a sender's buffer it takes.
    pub fn charged_bytes(&self) -> usize {
        self.data.len() + self.records.len().saturating_sub(1) * RECORD_BYTES
    }

    pub fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.records.iter().flat_map(|record| &record.envelope.files)
    }

    /// Adds `data`, and takes the envelope's files. In a stream, it joins the last record if nothing
    /// tells the two apart.
    pub fn push(&mut self, data: &[u8], envelope: &mut Envelope, is_stream: bool) -> Result<()> {
        reserve(&mut self.data, data.len())?;
        reserve(&mut self.records, 1)?;
        self.data.extend(data);
        let is_alike = |last: &Envelope| {
            last.files.is_empty() && envelope.files.is_empty() && last.sender == envelope.sender
        };
        match self.records.back_mut() {
            Some(last) if is_stream && is_alike(&last.envelope) => last.bytes += data.len(),
            _ => {
                let (source, sender) = (envelope.source.clone(), envelope.sender);
                let envelope =
                    Envelope { source, sender, files: core::mem::take(&mut envelope.files) };
                self.records.push_back(Record { bytes: data.len(), envelope });
            }
        }
        Ok(())
    }

    /// How many records one read of a stream reaches, and how many of their bytes. It ends with
    /// the first that has files, and `by_sender` before one from somebody else.
    pub fn span(&self, room_bytes: usize, by_sender: bool) -> (usize, usize) {
        let sender = self.records.front().and_then(|first| first.envelope.sender);
        let (mut count, mut bytes) = (0, 0);
        for record in
            self.records.iter().take_while(|it| !by_sender || it.envelope.sender == sender)
        {
            (count, bytes) = (count + 1, bytes + record.bytes);
            if bytes >= room_bytes || !record.envelope.files.is_empty() {
                break;
            }
        }
        (count, bytes.min(room_bytes))
    }

    /// Fills `room`, which is no longer than what is queued.
    pub fn copy_to(&self, room: &mut [u8]) {
        let (first, second) = self.data.as_slices();
        let (head, tail) = room.split_at_mut(first.len().min(room.len()));
        head.copy_from_slice(&first[..head.len()]);
        tail.copy_from_slice(&second[..tail.len()]);
    }

    pub fn envelope(&self, index: usize) -> &Envelope {
        &self.records[index].envelope
    }

    /// Removes `bytes` from the first `count` records. Returns the last one's envelope, whose files
    /// go with its first byte.
    pub fn consume(&mut self, count: usize, bytes: usize) -> Envelope {
        self.data.drain(..bytes);
        let earlier_bytes: usize = self.records.drain(..count - 1).map(|it| it.bytes).sum();
        let last = &mut self.records[0];
        last.bytes -= bytes - earlier_bytes;
        let envelope = Envelope {
            source: last.envelope.source.clone(),
            sender: last.envelope.sender,
            files: core::mem::take(&mut last.envelope.files),
        };
        if last.bytes == 0 {
            self.records.pop_front();
        }
        if self.is_empty() && self.data.capacity() > KEPT_BYTES {
            *self = Self::default();
        }
        envelope
    }
}
