//! The gate fuzzer's part inside an image. Only `caisson fuzz` turns it on.
//!
//! The macros describe each gate as a [`Gate`]. From that alone, the application's compartment plays
//! a hostile caller, and a component's entries play a hostile callee. Both log each hostile message
//! before it crosses, so the host can count them, and knows the last one whatever becomes of the image.

mod callee;
mod caller;
mod dice;
mod libc;
mod orders;
mod shape;
mod values;

pub use callee::{answer, judged};
pub use caller::{Target, before_rust_main};
pub use libc::before_c_main;
pub use shape::{Gate, Parameter, Shape};

/// Logs `gate`, `infallible`, `start`, `sent` or `refused`, which the host reads.
fn tell(event: &str, gate: &str) {
    monitor::log(format_args!("fuzz: {event} {gate}"));
}
