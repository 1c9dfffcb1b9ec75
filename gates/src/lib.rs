//! Gates between compartments, and the types that may cross them.
//!
//! ```
//! use gates::{Fault, gate};
//!
//! #[gate]
//! pub fn count_words(text: &str) -> Result<usize, Fault> {
//!     Ok(text.split_whitespace().count())
//! }
//!
//! assert_eq!(count_words("walls that hold"), Ok(3));
//! ```
//!
//! The build binds each call to the body, if the caller shares its compartment, or to a trampoline.
//! In a host test a gate is a plain call.

#![no_std]

extern crate alloc;
extern crate self as gates;

mod argument;
mod bulk;
mod c_call;
mod cross;
mod exchange;
mod fault;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod handles;
mod loan;
mod packet;
mod window;
#[doc(hidden)]
pub mod wire;

pub use argument::{Argument, Plain};
pub use bulk::{Sink, Source};
pub use cross::Cross;
pub use fault::{Fallible, Fault};
pub use gates_macros::{Cross, gate};
pub use handles::{Caller, Handle, Handles};
pub use packet::{Packet, Packets};
pub use window::{Access, Compartment, Pages, Share, View, Window, WindowError};

/// Keeps the code that the macros generate for the fuzzer.
#[cfg(feature = "fuzz")]
#[doc(hidden)]
#[macro_export]
macro_rules! if_fuzzed {
    ($($code:tt)*) => { $($code)* };
}

/// Drops the code that the macros generate for the fuzzer, so that it costs other images nothing.
#[cfg(not(feature = "fuzz"))]
#[doc(hidden)]
#[macro_export]
macro_rules! if_fuzzed {
    ($($code:tt)*) => {};
}
