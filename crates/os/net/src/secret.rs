//! Unpredictable numbers and hashes, from one seed.

use core::hash::BuildHasher;

use siphasher::sip::{SipHasher13, SipHasher24};

pub(crate) type Seed = [u64; 4];

/// Hashes that a peer cannot make collide.
#[derive(Clone, Copy)]
pub(crate) struct Keyed(u64, u64);

pub(crate) type KeyedMap<K, V> = hashbrown::HashMap<K, V, Keyed>;

impl BuildHasher for Keyed {
    type Hasher = SipHasher13;

    fn build_hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.0, self.1)
    }
}

/// SipHash in counter mode.
pub(crate) struct Numbers {
    hasher: SipHasher24,
    counter: u64,
}

impl Numbers {
    pub fn draw(&mut self) -> u64 {
        self.counter += 1;
        self.hasher.hash(&self.counter.to_le_bytes())
    }
}

pub(crate) fn split([a, b, c, d]: Seed) -> (Keyed, Numbers) {
    (Keyed(a, b), Numbers { hasher: SipHasher24::new_with_keys(c, d), counter: 0 })
}
