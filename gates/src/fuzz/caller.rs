//! The hostile caller, which writes registers and exchange space itself and calls the trampolines.

use alloc::vec;
use alloc::vec::Vec;

use abi::layout::EXCHANGE_SLOT_BYTES;

use super::orders::{Limit, Orders};
use super::values::Values;
use super::{Gate, Parameter, tell};
use crate::argument::Extent;
use crate::wire::{
    ARGUMENT_BYTES, Edge, Outbox, RESULT_BYTES, Trampoline, Words, in_registers, take_mut,
};
use crate::{Cross, Fault};

/// One in so many values, extents and places is corrupted.
const CORRUPTED: usize = 24;
const CALLS_BETWEEN_PAUSES: u64 = 32;

/// A gate, as the application's compartment calls it.
pub struct Target {
    pub gate: &'static Gate,
    pub trampoline: Trampoline,
    pub edge: &'static Edge,
}

/// Names the component's gates. If a hostile caller is wanted, plays it and ends the run.
///
/// # Safety
///
/// Each target must have the trampoline and the edge that the build made for this link unit.
pub unsafe fn before_rust_main(targets: &[Target]) {
    // SAFETY: as above. The timer lets other threads run.
    unsafe { play(targets, |_| {}) }
}

/// Like [`before_rust_main`], with a `pause` before each round of calls.
pub(super) unsafe fn play(targets: &[Target], mut pause: impl FnMut(&mut Values)) {
    let Some(orders) = Orders::read() else { return };
    let limits = Limit::read_all();
    let mut chosen = Vec::new();
    for target in targets {
        let Some(name) = target.gate.name_in(&orders.component) else { continue };
        tell(if target.gate.infallible { "infallible" } else { "gate" }, target.gate.path);
        let limit = limits.iter().find(|limit| limit.gate == name);
        if let Some(parameter) = limit.and_then(|limit| limit.parameter.as_ref()) {
            let known = target.gate.parameters.iter().any(|(name, _)| name == parameter);
            assert!(known, "the gate `{name}` has no parameter `{parameter}` to limit");
        }
        if limit.is_none_or(|limit| limit.parameter.is_some()) {
            assert!(target.edge.walled != 0, "no wall stands before `{name}`");
            chosen.push((target, limit));
        }
    }
    tell("start", &orders.component);
    if !orders.hostile_caller {
        return;
    }
    let mut values = Values::new(orders.seed);
    for number in 0..if chosen.is_empty() { 0 } else { orders.calls } {
        if number % CALLS_BETWEEN_PAUSES == 0 {
            pause(&mut values);
        }
        let (target, limit) = chosen[values.dice.below(chosen.len())];
        // SAFETY: this function's caller vouches for the target, and its edge is walled.
        unsafe { call(target, limit, &mut values) }.expect("exchange space has room for a call");
    }
    monitor::exit(0)
}

unsafe fn call(target: &Target, limit: Option<&Limit>, values: &mut Values) -> Result<(), Fault> {
    let gate = target.gate;
    // SAFETY: the build made this edge for this link unit.
    let outbox = &mut unsafe { Outbox::new(target.edge) };
    let mut arguments = vec![0; gate.argument_bytes()];
    let mut rest = &mut arguments[..];
    for &(name, parameter) in gate.parameters {
        let wire = take_mut(&mut rest, parameter.bytes());
        match limit.filter(|limit| limit.parameter.as_deref() == Some(name)) {
            Some(limit) => within(limit, wire, values),
            None => argument(parameter, wire, outbox, values)?,
        }
    }

    let mut result = vec![0; gate.result.bytes()];
    let mut registers = [0; ARGUMENT_BYTES];
    values.dice.noise(&mut registers);
    if in_registers(arguments.len(), result.len()) {
        registers[..arguments.len()].copy_from_slice(&arguments);
    } else {
        astray(share(&arguments, outbox)?, arguments.len(), values).encode(&mut registers[..8]);
    }
    let mut words: Words = zerocopy::transmute!(registers);
    let room = (result.len() > RESULT_BYTES).then(|| outbox.reserve(result.len())).transpose()?;
    if let Some(room) = room {
        words[4] = astray(room, result.len(), values);
    }

    tell("sent", gate.path);
    let [a, b, c, d, e] = words;
    // SAFETY: a walled trampoline takes any five words.
    let reply = unsafe { (target.trampoline)(a, b, c, d, e) }.bytes();
    // An entry answers with a fault only if it has not run the body.
    if reply[RESULT_BYTES] != 0 {
        tell("refused", gate.path);
        return Ok(());
    }
    let bytes = result.len();
    match room {
        Some(room) if room != words[4] => return Ok(()),
        // SAFETY: the place was reserved for as many bytes as `result` has.
        Some(room) => unsafe { outbox.read(room, result.as_mut_ptr(), bytes)? },
        None => result.copy_from_slice(&reply[..bytes]),
    }
    values.harvest(gate.result, &mut result);
    Ok(())
}

/// Writes a number that the component's manifest allows.
fn within(limit: &Limit, wire: &mut [u8], values: &mut Values) {
    let value = loop {
        let value = values.dice.word() % limit.below;
        if !limit.except.contains(&value) {
            break value;
        }
    };
    wire.iter_mut().zip(value.to_le_bytes()).for_each(|(to, from)| *to = from);
}

fn argument(
    parameter: Parameter,
    wire: &mut [u8],
    outbox: &mut Outbox,
    values: &mut Values,
) -> Result<(), Fault> {
    let (place, mut count, bytes) = match parameter {
        Parameter::Value(shape) => {
            values.make(shape, wire);
            if values.dice.one_in(CORRUPTED) {
                values.dice.flip_a_bit(wire);
            }
            return Ok(());
        }
        Parameter::Slice(1) if !values.dice.one_in(4) => {
            let mut path = [0; 32];
            let length = values.dice.path(&mut path);
            (share(&path[..length], outbox)?, length, length)
        }
        Parameter::Slice(element_bytes) | Parameter::MutableSlice(element_bytes) => {
            let count = values.dice.length().div_ceil(element_bytes.max(1));
            let mut elements = vec![0; count * element_bytes];
            values.fill(&mut elements);
            (share(&elements, outbox)?, count, elements.len())
        }
        Parameter::Sink(element_bytes) => {
            let count = values.dice.length().div_ceil(element_bytes.max(1));
            let filled = if values.dice.one_in(4) { values.dice.number(64) } else { 0 };
            let place = share(&filled.to_le_bytes(), outbox)?;
            // Reservations are adjacent, so this one extends the header's.
            outbox.reserve(count * element_bytes)?;
            (place, count, size_of_val(&filled) + count * element_bytes)
        }
    };
    if values.dice.one_in(CORRUPTED) {
        let slot_bytes = EXCHANGE_SLOT_BYTES as usize;
        count = [0, count + 1, slot_bytes + 1, 1 << 31, u32::MAX as usize][values.dice.below(5)];
    }
    Extent { place: astray(place, bytes, values), count: count as u32 }.encode(wire);
    Ok(())
}

fn share(bytes: &[u8], outbox: &mut Outbox) -> Result<u64, Fault> {
    // SAFETY: the edge is walled, so the bytes are copied at once.
    unsafe { outbox.share(bytes.as_ptr(), bytes.len()) }
}

/// Mostly `place`, and otherwise one from which `bytes` just fit in the slot, or do not.
fn astray(place: u64, bytes: usize, values: &mut Values) -> u64 {
    if !values.dice.one_in(CORRUPTED) {
        return place;
    }
    match values.dice.below(4) {
        0 => values.dice.near(EXCHANGE_SLOT_BYTES - bytes as u64),
        1 => values.dice.near(EXCHANGE_SLOT_BYTES),
        2 => (bytes as u64).max(1).wrapping_neg(),
        _ => values.dice.word(),
    }
}
