//! The other VMs of the system: which are up, the bells that they ring, and sleeping until they do.
//!
//! A peer can write anything in either door. The most that it gains is to seem to crash or reboot.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use abi::boot::report as key;
use abi::call::{Error, bell};
use abi::layout::MAX_VMS;
use abi::link::Link;
use abi::plan::Compartment;
use ring::Door;
use zerocopy::IntoBytes;

use crate::platform::{Machine, Platform};
use crate::{clock, compartment, events, plan, report, watchdog};

/// This VM's. Zero until the links are mapped.
static LIFE: AtomicU64 = AtomicU64::new(0);

/// Bells from peers that `sched` has not collected. They are kept apart so as not to be passed on.
static ARRIVED: AtomicU64 = AtomicU64::new(0);

/// The bells that a peer cannot ring. The last would make the answer to a wait look like an error.
const NOT_A_PEERS: u64 = bell::TERMINATE | bell::RESTARTED | 1 << 63;

struct Peer {
    /// Zero while it is down.
    life: AtomicU64,
    /// A life that has been given up on.
    shunned: AtomicU64,
    lives: AtomicU64,
    /// When its present life was first seen.
    seen_ns: AtomicU64,
}

static PEERS: [Peer; MAX_VMS] = [const {
    let [life, shunned, lives, seen_ns] = [const { AtomicU64::new(0) }; 4];
    Peer { life, shunned, lives, seen_ns }
}; MAX_VMS];

#[derive(Clone, Copy)]
struct Tie {
    index: usize,
    link: &'static Link,
    own: &'static Door,
    theirs: &'static Door,
}

fn tie(index: usize) -> Tie {
    let link = &plan().links[index];
    // SAFETY: the platform maps every link before the monitor starts.
    let [own, theirs] = unsafe { ring::doors(plan().vm, link) };
    Tie { index, link, own, theirs }
}

fn ties() -> impl Iterator<Item = Tie> {
    (0..plan().links.len()).map(tie)
}

pub fn any() -> bool {
    !plan().links.is_empty()
}

/// Compartments may read the doors, under the public key, so writing them needs all keys.
impl Tie {
    fn ring(&self, bells: u64) {
        if self.theirs.ring(bells) {
            self.theirs.idle.store(0, Relaxed);
            Machine::kick(self.index);
        }
    }

    /// Says that this VM has come or gone, whatever state the peer's door is in.
    fn declare(&self, life: u64) {
        self.own.fingerprint.store(plan().fingerprint, Relaxed);
        self.own.boot_time_ns.store(Machine::public().boot_time_ns.load(Relaxed), Relaxed);
        self.own.life.store(life, Release);
        let _ = self.theirs.ring(bell::PEER);
        Machine::kick(self.index);
    }

    fn seen_life(&self) -> u64 {
        let life = self.theirs.life.load(Acquire);
        if life == PEERS[self.index].shunned.load(Relaxed) { 0 } else { life }
    }

    fn has_news(&self) -> bool {
        self.own.has_rung(u64::MAX)
            || self.own.life.load(Relaxed) != LIFE.load(Relaxed)
            || self.seen_life() != PEERS[self.index].life.load(Relaxed)
    }

    /// Takes the peer's bells, and notices if it has come or gone.
    fn collect(&self) -> u64 {
        let from_application = if self.link.vm == 0 { bell::TERMINATE } else { 0 };
        let bells = self.own.take() & (from_application | !NOT_A_PEERS);
        if self.own.life.load(Relaxed) != LIFE.load(Relaxed) {
            self.declare(LIFE.load(Relaxed));
        }
        let (life, peer, public) = (self.seen_life(), &PEERS[self.index], Machine::public());
        match peer.life.swap(life, Relaxed) {
            same if same == life => return bells,
            0 => {}
            _ if self.link.vm == 0 => report::exit(compartment(0), 0, false),
            _ => _ = public.restarts_anywhere.fetch_add(1, Relaxed),
        }
        let earlier_lives = peer.lives.fetch_add((life != 0).into(), Relaxed);
        let session = if life == 0 { 0 } else { life.wrapping_add(LIFE.load(Relaxed)).max(1) };
        public.sessions[self.index].store(session, Relaxed);
        if life != 0 {
            peer.seen_ns.store(clock::now_ns(), Relaxed);
            self.own.earlier_lives.store(earlier_lives, Relaxed);
            self.own.greeted.store(life, Release);
            self.ring(bell::PEER);
        }
        // It rings as the peer goes, and again when it may be called.
        bells | bell::PEER | if earlier_lives == 0 { 0 } else { bell::RESTARTED }
    }

    fn is_met(&self) -> bool {
        PEERS[self.index].life.load(Relaxed) != 0
            && self.theirs.greeted.load(Acquire) == LIFE.load(Relaxed)
    }
}

/// Makes this VM known, and waits for the peers that it needs.
pub fn meet() {
    if !any() {
        return;
    }
    let mut life = 0u64;
    Machine::entropy(life.as_mut_bytes());
    LIFE.store(life.max(1), Relaxed);
    let needed = || ties().filter(|tie| tie.link.needed != 0);
    while {
        collect();
        !needed().all(|tie| tie.is_met())
    } {
        sleep(bell::PEER, None);
    }
    if let Some(tie) =
        needed().find(|tie| tie.theirs.fingerprint.load(Relaxed) != plan().fingerprint)
    {
        let name = tie.link.name.as_str();
        report::refuse(format_args!(
            "the image of `{name}` is not from the same build as this one"
        ));
    }
    if let Some(first) = ties().find(|tie| tie.link.vm == 0) {
        clock::count_from(first.theirs.boot_time_ns.load(Relaxed));
        PEERS.iter().for_each(|peer| peer.seen_ns.store(clock::now_ns(), Relaxed));
        let earlier_lives = first.theirs.earlier_lives.load(Relaxed);
        Machine::public().restarts.iter().for_each(|count| count.store(earlier_lives, Relaxed));
        Machine::public().restarts_anywhere.fetch_add(earlier_lives, Relaxed);
    }
}

/// Tells the peers that this VM is halting.
pub fn take_leave() {
    if LIFE.swap(0, Relaxed) != 0 {
        Machine::with_all_keys(|| ties().for_each(|tie| tie.declare(0)));
    }
}

/// Returns the bells that have arrived since it was last called.
fn collect() -> u64 {
    let news = ties().filter(Tie::has_news);
    let bells = news.fold(0, |bells, tie| bells | Machine::with_all_keys(|| tie.collect()));
    ARRIVED.fetch_or(bells, Relaxed);
    bells
}

/// Takes every bell that the peers have rung.
pub fn take_bells() -> u64 {
    collect();
    ARRIVED.swap(0, Relaxed)
}

pub fn announce(bells: u64) {
    if bells != 0 {
        Machine::with_all_keys(|| ties().for_each(|tie| tie.ring(bells)));
    }
}

/// Sleeps until a peer rings one of `bells`, a device has news, or the time is up.
fn sleep(bells: u64, timeout_ns: Option<u64>) {
    if Machine::with_all_keys(|| ties().all(|tie| tie.own.doze(bells))) {
        Machine::wait(timeout_ns);
    }
    Machine::with_all_keys(|| ties().for_each(|tie| tie.own.rise()));
}

/// Idles a VM that has nothing to run until one of `awaited` rings, as [`Platform::wait`] does.
pub fn idle(awaited: u64, timeout_ns: Option<u64>) {
    let awaited = awaited | bell::PEER;
    collect();
    if ARRIVED.load(Relaxed) & awaited != 0 {
        return;
    }
    let show =
        |idle| Machine::with_all_keys(|| ties().for_each(|it| it.own.idle.store(idle, Relaxed)));
    show(1);
    // A peer that is at work is likely to ring soon, and waking up costs more than a short spin.
    let began_ns = clock::now_ns();
    let spin_ns = plan().spin_ns.min(timeout_ns.unwrap_or(u64::MAX));
    let at_work = |tie: Tie| tie.theirs.idle.load(Relaxed) == 0;
    while !ties().any(|tie| tie.own.has_rung(awaited))
        && ties().any(at_work)
        && clock::now_ns() - began_ns < spin_ns
    {
        core::hint::spin_loop();
    }
    sleep(awaited, timeout_ns.map(|ns| ns.saturating_sub(clock::now_ns() - began_ns)));
    show(0);
}

/// The link that a compartment has named, if it has a channel on it.
fn own_tie(caller: &Compartment, link: u64) -> Result<Tie, Error> {
    let allowed = link < MAX_VMS as u64 && caller.links >> link & 1 != 0;
    allowed.then(|| tie(link as usize)).ok_or(Error::Denied)
}

pub fn notify(caller: &Compartment, link: u64) -> Result<(), Error> {
    own_tie(caller, link).map(|tie| Machine::with_all_keys(|| tie.ring(bell::PEER)))
}

/// Idles in the middle of a call, until a peer has something new to say or until `deadline_ns`.
pub fn await_news(caller: &Compartment, deadline_ns: u64) -> Result<(), Error> {
    if caller.links == 0 {
        return Err(Error::Denied);
    }
    let before_ns = clock::now_ns();
    let timeout_ns = events::timeout_ns(before_ns, deadline_ns);
    if collect() & bell::PEER == 0 && timeout_ns != 0 {
        sleep(bell::PEER, (timeout_ns != u64::MAX).then_some(timeout_ns));
        watchdog::advance((clock::now_ns() - before_ns).min(timeout_ns));
        collect();
    }
    Ok(())
}

/// Takes a peer that the platform has seen go for dead, until its door shows another life.
#[cfg(feature = "xen")]
pub fn lost(link: usize) {
    let shown = tie(link).theirs.life.load(Relaxed);
    if shown != 0 {
        PEERS[link].shunned.store(shown, Relaxed);
    }
}

/// A compartment has waited for longer than the peer's `call-timeout`.
pub fn give_up(caller: &Compartment, link: u64) -> Result<(), Error> {
    let tie = own_tie(caller, link)?;
    let peer = &PEERS[tie.index];
    // The host would not believe it of a younger life, which would then stay shunned for good.
    let age_ns = clock::now_ns().saturating_sub(peer.seen_ns.load(Relaxed));
    if !(1..=age_ns).contains(&tie.link.timeout_ns) {
        return Err(Error::Denied);
    }
    let late = peer.life.load(Relaxed);
    collect();
    if late != 0 && peer.life.load(Relaxed) == late {
        report::record(key::OVERRUN, tie.link.vm);
        peer.shunned.store(late, Relaxed);
        collect();
    }
    Ok(())
}
