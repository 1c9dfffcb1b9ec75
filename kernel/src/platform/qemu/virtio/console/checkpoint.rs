//! The console that carries checkpoints. It is opened when first used, so other runs pay nothing.

use abi::call::Error;
use spin::{Mutex, Once};

use super::Console;
use crate::platform::qemu::interrupts::vector;
use crate::platform::qemu::timer;

static CHANNEL: Once<Option<Mutex<Console>>> = Once::new();

fn channel() -> Result<&'static Mutex<Console>, Error> {
    let open = || super::open(1, vector::WAKE).map(Mutex::new);
    CHANNEL.call_once(open).as_ref().ok_or(Error::Absent)
}

pub fn send(mut bytes: &[u8]) -> Result<(), Error> {
    let mut console = channel()?.lock();
    while !bytes.is_empty() {
        bytes = &bytes[console.write(bytes)?..];
    }
    Ok(())
}

pub fn receive(room: &mut [u8]) -> Result<usize, Error> {
    let Console { control, input, .. } = &mut *channel()?.lock();
    loop {
        // The host's last bytes come before its notice that it has closed.
        let open = control.check_open();
        match input.read(room) {
            0 => open.map(|()| timer::idle(None))?,
            bytes => return Ok(bytes),
        }
    }
}
