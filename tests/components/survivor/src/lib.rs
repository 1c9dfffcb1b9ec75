//! Crashes `fragile` as its arguments say, and prints what it then finds.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use console::println;
use fragile::Failure;
use gates::Fault;
use monitor::Setting;
use sched::Bells;
use steady::{Event, nap};

/// Longer than a compartment must run for a crash not to count as one of a loop.
const HEALTHY_NS: u64 = 52_000_000;

pub fn main() -> i32 {
    let arguments: Vec<_> = (1..).map_while(argument).collect();
    let number = |text: &str| text.parse::<usize>().expect("a number");
    await_count(Event::ServiceStarted, 1);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["crash", how] => crash(how),
        ["series", ref hows @ ..] => hows.iter().for_each(|how| series(how)),
        ["threads"] => threads(),
        ["worker"] => worker(),
        ["unstarted"] => unstarted(),
        ["handles"] => handles(),
        ["loop"] => crash_loop(),
        ["poison"] => poison(),
        ["leak", rounds] => leak(number(rounds)),
        ["hoard", bytes] => hoard(number(bytes)),
        _ => panic!("no such action: {arguments:?}"),
    }
    0
}

fn argument(index: usize) -> Option<String> {
    let mut value = vec![0; monitor::setting(Setting::Argument, index, &mut []).ok()?];
    monitor::setting(Setting::Argument, index, &mut value).ok()?;
    String::from_utf8(value).ok()
}

fn count(event: Event) -> u64 {
    steady::count(event).expect("steady is up")
}

fn await_count(event: Event, least: u64) {
    while count(event) < least {
        nap();
    }
}

fn sleep(duration_ns: u64) {
    let deadline_ns = monitor::now_ns() + duration_ns;
    while monitor::now_ns() < deadline_ns {
        sched::wait(Bells::NONE, deadline_ns).expect("a thread can wait");
    }
}

/// Repeats `call` until the pause after a restart is over.
fn once_up<T>(call: impl Fn() -> Result<T, Fault>) -> T {
    loop {
        match call() {
            Ok(value) => return value,
            Err(fault) => assert_eq!(fault, Fault::Crashed),
        }
        sched::wait(Bells::RESTARTED, sched::FOREVER).expect("a thread can wait");
    }
}

#[inline(never)]
fn provoke(how: &str) -> Result<(), Fault> {
    let failure = match how {
        "trespass" => Failure::Write { address: steady::expose()? },
        "panic" => Failure::Panic,
        "overflow" => Failure::Overflow,
        "spin" => Failure::Spin,
        "block" => Failure::Block,
        "hog" => return fragile::hog_later().and_then(|()| await_restart()),
        "injection" => return fragile::wait_inside(),
        "onward" => return steady::crash(),
        _ => panic!("no such failure: {how}"),
    };
    fragile::fail(failure) // calls fail
}

/// Stays out of `fragile`, so that no call of this thread's can overrun.
fn await_restart() -> Result<(), Fault> {
    while monitor::restarts_anywhere() == 0 {
        nap();
    }
    Ok(())
}

fn crash(how: &str) {
    println!("first {:?}", fragile::touch());
    println!(
        "used {:?}",
        fragile::touch().map(|(first, second, bytes)| (first, second, bytes > 0))
    );
    println!("crash {:?}", provoke(how)); // calls provoke
    println!("fresh {:?}", once_up(fragile::touch));
    await_count(Event::ServiceStarted, 2);
    println!("the service started again");
}

#[inline(never)]
fn series(how: &str) {
    once_up(fragile::touch);
    println!("{:?}", provoke(how));
}

fn spawn(function: extern "C" fn(u64) -> !, argument: u64) -> usize {
    let thread = monitor::thread::create(function, argument).expect("there is room for a thread");
    sched::admit(thread).expect("the thread is new");
    thread
}

static VISITORS_BACK: AtomicU64 = AtomicU64::new(0);

extern "C" fn visit(onward: u64) -> ! {
    let result = if onward == 0 { fragile::wait_inside() } else { fragile::call_onward() };
    let [ended, resumed] = [Event::LingerEnded, Event::CallerResumed].map(count);
    println!("onward {onward}: {result:?}, ended {ended}, resumed {resumed}");
    println!("then {:?}", once_up(fragile::touch).0);
    VISITORS_BACK.fetch_add(1, SeqCst);
    panic!("cannot exit: {:?}", sched::exit())
}

fn threads() {
    let await_visitors = |least| {
        while VISITORS_BACK.load(SeqCst) < least {
            nap();
        }
    };
    spawn(visit, 0);
    spawn(visit, 1);
    await_count(Event::WaitBegan, 1);
    await_count(Event::LingerBegan, 1);
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    await_visitors(1);
    // The call further on outlasts a second restart as well.
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    sleep(HEALTHY_NS);
    println!("releasing");
    steady::note(Event::LingerReleased).expect("steady is up");
    await_visitors(2);
}

fn worker() {
    let old = fragile::spawn_worker().expect("fragile is up");
    await_count(Event::WorkerRan, 2);
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    let rounds = count(Event::WorkerRan);
    // The scheduler refuses to wake a thread that has ended.
    while sched::wake(old).is_ok() {
        nap();
    }
    println!("ran {} more times", count(Event::WorkerRan) - rounds);
    println!("index reused: {}", once_up(fragile::spawn_worker) == old);
}

/// Restarts `fragile` twice before a thread of its making has had a turn, and then makes another.
fn unstarted() {
    // A thread whose slice has just begun is not preempted.
    sleep(HEALTHY_NS);
    fragile::spawn_idler().expect("fragile is up");
    assert_eq!(["panic"; 2].map(provoke), [Err(Fault::Crashed); 2]);
    spawn(greet, 0);
    sleep(HEALTHY_NS);
}

extern "C" fn greet(_: u64) -> ! {
    println!("a new thread ran");
    panic!("cannot exit: {:?}", sched::exit())
}

fn handles() {
    let old = once_up(|| fragile::open(7));
    println!("before {:?}", fragile::read(old));
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    let new = once_up(|| fragile::open(8));
    println!("same slot: {}", new.index() == old.index());
    println!("old {:?}, new {:?}", fragile::read(old), fragile::read(new));
}

/// Crashes `fragile` as soon as it is up, and prints for how many milliseconds it was down.
fn crash_loop() {
    loop {
        let before_ns = monitor::now_ns();
        assert_eq!(provoke("panic"), Err(Fault::Crashed));
        once_up(fragile::touch);
        println!("{}", (monitor::now_ns() - before_ns) / 1_000_000);
    }
}

fn poison() {
    steady::note(Event::ServicePoisoned).expect("steady is up");
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    loop {
        sleep(HEALTHY_NS);
    }
}

fn free_bytes() -> u64 {
    monitor::memory().expect("the monitor knows").free_bytes
}

/// Each round restarts both components three times, with heap, stack and a thread in use. That is
/// the quickest pace that back-off allows.
fn leak(rounds: usize) {
    let round = || {
        for how in ["trespass", "panic", "overflow"] {
            once_up(fragile::touch);
            once_up(fragile::spawn_idler);
            once_up(|| steady::can_allocate(64 << 10));
            assert_eq!([how, "onward"].map(provoke), [Err(Fault::Crashed); 2]);
        }
        once_up(fragile::touch);
        once_up(steady::expose);
        sleep(HEALTHY_NS);
    };
    (0..3).for_each(|_| round());
    let before_bytes = free_bytes();
    (3..rounds).for_each(|_| round());
    println!("{}", before_bytes.saturating_sub(free_bytes()));
}

/// Prints what `fragile` could take, and whether `steady` gets `bytes` before and after its restart.
fn hoard(bytes: usize) {
    let hoarded_bytes = fragile::hoard().expect("a full heap is no crash");
    let (spared, short_bytes) = (steady::can_allocate(bytes), free_bytes());
    assert_eq!(provoke("panic"), Err(Fault::Crashed));
    let returned_bytes = free_bytes().saturating_sub(short_bytes);
    let afterwards = steady::can_allocate(bytes);
    println!("{hoarded_bytes} {returned_bytes} {spared:?} {afterwards:?}");
}
