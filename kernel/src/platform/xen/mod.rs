//! The monitor in ring 0 of a PVH domain of Xen.
//!
//! Structures and numbers are those of Xen 4.17's public headers, which each module names.

pub mod board;
mod clock;
mod console;
mod events;
mod grants;
mod hypercall;
mod links;
mod net;
mod physical;
mod rings;
mod store;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::STATUS_FAULT;
use abi::call::{Descriptor, Error, Queue, Stream};
use abi::folder::{Operation, Request};

use self::hypercall::Shutdown;
use super::{Platform, x86};
use crate::report::refuse;

/// Where `xl shutdown` and `xl reboot` leave their wish.
const SHUTDOWN_NODE: &str = "control/shutdown";

static REBOOT_REQUESTED: AtomicBool = AtomicBool::new(false);

pub struct Xen;

impl Platform for Xen {
    x86::processor_methods!();

    fn reference_ns() -> u64 {
        clock::system_ns()
    }

    fn wall_clock_ns() -> u64 {
        clock::wall_clock_ns()
    }

    fn entropy(bytes: &mut [u8]) {
        generator().fill(bytes);
    }

    fn wait(timeout_ns: Option<u64>) {
        // A wait for the console or xenstore may have taken the event of something that is due.
        if !serve() && timeout_ns != Some(0) {
            x86::timer::idle(timeout_ns);
            serve();
        }
    }

    fn console_read(buffer: &mut [u8]) -> Result<usize, Error> {
        console::read(buffer)
    }

    fn console_write(stream: Stream, bytes: &[u8]) -> Result<usize, Error> {
        Ok(console::write(stream, bytes))
    }

    fn ethernet_address() -> Option<[u8; 6]> {
        net::address()
    }

    fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
        net::submit(queue, buffers)
    }

    fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
        net::reap(queue, buffers)
    }

    fn reset_network() {
        net::reset();
    }

    fn folder(_: Operation, _: &Request, _: &[u8], _: &mut [u8]) -> Result<u64, Error> {
        Err(Error::Absent)
    }

    fn kick(link: usize) {
        links::kick(link);
    }

    fn report(bytes: &[u8]) {
        console::report(bytes);
    }

    fn halt(status: u8) -> ! {
        console::finish();
        hypercall::shut_down(match status {
            STATUS_FAULT => Shutdown::Crash,
            _ if REBOOT_REQUESTED.load(Relaxed) => Shutdown::Reboot,
            _ => Shutdown::PowerOff,
        })
    }
}

/// Xen has no device for entropy, and its clocks and event timings are no substitute.
fn generator() -> &'static x86::entropy::Generator {
    static GENERATOR: spin::Once<x86::entropy::Generator> = spin::Once::new();
    GENERATOR.call_once(|| {
        x86::entropy::Generator::find().unwrap_or_else(|| {
            refuse(format_args!("this image needs entropy (the CPU feature rdseed or rdrand)"))
        })
    })
}

/// Acts on what the console and xenstore have sent, and returns whether there was anything.
///
/// It may touch lazy memory, so it is not for an interrupt of ring 0.
fn serve() -> bool {
    let console::News { input, mut terminate } = console::receive();
    let changed = store::take_changes();
    if changed {
        links::refresh();
        terminate |= take_shutdown_request();
    }
    if terminate {
        crate::events::terminate();
    }
    input || changed || terminate
}

fn take_shutdown_request() -> bool {
    let Some(wish) = store::read(SHUTDOWN_NODE) else { return false };
    // `suspend` gets no answer, which tells xl that this domain cannot be saved or moved.
    let stops = matches!(wish.as_str(), "poweroff" | "halt" | "reboot");
    if stops {
        REBOOT_REQUESTED.store(wish == "reboot", Relaxed);
        store::write(SHUTDOWN_NODE, "");
    }
    stops
}
