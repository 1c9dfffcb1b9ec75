//! Opens windows and lends slices, in the way that its arguments name.
//!
//! A case that must end in a fault first makes the same access where it is allowed, and then prints
//! the address that it is about to have touched.

#![no_std]

extern crate alloc;

mod loans;
mod windows;

use alloc::string::String;

use monitor::Setting;

const PAGE_BYTES: usize = 4096;

fn argument(index: usize) -> String {
    let mut text = [0; 32];
    let length = monitor::setting(Setting::Argument, index, &mut text).unwrap_or(0);
    String::from_utf8_lossy(&text[..length]).into()
}

fn announce(address: u64) {
    console::println!("{address:#x}");
}

/// Runs `function(argument)` in a new thread, when this one next yields.
fn spawn(function: extern "C" fn(u64) -> !, argument: u64) {
    sched::admit(monitor::thread::create(function, argument).unwrap()).unwrap();
}

fn end_thread() -> ! {
    panic!("{:?}", sched::exit())
}

pub fn main() -> i32 {
    match (argument(1).as_str(), argument(2).as_str()) {
        ("loans", case) => loans::run(case),
        ("windows", case) => windows::run(case),
        (case, memory) => windows::in_memory(memory, |pages| windows::trespass(case, pages)),
    }
    0
}
