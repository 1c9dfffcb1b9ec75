//! Checks the shipped queue, hatch and door under loom, in every interleaving of two VMs up to a bound.
//!
//! Data is in loom's checked cells, so a copy that races with the other side's fails the test, and a
//! wake-up that is lost is a deadlock.

#[path = "../src/door.rs"]
mod door;
#[path = "../src/hatch.rs"]
mod hatch;
#[path = "../src/queue.rs"]
mod queue;

mod sync {
    use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU64, fence};

    pub struct Bytes<const N: usize>(pub [UnsafeCell<u8>; N]);

    // SAFETY: loom fails the test at any access that is not ordered after the last.
    unsafe impl<const N: usize> Sync for Bytes<N> {}

    impl<const N: usize> Bytes<N> {
        pub fn write(&self, offset: usize, from: &[u8]) {
            for (cell, &byte) in self.0[offset..][..from.len()].iter().zip(from) {
                // SAFETY: loom checks the access.
                cell.with_mut(|place| unsafe { *place = byte });
            }
        }

        pub fn read(&self, offset: usize, to: &mut [u8]) {
            for (cell, byte) in self.0[offset..][..to.len()].iter().zip(to) {
                // SAFETY: loom checks the access.
                *byte = cell.with(|place| unsafe { *place });
            }
        }
    }
}

use std::array::from_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use door::Door;
use hatch::{Hatch, Turn};
use loom::sync::{Condvar, Mutex};
use loom::thread;
use queue::{Apart, Slot, WORDS};

const CELLS: usize = 2;
const BYTES: usize = 8;
type Ring = queue::Ring<CELLS, BYTES>;
type Producer = queue::Producer<CELLS, BYTES>;
type Consumer = queue::Consumer<CELLS, BYTES>;

/// Stamps wrap round during each test.
const SESSION: u64 = u64::MAX - 1;
const BELL: u64 = 1 << 4;

/// A VM's door, and the interrupt that stays pending until it next sleeps.
#[derive(Default)]
struct Vm {
    door: Door,
    kicked: Mutex<bool>,
    change: Condvar,
}

impl Vm {
    fn notify(&self) {
        if self.door.ring(BELL) {
            *self.kicked.lock().unwrap() = true;
            self.change.notify_one();
        }
    }

    /// As the monitor waits for a peer.
    fn sleep(&self) {
        if self.door.doze(BELL) {
            let mut kicked = self.kicked.lock().unwrap();
            while !std::mem::take(&mut *kicked) {
                kicked = self.change.wait(kicked).unwrap();
            }
        }
        self.door.rise();
        self.door.take();
    }
}

struct World {
    ring: Ring,
    hatch: Hatch,
    sender: Vm,
    receiver: Vm,
}

fn check(preemptions: usize, test: impl Fn(Arc<World>) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let slot =
            |_| Slot { stamp: 7.into(), words: Default::default(), data_bytes: Default::default() };
        let ring = Ring {
            consumed: Apart(7.into()),
            watched: Apart(Default::default()),
            slots: from_fn(slot),
            data: sync::Bytes(from_fn(|_| Default::default())),
        };
        test(Arc::new(World {
            ring,
            hatch: Hatch { stamp: 7.into(), ..Hatch::default() },
            sender: Vm::default(),
            receiver: Vm::default(),
        }))
    });
}

fn ends(session: u64) -> (Producer, Consumer) {
    let (producer, consumer) = (Producer::default(), Consumer::default());
    producer.begin(session);
    consumer.begin(session);
    (producer, consumer)
}

fn data(number: u8) -> Vec<u8> {
    vec![number; if number == 1 { 1 } else { Ring::MAX_DATA_BYTES }]
}

fn send(world: &World, producer: &Producer, number: u8) {
    while !producer.push(&world.ring, [number.into(); WORDS], &data(number)) {
        world.sender.sleep();
    }
    if producer.needs_notice(&world.ring) {
        world.receiver.notify();
    }
}

/// Returns whether it had to sleep.
fn receive(world: &World, consumer: &Consumer, number: u8, looks_again: bool) -> bool {
    let mut slept = false;
    let message = loop {
        consumer.watch(&world.ring);
        if let Some(message) = consumer.peek(&world.ring) {
            break message;
        }
        consumer.look_away(&world.ring);
        if !(looks_again && consumer.has_message(&world.ring)) {
            world.receiver.sleep();
            slept = true;
        }
    };
    let mut room = vec![0; message.data_bytes()];
    if consumer.take(&world.ring, &message, &mut room) {
        world.sender.notify();
    }
    assert_eq!((message.words, room), ([number.into(); WORDS], data(number)));
    slept
}

/// Sends `count` messages between two threads, after `earlier` have passed.
fn exchange(world: Arc<World>, earlier: u8, count: u8, looks_again: bool) {
    let (producer, consumer) = ends(SESSION);
    for number in 0..earlier {
        send(&world, &producer, number);
        assert!(!receive(&world, &consumer, number, true));
    }
    let (theirs, numbers) = (world.clone(), earlier..earlier + count);
    let sent = numbers.clone();
    let sender = thread::spawn(move || sent.for_each(|number| send(&theirs, &producer, number)));
    numbers.for_each(|number| _ = receive(&world, &consumer, number, looks_again));
    sender.join().unwrap();
}

#[test]
fn a_message_arrives_whole_and_wakes_its_receiver() {
    check(4, |world| exchange(world, 0, 1, true));
}

/// The second message's data straddles the ring's end, and the third has to wait for a slot.
#[test]
fn a_full_ring_wraps_round_in_order_and_wakes_its_sender() {
    check(2, |world| exchange(world, 3, 3, true));
}

/// The callee sleeps as it does on a ring, whose `watched` stands for the hatch too.
#[test]
fn calls_by_the_hatch_arrive_once_and_get_their_own_answers() {
    check(2, |world| {
        let ((producer, consumer), turns) = (ends(SESSION), [Turn::default(), Turn::default()]);
        turns.iter().for_each(|turn| turn.begin(SESSION));
        let ([calling, serving], theirs) = (turns, world.clone());
        let caller = thread::spawn(move || {
            for number in [1, 2] {
                let ticket = calling.call(&theirs.hatch, [number; WORDS]);
                if producer.needs_notice(&theirs.ring) {
                    theirs.receiver.notify();
                }
                while theirs
                    .hatch
                    .answer_to(ticket)
                    .inspect(|it| assert_eq!(*it, [!number; 2]))
                    .is_none()
                {
                    theirs.sender.sleep();
                }
            }
        });
        for number in [1, 2] {
            let (ticket, words) = loop {
                consumer.watch(&world.ring);
                if let Some(call) = serving.take_call(&world.hatch) {
                    break call;
                }
                consumer.look_away(&world.ring);
                if !serving.has_call(&world.hatch) {
                    world.receiver.sleep();
                }
            };
            assert_eq!(words, [number; WORDS]);
            world.hatch.answer(ticket, [!number; 2]);
            world.sender.notify();
        }
        caller.join().unwrap();
    });
}

/// The model can tell: the same exchange loses a wake-up without the last look before sleeping.
#[test]
fn without_the_last_look_the_model_finds_a_lost_wake_up() {
    const CHILD: &str = "CAISSON_MODEL_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return check(4, |world| exchange(world, 0, 1, false));
    }
    // A failed model may abort its process.
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--nocapture", "last_look"]).env(CHILD, "").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("deadlock"), "{output:?}");
}

#[test]
fn a_new_session_sees_nothing_of_a_sender_that_is_still_in_the_old_one() {
    check(3, |world| {
        let ((old, _), (new, consumer)) = (ends(SESSION), ends(1 << 40));
        let theirs = world.clone();
        let sender = thread::spawn(move || {
            send(&theirs, &old, 9);
            send(&theirs, &new, 2);
        });
        receive(&world, &consumer, 2, true);
        sender.join().unwrap();
    });
}

#[test]
fn a_consumer_that_lies_at_any_moment_frees_no_more_than_was_sent() {
    check(3, |world| {
        let ((producer, _), theirs) = (ends(SESSION), world.clone());
        let liar = thread::spawn(move || {
            for claim in [1 << 20, u64::MAX, 1, 0] {
                theirs.ring.consumed.0.store(SESSION.wrapping_add(claim), Relaxed);
            }
        });
        let pushed = (0..5).filter(|_| producer.push(&world.ring, [0; WORDS], &[])).count();
        assert!((CELLS..=CELLS + 1).contains(&pushed), "{pushed}");
        liar.join().unwrap();
    });
}

#[test]
fn a_length_that_changes_after_it_is_read_changes_nothing() {
    check(3, |world| {
        let ((producer, consumer), theirs) = (ends(SESSION), world.clone());
        assert!(producer.push(&world.ring, [0; WORDS], &[5]));
        let liar = thread::spawn(move || theirs.ring.slots[0].data_bytes.store(u64::MAX, Relaxed));
        let (message, mut room) = (consumer.peek(&world.ring).unwrap(), [0xff; BYTES]);
        let _ = consumer.take(&world.ring, &message, &mut room);
        assert!(message.data_bytes() <= Ring::MAX_DATA_BYTES);
        assert_eq!(room.iter().filter(|&&byte| byte != 0xff).count(), message.data_bytes());
        liar.join().unwrap();
    });
}
