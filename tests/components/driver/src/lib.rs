//! Does what its arguments name, so that one image serves many tests.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use client::Region;
use console::println;
use gates::{Caller, Sink, Source};
use monitor::Setting;

const LARGE_BYTES: usize = (2 << 20) + 1;

pub fn main() -> i32 {
    let arguments: Vec<_> = (1..).map_while(argument).collect();
    let number = |text: &str| text.parse::<usize>().expect("a number");
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["cross"] => cross(LARGE_BYTES),
        ["cross", bytes] => cross(number(bytes)),
        [access @ ("read" | "write"), region] => {
            let region = match region {
                "statics" => Region::Statics,
                "heap" => Region::Heap,
                _ => Region::Stack,
            };
            println!("{}", client::expose(region, access == "write").expect("the client is up"));
        }
        ["recurse", "app"] => println!("{}", server::descend(u64::MAX)),
        ["recurse", "client"] => println!("{:?}", client::recurse()),
        ["recurse", "server"] => println!("{}", server::recurse()),
        ["descend", bytes] => {
            let frames = server::descend((number(bytes) / server::FRAME_BYTES) as u64);
            println!("{}", frames as usize * server::FRAME_BYTES);
        }
        ["allocate", bytes] => {
            server::churn();
            let allocated = server::can_allocate(number(bytes));
            let sent = server::digest_slice(&vec![1; number(bytes)]).map(drop);
            server::churn();
            println!("{allocated} {sent:?}");
        }
        ["spin"] => spin(false),
        ["spin", "overflow"] => spin(true),
        ["tls"] => {
            let [before, during, after] = outer::thread_pointers();
            println!("{before} {during} {after} {}", inner::own_thread_pointer());
        }
        _ => panic!("no such action: {arguments:?}"),
    }
    0
}

fn argument(index: usize) -> Option<String> {
    let mut value = vec![0; monitor::setting(Setting::Argument, index, &mut []).ok()?];
    monitor::setting(Setting::Argument, index, &mut value).ok()?;
    String::from_utf8(value).ok()
}

fn cross(large_bytes: usize) {
    assert_eq!(client::send_everything(large_bytes), Ok(()));

    let mut buffer = *b"........";
    let mut sink = Sink::new(&mut buffer);
    assert_eq!(client::forward(Source::new(b"two "), &mut sink), Ok(4));
    assert_eq!(client::forward(Source::new(b"hops and more"), &mut sink), Ok(4));
    assert_eq!(&buffer, b"two hops");

    assert_eq!(server::caller_index(), Ok(Caller::local().index()));
    let handle = client::store(7).expect("the client is up");
    assert_eq!(server::load(handle), Ok(None), "a handle works only for its owner");
    println!("all arrived");
}

static OTHER_THREAD_RAN: AtomicBool = AtomicBool::new(false);

/// Ends only if it is preempted twice, as the other thread yields once. If it `overflows`, it then
/// reads past an array that was there all along.
fn spin(overflows: bool) {
    let mut marks = [0x5a_u8; 1024];
    black_box(&mut marks);
    let thread = monitor::thread::create(other_thread, 0).expect("there is room for a thread");
    sched::admit(thread).expect("the thread is new");
    while !OTHER_THREAD_RAN.load(SeqCst) {
        assert!(black_box(&marks).iter().all(|&mark| mark == 0x5a), "the stack has changed");
    }
    println!("the other thread ran");
    if overflows {
        black_box(server::byte_after(&marks));
    }
}

extern "C" fn other_thread(_: u64) -> ! {
    client::pause().expect("a thread can yield");
    assert_eq!(server::digest_text("second"), Ok(server::digest(b"second")));
    OTHER_THREAD_RAN.store(true, SeqCst);
    panic!("cannot exit: {:?}", sched::exit())
}
