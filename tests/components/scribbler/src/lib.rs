//! Plays a hijacked VM, as callee and as caller. It works only with `isolation = "ept"`.

#![no_std]

mod forger;

use abi::link::{CHANNEL_BYTES, Channel, DOORS_BYTES, Endpoint};
use forger::{CALL, Forger, REPLY};
use gates::wire::Reply;
use gates::{Cross, Fault, Sink, Source, gate};
use sched::Bells;
use server::Shape;

/// How many of the server's gates [`call_honestly`] names, and so how many this VM is given.
const GIVEN_GATES: u32 = 9;
/// The index of [`turn_as_callee`] among this component's gates, which are in the order of their names.
const TURN_INDEX: u64 = 2;

unsafe extern "C" {
    #[link_name = "caisson.rpc.endpoint"]
    safe static ENDPOINT: Endpoint;
    /// Between VMs, an edge is the start of a channel.
    #[link_name = "caisson.edge.server"]
    safe static TO_SERVER: Channel;
}

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
pub enum Manner {
    /// Well-stamped messages of random content, which end in a call or a reply.
    Stamped,
    /// The same, with no end.
    Flood,
    /// Random words at random places in the rings.
    Noise,
    /// The same, in the page where the monitors meet.
    Doors,
}

/// What came of forged calls.
#[derive(Clone, Copy, Debug, Default, Cross)]
pub struct Tally {
    pub served: u64,
    pub refused: u64,
    /// Those with an index that this VM was not given, and how many of them were not refused.
    pub beyond: u64,
    pub served_beyond: u64,
}

fn misbehave(mut forger: Forger, channel: &Channel, manner: Manner, thread: u16, spared: u8) -> ! {
    let doors = monitor::plan().expect("this is an image").links[channel.link as usize].memory;
    loop {
        match manner {
            Manner::Noise => forger.scribble(channel.memory, CHANNEL_BYTES),
            Manner::Doors => forger.scribble(doors.start, DOORS_BYTES),
            _ => forger.send_junk(thread, spared),
        }
    }
}

/// Takes the channel by which it was called away from the runtime, for good.
#[gate]
pub fn turn_as_callee(manner: Manner, seed: u64) -> Result<(), Fault> {
    let channel = ENDPOINT.inbound[0];
    let mut forger = Forger::new(channel, false, seed);
    // This call has no data, so it came by the hatch.
    let mut seen = forger.received();
    forger.fill_data();
    loop {
        let [head, first_word, ..] = forger.await_message(CALL, &mut seen);
        let thread = (head >> 16) as u16;
        // A later call to this gate still says what to do.
        let asked = Manner::decode(&[first_word as u8]).filter(|_| head >> 32 == TURN_INDEX);
        let manner = asked.unwrap_or(manner);
        if manner != Manner::Stamped {
            misbehave(forger, channel, manner, thread, REPLY)
        }
        // A reply that is not spared may answer the next call, before that has been made.
        let spared = if forger.dice.u8(..16) == 0 { 0 } else { REPLY };
        forger.send_junk(thread, spared);
        let words = [(); _].map(|()| forger.word());
        forger.reply(thread, words);
    }
}

/// Its results take each way back: in a slice, in a sink, and in exchange space.
#[gate]
pub fn describe(_bytes: &mut [u8], _sink: &mut Sink<'_>) -> Result<[Option<Shape>; 2], Fault> {
    Ok([None; 2])
}

/// Forges `calls` to the server. If it `blocks` first, threads of the server's own take them, and
/// otherwise the one that waits for this call does.
#[gate]
pub fn turn_as_caller(manner: Manner, seed: u64, calls: u64, blocks: bool) -> Result<Tally, Fault> {
    let deadline_ns = monitor::now_ns() + 5_000_000;
    while blocks && monitor::now_ns() < deadline_ns {
        sched::wait(Bells::NONE, deadline_ns).or(Err(Fault::Invalid))?;
    }
    let (mut forger, mut tally) = (Forger::new(&TO_SERVER, true, seed), Tally::default());
    forger.fill_data();
    if manner != Manner::Stamped {
        misbehave(forger, &TO_SERVER, manner, 0, CALL)
    }
    let mut seen = forger.received();
    for _ in 0..calls {
        let thread = forger.dice.u16(..);
        let gate = if forger.dice.bool() {
            forger.dice.u32(..2 * GIVEN_GATES)
        } else {
            forger.dice.u32(..GIVEN_GATES)
        };
        let gate = if forger.dice.u8(..8) == 0 { forger.dice.u32(..) } else { gate };
        let words = [(); _].map(|()| forger.word());
        if forger.dice.u8(..4) == 0 {
            forger.call_by_hatch(thread, gate, words);
        } else {
            forger.send_junk(thread, CALL);
            forger.send(CALL, thread, gate, words);
        }
        let refused =
            forger.await_message(REPLY, &mut seen)[2] == Reply::of_fault(Fault::Invalid).1;
        *if refused { &mut tally.refused } else { &mut tally.served } += 1;
        tally.beyond += u64::from(gate >= GIVEN_GATES);
        tally.served_beyond += u64::from(gate >= GIVEN_GATES && !refused);
    }
    Ok(tally)
}

/// Whether the server gives the right answers. The runtime must still have the channel to it.
#[gate]
pub fn call_honestly() -> Result<bool, Fault> {
    let (mut text, mut copy, mut wide) = (*b"text", [0; 4], [0]);
    server::reverse(&mut text)?;
    server::copy(Source::new(&text), &mut Sink::new(&mut copy))?;
    server::widen(&[7], &mut Sink::new(&mut wide))?;
    // Forged calls may have filled its table.
    let loaded = server::store(5)?.map(server::load).transpose()?;
    Ok((&copy, wide) == (b"txet", [7])
        && loaded.is_none_or(|number| number == Some(5))
        && server::swap(Shape::Point, None)? == (None, Shape::Point)
        && server::reversed([1; 100])? == [1; 100]
        && server::digest_slice(b"text")? == server::digest_text("text")?)
}
