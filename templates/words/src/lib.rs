//! A component. Others enter it only through its gates, and the profile decides what wall those cross.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Cross, Fault, gate};

#[derive(Cross, Debug, PartialEq)]
pub struct Counts {
    pub words: usize,
    /// In characters.
    pub longest: usize,
}

/// A gate returns a `Result`, since the other side of a wall can crash.
#[gate]
pub fn count(text: &str) -> Result<Counts, Fault> {
    let lengths = text.split_whitespace().map(|word| word.chars().count());
    Ok(Counts { words: lengths.clone().count(), longest: lengths.max().unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    // In a test, a gate is a plain call.
    #[test]
    fn words_are_parted_by_any_space() {
        assert_eq!(count(" one\tthree \n"), Ok(Counts { words: 2, longest: 5 }));
        assert_eq!(count(""), Ok(Counts { words: 0, longest: 0 }));
    }
}
