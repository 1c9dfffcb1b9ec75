//! The callee's side: takes a call off a channel, runs the gate that it names, and answers.

use abi::layout::EXCHANGE_SLOT_BYTES;
use abi::link::Channel;
use abi::plan::Edge;
use gates::Fault;
use gates::wire::{Reply, Words};
use monitor::thread;
use ring::Ticket;

use crate::end::{End, Stage};
use crate::protocol::Body;
use crate::wait::{Lost, Waiter};
use crate::{ENDPOINT, cargo};

type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64, &Edge) -> Reply;

/// The caller's thread, the gate's index and the words.
type Call = (u16, u32, Words);

/// The channel's end, if a call has begun to arrive on it that no thread has taken up.
#[inline(always)]
pub fn arrival(channel: &'static Channel) -> Option<End> {
    End::open(channel).filter(|end| {
        (end.has_call_in_hatch() || end.has_message()) && !end.state().in_transit.get()
    })
}

/// Serves the call that has begun to arrive, or else answers it with `refusal`.
#[inline(always)]
pub fn answer(end: End, refusal: Option<Fault>) {
    end.pending().stage.set(Stage::Sent);
    let outcome = match end.take_from_hatch() {
        Some((ticket, (Body::Call { gate, words }, caller))) => {
            serve(end, (caller, gate, words), Some(ticket), refusal)
        }
        _ => serve_from_ring(end, refusal),
    };
    end.pending().stage.set(Stage::Idle);
    if outcome.is_err() {
        cargo::discard(end.channel);
    }
}

#[inline(never)]
fn serve_from_ring(end: End, refusal: Option<Fault>) -> Result<(), Lost> {
    serve(end, receive(Waiter::new(end))?, None, refusal)
}

#[inline(always)]
fn serve(
    end: End,
    (caller, gate, words): Call,
    ticket: Option<Ticket>,
    refusal: Option<Fault>,
) -> Result<(), Lost> {
    let holding = (thread::current() as u16 + 1, caller);
    end.state().holding.set(holding);
    let reply = refusal.map_or_else(|| run(end.channel, gate, words), Reply::of_fault);
    if !end.is_live() {
        return Err(Lost);
    }
    let has_yielded = end.state().holding.get() != holding;
    if !has_yielded {
        end.state().holding.set((0, 0));
    }
    // A reply must not overtake what the ring holds about its call.
    match ticket.filter(|_| !has_yielded && !cargo::is_waiting(end.channel)) {
        Some(ticket) => end.hatch().answer(ticket, [reply.0, reply.1]),
        None => reply_by_ring(end, caller, reply, has_yielded)?,
    }
    // A caller that has yielded is not watching, whoever else at its end is.
    if has_yielded {
        end.notify()
    } else {
        end.flush()
    }
    Ok(())
}

#[inline(never)]
fn reply_by_ring(end: End, caller: u16, reply: Reply, has_yielded: bool) -> Result<(), Lost> {
    let mut waiter = Waiter::new(end);
    waiter.yields = has_yielded;
    if cargo::is_waiting(end.channel) {
        cargo::send(&waiter, caller)?;
    }
    waiter.send(Body::Reply(reply), caller, &[])
}

/// Copies a call into the running thread's slot.
#[inline(always)]
fn receive(waiter: Waiter) -> Result<Call, Lost> {
    let end = waiter.end;
    end.state().in_transit.set(true);
    loop {
        if let Some(message) = end.peek() {
            if let (Body::Call { gate, words }, caller) = Body::decode(message.words) {
                end.take(&message, &mut []);
                end.state().in_transit.set(false);
                return Ok((caller, gate, words));
            }
            // SAFETY: this thread is in no other call on this channel, so all of its slot is free.
            unsafe { cargo::take(&end, &message, thread::current(), EXCHANGE_SLOT_BYTES) };
        }
        end.watch();
        waiter.until(|| end.has_message())?;
        waiter.check_sender()?;
    }
}

#[inline(always)]
fn run(channel: &Channel, gate: u32, [a, b, c, d, e]: Words) -> Reply {
    let Some(&entry) = channel.gates.get(gate as usize) else {
        return Reply::of_fault(Fault::Invalid);
    };
    // SAFETY: the build lists only entries of gates, which check all that a walled edge brings.
    unsafe { core::mem::transmute::<u64, Entry>(entry)(a, b, c, d, e, &channel.edge) }
}

/// Tells callers of the calls that other threads are serving. As this one runs, those have blocked.
pub fn release_callers() {
    let may_block = ENDPOINT.inbound.iter().filter(|channel| channel.may_block != 0);
    for end in may_block.filter_map(|channel| End::open(channel)) {
        let (server, caller) = end.state().holding.get();
        if ![0, thread::current() + 1].contains(&server.into())
            && end.push(Body::Blocked, caller, &[])
        {
            end.state().holding.set((0, 0));
            end.notify();
        }
    }
}

/// For a thread that waits for a component of rank `ceiling`: serves one call to any below that.
/// Returns whether there was one.
pub fn tend(ceiling: u64) -> bool {
    release_callers();
    let servable = ENDPOINT.inbound.iter().filter(|channel| channel.rank < ceiling);
    // An honest ceiling rules out a channel whose slot this thread is using. A neighbour's may not.
    let is_free = |end: &End| end.pending().stage.get() == Stage::Idle;
    let arrived = servable.filter_map(|channel| arrival(channel)).find(is_free);
    arrived.map(|end| answer(end, None)).is_some()
}

/// The entry of a gate that takes a ceiling. Whatever its caller chooses, only a peer's call is run.
#[unsafe(export_name = "caisson.rpc.tend")]
extern "C" fn tend_for_neighbour(ceiling: u64) -> Reply {
    Reply(tend(ceiling).into(), 0)
}
