//! Random bytes: from the host through virtio, or else from the CPU.

use spin::{Mutex, Once};

use super::virtio::rng::Rng;
use crate::platform::x86::entropy::Generator;
use crate::report::refuse;

enum Source {
    Device(Mutex<Rng>),
    Cpu(Generator),
}

static SOURCE: Once<Source> = Once::new();

pub fn init() {
    source();
}

pub fn fill(bytes: &mut [u8]) {
    match source() {
        Source::Device(device) => device.lock().fill(bytes),
        Source::Cpu(generator) => generator.fill(bytes),
    }
}

fn source() -> &'static Source {
    SOURCE.call_once(|| match (Rng::open(), Generator::find()) {
        (Some(device), _) => Source::Device(Mutex::new(device)),
        (None, Some(generator)) => Source::Cpu(generator),
        (None, None) => refuse(format_args!(
            "this image needs entropy (a virtio-rng device, or the CPU feature rdseed or rdrand)"
        )),
    })
}
