//! Event channels (`event_channel.h`), in the two-level form that `struct shared_info` holds.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use abi::layout::PAGE_BYTES;
use spin::Once;

use super::clock::{SystemTime, WallClock};
use super::hypercall::{self, Domain, Family, Parameter, SELF};
use super::physical::{self, Space};
use super::rings::Duplex;
use crate::platform::x86::interrupts::vector;
use crate::platform::x86::memory::window;
use crate::report::refuse;

const EVTCHNOP_BIND_INTERDOMAIN: u64 = 0;
const EVTCHNOP_BIND_VIRQ: u64 = 1;
const EVTCHNOP_CLOSE: u64 = 3;
const EVTCHNOP_SEND: u64 = 4;
const EVTCHNOP_ALLOC_UNBOUND: u64 = 6;
const SCHEDOP_POLL: u64 = 3;
const VIRQ_TIMER: u32 = 0;
/// `HVM_PARAM_CALLBACK_TYPE_VECTOR`, in its place.
const CALLBACK_BY_VECTOR: u64 = 2 << 56;

/// The start of `struct shared_info`, with the first CPU's `struct vcpu_info` spelled out.
#[repr(C)]
pub struct SharedInfo {
    upcall_pending: AtomicU8,
    /// A bit for each word of `pending` that has gained one.
    selector: AtomicU64,
    _architecture: [AtomicU64; 2],
    pub time: SystemTime,
    _other_cpus: [[AtomicU64; 8]; 31],
    pending: [AtomicU64; 64],
    _mask: [AtomicU64; 64],
    pub wall_clock: WallClock,
}

const _: () = assert!(offset_of!(SharedInfo, time) == 32);
const _: () = assert!(offset_of!(SharedInfo, wall_clock) == 3072);

static SHARED_INFO: Once<&SharedInfo> = Once::new();

/// What a port is for. One that is for none of these leads to another VM.
#[derive(Clone, Copy)]
pub enum Source {
    Timer,
    Console,
    Store,
    Net,
}

const SOURCES: [Source; 4] = [Source::Timer, Source::Console, Source::Store, Source::Net];

static PORTS: [AtomicU32; SOURCES.len()] = [const { AtomicU32::new(0) }; SOURCES.len()];

pub fn init() {
    let address = physical::reserve(1);
    // The second call also tells Xen that the page is to have its 64-bit layout.
    let callback = CALLBACK_BY_VECTOR | u64::from(vector::EVENT_CHANNELS);
    if let Err(failure) = physical::place(Space::SharedInfo, 0, address)
        .and_then(|()| hypercall::set_parameter(Parameter::CallbackInterrupt, callback))
    {
        refuse(format_args!("Xen gives this domain no event channels (error {failure})"));
    }
    // SAFETY: the mapping is permanent, and every field is atomic.
    SHARED_INFO.call_once(|| unsafe { &*window::shared(address..address + PAGE_BYTES).cast() });
}

#[inline]
pub fn shared_info() -> Option<&'static SharedInfo> {
    SHARED_INFO.get().copied()
}

/// Clears each pending event, and passes on its source.
pub fn take_pending(mut handle: impl FnMut(Option<Source>)) {
    let Some(shared) = shared_info() else { return };
    shared.upcall_pending.store(0, SeqCst);
    for word in set_bits(shared.selector.swap(0, SeqCst)) {
        for bit in set_bits(shared.pending[word as usize].swap(0, SeqCst)) {
            let port = word * u64::BITS + bit;
            handle(SOURCES.into_iter().find(|&it| PORTS[it as usize].load(Relaxed) == port));
        }
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}

/// This domain's end of an event channel.
#[derive(Clone, Copy)]
pub struct Port(pub u32);

impl Port {
    pub fn of_timer() -> Option<Self> {
        // `struct evtchn_bind_virq`: the interrupt, the CPU, and the port.
        operate(EVTCHNOP_BIND_VIRQ, [VIRQ_TIMER, 0, 0]).map(|[.., port]| Self(port))
    }

    /// A new port to which only `remote` can connect.
    pub fn offer(remote: Domain) -> Option<Self> {
        // `struct evtchn_alloc_unbound`: the two domains, and the port.
        let domains = u32::from(SELF) | u32::from(remote) << 16;
        operate(EVTCHNOP_ALLOC_UNBOUND, [domains, 0]).map(|[_, port]| Self(port))
    }

    pub fn connect(remote: Domain, remote_port: u32) -> Option<Self> {
        // `struct evtchn_bind_interdomain`: the domain, its port, and this one's.
        operate(EVTCHNOP_BIND_INTERDOMAIN, [remote.into(), remote_port, 0])
            .map(|[.., port]| Self(port))
    }

    pub fn serve(self, source: Source) {
        PORTS[source as usize].store(self.0, Relaxed);
    }

    /// Does nothing if the other end has gone.
    #[inline]
    pub fn notify(self) {
        operate(EVTCHNOP_SEND, [self.0]);
    }

    pub fn close(self) {
        operate(EVTCHNOP_CLOSE, [self.0]);
    }

    /// Sleeps, with interrupts off, until `done` or until Xen's clock passes a deadline. It takes
    /// this port's events, and leaves all others pending.
    pub fn sleep_until(self, deadline_ns: Option<u64>, mut done: impl FnMut() -> bool) -> bool {
        let word = shared_info().and_then(|it| it.pending.get((self.0 / u64::BITS) as usize));
        loop {
            if let Some(word) = word {
                word.fetch_and(!(1 << (self.0 % u64::BITS)), SeqCst);
            }
            if done() {
                return true;
            } else if deadline_ns
                .is_some_and(|it| word.is_none() || super::clock::system_ns() >= it)
            {
                return false;
            } else if word.is_none() {
                hypercall::yield_cpu();
                continue;
            }
            // `struct sched_poll`: the ports, their number, and a deadline or zero.
            let mut poll = [&raw const self.0 as u64, 1, deadline_ns.unwrap_or(0)];
            // SAFETY: Xen only reads these. A failure makes this a busy wait.
            let _ = unsafe { hypercall::operate(Family::Scheduler, SCHEDOP_POLL, &mut poll) };
        }
    }

    /// Puts all of `bytes` in the `ring` that this port serves. The last event is left to the caller.
    pub fn send_all(self, ring: &mut Duplex, mut bytes: &[u8]) {
        loop {
            bytes = &bytes[ring.send(bytes)..];
            if bytes.is_empty() {
                return;
            }
            self.notify();
            self.sleep_until(None, || ring.room() != 0);
        }
    }
}

#[inline]
fn operate<const WORDS: usize>(operation: u64, mut words: [u32; WORDS]) -> Option<[u32; WORDS]> {
    // SAFETY: each caller gives its operation's whole structure, and none names other memory.
    unsafe { hypercall::operate(Family::EventChannel, operation, &mut words) }.ok()?;
    Some(words)
}
