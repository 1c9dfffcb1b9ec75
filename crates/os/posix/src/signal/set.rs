//! Signal numbers, sets of them, and the signals that wait to be delivered.

use alloc::collections::VecDeque;

use linux_raw_sys::general as linux;

use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::layouts::{Action, SignalInfo};

/// The most real-time signals that wait for one thread, or for one process.
pub const MAX_QUEUED: usize = 1024;

pub const DEFAULT_HANDLER: u64 = 0;
pub const IGNORING_HANDLER: u64 = 1;

/// A number from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

impl Signal {
    pub const ILLEGAL_INSTRUCTION: Self = Self(linux::SIGILL as u8);
    pub const BREAKPOINT: Self = Self(linux::SIGTRAP as u8);
    pub const ARITHMETIC: Self = Self(linux::SIGFPE as u8);
    pub const SEGMENTATION: Self = Self(linux::SIGSEGV as u8);
    pub const BROKEN_PIPE: Self = Self(linux::SIGPIPE as u8);
    pub const ALARM: Self = Self(linux::SIGALRM as u8);
    pub const TERMINATE: Self = Self(linux::SIGTERM as u8);

    pub fn new(number: i32) -> Result<Self> {
        require((1..=64).contains(&number), EINVAL)?;
        Ok(Self(number as u8))
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn index(self) -> usize {
        usize::from(self.0 - 1)
    }

    /// The set of this signal alone.
    pub fn bit(self) -> u64 {
        1 << self.index()
    }

    pub fn is_ignored_by(self, action: &Action) -> bool {
        action.handler == IGNORING_HANDLER
            || action.handler == DEFAULT_HANDLER && HARMLESS & self.bit() != 0
    }

    /// The description of this signal, with a `si_code` and the word that follows it.
    pub fn info(self, code: i32, detail: u64) -> SignalInfo {
        let mut info = SignalInfo { signal: self.0.into(), code, ..SignalInfo::default() };
        info.fields[0] = detail;
        info
    }
}

const fn set_of(numbers: &[u32]) -> u64 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

/// The signals that can be neither blocked nor caught.
pub const UNBLOCKABLE: u64 = set_of(&[linux::SIGKILL, linux::SIGSTOP]);

/// The signals that do nothing by default. Those that stop a process are among them, as they are for
/// Linux's first process: nothing could continue it.
const HARMLESS: u64 = set_of(&[linux::SIGCHLD, linux::SIGCONT, linux::SIGURG, linux::SIGWINCH])
    | set_of(&[linux::SIGSTOP, linux::SIGTSTP, linux::SIGTTIN, linux::SIGTTOU]);

/// Signals that have been sent and not yet taken.
#[derive(Default)]
pub struct Pending {
    set: u64,
    queue: VecDeque<(Signal, SignalInfo)>,
}

impl Pending {
    pub fn set(&self) -> u64 {
        self.set
    }

    /// Adds a signal. A standard one merges with its like; real-time ones queue.
    pub fn push(&mut self, signal: Signal, info: SignalInfo) -> Result<()> {
        if u32::from(signal.0) >= linux::SIGRTMIN {
            require(self.queue.len() < MAX_QUEUED, EAGAIN)?;
        } else if self.set & signal.bit() != 0 {
            return Ok(());
        }
        self.queue.try_reserve(1)?;
        self.queue.push_back((signal, info));
        self.set |= signal.bit();
        Ok(())
    }

    /// Takes the oldest instance of the lowest signal in `wanted`.
    pub fn take(&mut self, wanted: u64) -> Option<(Signal, SignalInfo)> {
        let signal = Signal::new((self.set & wanted).trailing_zeros() as i32 + 1).ok()?;
        let taken = self.queue.remove(self.queue.iter().position(|it| it.0 == signal)?);
        if !self.queue.iter().any(|it| it.0 == signal) {
            self.set &= !signal.bit();
        }
        taken
    }

    pub fn discard(&mut self, signal: Signal) {
        self.queue.retain(|it| it.0 != signal);
        self.set &= !signal.bit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(pending: &mut Pending, number: i32, detail: u64) -> Result<()> {
        let signal = Signal::new(number)?;
        pending.push(signal, signal.info(0, detail))
    }

    #[test]
    fn standard_signals_merge_and_real_time_ones_queue_in_order() {
        let mut pending = Pending::default();
        for (number, detail) in [(40, 1), (10, 2), (40, 3), (10, 4)] {
            push(&mut pending, number, detail).unwrap();
        }
        let taken = core::iter::from_fn(|| pending.take(u64::MAX));
        assert!(taken.map(|(it, info)| (it.0, info.fields[0])).eq([(10, 2), (40, 1), (40, 3)]));
        assert_eq!(pending.set(), 0);
    }

    #[test]
    fn a_full_queue_refuses_real_time_signals_only() {
        let mut pending = Pending::default();
        (0..MAX_QUEUED).for_each(|_| push(&mut pending, 64, 0).unwrap());
        assert_eq!(push(&mut pending, 64, 0), Err(EAGAIN));
        assert_eq!(push(&mut pending, 15, 0), Ok(()));
        assert_eq!(push(&mut pending, 65, 0), Err(EINVAL));
    }
}
