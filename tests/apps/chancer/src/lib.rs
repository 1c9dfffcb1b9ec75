//! Makes calls that keep their conditions and calls that break them, and prints each result.

#![no_std]
#![forbid(unsafe_code)]

use console::println;
use gates::Sink;

pub fn main() -> i32 {
    let mut buffer = [0; 4];
    for (payee, amount) in [("a", 3), ("", 1), ("b", 100), ("c", 2)] {
        println!("{:?}", picky::pay(payee, amount));
    }
    for claim in [4, 5, 0] {
        println!("{:?}", picky::read(&mut buffer, 7, claim));
    }
    for (text, claim) in [("ab", 2), ("ab", 3), ("é", 2)] {
        println!("{:?}", picky::append(&mut Sink::new(&mut buffer), text, claim));
    }
    0
}
