//! The monitor, the only privileged code in an image.
//!
//! It owns page tables, keys, interrupts and faults, and serves a few calls, each checked against
//! what the plan gives the caller. It only has meaning inside an image, so a host build is empty.

#![no_std]
#![cfg(caisson)]

extern crate alloc;

mod callbacks;
mod calls;
mod chain;
mod checkpoint;
mod clock;
mod code;
mod context;
mod cpu;
mod dma;
mod event_log;
mod events;
mod faults;
mod folders;
mod hardening;
mod heap;
mod memory;
mod objects;
mod peers;
mod platform;
mod protected;
mod report;
mod restart;
mod settings;
mod spaces;
mod stacks;
mod stepping;
mod threads;
mod traps;
mod watchdog;
mod windows;

use alloc::vec::Vec;

use abi::boot;
use abi::call::Stream;
use abi::plan::{Compartment, Plan, Secret};

use platform::{Machine, Platform};

fn plan() -> &'static Plan {
    unsafe extern "C" {
        #[link_name = "caisson.plan"]
        safe static PLAN: Plan;
    }
    &PLAN
}

/// The compartment that the plan itself names by `index`.
fn compartment(index: u64) -> &'static Compartment {
    &plan().compartments[index as usize]
}

/// Sets up what the plan describes, and runs its first thread.
fn start(settings: &'static [u8]) -> ! {
    settings::keep(settings);
    cpu::publish_features();
    clock::start();
    spaces::start();
    memory::reserve_arena();
    <Machine as dma::Iommu>::admit_pool();
    hardening::start();
    draw_secrets(|_| true);
    protected::start();
    restart::prepare();
    for warning in plan().warnings.iter() {
        report::say(
            Stream::Error,
            format_args!("caisson: warning: this image was built with {}", warning.as_str()),
        );
    }
    let first = match settings::get(boot::ExtraSetting::Restore, 0) {
        Some(_) => checkpoint::restore(),
        None => threads::start(),
    };
    Machine::seal();
    report::record(boot::report::READY, clock::now_ns());
    Machine::settle_wall_clock();
    peers::meet();
    watchdog::start();
    Machine::leave(first)
}

/// Draws each secret of which a `wanted` owner has a copy.
fn draw_secrets(wanted: impl Fn(&str) -> bool) {
    let held = |copy: &*mut u64| {
        memory::region_of(*copy as u64).is_some_and(|region| wanted(region.owner.as_str()))
    };
    draw_secrets_if(|secret| secret.copies.iter().any(held));
}

fn draw_secrets_if(wanted: impl Fn(&Secret) -> bool) {
    let secrets: Vec<_> = plan().secrets.iter().filter(|secret| wanted(secret)).collect();
    let mut values = alloc::vec![0u64; secrets.len()];
    Machine::entropy(zerocopy::IntoBytes::as_mut_bytes(&mut values[..]));
    let copies =
        || secrets.iter().zip(&values).flat_map(|(it, value)| it.copies.map(|at| (at, *value)));
    let write = || {
        Machine::with_all_keys(|| {
            // SAFETY: the plan points at words of gate state, and no compartment is running.
            copies().for_each(|(at, value)| unsafe { at.write_volatile(value) })
        });
    };
    if copies().any(|(at, _)| spaces::is_private(at as u64)) {
        spaces::within_each(write)
    } else {
        write()
    }
}
