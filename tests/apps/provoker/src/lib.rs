//! Asks `flawed` for each `rust:BUG` or `c:BUG` among its arguments, and prints what comes of it.

#![no_std]
#![forbid(unsafe_code)]

use monitor::Setting;

/// After this long, another crash is not part of a loop, and so brings no pause.
const HEALTHY_NS: u64 = 60_000_000;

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
        let healthy_ns = monitor::now_ns() + HEALTHY_NS;
        while outcome.is_err() && monitor::now_ns() < healthy_ns {}
    }
    0
}
