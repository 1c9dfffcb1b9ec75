//! Walls made of memory protection keys: `mpk-shared-stack` and `mpk-switched-stack`.

pub mod keys;

use backend::{Backend, Crossing, Invocation, Isolation, symbol};

pub struct Mpk;

impl Backend for Mpk {
    fn macros(&self) -> &'static str {
        concat!(
            include_str!("keys.S"),
            "\n",
            include_str!("shared.S"),
            "\n",
            include_str!("switched.S")
        )
    }

    fn trampoline(&self, crossing: &Crossing) -> Invocation {
        let Crossing { caller, callee, .. } = crossing;
        let invocation = if crossing.mechanism == Isolation::MpkSharedStack {
            crossing.invoke_trusting("shared_stack_gate")
        } else {
            crossing
                .invoke("switched_stack_gate")
                .with("caller_tops", symbol::tops(caller.stacks.index))
                .with("tag", crossing.tag)
                .flag("set_tls", callee.needs_tls)
                .with("caller", caller.index)
                .with("callee", callee.index)
                .flag("caller_floats", caller.floats)
                .flag("callee_floats", callee.floats)
                .flag("pauses", callee.restartable)
                .flag("timed", callee.timed)
                .flag("called_back", callee.called_back)
                .flag("calls_back", crossing.calls_back)
                .with("edge_index", crossing.edge)
                .with("monitor", symbol::bound(caller.name, symbol::MONITOR))
                .flag("restore_tls", caller.holds_tls)
                .flag("clear", !crossing.keep_registers)
        };
        let invocation =
            if crossing.from_ring_3 { invocation.flag("from_ring_3", true) } else { invocation };
        invocation
            .hex("caller_pkru", caller.pkru)
            .hex("callee_pkru", callee.pkru)
            .with("caller_secrets", symbol::secrets(caller.name, caller.name, callee.name))
            .with("callee_secrets", symbol::secrets(callee.name, caller.name, callee.name))
    }
}
