//! The one stack of an image, and the thread that runs it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gates::Sink;
use monitor::Setting;
use sched::Bells;
use smoltcp::wire::EthernetAddress;
use spin::Mutex;
use zerocopy::IntoBytes;

use crate::driver::Driver;
use crate::secret::Seed;
use crate::settings::Addressing;
use crate::stack::Stack;
use crate::types::NetError;

/// Longer than any valid address, so that a value which is cut to fit is refused.
const SETTING_BYTES: usize = 64;
/// The memory to plan for where there is no monitor to ask, as in a host test.
const ASSUMED_MEMORY_BYTES: u64 = 256 << 20;
/// How soon to try again to start, unless a gate has done so first.
const START_RETRY_NS: u64 = crate::clock::SECOND_NS;

static STACK: Mutex<Option<Stack<Driver>>> = Mutex::new(None);

/// How often the system had been restored when the stack last looked.
static RESTORES: AtomicU64 = AtomicU64::new(0);

/// Runs a gate's body, and wakes the service thread if that leaves it work.
#[inline]
pub(crate) fn with_stack<T>(
    body: impl FnOnce(&mut Stack<Driver>) -> Result<T, NetError>,
) -> Result<T, NetError> {
    let mut slot = STACK.lock();
    let stack = started(&mut slot)?;
    stack.set_time(monitor::now_ns());
    let result = body(stack);
    if stack.take_turn_request() {
        // The work is done and its result stands. With no scheduler, nothing could be woken anyway.
        let _ = sched::ring(Bells::NET_WORK);
    }
    result
}

/// The service thread: a turn of the stack, then a wait for a frame, a gate or a timer.
pub fn serve() -> ! {
    let mut look_at_device = true;
    loop {
        let turn = started(&mut STACK.lock()).map(|stack| {
            if look_at_device {
                stack.link.device.wake();
            }
            stack.poll(monitor::now_ns())
        });
        let turn = match turn {
            Ok(turn) => turn,
            // `netdev` or `random` has failed, which is no reason for this side to.
            Err(NetError::Fault(_) | NetError::NetworkUnreachable) => {
                let _ = sched::wait(Bells::NET_WORK, monitor::now_ns() + START_RETRY_NS);
                continue;
            }
            Err(error) => panic!("cannot start the network: {error}"),
        };
        let news = if turn.news { Bells::NET_READY } else { Bells::NONE };
        let rung =
            sched::ring_and_wait(news, Bells::NET_DEVICE | Bells::NET_WORK, turn.deadline_ns);
        // Only a turn that a gate alone asked for leaves the device be.
        look_at_device = rung != Ok(Bells::NET_WORK);
    }
}

#[inline]
fn started(slot: &mut Option<Stack<Driver>>) -> Result<&mut Stack<Driver>, NetError> {
    match slot {
        Some(stack) => {
            if RESTORES.load(Relaxed) != monitor::checkpoint::restores() {
                resume(stack)?;
            }
            Ok(stack)
        }
        None => Ok(slot.insert(start()?)),
    }
}

#[cold]
fn resume(stack: &mut Stack<Driver>) -> Result<(), NetError> {
    let seed = seed()?;
    stack.set_time(monitor::now_ns());
    let has_device = netdev::ethernet_address()?.is_some();
    stack.link.device.negotiate();
    stack.move_to_new_link(if has_device { addressing() } else { Addressing::None }, seed);
    stack.link.device.wake();
    RESTORES.store(monitor::checkpoint::restores(), Relaxed);
    Ok(())
}

fn seed() -> Result<Seed, NetError> {
    let mut seed = Seed::default();
    let mut sink = Sink::new(seed.as_mut_bytes());
    if random::fill(&mut sink).is_err() || sink.room() > 0 {
        // Guessable sequence numbers would let anyone write into a connection.
        monitor::log(format_args!("the network is down: there is no entropy"));
        return Err(NetError::NetworkUnreachable);
    }
    Ok(seed)
}

#[cold]
fn start() -> Result<Stack<Driver>, NetError> {
    let seed = seed()?;
    RESTORES.store(monitor::checkpoint::restores(), Relaxed);
    let hardware =
        netdev::ethernet_address()?.map(EthernetAddress).filter(EthernetAddress::is_unicast);
    let addressing = if hardware.is_some() { addressing() } else { Addressing::None };
    let machine_bytes = monitor::memory().map_or(ASSUMED_MEMORY_BYTES, |memory| memory.total_bytes);
    let memory_bytes = match heap::usage().limit_bytes {
        0 => machine_bytes,
        limit_bytes => limit_bytes.min(machine_bytes),
    };
    let mut driver = Driver::new(addressing != Addressing::None);
    driver.negotiate();
    let mut stack =
        Stack::new(driver, hardware.unwrap_or_default(), addressing, seed, memory_bytes as usize)?;
    if monitor::restarts() > 0 {
        stack.expect_restoration(monitor::now_ns());
    }
    Ok(stack)
}

fn addressing() -> Addressing {
    let [address, gateway, dns] = &mut [[0; SETTING_BYTES]; 3];
    let parsed = Addressing::parse(
        setting(Setting::Address, address),
        setting(Setting::Gateway, gateway),
        setting(Setting::Dns, dns),
    );
    parsed.unwrap_or_else(|error| {
        monitor::log(format_args!("only loopback is up: {error}"));
        Addressing::None
    })
}

fn setting(setting: Setting, room: &mut [u8; SETTING_BYTES]) -> Option<&str> {
    let bytes = monitor::setting(setting, 0, room).ok()?;
    Some(room.get(..bytes).and_then(|value| str::from_utf8(value).ok()).unwrap_or_default())
}
