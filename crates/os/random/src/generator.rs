//! A ChaCha20 stream that is reseeded by age and by use.

use gates::Sink;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::Error;

/// These two bound how much output someone who learns the state can work out.
const SEED_LIFE_NS: u64 = 60_000_000_000;
const SEED_LIFE_BYTES: usize = 1 << 20;

const CHUNK_BYTES: usize = 256;

type Seed = [u8; 32];

pub struct Generator {
    stream: Option<ChaCha20Rng>,
    expires_ns: u64,
    bytes_left: usize,
    restores: u64,
}

impl Generator {
    pub const fn new() -> Self {
        Self { stream: None, expires_ns: 0, bytes_left: 0, restores: 0 }
    }

    /// Every run that starts from one checkpoint has the same stream, so a restore ends its seed.
    pub fn note_restores(&mut self, restores: u64) {
        if core::mem::replace(&mut self.restores, restores) != restores {
            self.expires_ns = 0;
        }
    }

    pub fn fill(
        &mut self,
        bytes: &mut Sink<'_>,
        now_ns: u64,
        mut entropy: impl FnMut() -> Result<Seed, Error>,
    ) -> Result<(), Error> {
        let mut chunk = [0; CHUNK_BYTES];
        while bytes.room() > 0 {
            let chunk = &mut chunk[..bytes.room().min(CHUNK_BYTES)];
            let stream = match &mut self.stream {
                Some(stream) if now_ns < self.expires_ns && chunk.len() <= self.bytes_left => {
                    stream
                }
                _ => self.reseed(entropy()?, now_ns),
            };
            stream.fill_bytes(chunk);
            self.bytes_left -= chunk.len();
            bytes.extend(chunk);
        }
        Ok(())
    }

    fn reseed(&mut self, mut seed: Seed, now_ns: u64) -> &mut ChaCha20Rng {
        // Mixing in the old stream means that one poor seed cannot weaken the generator.
        if let Some(stream) = &mut self.stream {
            let mut carried = Seed::default();
            stream.fill_bytes(&mut carried);
            seed.iter_mut().zip(carried).for_each(|(byte, carried)| *byte ^= carried);
        }
        self.expires_ns = now_ns.saturating_add(SEED_LIFE_NS);
        self.bytes_left = SEED_LIFE_BYTES;
        self.stream.insert(ChaCha20Rng::from_seed(seed))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;
    use std::vec::Vec;

    use super::*;

    /// The output, and how many seeds (all zero) it took.
    fn draw(generator: &mut Generator, length: usize, now_ns: u64) -> (Vec<u8>, usize) {
        let (mut bytes, mut seeds) = (vec![0; length], 0);
        let mut sink = Sink::new(&mut bytes);
        let entropy = || {
            seeds += 1;
            Ok([0; 32])
        };
        generator.fill(&mut sink, now_ns, entropy).unwrap();
        assert_eq!(sink.len(), length);
        (bytes, seeds)
    }

    #[test]
    fn the_stream_is_chacha20() {
        // RFC 8439, appendix A.1, test vector 1.
        let (bytes, _) = draw(&mut Generator::new(), 8, 0);
        assert_eq!(bytes, [0x76, 0xb8, 0xe0, 0xad, 0xa0, 0xf1, 0x3d, 0x90]);
    }

    #[test]
    fn a_seed_wears_out_by_age_and_by_use() {
        let mut generator = Generator::new();
        let (first, seeds) = draw(&mut generator, 32, 0);
        assert_eq!(seeds, 1);
        assert_eq!(draw(&mut generator, 33, SEED_LIFE_NS - 1).1, 0);
        let (later, seeds) = draw(&mut generator, 32, SEED_LIFE_NS);
        assert_eq!(seeds, 1);
        assert_ne!(first, later, "a repeated seed repeated the output");
        assert_eq!(draw(&mut generator, SEED_LIFE_BYTES, SEED_LIFE_NS).1, 1);
    }

    #[test]
    fn a_restore_takes_one_fresh_seed() {
        let mut generator = Generator::new();
        let seeds = [0, 0, 1, 1].map(|restores| {
            generator.note_restores(restores);
            draw(&mut generator, 8, 0).1
        });
        assert_eq!(seeds, [1, 0, 1, 0]);
    }

    #[test]
    fn without_a_fresh_seed_there_is_no_output() {
        let mut generator = Generator::new();
        for now_ns in [0, SEED_LIFE_NS] {
            let mut bytes = [0; 16];
            let mut sink = Sink::new(&mut bytes);
            let result = generator.fill(&mut sink, now_ns, || Err(Error::NoEntropy));
            assert_eq!((result, sink.len()), (Err(Error::NoEntropy), 0));
            assert_eq!(draw(&mut generator, 16, now_ns).1, 1);
        }
    }
}
