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
    pub const HANG_UP: Self = Self(linux::SIGHUP as u8);
    pub const KILL: Self = Self(linux::SIGKILL as u8);
    pub const CHILD: Self = Self(linux::SIGCHLD as u8);
    pub const CONTINUE: Self = Self(linux::SIGCONT as u8);
    pub const STOP: Self = Self(linux::SIGSTOP as u8);
    pub const CPU_LIMIT: Self = Self(linux::SIGXCPU as u8);
    pub const VIRTUAL_ALARM: Self = Self(linux::SIGVTALRM as u8);
    pub const PROFILING: Self = Self(linux::SIGPROF as u8);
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

    /// Zero is no signal.
    pub fn optional(number: i32) -> Result<Option<Self>> {
        (number != 0).then(|| Self::new(number)).transpose()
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

/// `si_pid` and `si_uid`, as one word.
pub fn sender(process: i32, user: u32) -> u64 {
    u64::from(process.cast_unsigned()) | u64::from(user) << 32
}

const fn set_of(numbers: &[u32]) -> u64 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << (*first - 1) | set_of(rest),
    }
}

/// The signals that can be neither blocked nor caught.
pub const UNBLOCKABLE: u64 = set_of(&[linux::SIGKILL, linux::SIGSTOP]);

/// The signals that do nothing by default, once `SIGCONT` has continued the process.
const HARMLESS: u64 = set_of(&[linux::SIGCHLD, linux::SIGCONT, linux::SIGURG, linux::SIGWINCH]);

/// The signals that stop a process by default.
pub const STOPPING: u64 = set_of(&[linux::SIGSTOP, linux::SIGTSTP, linux::SIGTTIN, linux::SIGTTOU]);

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

    pub fn discard(&mut self, set: u64) {
        self.queue.retain(|it| it.0.bit() & set == 0);
        self.set &= !set;
    }

    /// The signal that a POSIX timer has sent, if it still waits.
    pub fn of_timer(&mut self, id: i32) -> Option<&mut SignalInfo> {
        let mut infos = self.queue.iter_mut().map(|it| &mut it.1);
        infos.find(|info| info.code == linux::SI_TIMER && info.fields[0] as i32 == id)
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
