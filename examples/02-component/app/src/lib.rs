//! Calls a component as it would any other crate.

#![no_std]

pub fn main() -> i32 {
    for line in ["walls that hold", "and gates that open"] {
        match tally::add_words(line) {
            Ok(total) => console::println!("{total} words so far"),
            Err(fault) => {
                console::eprintln!("cannot count: {fault}");
                return 1;
            }
        }
    }
    0
}
