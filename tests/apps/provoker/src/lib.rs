//! Asks `flawed` for each `rust:BUG` or `c:BUG` among its arguments, and prints what comes of it.

#![no_std]
#![forbid(unsafe_code)]

use monitor::Setting;

pub fn main() -> i32 {
    let mut buffer = [0; 64];
    for index in 1.. {
        let Ok(length) = monitor::setting(Setting::Argument, index, &mut buffer) else { break };
        let outcome = match str::from_utf8(&buffer[..length]).map(|text| text.split_once(':')) {
            Ok(Some(("rust", bug))) => flawed::in_rust(bug),
            Ok(Some(("c", bug))) => flawed::in_c(bug),
            _ => return 2,
        };
        console::println!("{outcome:?}");
    }
    0
}
