//! What a connection's peer has said, which smoltcp keeps private.

use smoltcp::wire::TcpSeqNumber;

#[derive(Clone, Copy, Default)]
pub(super) struct Peer {
    /// The number after its SYN. To smoltcp, which gets no payload, every segment starts here.
    pub first: TcpSeqNumber,
    pub takes_sack: bool,
    pub max_segment_bytes: Option<u16>,
    pub window_shift: u8,
    /// Its highest acknowledgement, and the window that came with it.
    pub acknowledged: TcpSeqNumber,
    pub window_bytes: usize,
    /// Acknowledgements in a row that have repeated that one.
    pub repeats: u8,
    /// After a loss, how much had been sent by then (RFC 6582's `recover`).
    pub recovering_until: Option<TcpSeqNumber>,
    /// Where a FIN lies that has come before some of the bytes.
    pub fin: Option<TcpSeqNumber>,
    pub has_finished: bool,
    pub may_be_challenged_at_ns: u64,
}

impl Peer {
    /// The most that it takes in a segment, with smoltcp's default and floor.
    pub fn segment_bytes(&self) -> usize {
        self.max_segment_bytes.filter(|&bytes| bytes != 0).map_or(536, |bytes| bytes.max(48).into())
    }

    /// The number that smoltcp expects of its next segment.
    pub fn inner_sequence(&self) -> TcpSeqNumber {
        self.first + usize::from(self.has_finished)
    }

    /// One past the last byte that it has room for.
    pub fn edge(&self) -> TcpSeqNumber {
        self.acknowledged + self.window_bytes
    }
}
