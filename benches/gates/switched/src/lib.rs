//! A callee behind a switched-stack gate.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;

use gates::{Fault, Sink, Source, gate};

/// What a callee copies at a time, as a file system or a socket does.
const BLOCK_BYTES: usize = 16 << 10;

#[gate]
pub fn step(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

#[gate]
pub fn step_with_bytes(count: u64, bytes: &[u8]) -> Result<u64, Fault> {
    // Unused bytes would let the compiler drop the callee's private copy of them.
    black_box(bytes);
    Ok(timing::work(count))
}

#[gate]
pub fn read_slice(bytes: &[u8]) -> Result<u64, Fault> {
    Ok(bytes.iter().fold(0, |all, byte| all ^ byte).into())
}

#[gate]
pub fn change_slice(bytes: &mut [u8]) -> Result<u64, Fault> {
    bytes.iter_mut().for_each(|byte| *byte ^= 1);
    Ok(0)
}

#[gate]
pub fn read_source(source: Source<'_>) -> Result<u64, Fault> {
    let mut block = [0; BLOCK_BYTES];
    for start in (0..source.len()).step_by(BLOCK_BYTES) {
        source.slice(start..).copy_to(black_box(&mut block));
    }
    Ok(0)
}

#[gate]
pub fn fill_sink(sink: &mut Sink<'_>) -> Result<u64, Fault> {
    let block = [1; BLOCK_BYTES];
    while sink.extend(black_box(&block)) != 0 {}
    Ok(0)
}
