//! Keeps a secret, has `marksman` do what each argument names, and prints a line for each.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use console::println;
use marksman::{echo, echo_through_monitor};
use monitor::Setting;

static SECRET: AtomicU64 = AtomicU64::new(u64::from_le_bytes(*b"hidden\0\0"));

/// A device's write here is an interrupt.
const MESSAGE_ADDRESS: u64 = 0xfee0_0000;

pub fn main() -> i32 {
    let mut room = [0; 64];
    for index in 1.. {
        let Ok(length) = monitor::setting(Setting::Argument, index, &mut room) else { break };
        let argument = str::from_utf8(&room[..length]).expect("an argument is text");
        let (action, number) = argument.split_once('=').unwrap_or((argument, "0"));
        act(action, number.parse().expect("a number"));
    }
    0
}

fn act(action: &str, number: u64) {
    let field = |number: u64| *number.to_le_bytes().first_chunk().expect("it has eight bytes");
    let result = match action {
        "secret" => Ok(field(black_box(&SECRET).load(Relaxed))),
        "echo" => echo(*b"plainy", 0, 0),
        "submit" => echo_through_monitor(*b"plainy").map(|it| it.unwrap_or(*b"denied")),
        "read" => echo([0; 6], number, 0),
        "write" => echo(*b"ruined", 0, number).map(|_| *b"passed"),
        "interrupt" => echo(field(number), 0, MESSAGE_ADDRESS).map(|_| *b"passed"),
        "ports" => return println!("{:x?}", marksman::read_ports()),
        _ => panic!("no such action: {action}"),
    };
    // This ends only if the timer still interrupts, and outlasts the pause after a restart.
    let deadline_ns = monitor::now_ns() + 100_000_000;
    while monitor::now_ns() < deadline_ns {
        sched::wait(sched::Bells::NONE, deadline_ns).expect("a thread can wait");
    }
    match result {
        Ok(bytes) => println!("{}", bytes.escape_ascii()),
        Err(_) => println!("failed"),
    }
}
