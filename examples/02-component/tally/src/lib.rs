//! A component keeps its state to itself, and is entered through gates.

#![no_std]

use gates::{Fault, gate};
use spin::Mutex;

static TOTAL: Mutex<usize> = Mutex::new(0);

/// Counts the words in `text`, and returns how many there have been in all.
#[gate]
pub fn add_words(text: &str) -> Result<usize, Fault> {
    let mut total = TOTAL.lock();
    *total += text.split_whitespace().count();
    Ok(*total)
}

#[test]
fn in_a_test_a_gate_is_a_plain_call() {
    assert_eq!(add_words("one two"), Ok(2));
    assert_eq!(add_words(" three "), Ok(3));
}
