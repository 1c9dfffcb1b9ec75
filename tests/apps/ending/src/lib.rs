//! Ends in the way that its argument names.

#![no_std]

use core::hint::black_box;

use monitor::Setting;

pub fn main() -> i32 {
    let mut argument = [0; 16];
    let length = monitor::setting(Setting::Argument, 1, &mut argument).expect("one argument");
    match &argument[..length] {
        b"panic" => panic!("asked to panic"),
        // SAFETY: it is not safe; nothing is mapped there, and the fault is what is being tested.
        b"fault" => unsafe { black_box(16 as *const i32).read_volatile() },
        b"recurse" => descend(&[0; 64]),
        _ => 7,
    }
}

fn descend(above: &[i32; 64]) -> i32 {
    let frame = black_box(*above);
    if black_box(true) { descend(&frame) ^ black_box(&frame)[0] } else { 0 }
}
