//! Calls between compartments that no wall separates: `isolation = "none"`.

use backend::{Backend, Crossing, Invocation};

pub struct Direct;

impl Backend for Direct {
    fn macros(&self) -> &'static str {
        include_str!("direct.S")
    }

    fn trampoline(&self, crossing: &Crossing) -> Invocation {
        crossing.invoke_trusting("direct_gate")
    }
}
