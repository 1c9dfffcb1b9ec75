//! After a restore the stack is on another link, and nobody there knows its connections.

use crate::device::Device;
use crate::secret::{self, Seed};
use crate::settings::Addressing;
use crate::stack::{self, Stack};
use crate::types::NetError;

impl<D: Device> Stack<D> {
    /// Listeners, datagram sockets and connections within the guest carry on.
    #[cold]
    pub fn move_to_new_link(&mut self, addressing: Addressing, seed: Seed) {
        // Two runs from one checkpoint must not choose the same sequence numbers and ports.
        self.numbers = secret::split(seed).1;
        self.link.forget_neighbors();
        self.dhcp = stack::take_addresses(&mut self.link, addressing, &mut self.numbers);
        // A lease takes a moment, and clients are let in at once.
        if self.dhcp.is_some() {
            self.expect_restoration(self.link.now_ns);
        }
        self.link_is_dirty = true;
        self.table.news = true;
        let mut outside = alloc::vec::Vec::new();
        if outside.try_reserve_exact(self.flows.len()).is_err() {
            // Each then ends when it next sends, as its peer knows nothing of it.
            return;
        }
        let flows = self.flows.iter().filter(|(flow, _)| !self.link.is_local(flow.peer.address()));
        outside.extend(flows.map(|(_, &handle)| handle));
        for handle in outside {
            self.end_stream(handle, Some(NetError::ConnectionReset));
        }
    }
}
