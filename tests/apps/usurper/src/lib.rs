//! Calls the scheduler from a thread that it did not choose, and then from the one that it did.

#![no_std]
#![forbid(unsafe_code)]

use console::println;
use monitor::thread;
use sched::Bells;

pub fn main() -> i32 {
    let usurper = thread::create(usurp, thread::current() as u64).expect("there is room");
    thread::switch(usurper).expect("the application may switch threads");
    println!("{:?}", sched::yield_now());
    let heard = sched::ring_and_wait(Bells::NET_WORK | Bells::NET_READY, Bells::NET_WORK, 0);
    println!("{:?}", heard.map(|heard| heard == Bells::NET_WORK));
    println!("{:?} {:?}", sched::wake(usurper), sched::admit(thread::current()));
    0
}

extern "C" fn usurp(chosen: u64) -> ! {
    println!("{:?}", sched::yield_now());
    println!("{:?}", sched::wait(Bells::NONE, 0));
    println!("{:?}", sched::ring_and_wait(Bells::NONE, Bells::NONE, 0));
    println!("{:?}", sched::exit());
    thread::retire(chosen as usize)
}
