//! Random bytes from the CPU.

use core::arch::x86_64::{_rdrand64_step, _rdseed64_step};

use super::cpu::Features;
use crate::report::refuse;

/// The CPU's generator may run dry for a moment. One that fails this often in a row is broken.
const MAX_ATTEMPTS: usize = 1 << 20;

/// An instruction that the CPU has.
pub struct Generator {
    has_rdseed: bool,
}

impl Generator {
    pub fn find() -> Option<Self> {
        let Features { rdseed, rdrand, .. } = Features::read();
        (rdseed || rdrand).then_some(Self { has_rdseed: rdseed })
    }

    pub fn fill(&self, bytes: &mut [u8]) {
        if self.has_rdseed {
            // SAFETY: the CPU has the instruction.
            fill_with(bytes, |word| unsafe { _rdseed64_step(word) });
        } else {
            // SAFETY: the CPU has the instruction.
            fill_with(bytes, |word| unsafe { _rdrand64_step(word) });
        }
    }
}

fn fill_with(bytes: &mut [u8], step: impl Fn(&mut u64) -> i32) {
    for chunk in bytes.chunks_mut(size_of::<u64>()) {
        let mut word = 0;
        if !(0..MAX_ATTEMPTS).any(|_| step(&mut word) == 1) {
            refuse(format_args!("the CPU's random number generator gives nothing"));
        }
        chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
    }
}
