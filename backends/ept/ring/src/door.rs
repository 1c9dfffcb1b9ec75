//! Where a VM's monitor says who it is and whether it sleeps, and where a peer rings its bells.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU64, fence};

#[derive(Default)]
#[repr(C, align(128))]
pub struct Door {
    /// Those that the peer has rung, and that the owner has not taken.
    bells: AtomicU64,
    /// While the owner sleeps, the bells that it wants to be woken for.
    wake_on: AtomicU64,
    /// Not zero while the owner has nothing to run. It is only a hint of when to stop spinning.
    pub idle: AtomicU64,
    /// Drawn at random when the owner boots, and zero before that and once it has halted.
    pub life: AtomicU64,
    /// These two are written before `life`.
    pub fingerprint: AtomicU64,
    pub boot_time_ns: AtomicU64,
    /// The peer's life as the owner last saw it, written after how many it had seen before that one.
    pub greeted: AtomicU64,
    pub earlier_lives: AtomicU64,
}

impl Door {
    /// For the peer. Returns whether it has to wake the owner.
    #[inline]
    #[must_use]
    pub fn ring(&self, bells: u64) -> bool {
        self.bells.fetch_or(bells, Release);
        // Pairs with the fence in `doze`.
        fence(SeqCst);
        self.wake_on.load(Relaxed) & bells != 0 && self.wake_on.swap(0, Relaxed) != 0
    }

    /// Whether any of `bells` is waiting to be taken.
    #[inline]
    pub fn has_rung(&self, bells: u64) -> bool {
        self.bells.load(Relaxed) & bells != 0
    }

    #[inline]
    pub fn take(&self) -> u64 {
        if self.has_rung(u64::MAX) { self.bells.swap(0, Acquire) } else { 0 }
    }

    /// Asks to be woken for `bells`. Returns whether the owner may sleep, as none has rung yet.
    #[must_use]
    pub fn doze(&self, bells: u64) -> bool {
        self.wake_on.swap(bells, Relaxed);
        fence(SeqCst);
        !self.has_rung(bells)
    }

    pub fn rise(&self) {
        self.wake_on.swap(0, Relaxed);
    }
}
