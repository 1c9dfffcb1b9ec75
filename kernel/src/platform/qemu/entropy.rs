//! Random bytes: from the host through virtio, or else from the CPU.

use core::arch::x86_64::{_rdrand64_step, _rdseed64_step};

use spin::{Mutex, Once};

use super::cpu::Features;
use super::virtio::rng::Rng;
use crate::report::refuse;

/// The CPU's generator may run dry for a moment. One that fails this often in a row is broken.
const MAX_ATTEMPTS: usize = 1 << 20;

enum Source {
    Device(Mutex<Rng>),
    Rdseed,
    Rdrand,
}

static SOURCE: Once<Source> = Once::new();

pub fn init() {
    source();
}

pub fn fill(bytes: &mut [u8]) {
    match source() {
        Source::Device(device) => device.lock().fill(bytes),
        // SAFETY: the CPU has the instruction.
        Source::Rdseed => fill_with(bytes, |word| unsafe { _rdseed64_step(word) }),
        // SAFETY: the CPU has the instruction.
        Source::Rdrand => fill_with(bytes, |word| unsafe { _rdrand64_step(word) }),
    }
}

fn source() -> &'static Source {
    SOURCE.call_once(|| match (Rng::open(), Features::read()) {
        (Some(device), _) => Source::Device(Mutex::new(device)),
        (None, Features { rdseed: true, .. }) => Source::Rdseed,
        (None, Features { rdrand: true, .. }) => Source::Rdrand,
        (None, _) => refuse(format_args!(
            "this image needs entropy (a virtio-rng device, or the CPU feature rdseed or rdrand)"
        )),
    })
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
