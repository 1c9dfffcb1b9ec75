//! One end of a channel, in one session with the peer.

use core::cell::Cell;

use abi::layout::MAX_THREADS;
use abi::link::{CHANNEL_STATE_BYTES, Channel};
use gates::wire::Reply;
use monitor::peer;
use ring::{Consumer, Message, Producer, Ring};

use crate::protocol::Body;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Stage {
    Idle = 0,
    Sent,
    Blocked,
    Answered,
}

/// One thread's call. It makes no second call on a channel while the first is under way.
pub struct Pending {
    pub stage: Cell<Stage>,
    pub reply: Cell<Reply>,
}

/// What the threads of one compartment share about one channel. It starts as all zeros.
pub struct State {
    session: Cell<u64>,
    producer: Producer,
    consumer: Consumer,
    /// A call is part of the way through the ring, and its thread has that to itself.
    pub in_transit: Cell<bool>,
    /// At the callee's end, a call whose caller still keeps its CPU: one more than the thread that
    /// serves it, or zero, and the caller's thread.
    pub holding: Cell<(u16, u16)>,
    /// At the callee's end, a thread's is `Sent` while it serves a call.
    pub calls: [Pending; MAX_THREADS],
}

const _: () = assert!(size_of::<State>() <= CHANNEL_STATE_BYTES);

#[derive(Clone, Copy)]
pub struct End {
    pub channel: &'static Channel,
    pub state: &'static State,
    outgoing: &'static Ring,
    incoming: &'static Ring,
    session: u64,
}

impl End {
    /// `None` while the peer is down.
    #[inline(always)]
    pub fn open(channel: &'static Channel, is_caller: bool) -> Option<Self> {
        // SAFETY: the monitor has mapped the rings. The build gives the state its room, in this
        // compartment's own memory, and nothing preempts this code.
        let ([calls, replies], state) =
            unsafe { (ring::rings(channel), &*(channel.state as *const State)) };
        let session = peer::session(channel.link);
        if session == 0 {
            return None;
        }
        if state.session.get() != session {
            core::hint::cold_path();
            state.session.set(session);
            state.producer.begin(session);
            state.consumer.begin(session);
            state.in_transit.set(false);
            state.holding.set((0, 0));
        }
        let (outgoing, incoming) = if is_caller { (calls, replies) } else { (replies, calls) };
        Some(Self { channel, state, outgoing, incoming, session })
    }

    /// False once the peer has gone. The state may then be another session's, and must be left alone.
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        peer::session(self.channel.link) == self.session
    }

    /// Has the next call start afresh, even if a hostile peer brings the same session back.
    #[cold]
    pub fn abandon(&self) {
        if self.state.session.get() == self.session {
            self.state.session.set(0);
        }
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn push(&self, body: Body, thread: u16, data: &[u8]) -> bool {
        self.state.producer.push(self.outgoing, body.encode(thread), data)
    }

    pub fn notify(&self) {
        peer::notify(self.channel.link);
    }

    /// Sees to it that the peer learns of what has been pushed.
    #[inline(always)]
    pub fn flush(&self) {
        if self.state.producer.needs_notice(self.outgoing) {
            self.notify();
        }
    }

    #[inline(always)]
    pub fn has_message(&self) -> bool {
        self.state.consumer.has_message(self.incoming)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Message> {
        self.state.consumer.peek(self.incoming)
    }

    #[inline(always)]
    pub fn take(&self, message: &Message, room: &mut [u8]) {
        if self.state.consumer.take(self.incoming, message, room) {
            self.notify();
        }
    }

    #[inline(always)]
    pub fn watch(&self) {
        self.state.consumer.watch(self.incoming);
    }

    pub fn look_away(&self) {
        self.state.consumer.look_away(self.incoming);
    }
}
