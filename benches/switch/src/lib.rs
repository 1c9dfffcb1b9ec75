//! Times two threads that hand a turn back and forth, a sample at a time.
//!
//! Each line of input names a case, and is answered with the case, its switches and their cycles.

#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use gates::Fault;
use sched::{Bells, Error, FOREVER};

/// The first pass refills the caches and predictors, and the last is the sample.
const PASSES: u64 = 2;
const PING: Bells = Bells::from_bits(1 << 16);
const PONG: Bells = Bells::from_bits(1 << 17);

static IS_PARTNERS_TURN: AtomicBool = AtomicBool::new(false);

pub fn main() -> i32 {
    while let Some(line) = cases::read_line() {
        let (name, sample) = match &line[..] {
            b"yield" => ("yield", time::<false>()),
            b"block" => ("block", time::<true>()),
            _ => {
                console::eprintln!("switch: there is no case `{}`", line.escape_ascii());
                return 2;
            }
        };
        match sample {
            Ok(cycles) => console::println!("{name} {} {cycles}", 2 * timing::CALLS),
            Err(error) => {
                console::eprintln!("switch: the case `{name}` failed: {error}");
                return 1;
            }
        }
    }
    0
}

fn time<const BLOCKS: bool>() -> Result<u64, Error> {
    sched::admit(monitor::thread::create(partner::<BLOCKS>, 0).or(Err(Error::Refused))?)?;
    let round_trip = |count| {
        IS_PARTNERS_TURN.store(true, Release);
        while IS_PARTNERS_TURN.load(Acquire) {
            give_way::<BLOCKS>(PING, PONG).or(Err(Fault::Invalid))?;
        }
        Ok(count + 1)
    };
    Ok((0..PASSES).try_fold(0, |_, _| timing::cycles(round_trip))?)
}

extern "C" fn partner<const BLOCKS: bool>(_: u64) -> ! {
    for _ in 0..PASSES * timing::CALLS {
        while !IS_PARTNERS_TURN.load(Acquire) {
            give_way::<BLOCKS>(PONG, PING).expect("a thread can give way");
        }
        IS_PARTNERS_TURN.store(false, Release);
    }
    panic!("cannot exit: {:?}", sched::ring(PONG).and_then(|()| sched::exit()))
}

#[inline(always)]
fn give_way<const BLOCKS: bool>(rung: Bells, awaited: Bells) -> Result<(), Error> {
    if BLOCKS { sched::ring_and_wait(rung, awaited, FOREVER).map(drop) } else { sched::yield_now() }
}
