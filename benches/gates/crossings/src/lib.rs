//! Times each kind of gate beside its baseline, for as many rounds as its argument says.
//!
//! It prints a line for each sample, round by round: the case, its calls and their cycles.

#![no_std]

extern crate alloc;

mod bare;

use alloc::format;
use alloc::string::String;
use core::hint::black_box;

use console::Stream;
use gates::{Fault, gate};
use monitor::Setting;
use timing::{SEGMENT_BYTES, cycles};

type Case = (&'static str, fn() -> Result<u64, Fault>);

const CASES: [Case; 11] = [
    ("function", || cycles(call_function)),
    ("inside", || cycles(call_gate)),
    ("unwalled", || cycles(unwalled::step)),
    ("bare", bare::time),
    ("shared", || cycles(shared::step)),
    ("switched", || cycles(switched::step)),
    ("tls-callee", || cycles(tls_callee::step)),
    ("tls-caller", tls_caller::time_plain_callee),
    ("tls-both", tls_caller::time_tls_callee),
    ("slice-64", || time_slice(&[1; 64])),
    ("slice-1460", || time_slice(&[1; SEGMENT_BYTES])),
];

fn without_attribute(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

#[gate]
fn with_attribute(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

// The compiler may inline either of the two above, so each gets one call that it may not.
#[inline(never)]
fn call_function(count: u64) -> Result<u64, Fault> {
    without_attribute(count)
}

#[inline(never)]
fn call_gate(count: u64) -> Result<u64, Fault> {
    with_attribute(count)
}

fn time_slice(bytes: &[u8]) -> Result<u64, Fault> {
    let bytes = black_box(bytes);
    cycles(|count| switched::step_with_bytes(count, bytes))
}

pub fn main() -> i32 {
    let Some(rounds) = rounds() else {
        console::eprintln!("crossings: the argument must be a number of rounds");
        return 2;
    };
    for round in 0..rounds {
        let mut report = String::new();
        // Each round starts one case later, so that no case always follows the printing.
        for (name, time) in CASES.iter().cycle().skip(round % CASES.len()).take(CASES.len()) {
            // The first pass refills the caches and predictors that the other cases have used.
            match time().and_then(|_| time()) {
                Ok(cycles) => report += &format!("{name} {} {cycles}\n", timing::CALLS),
                Err(fault) => {
                    console::eprintln!("crossings: the case `{name}` failed: {fault}");
                    return 1;
                }
            }
        }
        if console::write_all(Stream::Output, report.as_bytes()).is_err() {
            return 1;
        }
    }
    0
}

fn rounds() -> Option<usize> {
    let mut text = [0; 20];
    let length = monitor::setting(Setting::Argument, 1, &mut text).ok()?;
    str::from_utf8(text.get(..length)?).ok()?.parse().ok()
}
