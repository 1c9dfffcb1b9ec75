//! Encoded arguments and results, in registers and beyond them.

use gates::wire::{self, Reply};
use gates::{Caller, Fault};

use crate::edge::{CALLER, SLOT_BYTES, Wall};

/// Makes a call with `A` bytes in and `R` out, and returns the exchange space that it took.
fn exchange_taken<const A: usize, const R: usize>(wall: &Wall) -> u32 {
    let arguments: [u8; A] = std::array::from_fn(|index| index as u8 ^ 0xff);
    let expected: [u8; R] = std::array::from_fn(|index| index as u8 ^ 0xaa);
    let mut taken = None;
    let result = call::<A, R>(&arguments, &mut wall.outbox(), |words| {
        wire::serve::<A, R>(words, &wall.inbox(), |received, result| {
            assert_eq!(received, arguments);
            result.copy_from_slice(&expected);
            taken = Some(wall.used_bytes());
            Ok(())
        })
    });
    assert_eq!((result, wall.used_bytes()), (Ok(expected), 0));
    taken.unwrap()
}

#[test]
fn only_what_does_not_fit_in_registers_takes_exchange_space() {
    for (wall, expected) in Wall::either().iter().zip([[0, 0, 64, 64, 128, 2048], [0; 6]]) {
        let taken = [
            exchange_taken::<0, 0>(wall),
            exchange_taken::<40, 15>(wall),
            exchange_taken::<41, 15>(wall),
            exchange_taken::<32, 16>(wall),
            exchange_taken::<33, 16>(wall),
            exchange_taken::<1000, 1000>(wall),
        ];
        assert_eq!(taken, expected);
    }
}

#[test]
fn registers_carry_nothing_but_the_arguments_and_the_result() {
    let wall = Wall::present();
    let result = call::<1, 1>(&[7], &mut wall.outbox(), |words| {
        assert_eq!(words, [7, 0, 0, 0, 0]);
        let reply = wire::serve::<1, 1>(words, &wall.inbox(), |_, result| {
            result[0] = 9;
            Ok(())
        });
        assert_eq!((reply.0, reply.1), (9, 0));
        reply
    });
    assert_eq!(result, Ok([9]));
}

#[test]
fn a_callees_fault_reaches_the_caller() {
    for wall in Wall::either() {
        for fault in [Fault::Crashed, Fault::Invalid, Fault::TooLarge, Fault::OutOfMemory] {
            let serve = |words| wire::serve::<0, 100>(words, &wall.inbox(), |_, _| Err(fault));
            assert_eq!(call::<0, 100>(&[], &mut wall.outbox(), serve), Err(fault));
        }
    }
}

#[test]
fn an_unknown_fault_is_invalid() {
    let wall = Wall::present();
    let result = call::<0, 8>(&[], &mut wall.outbox(), |_| Reply(0, 0xff << 56));
    assert_eq!(result, Err(Fault::Invalid));
}

#[test]
fn the_body_does_not_run_if_its_arguments_or_result_lie_outside_the_slot() {
    let (wall, last) = (Wall::present(), SLOT_BYTES as u64 - 100);
    let runs = |arguments, result| {
        let mut ran = false;
        let reply = wire::serve::<100, 100>([arguments, 0, 0, 0, result], &wall.inbox(), |_, _| {
            ran = true;
            Ok(())
        });
        assert_eq!(reply.1 == Reply::of_fault(Fault::Invalid).1, !ran);
        ran
    };
    assert!(runs(last, last));
    for outside in [last + 1, u64::MAX] {
        assert!(!runs(outside, 0) && !runs(0, outside));
    }
}

#[test]
fn arguments_and_results_with_no_room_left_are_too_large() {
    let (wall, filling) = (Wall::present(), vec![0u8; SLOT_BYTES]);
    let mut outbox = wall.outbox();
    gates::Argument::send(&filling[..], &mut [0; 12], &mut outbox).unwrap();
    let answer = |_| Reply(0, 0);
    assert_eq!(call::<40, 0>(&[0; 40], &mut outbox, answer), Ok([]));
    assert_eq!(call::<41, 0>(&[0; 41], &mut outbox, answer), Err(Fault::TooLarge));
    assert_eq!(call::<0, 16>(&[], &mut outbox, answer), Err(Fault::TooLarge));
}

#[test]
fn the_caller_comes_from_the_edge() {
    for wall in Wall::either() {
        assert_eq!(wall.inbox().caller(), Caller::of_compartment(CALLER));
    }
}

#[test]
#[should_panic = "the infallible gate `time.now` failed: the other compartment crashed"]
fn a_fault_at_an_infallible_gate_halts() {
    wire::halt("time.now", Fault::Crashed)
}

fn call<const A: usize, const R: usize>(
    arguments: &[u8; A],
    outbox: &mut wire::Outbox,
    cross: impl FnOnce(wire::Words) -> Reply,
) -> Result<[u8; R], Fault> {
    let mut result = [0; R];
    wire::call(arguments, &mut result, outbox, cross).map(|()| result)
}
