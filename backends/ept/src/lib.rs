//! Walls between VMs: `isolation = "ept"`.
//!
//! A shim hands a gate's index to the caller's copy of the runtime, in `runtime/`. That carries the
//! call over a ring of `ring/` to the callee's copy, which looks the index up in its own table.

use backend::{Invocation, symbol};

/// The assembler macros that its shims use.
pub const MACROS: &str = include_str!("remote.S");

/// What the runtime defines and asks for. Each compartment's copy has these [`symbol::bound`].
pub const CALL: &str = "caisson.rpc.call";
pub const START: &str = "caisson.rpc.start";
pub const ENDPOINT: &str = "caisson.rpc.endpoint";

/// The runtime's entry for other compartments of its VM. It becomes that of [`tending_gate`].
pub const TEND: &str = "caisson.rpc.tend";

/// The gate by which a compartment that waits for another VM lets `compartment` serve its calls.
/// No crate's name has capitals.
pub fn tending_gate(compartment: &str) -> String {
    format!("RPC_{}.tend", compartment.replace('-', "_"))
}

/// The symbol of a row of the plan's channels.
pub fn channel(index: usize) -> String {
    format!("caisson.channels.c{index}")
}

/// One gate in another VM, as one compartment calls it.
pub struct RemoteCall<'a> {
    pub caller: &'a str,
    /// `COMPONENT.GATE`.
    pub gate: &'a str,
    pub channel: usize,
    /// Its place in the table at the channel's other end.
    pub index: usize,
    /// The symbol of the word that counts its calls, if they are counted.
    pub counter: Option<String>,
}

impl RemoteCall<'_> {
    pub fn shim(&self) -> Invocation {
        let invocation = Invocation::of("remote_gate")
            .with("name", symbol::trampoline(self.caller, self.gate))
            .with("runtime", symbol::bound(self.caller, CALL))
            .with("channel", channel(self.channel))
            .with("index", self.index);
        match &self.counter {
            Some(counter) => invocation.with("counter", counter),
            None => invocation,
        }
    }
}
