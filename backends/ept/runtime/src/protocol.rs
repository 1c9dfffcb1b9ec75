//! What the messages on a channel mean.

use gates::wire::{Reply, Words};
use ring::WORDS;

const BYTES: u8 = 1;
const PACKET: u8 = 2;
const CALL: u8 = 3;
const REPLY: u8 = 4;
const BLOCKED: u8 = 5;

/// Each is about the call of one of the caller's threads. Its bytes and packets come before it.
#[derive(Clone, Copy)]
pub enum Body {
    /// The message's data belongs at this place in exchange space.
    Bytes {
        place: u64,
    },
    /// The message's data is this buffer of the packet pool.
    Packet {
        index: u64,
    },
    Call {
        gate: u32,
        words: Words,
    },
    Reply(Reply),
    /// The callee waits in `sched`, so the caller's other threads may run.
    Blocked,
    Unknown,
}

impl Body {
    /// The first word has the kind in its low byte, then the thread at bit 16 and the gate at bit 32.
    #[inline(always)]
    pub fn encode(self, thread: u16) -> [u64; WORDS] {
        let (kind, gate, [a, b, c, d, e]) = match self {
            Self::Bytes { place } => (BYTES, 0, [place, 0, 0, 0, 0]),
            Self::Packet { index } => (PACKET, 0, [index, 0, 0, 0, 0]),
            Self::Call { gate, words } => (CALL, gate, words),
            Self::Reply(Reply(low, high)) => (REPLY, 0, [low, high, 0, 0, 0]),
            Self::Blocked => (BLOCKED, 0, [0; 5]),
            Self::Unknown => (0, 0, [0; 5]),
        };
        [u64::from(kind) | u64::from(thread) << 16 | u64::from(gate) << 32, a, b, c, d, e]
    }

    #[inline(always)]
    pub fn decode([head, words @ ..]: [u64; WORDS]) -> (Self, u16) {
        let body = match head as u8 {
            BYTES => Self::Bytes { place: words[0] },
            PACKET => Self::Packet { index: words[0] },
            CALL => Self::Call { gate: (head >> 32) as u32, words },
            REPLY => Self::Reply(Reply(words[0], words[1])),
            BLOCKED => Self::Blocked,
            _ => Self::Unknown,
        };
        (body, (head >> 16) as u16)
    }
}
