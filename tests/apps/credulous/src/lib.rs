//! Trusts the length that a gate returns, unless it is given an argument.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;

use gates::Sink;
use monitor::Setting;

const CALLS: usize = 10_000;

pub fn main() -> i32 {
    let wary = monitor::setting(Setting::Argument, 1, &mut []).is_ok();
    let mut text = [0; 16];
    for _ in 0..CALLS {
        if let Ok(length) = careless::greet(&mut Sink::new(&mut text)) {
            black_box(&text[..if wary { length.min(text.len()) } else { length }]);
        }
    }
    0
}
