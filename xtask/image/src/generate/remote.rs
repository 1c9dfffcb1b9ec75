//! What binds a VM to the others: shims, each compartment's endpoint, and the tables of channels.

use std::collections::BTreeMap;

use abi::layout::MAX_THREADS;
use abi::link::{self, CHANNEL_STATE_BYTES, Leaving, Ledger};
use abi::plan::EdgeUsage;
use backend::symbol;
use backend_ept::{ENDPOINT, RemoteCall, tending_gate};

use super::rows::{Words, Writer, hex, label, row, span, word};
use crate::plan::{Channel, Plan};

/// What all the images of a system have to agree on.
#[derive(Default)]
pub struct Agreement {
    /// For each calling compartment and called component, the gates that the caller's code names, as
    /// `COMPONENT.GATE`. A call gives its gate's place in the list.
    pub gates: BTreeMap<(String, String), Vec<String>>,
    pub fingerprint: u64,
}

impl Agreement {
    pub(super) fn gates(&self, channel: &Channel) -> &[String] {
        let key = (channel.caller.clone(), channel.component.clone());
        self.gates.get(&key).map_or(&[], Vec::as_slice)
    }
}

/// The gates in other VMs that this one calls. If counted, their tags follow `last_tag`.
pub fn calls<'a>(
    plan: &'a Plan,
    agreement: &'a Agreement,
    last_tag: Option<u32>,
) -> Vec<RemoteCall<'a>> {
    let outward = plan.ties.channels.iter().enumerate().filter(|(_, it)| it.is_caller);
    let gates = outward.flat_map(|(channel, it)| {
        agreement.gates(it).iter().enumerate().map(move |(index, gate)| (channel, it, index, gate))
    });
    let call =
        |((channel, it, index, gate), number): ((usize, &'a Channel, usize, &'a String), u32)| {
            let counter = last_tag.map(|last| symbol::counter(last + number));
            RemoteCall { caller: &it.caller, gate, channel, index, counter }
        };
    gates.zip(1..).map(call).collect()
}

fn own(channel: usize, what: &str) -> String {
    format!("{}.{what}", backend_ept::channel(channel))
}

/// The [`EdgeUsage`] of this end of a channel.
pub fn usage(channel: usize) -> String {
    own(channel, "used")
}

/// The list of packets that have left a compartment for another VM, if any can.
pub fn leaving(plan: &Plan, home: usize) -> Option<String> {
    let passes = plan.ties.of(home).any(|(_, it)| it.carries_packets);
    passes.then(|| symbol::within(&plan.compartments[home].name, "leaving"))
}

/// The symbols and sizes of what a compartment's runtime keeps in its gate state.
pub fn state(plan: &Plan, home: usize) -> impl Iterator<Item = (String, usize)> {
    let channels = plan.ties.of(home).flat_map(|(index, _)| {
        [
            (own(index, "state"), CHANNEL_STATE_BYTES),
            (own(index, "ledgers"), MAX_THREADS * size_of::<Ledger>()),
            (usage(index), size_of::<EdgeUsage>()),
        ]
    });
    channels.chain(leaving(plan, home).map(|it| (it, size_of::<Leaving>().next_multiple_of(8))))
}

/// Writes the channels and the endpoints, and returns the table of links.
pub fn tables(plan: &Plan, agreement: &Agreement, writer: &mut Writer) -> Words {
    for (index, channel) in plan.ties.channels.iter().enumerate() {
        write_channel(plan, agreement, writer, index, channel);
    }
    for (home, compartment) in plan.with_runtimes() {
        let inward = plan.ties.of(home).filter(|(_, it)| !it.is_caller);
        let inward = inward.map(|(index, _)| backend_ept::channel(index));
        let neighbours = plan.ties.neighbours(home).into_iter().map(|other| {
            symbol::trampoline(&compartment.name, &tending_gate(&plan.compartments[other].name))
        });
        let endpoint = row!(link::Endpoint {
            inbound: writer.addresses(&format!("inbound{home}"), inward),
            neighbours: writer.addresses(&format!("neighbours{home}"), neighbours),
        });
        writer.tables += &(label(&symbol::bound(&compartment.name, ENDPOINT)) + &endpoint);
    }
    let links = plan.ties.links.iter().map(|it| {
        row!(link::Link {
            name: writer.string(&it.name),
            vm: word(it.vm),
            memory: span(&it.memory),
            needed: hex(it.needed),
            timeout_ns: word(it.timeout_ms * 1_000_000),
        })
    });
    let links = links.collect();
    writer.table("links", links)
}

fn write_channel(
    plan: &Plan,
    agreement: &Agreement,
    writer: &mut Writer,
    index: usize,
    it: &Channel,
) {
    let served = if it.is_caller { &[] } else { agreement.gates(it) };
    let entries = served.iter().map(|gate| match plan.logs_events() {
        true => symbol::logged_entry(&it.caller, gate),
        false => symbol::entry(gate),
    });
    let gates = writer.addresses(&format!("gates{index}"), entries);
    let (mut ends, mut areas) = ([it.home, it.stranger], [it.exchange, 0]);
    if it.is_caller {
        let edge = symbol::EDGE.to_owned() + &plan.component(&it.component).crate_name();
        writer.tables += &label(&symbol::bound(&it.caller, &edge));
    } else {
        ends.reverse();
        areas.reverse();
    }
    let edge = super::rows::words!(abi::plan::Edge {
        index: hex(abi::plan::NONE),
        caller: word(ends[0]),
        callee: word(ends[1]),
        walled: hex(true),
        caller_exchange: hex(areas[0]),
        callee_exchange: hex(areas[1]),
        exchange_used: word(usage(index)),
        calls_back: hex(false),
        lend_bytes: hex(abi::plan::NONE),
        ledgers: word(own(index, "ledgers")),
    });
    writer.tables += &label(&backend_ept::channel(index));
    writer.tables += &row!(link::Channel {
        edge: edge,
        link: word(it.link),
        memory: hex(it.memory),
        rank: word(it.rank),
        may_block: hex(it.may_block),
        packets: leaving(plan, it.home).filter(|_| it.carries_packets).map_or(word(0), word),
        state: word(own(index, "state")),
        gates: gates,
    });
}
