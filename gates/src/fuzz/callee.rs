//! The hostile callee, which lets the real entry run and then falsifies some of its answers.

use alloc::vec;
use core::cell::{OnceCell, RefCell};
use core::slice;

use super::orders::Orders;
use super::values::Values;
use super::{Gate, Parameter, tell};
use crate::argument::Extent;
use crate::wire::{ARGUMENT_BYTES, Inbox, RESULT_BYTES, Reply, Words, in_registers, take};

/// The most of a slice or a sink that is overwritten.
const MAX_SCRIBBLE_BYTES: usize = 4096;

struct Liar {
    orders: Orders,
    values: Values,
    /// It falsifies one answer in so many. Callers get further when that is rare.
    rarity: usize,
    /// So many first answers are true, which lets callers start.
    grace: usize,
}

struct State(OnceCell<Option<RefCell<Liar>>>);

// SAFETY: there is one CPU, and only entries use the state, which are never preempted.
unsafe impl Sync for State {}

static STATE: State = State(OnceCell::new());

/// Takes the entry's true `reply` to a call, and gives the one that the caller is to get.
pub fn answer(gate: &Gate, words: Words, inbox: &Inbox, reply: Reply) -> Reply {
    if !inbox.walled() {
        return reply;
    }
    let Some(liar) = STATE.0.get_or_init(|| Liar::new().map(RefCell::new)) else { return reply };
    let liar = &mut *liar.borrow_mut();
    if liar.orders.calls == 0 || gate.name_in(&liar.orders.component).is_none() {
        return reply;
    }
    liar.falsify(gate, words, inbox, reply).unwrap_or(reply)
}

/// Hears from a stub whether the answer passed its checks.
#[inline]
pub fn judged(path: &str, passed: bool) {
    if !passed {
        tell("refused", path);
    }
}

/// # Safety
///
/// The inbox must be walled, and nothing else may use those bytes while the slice lives.
unsafe fn exchanged<'a>(inbox: &Inbox, place: u64, bytes: usize) -> Option<&'a mut [u8]> {
    // SAFETY: `locate` proves that they lie in this thread's slot.
    Some(unsafe { slice::from_raw_parts_mut(inbox.locate(place, bytes).ok()?, bytes) })
}

impl Liar {
    fn new() -> Option<Self> {
        let orders = Orders::read().filter(|orders| !orders.hostile_caller)?;
        let mut values = Values::new(orders.seed);
        let rarity = [2, 3, 6, 16][values.dice.below(4)];
        let grace = [0, 8, 8, 8][values.dice.below(4)];
        Some(Self { orders, values, rarity, grace })
    }

    fn falsify(&mut self, gate: &Gate, words: Words, inbox: &Inbox, reply: Reply) -> Option<Reply> {
        let (mut reply, bytes) = (reply.bytes(), gate.result.bytes());
        let (registers, fault) = reply.split_at_mut(RESULT_BYTES);
        if fault[0] != 0 {
            return None;
        }
        let result = match registers.get_mut(..bytes) {
            Some(result) => result,
            // SAFETY: the body has returned, and its caller is still waiting.
            None => unsafe { exchanged(inbox, words[4], bytes)? },
        };
        let values = &mut self.values;
        values.harvest(gate.result, result);
        self.grace = self.grace.saturating_sub(1);
        if self.grace > 0 || !values.dice.one_in(self.rarity) {
            return None;
        }

        // An answer that is refused halts the image if the gate is infallible, as its contract says.
        let malformed = !gate.infallible && values.dice.one_in(4);
        let scribbled = values.dice.one_in(2) && scribble(gate, words, inbox, malformed, values)?;
        match values.dice.below(3) {
            _ if scribbled && values.dice.one_in(2) => {}
            0 if malformed => fault[0] = (values.dice.number(8) as u8).max(1),
            1 if malformed => values.dice.noise(result),
            _ if malformed => values.dice.flip_a_bit(result),
            0 => values.make(gate.result, result),
            _ => values.alter(gate.result, result),
        }
        self.orders.calls -= 1;
        tell("sent", gate.path);
        Some(Reply::from_bytes(reply))
    }
}

/// Falsifies what the call's sinks and mutable slices bring back, and says whether it has any.
fn scribble(
    gate: &Gate,
    words: Words,
    inbox: &Inbox,
    malformed: bool,
    values: &mut Values,
) -> Option<bool> {
    let (registers, bytes): ([u8; ARGUMENT_BYTES], _) =
        (zerocopy::transmute!(words), gate.argument_bytes());
    let mut arguments = vec![0; bytes];
    arguments.copy_from_slice(if in_registers(bytes, gate.result.bytes()) {
        &registers[..bytes]
    } else {
        // SAFETY: the body has returned, and the bytes are copied at once.
        unsafe { exchanged(inbox, words[0], bytes)? }
    });
    let (mut rest, mut any) = (&arguments[..], false);
    for &(_, parameter) in gate.parameters {
        let wire = take(&mut rest, parameter.bytes());
        let (header_bytes, element_bytes) = match parameter {
            Parameter::Sink(element_bytes) => (size_of::<u64>(), element_bytes),
            Parameter::MutableSlice(element_bytes) => (0, element_bytes),
            Parameter::Value(_) | Parameter::Slice(_) => continue,
        };
        let Extent { place, count } = Extent::read(wire).ok()?;
        let bytes = (count as usize * element_bytes).min(MAX_SCRIBBLE_BYTES);
        // SAFETY: the body has returned, and an honest caller's extents overlap nothing else.
        let room = unsafe { exchanged(inbox, place, header_bytes + bytes)? };
        let (header, elements) = room.split_at_mut(header_bytes);
        let appended = match values.dice.below(3) {
            0 if malformed => u64::from(count) + 1,
            _ if malformed => values.dice.number(64),
            0 => count.into(),
            _ => values.dice.number(32).min(count.into()),
        };
        if values.dice.one_in(2) {
            header.copy_from_slice(&appended.to_le_bytes()[..header_bytes]);
        }
        if values.dice.one_in(2) {
            values.fill(elements);
        } else {
            let first_bytes = bytes.min(2 * element_bytes);
            values.dice.flip_a_bit(&mut elements[..first_bytes]);
        }
        any = true;
    }
    Some(any)
}
