//! Runs the unit tests of the `qemu` platform's plain logic, as the monitor itself is empty on a host.

#![allow(dead_code, reason = "the rest of the platform, which uses these modules, is not here")]

#[path = "../src/platform/qemu/calendar.rs"]
mod calendar;
#[path = "../src/platform/x86/memory/cover.rs"]
mod cover;
#[path = "../src/platform/x86/memory/entry.rs"]
mod entry;
#[path = "../src/platform/x86/memory/frames.rs"]
mod frames;
#[path = "../src/platform/x86/memory/ledger.rs"]
mod ledger;
#[path = "../src/platform/qemu/virtio/messages.rs"]
mod messages;

/// The one item of the core that those modules name.
mod traps {
    #[derive(Clone, Copy)]
    pub enum Access {
        Read,
        Write,
        Execute,
    }
}
