//! Transcripts of scheduling. A switch is recorded and returns at once, and the test then plays
//! the thread that was switched to.

extern crate std;

use std::cell::{Cell, RefCell};
use std::vec::Vec;

use monitor::thread::MAX_THREADS;

use super::*;
use Event::{Announce, Idle, Switch};

#[derive(Debug, PartialEq)]
enum Event {
    Switch(usize),
    Idle(u64),
    Announce(Bells),
}

#[derive(Default)]
struct Recorder {
    now_ns: Cell<u64>,
    slice_over: Cell<bool>,
    pending: Cell<Bells>,
    /// What rings as soon as the machine idles.
    coming: Cell<Bells>,
    missing_thread: Cell<Option<usize>>,
    has_peers: Cell<bool>,
    /// What the last idling was to be ended by.
    awaited: Cell<Bells>,
    events: RefCell<Vec<Event>>,
}

impl Machine for Recorder {
    fn now_ns(&self) -> u64 {
        self.now_ns.get()
    }

    fn should_yield(&self) -> bool {
        self.slice_over.get() || !self.pending.get().is_empty()
    }

    fn has_peers(&self) -> bool {
        self.has_peers.get()
    }

    fn announce(&self, bells: Bells) {
        self.events.borrow_mut().push(Announce(bells));
    }

    fn wait(&self, awaited: Bells, deadline_ns: u64) -> Result<u64, monitor::Error> {
        self.awaited.set(awaited);
        self.slice_over.set(false);
        if deadline_ns == 0 {
            return Ok(self.pending.take().bits());
        }
        self.events.borrow_mut().push(Idle(deadline_ns));
        match self.coming.take() {
            Bells::NONE if deadline_ns == FOREVER => Err(monitor::Error::Denied),
            Bells::NONE => {
                self.now_ns.set(deadline_ns);
                Ok(0)
            }
            bells => Ok(bells.bits()),
        }
    }

    fn switch(&self, next: usize) -> Result<(), monitor::Error> {
        if self.missing_thread.get() == Some(next) {
            return Err(monitor::Error::Invalid);
        }
        self.events.borrow_mut().push(Switch(next));
        Ok(())
    }
}

/// Threads `1..=count`, with the first running.
fn boot(count: usize) -> Dispatcher<Recorder> {
    let dispatcher = Dispatcher::new(Recorder::default());
    (1..=count).for_each(|thread| dispatcher.admit(thread).unwrap());
    dispatcher.hand_over(BOOT_THREAD).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(1)]);
    dispatcher
}

#[test]
fn a_full_table_of_threads_takes_turns() {
    let last = MAX_THREADS - 1;
    let dispatcher = boot(last);
    for thread in (1..=last).chain(1..=last) {
        dispatcher.yield_now(thread).unwrap();
        assert_eq!(dispatcher.machine.events.take(), [Switch(thread % last + 1)]);
    }
}

#[test]
fn a_lone_thread_idles_and_wakes_without_a_switch() {
    let dispatcher = boot(1);
    assert_eq!(dispatcher.wait(1, Bells::NET_DEVICE, 50), Ok(Bells::NONE));
    dispatcher.machine.coming.set(Bells::NET_DEVICE | Bells::TERMINATE);
    assert_eq!(dispatcher.wait(1, Bells::NET_DEVICE, FOREVER), Ok(Bells::NET_DEVICE));
    assert_eq!(dispatcher.wait(1, Bells::TERMINATE, FOREVER), Ok(Bells::TERMINATE));
    assert_eq!(dispatcher.machine.events.take(), [Idle(50), Idle(FOREVER)]);
}

#[test]
fn each_thread_hears_a_ring_once() {
    let dispatcher = boot(2);
    let both = Bells::NET_READY | Bells::NET_WORK;
    dispatcher.scheduler().ring(Bells::NET_READY);
    dispatcher.scheduler().ring(Bells::NET_READY);
    assert_eq!(dispatcher.wait(1, both, FOREVER), Ok(Bells::NET_READY));
    assert_eq!(dispatcher.machine.events.take(), []);
    dispatcher.wait(1, both, FOREVER).unwrap();
    assert_eq!(dispatcher.wait(2, both, FOREVER), Ok(Bells::NET_READY));
    assert_eq!(dispatcher.machine.events.take(), [Switch(2)]);
}

#[test]
fn a_ring_readies_only_its_listeners_and_ends_their_deadlines() {
    let dispatcher = boot(3);
    dispatcher.wait(1, Bells::NET_WORK, FOREVER).unwrap();
    dispatcher.wait(2, Bells::NET_READY, 70).unwrap();
    dispatcher.scheduler().ring(Bells::NET_READY);
    assert_eq!(dispatcher.scheduler().next_deadline_ns(), FOREVER);
    dispatcher.yield_now(3).unwrap();
    dispatcher.wait(2, Bells::NONE, FOREVER).unwrap();
    // Thread 2 no longer listens, so thread 3 has no one to yield to.
    dispatcher.scheduler().ring(Bells::NET_READY);
    dispatcher.yield_now(3).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(2), Switch(3), Switch(2), Switch(3)]);
}

#[test]
fn a_wake_ends_the_present_wait_or_the_next() {
    let dispatcher = boot(2);
    dispatcher.scheduler().wake(1).unwrap();
    dispatcher.wait(1, Bells::NONE, FOREVER).unwrap();
    assert_eq!(dispatcher.machine.events.take(), []);
    dispatcher.wait(1, Bells::NONE, FOREVER).unwrap();
    dispatcher.scheduler().wake(1).unwrap();
    dispatcher.yield_now(2).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(2), Switch(1)]);
}

#[test]
fn a_busy_thread_starves_neither_a_sleeper_nor_a_listener() {
    let dispatcher = boot(3);
    dispatcher.wait(1, Bells::NONE, 100).unwrap();
    dispatcher.wait(2, Bells::NET_DEVICE, FOREVER).unwrap();
    dispatcher.machine.now_ns.set(99);
    dispatcher.yield_now(3).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(2), Switch(3)]);
    dispatcher.machine.now_ns.set(100);
    dispatcher.yield_now(3).unwrap();
    dispatcher.wait(1, Bells::NONE, FOREVER).unwrap();
    dispatcher.machine.pending.set(Bells::NET_DEVICE);
    dispatcher.yield_now(3).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(1), Switch(3), Switch(2)]);
}

#[test]
fn a_thread_that_never_blocks_keeps_the_cpu_only_for_its_slice() {
    let dispatcher = boot(2);
    dispatcher.wait(1, Bells::NONE, 0).unwrap();
    assert_eq!(dispatcher.machine.events.take(), []);
    dispatcher.machine.slice_over.set(true);
    dispatcher.wait(1, Bells::NONE, 0).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(2)]);
}

#[test]
fn a_reused_id_inherits_no_ring_or_wake() {
    let dispatcher = boot(1);
    dispatcher.scheduler().ring(Bells::TERMINATE);
    dispatcher.scheduler().wake(1).unwrap();
    dispatcher.scheduler().exit(1).unwrap();
    dispatcher.admit(1).unwrap();
    dispatcher.hand_over(BOOT_THREAD).unwrap();
    assert_eq!(dispatcher.wait(1, Bells::TERMINATE, 5), Ok(Bells::NONE));
    assert_eq!(dispatcher.machine.events.take(), [Switch(1), Idle(5)]);
}

#[test]
fn bad_ids_are_errors() {
    let dispatcher = boot(2);
    for thread in [BOOT_THREAD, 1, 2] {
        assert_eq!(dispatcher.admit(thread), Err(Error::AlreadyAdmitted));
    }
    assert_eq!(dispatcher.admit(MAX_THREADS), Err(Error::NoSuchThread));
    for thread in [BOOT_THREAD, 3, MAX_THREADS, usize::MAX] {
        assert_eq!(dispatcher.scheduler().wake(thread), Err(Error::NoSuchThread));
        assert_eq!(dispatcher.scheduler().exit(thread), Err(Error::NoSuchThread));
        assert_eq!(dispatcher.wait(thread, Bells::NONE, 0), Err(Error::NoSuchThread));
    }
    assert_eq!(dispatcher.admit(3), Ok(()));
    assert_eq!(dispatcher.scheduler().wake(3), Ok(()));
}

#[test]
fn a_thread_that_the_monitor_refuses_is_dropped() {
    let dispatcher = boot(3);
    dispatcher.machine.missing_thread.set(Some(2));
    dispatcher.yield_now(1).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Switch(3)]);
    assert_eq!(dispatcher.scheduler().wake(2), Err(Error::NoSuchThread));
}

#[test]
fn a_refusal_to_idle_leaves_the_caller_running() {
    let dispatcher = boot(1);
    assert_eq!(dispatcher.wait(1, Bells::NONE, FOREVER), Err(Error::Refused));
    assert_eq!(dispatcher.yield_now(1), Ok(()));
}

#[test]
fn other_vms_hear_every_ring_and_are_told_only_what_to_wake_this_one_for() {
    let dispatcher = boot(1);
    dispatcher.ring(Bells::NET_WORK);
    dispatcher.machine.has_peers.set(true);
    dispatcher.ring(Bells::NET_WORK);
    dispatcher.wait(1, Bells::NET_READY, 5).unwrap();
    assert_eq!(dispatcher.machine.events.take(), [Announce(Bells::NET_WORK), Idle(5)]);
    assert_eq!(dispatcher.machine.awaited.get(), Bells::NET_READY);
}
