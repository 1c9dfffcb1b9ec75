//! Calls `fragile` as its argument says, and prints what becomes of the calls.

#![no_std]
#![forbid(unsafe_code)]

use console::{Stream, println};
use fragile::Failure;
use gates::{Handle, Sink};
use monitor::Setting;
use sched::{Bells, FOREVER};

pub fn main() -> i32 {
    let mut buffer = [0; 16];
    let length = monitor::setting(Setting::Argument, 1, &mut buffer).expect("an action is given");
    println!("{}", state());
    match &buffer[..length] {
        b"once" => {}
        b"persist" => {
            // Nearly all of its time is spent in the middle of a call.
            while is_up() {}
            println!("a call failed");
            println!("{}", state());
        }
        b"panic" => return i32::from(fragile::fail(Failure::Panic).is_err()),
        b"loop" => loop {
            let _ = fragile::fail(Failure::Panic);
            await_up();
        },
        b"copy" => copy().expect("the console is up"),
        b"rest" => while sched::wait(Bells::NONE, FOREVER).is_ok() {},
        _ => panic!("no such action"),
    }
    0
}

/// Copies standard input to standard output.
fn copy() -> Result<(), console::Error> {
    let mut buffer = [0; 4096];
    loop {
        match console::read(&mut Sink::new(&mut buffer)) {
            Ok(0) => return Ok(()),
            Err(console::Error::WouldBlock) => _ = sched::wait(Bells::CONSOLE_INPUT, FOREVER),
            length => console::write_all(Stream::Output, &buffer[..length?])?,
        }
    }
}

/// Makes a call that changes nothing.
fn is_up() -> bool {
    fragile::read(Handle::from_bits(0)).is_ok()
}

fn await_up() {
    while !is_up() {
        sched::wait(Bells::RESTARTED, FOREVER).expect("a thread can wait");
    }
}

/// Whether this is the first use of `fragile` since it started.
fn state() -> &'static str {
    await_up();
    if fragile::touch().expect("fragile is up").1 == 0 { "fresh" } else { "used" }
}
