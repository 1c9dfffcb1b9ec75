//! IPv4's sizes, and the addresses that tell one conversation from another.

use core::hash::{Hash, Hasher};

use crate::types::Endpoint;

pub(crate) const MTU_BYTES: usize = 1500;
pub(crate) const MAX_PACKET_BYTES: usize = u16::MAX as usize;
pub(crate) const DEFAULT_TIME_TO_LIVE: u8 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    pub local: Endpoint,
    pub peer: Endpoint,
}

impl Flow {
    /// As the peer has it.
    pub fn reversed(self) -> Self {
        Self { local: self.peer, peer: self.local }
    }
}

impl Hash for Flow {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let (local, peer) = (self.local, self.peer);
        hasher.write_u64(
            u64::from(local.address().to_bits()) << 32 | u64::from(peer.address().to_bits()),
        );
        hasher.write_u32(u32::from(local.port()) << 16 | u32::from(peer.port()));
    }
}
