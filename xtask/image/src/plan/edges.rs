//! Which compartments of an image call which, and what each such edge needs.

use std::collections::{BTreeMap, BTreeSet};

use profile::Isolation;
use serde::Serialize;

use super::{Plan, SCHEDULER};

/// The calls that one compartment may make to another. Both are indices into [`Plan::compartments`].
#[derive(Clone, Debug, Serialize)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    /// The callee's components that the caller's depend on.
    pub components: Vec<String>,
    /// The stronger of the two ends' isolation.
    pub mechanism: Isolation,
    /// No key is left for its exchange space, so the monitor copies what it carries.
    pub relayed: bool,
    /// The caller may use it while the callee waits on the caller, so the monitor counts its calls.
    pub calls_back: bool,
    /// The size from which it lends a slice, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lend_bytes: Option<u64>,
    /// Where the caller and the callee see its exchange space.
    #[serde(skip)]
    pub(crate) exchange: [u64; 2],
}

impl Edge {
    pub(super) fn new(caller: usize, callee: usize, mechanism: Isolation) -> Self {
        let components = Vec::new();
        Self {
            caller,
            callee,
            components,
            mechanism,
            relayed: false,
            calls_back: false,
            lend_bytes: None,
            exchange: [0; 2],
        }
    }

    pub(crate) fn walled(&self) -> bool {
        self.mechanism != Isolation::None
    }
}

impl Plan {
    /// Finds the edges, and which compartments have TLS to keep across a call.
    pub(super) fn connect(&mut self) {
        let homes: BTreeMap<_, _> =
            self.placed().map(|(home, component)| (component.name.as_str(), home)).collect();
        let mut called = BTreeMap::<_, BTreeSet<&str>>::new();
        for (caller, component) in self.placed() {
            for name in &component.calls {
                if let Some(&callee) = homes.get(name.as_str()).filter(|&&callee| callee != caller)
                {
                    called.entry((caller, callee)).or_default().insert(name);
                }
            }
        }
        // A runtime is a link unit of its own, so even the scheduler beside it takes an edge.
        for (caller, _) in self.with_runtimes() {
            called.entry((caller, homes[SCHEDULER])).or_default().insert(SCHEDULER);
            self.ties
                .neighbours(caller)
                .into_iter()
                .for_each(|it| _ = called.entry((caller, it)).or_default());
        }
        let edges = called.into_iter().map(|((caller, callee), components)| {
            let [own, other] = [caller, callee].map(|index| self.compartments[index].wall_in_vm());
            let mechanism = if caller == callee { Isolation::None } else { own.max(other) };
            let components = components.into_iter().map(str::to_owned).collect();
            Edge { components, ..Edge::new(caller, callee, mechanism) }
        });
        self.edges = edges.collect();
        for index in 0..self.edges.len() {
            self.edges[index].calls_back = self.calls_back(&self.edges[index]);
        }

        // A switched gate restores its caller's TLS itself. Past any other, that falls to the callee.
        while let Some(edge) = self.edges.iter().find(|edge| {
            let holds = |index: usize| self.compartments[index].holds_tls;
            edge.mechanism != Isolation::MpkSwitchedStack
                && holds(edge.caller)
                && !holds(edge.callee)
        }) {
            self.compartments[edge.callee].holds_tls = true;
        }
    }

    /// Whether a switched callee can be entered by `edge` in the course of a call that it made, and
    /// has another caller, which it could then answer out of turn.
    fn calls_back(&self, edge: &Edge) -> bool {
        let [caller, callee] = [edge.caller, edge.callee].map(|index| &self.compartments[index]);
        let reached =
            callee.components.iter().flat_map(|member| self.profile.catalog.reachable_from(member));
        let mut reached =
            reached.filter(|name| caller.components.iter().any(|member| member == name));
        // A thread that waits for another VM serves its calls, which can lead anywhere.
        let serves_meanwhile = self.ties.channels.iter().any(|it| !it.is_caller)
            && self.edges.iter().any(|it| it.caller == edge.callee && it.callee != edge.callee);
        callee.isolation == Isolation::MpkSwitchedStack
            && edge.walled()
            && self
                .edges
                .iter()
                .any(|other| other.callee == edge.callee && other.caller != edge.caller)
            && (serves_meanwhile
                || reached.any(|name| {
                    self.component(name).calls.iter().any(|it| edge.components.contains(it))
                }))
    }
}
