//! What [`crate::platform::x86`] asks of the machine around the CPU.

use core::ffi::CStr;

use abi::boot::Setting;
use abi::call::{Rights, bell};

use super::events::{self, Source};
use super::{SHUTDOWN_NODE, clock, console, grants, hypercall, links, net, physical, store};
use crate::platform::x86::boot::{self, StartInfo};
use crate::platform::x86::interrupts::Causes;
use crate::platform::x86::timer;
use crate::report::refuse;

/// Xen's loader puts the modules after the image, and then the start information with its lists.
pub const START_INFO_BYTES: u64 = 32 << 10;

// Xen powers off a domain whose only CPU halts with interrupts off.
core::arch::global_asm!(
    ".pushsection .text.pvh_start, \"ax\", @progbits",
    ".globl pvh_too_little_memory",
    "pvh_too_little_memory:",
    "hlt",
    "jmp pvh_too_little_memory",
    ".popsection",
);

pub extern "C" fn main(start_info: &StartInfo, tables_start: u64, tables_end: u64) -> ! {
    hypercall::init();
    let address = start_info.command_line;
    // SAFETY: the loader put a C string there, and the first 4 GiB are at their own addresses.
    let command_line = (address != 0).then(|| unsafe { CStr::from_ptr(address as *const _) });
    console::open(command_line.is_some_and(|it| it.to_bytes() == abi::xen::LAUNCHER.as_bytes()));
    physical::init(start_info.ram().map(|range| range.end).max().unwrap_or(0));
    let settings = boot::init(start_info, tables_start..tables_end);
    console::relocate();

    crate::settings::keep(settings);
    if crate::settings::get(Setting::Mount, 0).is_some() {
        refuse(format_args!("the xen platform has no host folders"));
    }
    super::generator();
    events::init();
    clock::init();
    grants::init();
    store::init();
    store::watch(SHUTDOWN_NODE);
    if crate::plan().grants(Rights::NET_DEVICE) {
        net::init();
    }
    links::init();
    timer::start_tick();
    crate::start(settings)
}

#[inline]
pub fn start_timer(delay_ns: u64) {
    clock::start_timer(delay_ns);
}

/// Every event channel raises the one vector, which needs no acknowledgement.
pub fn interrupt(_number: u8, in_ring_3: bool) -> Causes {
    let mut causes = Causes { timer: false, device: false };
    events::take_pending(|source| {
        match source {
            Some(Source::Timer) => return causes.timer = true,
            Some(Source::Console | Source::Store) => {}
            Some(Source::Net) => crate::events::ring(bell::NET_DEVICE),
            None => crate::events::ring(bell::PEER),
        }
        causes.device = true;
    });
    if in_ring_3 {
        super::serve();
    }
    causes
}
