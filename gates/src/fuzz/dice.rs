//! Seeded choices, which favour the numbers and names that programs get wrong.

use abi::layout::PAGE_BYTES;

/// 127.0.0.1, without which no two sockets would meet.
const LOOPBACK: u64 = 0x7f00_0001;

/// Few, so that one call names what another made.
const WORDS: [&str; 10] = ["a", "a", "b", "b", "c", "d", ".", "..", "tmp", "é"];

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Zero if `bound` is.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() as usize).checked_rem(bound).unwrap_or(0)
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    /// `value`, or one of its neighbours.
    pub fn near(&mut self, value: u64) -> u64 {
        value.wrapping_add(self.below(3) as u64).wrapping_sub(1)
    }

    /// A number of 1 to 64 `bits`. Any higher ones are to be dropped.
    pub fn number(&mut self, bits: usize) -> u64 {
        let power = 1 << self.below(bits);
        match self.below(20) {
            0..3 => 0,
            3..7 => self.below(4) as u64,
            7..10 => self.below(16) as u64,
            10 | 11 => self.below(512) as u64,
            12 => PAGE_BYTES * self.below(16) as u64,
            13 => power | 1 << self.below(bits.min(12)) | self.below(4) as u64,
            14 => self.near(power),
            15 => self.near(1 << (bits - 1)),
            16 => !(self.below(3) as u64),
            17 => !(self.below(PAGE_BYTES as usize) as u64),
            18 if bits == 32 => LOOPBACK,
            _ => self.word(),
        }
    }

    /// How many bytes to send or to make room for.
    pub fn length(&mut self) -> usize {
        match self.below(1024) {
            0 => self.below(1 << 18),
            1..128 => {
                let power = 1 << self.below(14);
                self.near(power) as usize
            }
            128..512 => self.below(2048),
            _ => self.below(16),
        }
    }

    pub fn noise(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.word().to_le_bytes()[..chunk.len()]);
        }
    }

    /// Writes a short name or path, as far as it fits, and returns its length.
    pub fn path(&mut self, room: &mut [u8]) -> usize {
        let mut length = 0;
        for position in 0..[1, 1, 1, 2, 2, 5][self.below(6)] {
            let slash = if position > 0 || self.one_in(6) { "/" } else { "" };
            let word = slash.bytes().chain(WORDS[self.below(WORDS.len())].bytes());
            length += room[length..].iter_mut().zip(word).map(|(to, from)| *to = from).count();
        }
        length
    }

    pub fn flip_a_bit(&mut self, bytes: &mut [u8]) {
        if let Some(byte) = bytes.get_mut(self.below(bytes.len())) {
            *byte ^= 1 << self.below(8);
        }
    }
}
