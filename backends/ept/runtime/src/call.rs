//! The caller's side: sends a call, and files what comes back.

use abi::link::RemoteGate;
use gates::Fault;
use gates::wire::Reply;
use monitor::{peer, thread};
use ring::{Message, Ticket};

use crate::cargo;
use crate::end::{End, Pending, Stage};
use crate::protocol::Body;
use crate::wait::{Lost, Waiter, look_for};

/// Where every shim of this compartment leads.
#[unsafe(export_name = "caisson.rpc.call")]
extern "C" fn call(a: u64, b: u64, c: u64, d: u64, e: u64, gate: &'static RemoteGate) -> Reply {
    let is_clear = |end: &End| !end.state().in_transit.get() && !cargo::is_waiting(end.channel);
    let body = Body::Call { gate: gate.index as u32, words: [a, b, c, d, e] };
    if let Some(end) = End::open(gate.channel).filter(is_clear)
        && let Some(ticket) = end.call_by_hatch(body, thread::current() as u16)
    {
        announce(end);
        look_for(|| (end.hatch().answer_to(ticket).is_some() || end.has_message()).then_some(()));
        let Some([low, high]) = end.hatch().answer_to(ticket) else {
            return await_reply(Waiter::new(end), Some(ticket));
        };
        finish(end, Some(ticket));
        return Reply(low, high);
    }
    call_by_ring(a, b, c, d, e, gate)
}

#[inline(never)]
fn call_by_ring(a: u64, b: u64, c: u64, d: u64, e: u64, gate: &'static RemoteGate) -> Reply {
    let end = End::open(gate.channel).or_else(|| {
        // A peer that has come back is noticed only when the monitor is asked to look.
        peer::wait(0);
        End::open(gate.channel)
    });
    let body = Body::Call { gate: gate.index as u32, words: [a, b, c, d, e] };
    match end.map(Waiter::new).filter(|waiter| send(waiter, body).is_ok()) {
        Some(waiter) => await_reply(waiter, None),
        None => {
            cargo::discard(gate.channel);
            Reply::of_fault(Fault::Crashed)
        }
    }
}

#[inline(always)]
fn send(waiter: &Waiter, body: Body) -> Result<(), Lost> {
    let (end, own) = (waiter.end, thread::current() as u16);
    // Only a call that was served during another's wait for room, and then blocked, leaves it set.
    while end.state().in_transit.replace(true) {
        core::hint::cold_path();
        let _ = sched::yield_now();
        waiter.check()?;
    }
    if cargo::is_waiting(end.channel) {
        cargo::send(waiter, own)?;
    }
    waiter.send(body, own, &[])?;
    end.state().in_transit.set(false);
    announce(end);
    Ok(())
}

#[inline(always)]
fn announce(end: End) {
    end.pending().stage.set(Stage::Sent);
    end.watch();
    end.flush();
}

#[inline(always)]
fn finish(end: End, ticket: Option<Ticket>) {
    end.pending().stage.set(Stage::Idle);
    if ticket.is_some() {
        end.free_hatch();
    }
}

/// The reply to the running thread's call, which went by the hatch if it has a `ticket`.
#[inline(never)]
fn await_reply(mut waiter: Waiter, ticket: Option<Ticket>) -> Reply {
    let (end, pending) = (waiter.end, waiter.end.pending());
    let in_hatch = || ticket.and_then(|ticket| end.hatch().answer_to(ticket));
    let mut wait = || loop {
        // Another thread that waits on this channel may file this one's messages.
        let stage = pending.stage.get();
        waiter
            .until(|| in_hatch().is_some() || end.has_message() || pending.stage.get() != stage)?;
        if let Some([low, high]) = in_hatch() {
            return Ok(Reply(low, high));
        }
        if let Some(message) = end.peek() {
            file(&end, &message);
        }
        match pending.stage.get() {
            Stage::Answered => return Ok(pending.reply.get()),
            stage => waiter.yields = stage == Stage::Blocked,
        }
        waiter.check_sender()?;
    };
    let reply = wait().unwrap_or_else(|Lost| Reply::of_fault(Fault::Crashed));
    finish(end, ticket);
    reply
}

/// Gives a message to the thread that it names, if that one is waiting for it, and else drops it.
#[inline(always)]
fn file(end: &End, message: &Message) {
    let (body, thread) = Body::decode(message.words);
    let waits = |pending: &&Pending| matches!(pending.stage.get(), Stage::Sent | Stage::Blocked);
    match (body, end.state().calls.get(usize::from(thread)).filter(waits)) {
        (Body::Reply(reply), Some(pending)) => {
            pending.reply.set(reply);
            pending.stage.set(Stage::Answered);
        }
        // The caller may hold what other threads need, and expects a yield only from such a callee.
        (Body::Blocked, Some(pending)) if end.channel.may_block != 0 => {
            pending.stage.set(Stage::Blocked);
        }
        (Body::Bytes { .. } | Body::Packet { .. }, Some(_)) => {
            // SAFETY: the thread is inside a call on this edge, for which it has reserved that much.
            return unsafe {
                let reserved_bytes = end.channel.edge.exchange_used.add(thread.into()).read();
                cargo::take(end, message, thread.into(), reserved_bytes.into())
            };
        }
        _ => {}
    }
    end.take(message, &mut []);
}
