//! The entropy device (virtio 1.2, section 5.4).

use virtio_spec::{F, Id};
use virtqueue::{Direction, Virtqueue};

use super::Transport;
use crate::platform::qemu::dma::DmaPage;

/// Enough for the secrets that boot draws, as each request is a trip to the host.
const REQUEST_BYTES: u32 = 1024;

pub struct Rng {
    queue: Virtqueue,
    page: DmaPage,
    /// The bytes at the start of `page` that have not been handed out.
    unused_bytes: usize,
}

impl Rng {
    pub fn open() -> Option<Self> {
        let transport = Transport::open(Id::Rng, F::empty(), F::empty(), &[])?;
        let queue = transport.queue(0, 1, None);
        transport.start();
        let mut rng = Self { queue, page: transport.page(), unused_bytes: 0 };
        rng.request();
        Some(rng)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            while self.unused_bytes == 0 {
                self.request();
                let written_bytes = self.queue.await_used().written_bytes;
                self.unused_bytes = written_bytes.min(REQUEST_BYTES) as usize;
            }
            self.unused_bytes -= 1;
            *byte = self.page.read(self.unused_bytes);
            self.page.write(self.unused_bytes, 0u8);
        }
    }

    /// Asks for more, unless a request is under way.
    fn request(&mut self) {
        if self.queue.is_idle() {
            self.queue.push(0, self.page.physical(0), REQUEST_BYTES, Direction::FromDevice);
            self.queue.publish();
        }
    }
}
