//! One end of a channel, in one session with the peer.

use core::cell::Cell;

use abi::layout::MAX_THREADS;
use abi::link::{CHANNEL_STATE_BYTES, Channel};
use gates::wire::Reply;
use monitor::peer;
use ring::{Consumer, Hatch, Message, Producer, Ring, Shared, Ticket, Turn};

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
    turn: Turn,
    /// At the caller's end, a call by the hatch has yet to be answered.
    hatch_taken: Cell<bool>,
    /// A call is part of the way through the ring, and its thread has that to itself.
    pub in_transit: Cell<bool>,
    /// At the callee's end, a call whose caller still keeps its CPU: one more than the thread that
    /// serves it, or zero, and the caller's thread.
    pub holding: Cell<(u16, u16)>,
    /// At the callee's end, a thread's is `Sent` while it serves a call.
    pub calls: [Pending; MAX_THREADS],
}

const _: () = assert!(size_of::<State>() <= CHANNEL_STATE_BYTES);

/// Two words, so that the shortest way of a call keeps it in registers.
#[derive(Clone, Copy)]
pub struct End {
    pub channel: &'static Channel,
    session: u64,
}

impl End {
    /// `None` while the peer is down.
    #[inline(always)]
    pub fn open(channel: &'static Channel) -> Option<Self> {
        let end = Self { channel, session: peer::session(channel.link) };
        if end.session == 0 {
            return None;
        }
        if end.state().session.get() != end.session {
            end.begin();
        }
        Some(end)
    }

    #[cold]
    fn begin(self) {
        let state = self.state();
        state.session.set(self.session);
        state.producer.begin(self.session);
        state.consumer.begin(self.session);
        state.turn.begin(self.session);
        state.hatch_taken.set(false);
        state.in_transit.set(false);
        state.holding.set((0, 0));
    }

    #[inline(always)]
    pub fn state(&self) -> &'static State {
        // SAFETY: the build gives the state its room, in this compartment's own memory, and nothing
        // preempts this code.
        unsafe { &*(self.channel.state as *const State) }
    }

    /// The running thread's call.
    #[inline(always)]
    pub fn pending(&self) -> &'static Pending {
        &self.state().calls[monitor::thread::current()]
    }

    #[inline(always)]
    fn shared(&self) -> &'static Shared {
        // SAFETY: the monitor has mapped every channel.
        unsafe { ring::shared(self.channel) }
    }

    #[inline(always)]
    pub fn hatch(&self) -> &'static Hatch {
        &self.shared().hatch
    }

    /// Only the caller's end has the caller's exchange space.
    #[inline(always)]
    fn is_caller(&self) -> bool {
        self.channel.edge.caller_exchange != 0
    }

    #[inline(always)]
    fn outgoing(&self) -> &'static Ring {
        if self.is_caller() { &self.shared().calls } else { &self.shared().replies }
    }

    #[inline(always)]
    fn incoming(&self) -> &'static Ring {
        if self.is_caller() { &self.shared().replies } else { &self.shared().calls }
    }

    /// False once the peer has gone. The state may then be another session's, and must be left alone.
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        peer::session(self.channel.link) == self.session
    }

    /// Has the next call start afresh, even if a hostile peer brings the same session back.
    #[cold]
    pub fn abandon(&self) {
        if self.state().session.get() == self.session {
            self.state().session.set(0);
        }
    }

    /// False if there is no room.
    #[inline(always)]
    pub fn push(&self, body: Body, thread: u16, data: &[u8]) -> bool {
        self.state().producer.push(self.outgoing(), body.encode(thread), data)
    }

    /// `None` if another call has the hatch. Otherwise this one has it until [`Self::free_hatch`].
    #[inline(always)]
    pub fn call_by_hatch(&self, body: Body, thread: u16) -> Option<Ticket> {
        let is_free = !self.state().hatch_taken.replace(true);
        is_free.then(|| self.state().turn.call(self.hatch(), body.encode(thread)))
    }

    #[inline(always)]
    pub fn free_hatch(&self) {
        if self.state().session.get() == self.session {
            self.state().hatch_taken.set(false);
        }
    }

    #[inline(always)]
    pub fn has_call_in_hatch(&self) -> bool {
        self.state().turn.has_call(self.hatch())
    }

    #[inline(always)]
    pub fn take_from_hatch(&self) -> Option<(Ticket, (Body, u16))> {
        self.state()
            .turn
            .take_call(self.hatch())
            .map(|(ticket, words)| (ticket, Body::decode(words)))
    }

    pub fn notify(&self) {
        peer::notify(self.channel.link);
    }

    /// Sees to it that the peer learns of what has been pushed.
    #[inline(always)]
    pub fn flush(&self) {
        if self.state().producer.needs_notice(self.outgoing()) {
            self.notify();
        }
    }

    #[inline(always)]
    pub fn has_message(&self) -> bool {
        self.state().consumer.has_message(self.incoming())
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Message> {
        self.state().consumer.peek(self.incoming())
    }

    #[inline(always)]
    pub fn take(&self, message: &Message, room: &mut [u8]) {
        if self.state().consumer.take(self.incoming(), message, room) {
            self.notify();
        }
    }

    #[inline(always)]
    pub fn watch(&self) {
        self.state().consumer.watch(self.incoming());
    }

    pub fn look_away(&self) {
        self.state().consumer.look_away(self.incoming());
    }
}
