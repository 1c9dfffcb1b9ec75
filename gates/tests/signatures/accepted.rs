#![forbid(unsafe_code)]
#![deny(warnings)]

use gates::{Caller, Cross, Fault, Sink, Source, gate};

#[derive(Debug, PartialEq, Cross)]
pub enum Error {
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

#[gate]
pub fn borrowed(text: &str, words: &[u32], out: &mut [u8], from: Source<'_>, to: &mut Sink<'_, u32>) -> Result<usize, Error> {
    Ok(text.len() + from.copy_to(out) + to.extend(words))
}

#[gate]
pub fn patterns(caller: Caller, (a, b): (u8, u8), mut sum: u8, _: bool) -> Result<u8, Fault> {
    sum += a + b;
    Ok(sum + caller.index() as u8)
}

#[gate(infallible)]
pub fn r#yield() {}

#[gate(infallible, requires = caller.index() > 0, requires = !text.is_empty(), ensures = |&(a, b)| a + b == r#in)]
pub fn halves(caller: Caller, text: &str, r#in: usize) -> (usize, usize) {
    (caller.index() + text.len(), r#in / 2)
}

fn main() {
    // With no wall, no condition is checked.
    assert_eq!(halves("", 4), (0, 2));
    let sum = borrowed("a", &[1, 2], &mut [0; 4], Source::new(b"abcd"), &mut Sink::new(&mut [0; 2]));
    assert_eq!(sum, Ok(7));
    assert_eq!(patterns((1, 2), 3, true), Ok(6));
    r#yield();
}
