//! Has the bug that it is asked for. None of the `unsafe` here is sound: that is what is being tested.

#![no_std]
#![allow(clippy::undocumented_unsafe_blocks)]

extern crate alloc;

use alloc::boxed::Box;
use alloc::ffi::CString;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ffi::c_char;
use core::fmt::Debug;
use core::hint::black_box;
use core::mem::transmute;
use core::slice;

use gates::{Fault, gate};

/// More words than lie between a small buffer and its function's return address.
const SMASHED_WORDS: usize = 24;

static mut TABLE: [u8; 13] = [1; 13];

unsafe extern "C" {
    fn flawed_run(bug: *const c_char) -> i64;
    fn flawed_apply(function: extern "C" fn(*const u8, i32) -> i64) -> i64;
}

#[gate]
pub fn in_c(bug: &str) -> Result<i64, Fault> {
    let bug = CString::new(bug).or(Err(Fault::Invalid))?;
    Ok(unsafe { flawed_run(bug.as_ptr()) })
}

#[gate]
pub fn in_rust(bug: &str) -> Result<i64, Fault> {
    let peek = |start: *const u8, offset| unsafe { black_box(start).add(black_box(offset)).read() };
    Ok(match bug {
        "none" => no_bug(),
        "heap-overflow" => peek(vec![1u8; 13].as_ptr(), 13).into(),
        "heap-copy" => {
            let (small, mut copy) = (vec![1u8; 13], [0u8; 64]);
            unsafe { black_box(small.as_ptr()).copy_to(copy.as_mut_ptr(), black_box(14)) };
            black_box(copy)[0].into()
        }
        "use-after-free" => {
            let stale = black_box(Box::into_raw(Box::new([1u8; 64])));
            drop(unsafe { Box::from_raw(stale) });
            let _successor = black_box(Box::new([2u8; 64]));
            peek(stale.cast(), 40).into()
        }
        "stack-overflow" => peek(black_box([1u8; 13]).as_ptr(), 13).into(),
        "global-overflow" => peek((&raw const TABLE).cast(), 13).into(),
        "integer-overflow" => (black_box(i32::MAX) + 1).into(),
        "index" => unsafe { *black_box(&[1u8; 8][..4]).get_unchecked(black_box(5)) }.into(),
        "misaligned" => unsafe {
            slice::from_raw_parts(black_box([0i64; 2].as_ptr().byte_add(1)), 1)[0]
        },
        "wrong-type" => {
            let double: fn(u32) -> i64 = |number| 2 * i64::from(number);
            black_box(unsafe { transmute::<fn(u32) -> i64, fn(u64, u8) -> i64>(double) })(21, 0)
        }
        "smash" => {
            // What the overflow runs into, once it is past the frame that it starts in.
            let mut padding = [0u64; 4 * SMASHED_WORDS];
            black_box(&mut padding);
            smash();
            black_box(&padding).len() as i64
        }
        _ => return Err(Fault::Invalid),
    })
}

/// Correct code that takes each path on which a check could raise a false alarm.
fn no_bug() -> i64 {
    extern "C" fn add(_: *const u8, number: i32) -> i64 {
        i64::from(number) + 1
    }
    let values: Vec<Box<dyn Debug>> = vec![Box::new(1u8), Box::new("two"), Box::new([(3.0, '4')])];
    let text = format!("{values:#?}");
    let parse: fn(&[u8]) -> Result<&str, _> = black_box(core::str::from_utf8);
    let grown = (0..20_000).fold(Vec::new(), |mut all, index| {
        all.push(vec![0u8; index % 100]);
        all
    });
    assert_eq!((parse(text.as_bytes()).map(str::len), grown.len()), (Ok(text.len()), 20_000));
    unsafe { flawed_apply(add) }
}

#[inline(never)]
fn smash() {
    let mut buffer = [0usize; 2];
    let start = black_box(buffer.as_mut_ptr());
    for index in 0..black_box(SMASHED_WORDS) {
        unsafe { start.add(index).write_volatile(landing as *const () as usize) };
    }
}

#[unsafe(naked)]
extern "C" fn landing() -> ! {
    extern "C" fn hijacked() -> ! {
        monitor::panic(format_args!("hijacked"))
    }
    core::arch::naked_asm!("xor ebp, ebp", "and rsp, -16", "call {}", sym hijacked)
}
