//! Keeps the number of tests that build or run at once to what a small machine can serve.

use std::cell::Cell;
use std::sync::{Condvar, Mutex};

const SEATS: usize = 2;

static FREE: Mutex<usize> = Mutex::new(SEATS);
static FREED: Condvar = Condvar::new();

/// The seats of one test, given back when its thread ends.
struct Held(Cell<usize>);

thread_local! {
    static HELD: Held = const { Held(Cell::new(0)) };
}

impl Held {
    fn give_back(&self) {
        *FREE.lock().unwrap() += self.0.take();
        FREED.notify_all();
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.give_back();
    }
}

fn take(seats: usize) {
    HELD.with(|held| {
        if held.0.get() < seats {
            held.give_back();
            *FREED.wait_while(FREE.lock().unwrap(), |free| *free < seats).unwrap() -= seats;
            held.0.set(seats);
        }
    });
}

pub(crate) fn wait_for_turn() {
    take(1);
}

/// Waits until no other test has a guest, for a test that runs two.
pub fn alone() {
    take(SEATS);
}
