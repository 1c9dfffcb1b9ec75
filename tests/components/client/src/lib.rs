//! Calls `server`, and panics at a wrong answer. Unlike an application, it can share its compartment.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use gates::{Caller, Cross, Fault, Handle, Sink, Source, gate};
use server::Shape;

const LITERAL: &str = "a literal, with ü and 水";
const FIRST_VALUE: u64 = 1111;
const WRITTEN_VALUE: u64 = 2222;

#[derive(Clone, Copy, Cross)]
pub enum Region {
    Statics,
    Heap,
    Stack,
}

/// Sends every kind of argument, from every kind of memory. The largest has `large_bytes`.
#[gate]
pub fn send_everything(large_bytes: usize) -> Result<(), Fault> {
    assert_eq!(server::digits(1, 2, 3, 4, 5), 12345);
    let shape = Shape::Box { width: 7, height: -0.5, filled: true };
    for other in [None, Some(Shape::Point), Some(Shape::Letter('水'))] {
        assert_eq!(server::swap(shape, other), Ok((other, shape)));
    }
    let words = core::array::from_fn(|index| index as u64);
    assert_eq!(server::reversed(words), Ok(words.map(|word| 99 - word)));
    // Each VM numbers its callers for itself.
    if !monitor::peer::any() {
        assert_eq!(server::caller_index(), Ok(Caller::local().index()));
    }

    let mut on_stack = [0; 300];
    on_stack.iter_mut().zip((b'a'..=b'z').cycle()).for_each(|(byte, letter)| *byte = letter);
    let mut on_heap: Vec<_> = (b' '..=b'~').cycle().take(large_bytes).collect();
    for bytes in [LITERAL.as_bytes(), &on_stack, &on_heap, &[]] {
        lend(bytes);
    }
    for bytes in [&mut on_stack[..], &mut on_heap, &mut []] {
        lend_mutably(bytes);
    }

    let mut wide = [9; 4];
    assert_eq!(server::widen(&[1, 2, 65535], &mut Sink::new(&mut wide)), Ok(true));
    assert_eq!(wide, [1, 2, 65535, 9]);
    Ok(())
}

fn lend(bytes: &[u8]) {
    let digest = Ok(server::digest(bytes));
    assert_eq!(server::digest_slice(bytes), digest);
    assert_eq!(server::digest_text(str::from_utf8(bytes).expect("it is text")), digest);
    let mut copy = vec![0; bytes.len()];
    assert_eq!(server::copy(Source::new(bytes), &mut Sink::new(&mut copy)), Ok(bytes.len()));
    assert!(copy == bytes, "a source of {} bytes arrived changed", bytes.len());
}

fn lend_mutably(bytes: &mut [u8]) {
    let before = bytes.to_vec();
    assert_eq!(server::reverse(bytes), Ok(()));
    assert!(bytes.iter().rev().eq(&before), "{} bytes came back wrong", bytes.len());
    assert_eq!(server::copy(Source::new(&before), &mut Sink::new(bytes)), Ok(before.len()));
    assert!(bytes == before, "a sink of {} bytes came back wrong", bytes.len());
}

/// Passes on what it was lent.
#[gate]
pub fn forward(from: Source<'_>, to: &mut Sink<'_>) -> Result<usize, Fault> {
    server::copy(from, to)
}

/// A handle of `server`'s that belongs to this compartment.
#[gate]
pub fn store(number: u64) -> Result<Handle, Fault> {
    let handle = server::store(number).ok().flatten().expect("there is room");
    assert_eq!(server::load(handle), Ok(Some(number)));
    Ok(handle)
}

/// Has `server` read or write a word of this compartment's, and returns the value that results.
#[gate]
pub fn expose(region: Region, write: bool) -> Result<u64, Fault> {
    static IN_STATICS: AtomicU64 = AtomicU64::new(FIRST_VALUE);
    let (on_heap, on_stack) = (Box::new(AtomicU64::new(FIRST_VALUE)), AtomicU64::new(FIRST_VALUE));
    let word = match region {
        Region::Statics => &IN_STATICS,
        Region::Heap => &*on_heap,
        Region::Stack => &on_stack,
    };
    let address = word.as_ptr() as usize;
    monitor::log(format_args!("exposing {address:#x}"));
    if !write {
        return Ok(server::peek(address));
    }
    server::poke(address, WRITTEN_VALUE);
    Ok(word.load(SeqCst))
}

#[gate]
pub fn recurse() -> Result<u64, Fault> {
    Ok(server::descend(u64::MAX))
}

/// Lets other threads run while this one is inside a gate.
#[gate]
pub fn pause() -> Result<(), sched::Error> {
    sched::yield_now()
}
