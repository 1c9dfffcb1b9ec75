//! What the stack needs of an Ethernet device.

pub(crate) trait Device {
    type Frame: AsMut<[u8]>;

    /// The next frame that has arrived. It comes back through [`Self::release`].
    fn receive(&mut self) -> Option<Self::Frame>;

    fn release(&mut self, frame: Self::Frame);

    /// Whether the next [`Self::transmit`] will succeed.
    fn has_room(&mut self) -> bool;

    /// Queues a frame, which the caller must fill at once.
    fn transmit(&mut self, bytes: usize) -> Option<&mut [u8]>;

    /// Sends the queued frames.
    fn flush(&mut self);

    /// Whether any frame has yet to leave the machine.
    fn has_unsent(&mut self) -> bool;
}
