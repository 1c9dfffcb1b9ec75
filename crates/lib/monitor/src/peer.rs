//! Other VMs. A link is an index into the plan's links, and only a compartment with a channel on it
//! may name it.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Call, Error};

use crate::raw::{call, plan, public};

/// Whether the system has other VMs.
#[inline]
pub fn any() -> bool {
    plan().is_some_and(|plan| !plan.links.is_empty())
}

/// A number that both VMs know, and that changes when either reboots. Zero while the peer is down.
#[inline]
pub fn session(link: u64) -> u64 {
    public().sessions[link as usize].load(Relaxed)
}

/// The time by which calls are timed. It stands still while the host stops this VM.
#[inline]
pub fn watch_ns() -> u64 {
    public().watch_ns.load(Relaxed)
}

/// Rings `bells` in every other VM. Needs `schedule`.
pub fn announce(bells: u64) -> Result<(), Error> {
    call(Call::Announce, [bells]).map(drop)
}

/// Rings [`crate::bell::PEER`] at the other end of `link`.
pub fn notify(link: u64) {
    // It is refused only to a compartment that has no use for it.
    let _ = call(Call::Notify, [link]);
}

/// Idles the whole VM until a peer rings [`crate::bell::PEER`] anew, or until `deadline_ns`. It may
/// return early. Every bell is kept for `sched`.
pub fn wait(deadline_ns: u64) {
    let _ = call(Call::AwaitPeer, [deadline_ns]);
}

/// Takes the peer for dead until it reboots, and tells the host. It must have a `call-timeout`,
/// and have been up for that long.
pub fn give_up(link: u64) {
    let _ = call(Call::GiveUp, [link]);
}
