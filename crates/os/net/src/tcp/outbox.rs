//! What has been written to a connection: smoltcp's socket, whose buffer follows the need.
//!
//! smoltcp cannot resize a buffer. So a new socket is taken through a handshake that no wire sees,
//! given the old one's bytes, and put in its place. Its numbers differ from the wire's by an offset.

use alloc::vec::Vec;

use gates::Source;
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::engine::Rehearsal;
use super::peer::Peer;
use super::sent::{SEGMENT_BYTES, empty_segment};
use crate::budget::filled;
use crate::types::NetError;

/// smoltcp is given no payload, but takes a FIN and what follows it only within a window.
const TOKEN_WINDOW_BYTES: usize = 4;
/// RFC 6928. smoltcp starts with 2 KiB, and adds a segment for each acknowledgement.
const INITIAL_WINDOW_SEGMENTS: usize = 10;
const SMOLTCP_INITIAL_WINDOW_BYTES: usize = 2048;

pub(super) struct Outbox {
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// What turns one of smoltcp's own sequence numbers into the wire's.
    pub offset: i32,
    /// How much has been written since a write last found the buffer empty, and began at its start.
    run_bytes: usize,
}

/// A number of the wire's, as smoltcp has it at `offset`.
pub(super) fn inner(number: TcpSeqNumber, offset: i32) -> TcpSeqNumber {
    TcpSeqNumber(number.0.wrapping_sub(offset))
}

impl Outbox {
    pub fn new(capacity_bytes: usize, hop_limit: Option<u8>) -> Result<Self, NetError> {
        let mut socket = Socket::new(
            SocketBuffer::new(filled(0, TOKEN_WINDOW_BYTES)?),
            SocketBuffer::new(filled(0, capacity_bytes)?),
        );
        socket.set_congestion_control(CongestionControl::Reno);
        // It has only SYNs and FINs to acknowledge.
        socket.set_ack_delay(None);
        socket.set_hop_limit(hop_limit);
        let mut storage = Vec::new();
        storage.try_reserve_exact(1).map_err(|_| NetError::OutOfMemory)?;
        storage.push(SocketStorage::EMPTY);
        let mut sockets = SocketSet::new(storage);
        Ok(Self { handle: sockets.add(socket), sockets, offset: 0, run_bytes: 0 })
    }

    pub fn socket(&self) -> &Socket<'static> {
        self.sockets.get(self.handle)
    }

    pub fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// Queues as much of `data` as fits.
    pub fn write(&mut self, data: Source<'_>) -> usize {
        if self.socket().send_queue() == 0 {
            self.run_bytes = 0;
        }
        let mut bytes = 0;
        while bytes < data.len() {
            let rest = data.slice(bytes..data.len());
            let copy = |room: &mut [u8]| {
                let copied = rest.copy_to(room);
                (copied, copied)
            };
            let Ok(copied @ 1..) = self.socket_mut().send(copy) else { break };
            bytes += copied;
        }
        self.run_bytes += bytes;
        bytes
    }

    /// Moves to a buffer of another size, which holds what is queued. `flight_bytes` of that have been
    /// sent. The connection must be open for writing. Without memory, nothing changes.
    pub fn resize(
        &mut self,
        capacity_bytes: usize,
        flight_bytes: usize,
        peer: &Peer,
        rehearsal: &mut Rehearsal<'_>,
    ) -> Option<()> {
        let mut new = Self::new(capacity_bytes, self.socket().hop_limit()).ok()?;
        new.open(flight_bytes, peer, rehearsal)?;

        // smoltcp shows only the free part of its ring, and all of it once all is acknowledged.
        let (queued_bytes, run_bytes) = (self.socket().send_queue(), self.run_bytes);
        self.tell(rehearsal, peer, peer.acknowledged + queued_bytes, u16::MAX);
        let refill = |ring: &mut [u8]| {
            ring.rotate_left(if queued_bytes == 0 {
                0
            } else {
                (run_bytes - queued_bytes) % ring.len()
            });
            let (sent, unsent) = ring[..queued_bytes].split_at(flight_bytes);
            new.write(Source::new(sent));
            while rehearsal.send(&mut new.sockets).is_some() {}
            (0, new.write(Source::new(unsent)))
        };
        self.socket_mut().send(refill).expect("the connection is open for writing");
        let window_field = (peer.window_bytes >> peer.window_shift) as u16;
        if window_field != u16::MAX {
            new.tell(rehearsal, peer, peer.acknowledged, window_field);
        }
        *self = new;
        Some(())
    }

    /// Brings a new socket to where `peer` is, with a congestion window that covers `flight_bytes`.
    fn open(
        &mut self,
        flight_bytes: usize,
        peer: &Peer,
        rehearsal: &mut Rehearsal<'_>,
    ) -> Option<()> {
        self.socket_mut().listen(rehearsal.flow.local.port()).ok()?;
        self.socket_mut().set_nagle_enabled(false);
        let syn = TcpRepr {
            control: TcpControl::Syn,
            ack_number: None,
            window_scale: Some(peer.window_shift),
            max_seg_size: peer.max_segment_bytes,
            ..empty_segment(rehearsal.flow.reversed(), (peer.first - 1, peer.first), u16::MAX)
        };
        rehearsal.receive(&mut self.sockets, syn);
        let first = rehearsal.send(&mut self.sockets)? + 1;

        let step_bytes = peer.segment_bytes().min(SEGMENT_BYTES);
        let window_bytes = flight_bytes.max(INITIAL_WINDOW_SEGMENTS * step_bytes);
        let steps = window_bytes.saturating_sub(SMOLTCP_INITIAL_WINDOW_BYTES).div_ceil(step_bytes);
        let start = peer.acknowledged - steps * step_bytes;
        self.offset = start.0.wrapping_sub(first.0);
        let unfinished = Peer { has_finished: false, ..*peer };
        self.tell(rehearsal, &unfinished, start, u16::MAX);
        for step in 1..=steps {
            self.socket_mut().send(|_| (step_bytes, ())).ok()?;
            self.tell(rehearsal, &unfinished, start + step * step_bytes, u16::MAX);
        }
        if peer.has_finished {
            let numbers = (peer.first, inner(peer.acknowledged, self.offset));
            let bare = empty_segment(rehearsal.flow.reversed(), numbers, u16::MAX);
            rehearsal.receive(&mut self.sockets, TcpRepr { control: TcpControl::Fin, ..bare });
            rehearsal.send(&mut self.sockets);
        }
        Some(())
    }

    fn tell(
        &mut self,
        rehearsal: &mut Rehearsal<'_>,
        peer: &Peer,
        acknowledged: TcpSeqNumber,
        window_field: u16,
    ) {
        let numbers = (peer.inner_sequence(), inner(acknowledged, self.offset));
        let segment = empty_segment(rehearsal.flow.reversed(), numbers, window_field);
        rehearsal.receive(&mut self.sockets, segment);
    }
}
