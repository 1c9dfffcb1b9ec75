//! A gate for each kind of type that C can pass. Most describe what they got, as Rust sees it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod shapes;

use alloc::format;

use gates::{Caller, Fault, Handle, Packet, Sink, Source, gate};
pub use shapes::*;

#[gate]
pub fn numbers(
    small: i8,
    wide: u128,
    real: f64,
    yes: bool,
    letter: char,
    text: &mut Sink<'_>,
) -> Result<f32, Fault> {
    text.extend(format!("{small} {wide} {real} {yes} {letter}").as_bytes());
    Ok(real as f32 * 2.0)
}

#[gate]
pub fn count_characters(text: &str) -> Result<usize, Fault> {
    Ok(text.chars().count())
}

/// Adds `step` to each point, and lists the sums of their coordinates.
#[gate]
pub fn shift(points: &mut [Point], step: &[i32], sums: &mut Sink<'_, i64>) -> Result<(), Fault> {
    let &[x, y] = step else { return Err(Fault::Invalid) };
    for point in points {
        *point = Point { x: point.x + x, y: point.y + y };
        sums.push(i64::from(point.x) + i64::from(point.y));
    }
    Ok(())
}

#[gate]
pub fn first_bytes(data: Source<'_>) -> Result<([u8; 2], usize), Fault> {
    let mut first = [0; 2];
    data.copy_to(&mut first);
    Ok((first, data.len()))
}

#[gate]
pub fn next_handle(_caller: Caller, handle: Option<Handle>) -> Result<Option<Handle>, Fault> {
    Ok(handle.map(|handle| Handle::from_bits(handle.to_bits() + 1)))
}

#[gate]
pub fn divide(dividend: u32, divisor: u32) -> Outcome<u32> {
    dividend.checked_div(divisor).ok_or(Error::ByZero { dividend })
}

#[gate]
pub fn take_packet(_packet: Packet) -> Result<(), Fault> {
    Ok(())
}
