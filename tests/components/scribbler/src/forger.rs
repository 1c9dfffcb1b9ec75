//! Writes on a channel behind the back of this compartment's runtime.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use abi::layout::{EXCHANGE_SLOT_BYTES, MAX_THREADS};
use abi::link::Channel;
use fastrand::Rng;
use monitor::peer;
use ring::{Hatch, Ring, Shared, Ticket, WORDS};

/// The kinds of message, as `backends/ept/runtime/src/protocol.rs` has them.
const BYTES: u8 = 1;
pub const CALL: u8 = 3;
pub const REPLY: u8 = 4;

const NAP_NS: u64 = 1_000_000;
const MAX_JUNK: u64 = 4;

pub struct Forger {
    pub dice: Rng,
    link: u64,
    session: u64,
    outgoing: &'static Ring,
    incoming: &'static Ring,
    hatch: &'static Hatch,
    /// The latest call by the hatch that this has made or seen, and whether it is still open.
    ticket: Option<(Ticket, bool)>,
}

fn write(to: &[AtomicU64; WORDS], kind: u8, thread: u16, gate: u32, words: [u64; WORDS - 1]) {
    let head = u64::from(kind) | u64::from(thread) << 16 | u64::from(gate) << 32;
    to.iter().zip([head].iter().chain(&words)).for_each(|(to, &it)| to.store(it, SeqCst));
}

impl Forger {
    pub fn new(channel: &Channel, is_caller: bool, seed: u64) -> Self {
        // SAFETY: the monitor has mapped the channel.
        let Shared { calls, replies, hatch } = unsafe { ring::shared(channel) };
        let (outgoing, incoming) = if is_caller { (calls, replies) } else { (replies, calls) };
        // The other end then gives notice of every message.
        incoming.watched.0.store(0, SeqCst);
        let (link, dice) = (channel.link, Rng::with_seed(seed));
        Self { dice, link, session: peer::session(link), outgoing, incoming, hatch, ticket: None }
    }

    /// Lets the other VM look, and this one's monitor notice if it has gone.
    pub fn nap(&self) {
        peer::notify(self.link);
        peer::wait(monitor::now_ns() + NAP_NS);
    }

    /// Mostly a number that could be right, and else one that is just or far too large.
    pub fn half_word(&mut self) -> u32 {
        match self.dice.u8(..16) {
            0 => EXCHANGE_SLOT_BYTES as u32 + self.dice.u32(1..64),
            1 => self.dice.u32(1 << 31..),
            2..5 => self.dice.u32(..400),
            5..7 => self.dice.u32(..4),
            _ => 0,
        }
    }

    pub fn word(&mut self) -> u64 {
        match self.dice.u8(..32) {
            0 => u64::MAX - self.dice.u64(..64),
            _ => u64::from(self.half_word()) | u64::from(self.half_word()) << 32,
        }
    }

    /// Overwrites some of the `bytes` from `start`, at times with what could pass for a stamp.
    pub fn scribble(&mut self, start: u64, bytes: u64) {
        for _ in 0..256 {
            // Each ring's indices and messages are at its start, and the hatch follows the second.
            let (part, busy_bytes) = [(0, 4352), (1, 4352), (2, 64)][self.dice.usize(..3)];
            let part = start + part * size_of::<Ring>() as u64 % bytes;
            let near = (part + self.dice.u64(..busy_bytes)).min(start + bytes - 1);
            let address = if self.dice.bool() { near } else { start + self.dice.u64(..bytes) };
            let value = match self.dice.u8(..3) {
                0 => self.session.wrapping_add(self.dice.u64(..128)),
                1 => self.word(),
                _ => self.dice.u64(..),
            };
            // SAFETY: it is a word of the memory that the two VMs share.
            unsafe { AtomicU64::from_ptr((address & !7) as *mut u64) }.store(value, SeqCst);
        }
        self.nap();
    }

    /// How many messages have been put in a ring.
    fn count(&self, ring: &Ring) -> u64 {
        let numbers = ring.slots.iter().map(|it| it.stamp.load(SeqCst).wrapping_sub(self.session));
        numbers.filter(|&number| number < 1 << 32).max().map_or(0, |last| last + 1)
    }

    /// Waits for the other end's latest message to be of `kind` and to come after the first `seen`.
    /// Returns its words, and counts it as seen.
    pub fn await_message(&mut self, kind: u8, seen: &mut u64) -> [u64; WORDS] {
        loop {
            let (count, slots) = (self.count(self.incoming), &self.incoming.slots);
            let last = &slots[count.wrapping_sub(1) as usize % slots.len()];
            let words = last.words.each_ref().map(|word| word.load(SeqCst));
            // One time in four, it claims to have consumed what was never sent.
            let claimed = count + if self.dice.u8(..4) == 0 { self.word() } else { 0 } % (1 << 63);
            self.incoming.consumed.0.store(self.session.wrapping_add(claimed), SeqCst);
            if count > *seen && words[0] as u8 == kind {
                *seen = count;
                self.ticket = self.ticket.map(|(ticket, _)| (ticket, false));
                return words;
            }
            if let Some(words) = self.look_in_hatch(kind) {
                return words;
            }
            self.nap();
        }
    }

    /// The number of what was last put in the hatch in this session. A call's is even.
    fn hatch_number(&self) -> Option<u64> {
        Some(self.hatch.stamp.load(SeqCst).wrapping_sub(self.session)).filter(|&it| it < 1 << 32)
    }

    fn look_in_hatch(&mut self, kind: u8) -> Option<[u64; WORDS]> {
        if kind == REPLY {
            let (ticket, _) = self.ticket.filter(|&(_, is_open)| is_open)?;
            let [low, high] = self.hatch.answer_to(ticket)?;
            self.ticket = Some((ticket, false));
            return Some([REPLY.into(), low, high, 0, 0, 0]);
        }
        let stamp = self.session.wrapping_add(self.hatch_number().filter(|it| it % 2 == 0)?);
        self.ticket.is_none_or(|(last, _)| last.0 != stamp).then(|| {
            self.ticket = Some((Ticket(stamp), true));
            self.hatch.words.each_ref().map(|word| word.load(SeqCst))
        })
    }

    /// Sends a reply, at times by the hatch if the call came that way.
    pub fn reply(&mut self, thread: u16, words: [u64; WORDS - 1]) {
        match self.ticket.filter(|&(_, is_open)| is_open && self.dice.bool()) {
            Some((ticket, _)) => self.hatch.answer(ticket, [words[0], words[1]]),
            None => self.send(REPLY, thread, 0, words),
        }
    }

    /// Sends a call by the hatch.
    pub fn call_by_hatch(&mut self, thread: u16, gate: u32, words: [u64; WORDS - 1]) {
        let stamp = self.session.wrapping_add(self.hatch_number().map_or(0, |last| (last | 1) + 1));
        write(&self.hatch.words, CALL, thread, gate, words);
        self.hatch.stamp.store(stamp, SeqCst);
        self.ticket = Some((Ticket(stamp), true));
    }

    pub fn received(&self) -> u64 {
        self.count(self.incoming)
    }

    /// Sends a well-stamped message, with whatever data lies in the ring.
    pub fn send(&mut self, kind: u8, thread: u16, gate: u32, words: [u64; WORDS - 1]) {
        let (number, slots) = (self.count(self.outgoing), &self.outgoing.slots);
        let consumed = || self.outgoing.consumed.0.load(SeqCst).wrapping_sub(self.session);
        let freed = || Some(consumed()).filter(|&it| it <= number).unwrap_or(0);
        while number - freed() >= slots.len() as u64 {
            self.nap();
        }
        let slot = &slots[number as usize % slots.len()];
        write(&slot.words, kind, thread, gate, words);
        let data_bytes = if self.dice.u8(..8) == 0 { self.word() } else { self.dice.u64(..64) * 8 };
        slot.data_bytes.store(data_bytes, SeqCst);
        slot.stamp.store(self.session.wrapping_add(number), SeqCst);
    }

    /// Sends a few messages of any kind but `spared`, most of them about the call of `thread`.
    pub fn send_junk(&mut self, thread: u16, spared: u8) {
        for _ in 0..self.dice.u64(1..=MAX_JUNK) {
            let kinds = [BYTES, BYTES, self.dice.u8(..7), self.dice.u8(..)];
            let kind = self.dice.choice(kinds).filter(|&kind| kind != spared).unwrap_or(BYTES);
            let threads = [thread, thread, self.dice.u16(..MAX_THREADS as u16), self.dice.u16(..)];
            let thread = self.dice.choice(threads).unwrap_or(thread);
            let near_the_end = EXCHANGE_SLOT_BYTES - self.dice.u64(..512);
            let places = [self.dice.u64(..32) * 8, self.dice.u64(..256), near_the_end, self.word()];
            let mut words = [(); _].map(|()| self.word());
            words[0] = self.dice.choice(places).unwrap_or(0);
            let gate = self.half_word();
            self.send(kind, thread, gate, words);
        }
    }

    /// Fills the ring's data with words of which some make sense.
    pub fn fill_data(&mut self) {
        for offset in (0..4 * Ring::MAX_DATA_BYTES).step_by(8) {
            let word = if self.dice.u8(..4) == 0 { self.word() } else { 0 };
            self.outgoing.data.write(offset, &word.to_le_bytes());
        }
    }
}
