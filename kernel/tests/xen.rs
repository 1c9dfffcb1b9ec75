//! Runs the unit tests of the `xen` platform's plain logic, as the monitor itself is empty on a host.

#![allow(dead_code, reason = "the rest of the platform, which uses these modules, is not here")]

#[path = "../src/platform/xen/console/frames.rs"]
mod frames;
#[path = "../src/platform/xen/rings.rs"]
mod rings;
#[path = "../src/platform/xen/console/terminal.rs"]
mod terminal;
