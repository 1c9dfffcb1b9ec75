//! The application. It calls a component as it would any other crate.

#![no_std]
#![forbid(unsafe_code)]

pub fn main() -> i32 {
    match words::count("walls that hold") {
        Ok(counts) => {
            console::println!("{} words, the longest of {} letters", counts.words, counts.longest);
            0
        }
        Err(fault) => {
            console::eprintln!("cannot count: {fault}");
            1
        }
    }
}
