//! `honest callee|caller SEED` has the scribbler play that part in each manner, and panics at harm.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;

use console::println;
use gates::{Fault, Sink};
use monitor::Setting;
use sched::Bells;
use scribbler::Manner;
use server::Shape;

/// How many forged calls or replies must be let through, and how many must be refused.
const QUOTA: u64 = 300;
const CALLS_PER_ROUND: u64 = 25;
const CANARY: u8 = 0xca;
const LENT_BYTES: usize = 32;

pub fn main() -> i32 {
    let argument = |index, room: &mut [u8]| monitor::setting(Setting::Argument, index, room);
    let (mut part, mut seed) = ([0; 6], [0; 20]);
    argument(1, &mut part).expect("a part is named");
    let length = argument(2, &mut seed).expect("a seed is given");
    let seed = str::from_utf8(&seed[..length]).ok().and_then(|text| text.parse::<u64>().ok());
    let mut seeds = seed.expect("a seed is a number") << 32..;
    let mut seed = || seeds.next().expect("there is no end to them");

    let is_callee = &part == b"callee";
    if is_callee {
        take_forged_replies(&mut seed)
    } else {
        serve_forged_calls(&mut seed)
    }
    // None of these ever answers. The first finds the channels as the forgeries have left them.
    for manner in [Manner::Noise, Manner::Flood, Manner::Noise, Manner::Flood, Manner::Doors] {
        let call = |seed| match is_callee {
            true => scribbler::turn_as_callee(manner, seed),
            false => scribbler::turn_as_caller(manner, seed, 0, seed % 4 < 2).map(drop),
        };
        // Noise may pass for a reply, which can then say anything.
        let (restarts, mut outcome) = (monitor::restarts_anywhere(), Ok(()));
        while monitor::restarts_anywhere() == restarts {
            outcome = call(seed());
        }
        assert_eq!(outcome, Err(Fault::Crashed));
        await_reboot();
        println!("{manner:?} ended in an error");
    }
    0
}

/// Returns once a new life of the scribbler's has found the server in good order.
fn await_reboot() {
    while scribbler::call_honestly().inspect(|&right| assert!(right, "a wrong answer")).is_err() {
        sched::wait(Bells::RESTARTED, monitor::now_ns() + 100_000_000).expect("a thread can wait");
    }
}

fn take_forged_replies(seed: &mut impl FnMut() -> u64) {
    let (mut values, mut refused) = (0, 0);
    while values < QUOTA || refused < QUOTA {
        await_reboot();
        let restarts = monitor::restarts_anywhere();
        let _ = scribbler::turn_as_callee(Manner::Stamped, seed());
        while monitor::restarts_anywhere() == restarts && (values < QUOTA || refused < QUOTA) {
            let outcome = describe();
            values += u64::from(outcome == Ok(true));
            refused += u64::from(outcome == Err(Fault::Invalid));
        }
    }
    println!("forged values were checked, and the rest refused");
}

/// Makes one call, and says whether what it brought is not what the honest gate gives.
fn describe() -> Result<bool, Fault> {
    let mut memory = [[CANARY; LENT_BYTES]; 5];
    let [_, bytes, _, room, _] = black_box(&mut memory);
    let mut sink = Sink::new(room);
    let outcome = scribbler::describe(bytes, &mut sink);
    assert!(sink.len() <= LENT_BYTES, "the sink holds more than it has room for");
    let [before, bytes, between, _, after] = *black_box(&memory);
    assert_eq!(
        [before, between, after],
        [[CANARY; LENT_BYTES]; 3],
        "what was not lent has changed"
    );
    for shape in outcome?.into_iter().flatten() {
        match shape {
            Shape::Point => {}
            Shape::Letter(letter) => assert!(char::from_u32(black_box(letter.into())).is_some()),
            Shape::Box { filled, .. } => assert!(black_box(u8::from(filled)) <= 1),
        }
    }
    Ok(outcome? != [None; 2] || bytes != [CANARY; LENT_BYTES])
}

fn serve_forged_calls(seed: &mut impl FnMut() -> u64) {
    let (mut served, mut refused, mut beyond) = (0, 0, 0);
    while served < QUOTA || refused - beyond < QUOTA || beyond < QUOTA {
        let seed = seed();
        match scribbler::turn_as_caller(
            Manner::Stamped,
            seed,
            CALLS_PER_ROUND,
            seed.is_multiple_of(2),
        ) {
            Ok(tally) => {
                assert_eq!(tally.served_beyond, 0, "an index past the table was served");
                served += tally.served;
                refused += tally.refused;
                beyond += tally.beyond;
            }
            // On a busy host, a round may overrun.
            Err(_) => await_reboot(),
        }
    }
    println!("forged values were checked, and the rest refused");
}
