//! What the stack needs of an Ethernet device.

pub(crate) use netdev::Offloads;

/// What is known of the TCP or UDP checksum of a packet that has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Needed,
    /// The device has verified it, or the packet has crossed no wire. The field may be unfinished.
    Needless,
}

pub(crate) trait Device {
    type Frame: AsMut<[u8]>;

    /// The next frame that has arrived. It comes back through [`Self::release`].
    fn receive(&mut self) -> Option<(Self::Frame, Check)>;

    fn release(&mut self, frame: Self::Frame);

    /// Whether the next [`Self::transmit`] will succeed.
    fn has_room(&mut self) -> bool;

    /// Queues a frame, which the caller must fill at once.
    fn transmit(&mut self, bytes: usize) -> Option<&mut [u8]>;

    fn offloads(&self) -> Offloads;

    /// Like [`Self::transmit`], for TCP over IPv4 with no options, where the device has `checksums`.
    /// It finishes the checksum, and cuts the payload into pieces of `piece_bytes` if that is given.
    fn transmit_segment(&mut self, bytes: usize, piece_bytes: Option<u16>) -> Option<&mut [u8]>;

    /// Sends the queued frames.
    fn flush(&mut self);

    /// Whether any frame has yet to leave the machine.
    fn has_unsent(&mut self) -> bool;
}
