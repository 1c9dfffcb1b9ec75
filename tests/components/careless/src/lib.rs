//! Trusts an index from its caller, but only with a key that another of its gates hands out.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Cross, Fault, Sink, gate};

const GREETING: &[u8] = b"hello";
const KEY: Key = Key(0x5eed_cafe_0bad_f00d);

#[derive(Clone, Copy, PartialEq, Cross)]
pub struct Key(u64);

#[gate]
pub fn key() -> Result<Key, Fault> {
    Ok(KEY)
}

#[gate]
pub fn letter(key: Key, index: usize) -> Result<Option<u8>, Fault> {
    Ok((key == KEY).then(|| GREETING[index]))
}

/// Returns how many bytes it appended.
#[gate]
pub fn greet(text: &mut Sink<'_>) -> Result<usize, Fault> {
    Ok(text.extend(GREETING))
}

#[gate]
pub fn spin() -> Result<(), Fault> {
    loop {
        core::hint::spin_loop();
    }
}
