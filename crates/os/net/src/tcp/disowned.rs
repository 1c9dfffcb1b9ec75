//! Resets the peers of connections that an earlier stack lost in a crash.
//!
//! A peer that only waits would never find out, and a reset counts only with the exact sequence
//! number, which was lost too. So the peer is sent a segment with a random one. It must answer
//! with the right numbers (RFC 9293, section 3.10.7.4), and that answer is reset like any other
//! segment of no connection. The peer's own reset, to the next probe, shows that it has heard.

use alloc::vec::Vec;

use smoltcp::wire::TcpSeqNumber;

use super::sent::acknowledge;
use crate::clock::{MILLISECOND_NS, NEVER, SECOND_NS};
use crate::device::Device;
use crate::ip::Flow;
use crate::secret::{Keyed, KeyedMap};
use crate::stack::Stack;
use crate::types::NetError;

/// Twice the sockets that a stack can have.
const MAX_FLOWS: usize = 1 << 17;
const FLOWS_PER_TURN: usize = 256;
/// Linux answers one such segment in half a second (`tcp_invalid_ratelimit`).
const MIN_PROBE_INTERVAL_NS: u64 = 600 * MILLISECOND_NS;
/// The pause between rounds is this share of the time spent so far, and at least this long.
const PAUSE_DIVISOR: u64 = 4;
const MIN_PAUSE_NS: u64 = MILLISECOND_NS;
const GIVE_UP_NS: u64 = 30 * SECOND_NS;

#[derive(Default)]
struct Probe {
    due_ns: u64,
    was_answered: bool,
}

pub(crate) struct Disowned {
    flows: KeyedMap<Flow, Probe>,
    /// The flows that the present round has yet to visit.
    round: Vec<Flow>,
    next_round_ns: u64,
    /// When the latest flow was added.
    since_ns: u64,
}

impl Disowned {
    pub fn new(keyed: Keyed) -> Self {
        let flows = KeyedMap::with_hasher(keyed);
        Self { flows, round: Vec::new(), next_round_ns: NEVER, since_ns: 0 }
    }

    /// Whether some peer has not been sent its reset.
    pub fn has_unsent(&self) -> bool {
        self.flows.values().any(|probe| !probe.was_answered)
    }

    /// Notes a segment that belongs to no connection.
    pub(super) fn hear(&mut self, flow: Flow, is_reset: bool) {
        if is_reset {
            self.flows.remove(&flow);
        } else if let Some(probe) = self.flows.get_mut(&flow) {
            probe.was_answered = true;
        }
    }
}

impl<D: Device> Stack<D> {
    /// Returns whether the connection is indeed not one of this stack's.
    pub fn disown(&mut self, flow: Flow) -> Result<bool, NetError> {
        if self.knows(flow) {
            return Ok(false);
        }
        let disowned = &mut self.disowned;
        if disowned.flows.len() >= MAX_FLOWS || disowned.flows.try_reserve(1).is_err() {
            return Err(NetError::OutOfMemory);
        }
        disowned.flows.entry(flow).or_default();
        (disowned.since_ns, disowned.next_round_ns) = (self.link.now_ns, self.link.now_ns);
        self.link_is_dirty = true;
        Ok(true)
    }

    fn knows(&self, flow: Flow) -> bool {
        self.flows.contains_key(&flow) || self.time_wait.get(flow, self.link.now_ns).is_some()
    }

    /// Sends some of the probes that are due, and returns when to go on.
    pub fn probe_disowned(&mut self) -> u64 {
        let (now_ns, disowned) = (self.link.now_ns, &mut self.disowned);
        let age_ns = now_ns.saturating_sub(disowned.since_ns);
        if disowned.round.is_empty() {
            if now_ns < disowned.next_round_ns {
                return disowned.next_round_ns;
            }
            if disowned.flows.is_empty() || age_ns > GIVE_UP_NS {
                *disowned = Disowned::new(*disowned.flows.hasher());
                return NEVER;
            }
            disowned.next_round_ns = now_ns + (age_ns / PAUSE_DIVISOR).max(MIN_PAUSE_NS);
            if disowned.round.try_reserve(disowned.flows.len()).is_ok() {
                let due = disowned.flows.iter().filter(|(_, probe)| probe.due_ns <= now_ns);
                disowned.round.extend(due.map(|(flow, _)| flow));
            }
        }
        for _ in 0..FLOWS_PER_TURN {
            let Some(flow) = self.disowned.round.pop() else { return self.disowned.next_round_ns };
            self.probe(flow, now_ns + age_ns.max(MIN_PROBE_INTERVAL_NS));
        }
        now_ns
    }

    fn probe(&mut self, flow: Flow, again_ns: u64) {
        let (local, peer) = (flow.local.address(), flow.peer.address());
        // A new lease may be for another address. A peer on this machine was lost as well.
        let has_moved = self.link.addresses.is_some() && !self.link.is_local(local);
        if has_moved || local.is_loopback() || !self.link.is_remote_host(peer) || self.knows(flow) {
            self.disowned.flows.remove(&flow);
        } else if let Some(probe) = self.disowned.flows.get_mut(&flow)
            && self.link.prepare_for(peer)
        {
            probe.due_ns = again_ns;
            let random = self.numbers.draw();
            // A peer may ignore a number in its window, or an old acknowledgement, as smoltcp does.
            // Of two segments half the sequence space apart, it answers one.
            for offset in [0, i32::MIN] {
                let number = |bits: u64| TcpSeqNumber(bits as i32 ^ offset);
                let numbers = (number(random), number(random >> 32));
                acknowledge(&mut self.link, flow, numbers);
            }
        }
    }
}
