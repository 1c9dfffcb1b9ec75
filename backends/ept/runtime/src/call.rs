//! The caller's side: sends a call, and files what comes back.

use abi::link::RemoteGate;
use gates::Fault;
use gates::wire::{Reply, Words};
use monitor::{peer, thread};
use ring::Message;

use crate::cargo;
use crate::end::{End, Pending, Stage};
use crate::protocol::Body;
use crate::wait::{Lost, Waiter};

/// Where every shim of this compartment leads.
#[unsafe(export_name = "caisson.rpc.call")]
extern "C" fn call(a: u64, b: u64, c: u64, d: u64, e: u64, gate: &'static RemoteGate) -> Reply {
    let end = End::open(gate.channel, true).or_else(|| {
        // A peer that has come back is noticed only when the monitor is asked to look.
        peer::wait(0);
        End::open(gate.channel, true)
    });
    let outcome = end.ok_or(Lost).and_then(|end| {
        let pending = &end.state.calls[thread::current()];
        let outcome = exchange(Waiter::new(end), pending, gate.index as u32, [a, b, c, d, e]);
        pending.stage.set(Stage::Idle);
        outcome
    });
    outcome.unwrap_or_else(|Lost| {
        cargo::discard(gate.channel);
        Reply::of_fault(Fault::Crashed)
    })
}

#[inline(always)]
fn exchange(mut waiter: Waiter, pending: &Pending, gate: u32, words: Words) -> Result<Reply, Lost> {
    let (end, own) = (waiter.end, thread::current() as u16);
    // Only a call that was served during another's wait for room, and then blocked, leaves it set.
    while end.state.in_transit.replace(true) {
        core::hint::cold_path();
        let _ = sched::yield_now();
        waiter.check()?;
    }
    if cargo::is_waiting(end.channel) {
        cargo::send(&waiter, own)?;
    }
    waiter.send(Body::Call { gate, words }, own, &[])?;
    end.state.in_transit.set(false);
    pending.stage.set(Stage::Sent);
    end.watch();
    end.flush();

    loop {
        // Another thread that waits on this channel may file this one's messages.
        let stage = pending.stage.get();
        waiter.until(|| end.has_message() || pending.stage.get() != stage)?;
        if let Some(message) = end.peek() {
            file(&end, &message);
        }
        match pending.stage.get() {
            Stage::Answered => return Ok(pending.reply.get()),
            stage => waiter.yields = stage == Stage::Blocked,
        }
        waiter.check_sender()?;
    }
}

/// Gives a message to the thread that it names, if that one is waiting for it, and else drops it.
#[inline(always)]
fn file(end: &End, message: &Message) {
    let (body, thread) = Body::decode(message.words);
    let waits = |pending: &&Pending| matches!(pending.stage.get(), Stage::Sent | Stage::Blocked);
    match (body, end.state.calls.get(usize::from(thread)).filter(waits)) {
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
