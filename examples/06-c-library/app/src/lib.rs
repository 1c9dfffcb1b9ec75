//! Checks the XML documents on standard input, one a line, and outlives a parser that crashes.

#![no_std]
#![forbid(unsafe_code)]

mod input;

use sched::{Bells, FOREVER};

pub fn main() -> i32 {
    let mut number = 0;
    let read = input::for_each_line(|document| {
        number += 1;
        match xml::outline(document) {
            Ok(xml::Outline { elements, depth }) => {
                console::println!("document {number}: {elements} elements, {depth} deep");
            }
            Err(error) => console::println!("document {number}: {error}"),
        }
        // A compartment that keeps crashing is held down for a while.
        while xml::ping().is_err() {
            let _ = sched::wait(Bells::RESTARTED, FOREVER);
        }
    });
    read.inspect_err(|error| console::eprintln!("cannot read: {error}")).map_or(1, |()| 0)
}
