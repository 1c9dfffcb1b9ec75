//! Makes each kind of call that its arguments name, and prints what came of it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use console::println;
use far::{end_thread, spawn};
use monitor::Setting;
use sched::Bells;

const THREADS: u64 = 12;
const ROUNDS: u64 = 50;
/// Far longer than a caller spins before it sleeps, and than a time slice.
const LINGER_NS: u64 = 50_000_000;

static THREADS_DONE: AtomicU64 = AtomicU64::new(0);

pub fn main() -> i32 {
    let mut buffer = [0; 64];
    for index in 1.. {
        let Ok(length) = monitor::setting(Setting::Argument, index, &mut buffer) else { break };
        let action = str::from_utf8(&buffer[..length]).expect("an argument is text");
        match action
            .split_once('=')
            .map_or((action, 0), |(it, n)| (it, n.parse().expect("a number")))
        {
            ("threads", _) => threads(),
            ("hold", _) => hold(),
            ("neglect", seconds) => neglect(seconds),
            ("watch", _) => watch(),
            ("nest", _) => nest(),
            ("chatter", calls) => chatter(calls),
            ("handles", _) => handles(),
            ("bells", _) => bells(),
            ("own-secret", seed) => far::keep_secret(seed),
            ("far-secret", seed) => far::plant(seed).map(|()| far::keep(seed)).expect("far is up"),
            ("stay", _) => stay(),
            _ => panic!("no such action: {action}"),
        }
    }
    0
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        sched::wait(Bells::NONE, monitor::now_ns() + 1_000_000).expect("a thread can wait");
    }
}

fn finish() -> ! {
    THREADS_DONE.fetch_add(1, SeqCst);
    end_thread()
}

fn join(threads: u64) {
    wait_until(|| THREADS_DONE.load(SeqCst) == threads);
    THREADS_DONE.store(0, SeqCst);
}

fn total() -> u64 {
    tally::add(&[]).expect("tally is up")
}

/// Has `increment` work on words that are this thread's alone. The longest fill a ring many times.
fn assert_increments(thread: u64, increment: impl Fn(&mut [u64]) -> Result<(), sched::Error>) {
    let first = thread << 32;
    let mut words = Vec::from_iter(first..first + (1 << (thread * 3 / 2)));
    increment(&mut words).expect("far is up");
    assert!(words.iter().zip(first + 1..).all(|(&word, it)| word == it), "thread {thread}");
}

fn threads() {
    extern "C" fn call(thread: u64) -> ! {
        for round in 0..ROUNDS >> (thread / 3) {
            assert_increments(thread, |words| far::increment(words, round % 2 == 0));
            sched::yield_now().expect("a thread can yield");
        }
        finish()
    }
    (0..THREADS).for_each(|thread| spawn(call, thread));
    join(THREADS);
    println!("each thread got its own answers");
}

fn hold() {
    extern "C" fn call(thread: u64) -> ! {
        assert_increments(thread, far::hold);
        finish()
    }
    (0..THREADS).for_each(|thread| spawn(call, thread));
    wait_until(|| far::held() == Ok(THREADS));
    let early = THREADS_DONE.load(SeqCst);
    far::release().expect("far is up");
    join(THREADS);
    println!("{early} of {THREADS} held calls returned before their release");
}

fn neglect(seconds: u64) {
    extern "C" fn call(thread: u64) -> ! {
        assert_increments(thread, far::hold);
        finish()
    }
    spawn(call, 1);
    wait_until(|| far::held() == Ok(1));
    near::release_and_spin(seconds * 1_000_000_000).expect("far is up");
    join(1);
    println!("the answer had been waiting");
}

fn watch() {
    static WATCHING: AtomicBool = AtomicBool::new(true);
    extern "C" fn count(_: u64) -> ! {
        while WATCHING.load(SeqCst) {
            tally::add(&[1]).expect("tally is up");
            sched::yield_now().expect("a thread can yield");
        }
        finish()
    }
    spawn(count, 0);
    let others_ran = |blocks| near::watch(LINGER_NS, blocks).expect("far is up") != 0;
    let during_work = (0..4).any(|_| others_ran(false));
    // On a busy host, `far` may be past its deadline before it can block.
    while !others_ran(true) {}
    WATCHING.store(false, SeqCst);
    join(1);
    println!("others ran during a call that blocked, and during one that did not: {during_work}");
}

fn nest() {
    extern "C" fn call(thread: u64) -> ! {
        let numbers = vec![1; 1 << thread];
        for _ in 0..ROUNDS >> (thread / 3) {
            let before = total();
            let (after, sum) = near::pass_on(&numbers).expect("all are up");
            assert!(sum == 1 << thread && after >= before + sum, "thread {thread}");
            sched::yield_now().expect("a thread can yield");
        }
        finish()
    }
    let before = total();
    (0..THREADS).for_each(|thread| spawn(call, thread));
    join(THREADS);
    let sent: u64 = (0..THREADS).map(|thread| (ROUNDS >> (thread / 3)) << thread).sum();
    println!("{} numbers were lost on the way", sent.abs_diff(total() - before));
}

/// Calls `far` without a pause, while two threads of its own call this way.
fn chatter(calls: u64) {
    let before = total();
    (0..2).for_each(|_| far::chatter(calls).expect("far is up"));
    for _ in 0..calls {
        assert_increments(1, |words| far::increment(words, false));
    }
    wait_until(|| total() >= before + 2 * calls);
    println!("far's own threads made {} calls", total() - before);
}

fn handles() {
    let [own, others] = [far::store(1), near::store(2)].map(|it| it.expect("there is room"));
    let by_owners = [far::load(own), near::load(others)];
    println!("owners {by_owners:?}, others {:?}", [near::load(own), far::load(others)]);
}

fn bells() {
    far::ring(Bells::from_bits(u64::MAX)).expect("far is up");
    println!("after every bell has rung, a yield gives {:?}", sched::yield_now());
}

/// Rests until the run is ended.
fn stay() {
    println!("staying");
    while sched::wait(Bells::NONE, sched::FOREVER).is_ok() {}
}
