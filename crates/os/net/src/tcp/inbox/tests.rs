use std::vec;

use proptest::collection::vec as vector;
use proptest::prelude::*;

use super::*;

const STREAM_BYTES: usize = 20_000;

fn started(capacity_bytes: usize, first: TcpSeqNumber) -> Inbox {
    let mut inbox = Inbox::new(capacity_bytes);
    inbox.start(first, true);
    inbox
}

proptest! {
    #[test]
    fn pieces_in_any_order_and_overlap_give_the_stream_once(
        first in prop_oneof![any::<i32>(), Just(i32::MAX - 5000), Just(-5000)],
        pieces in vector((0..STREAM_BYTES, 0..3000usize, 0..2000usize), 0..80),
    ) {
        let stream: Vec<u8> = (0..STREAM_BYTES).map(|at| (at % 251) as u8).collect();
        let (first, mut budget) = (TcpSeqNumber(first), Budget::new(1 << 30));
        let (mut inbox, mut received) = (started(8192, first), Vec::new());
        // The rest comes in order, as a peer would send it again.
        let rest = (0..STREAM_BYTES).step_by(1000).map(|start| (start, 1000, 8192));
        for (start, bytes, room_bytes) in pieces.into_iter().chain(rest) {
            let piece = &stream[start..STREAM_BYTES.min(start + bytes)];
            inbox.take(first + start, piece, &mut budget);
            let held: usize = inbox.early.iter().map(|(_, bytes)| bytes.len()).sum();
            prop_assert!(inbox.readable_bytes + held <= 8192);
            let mut room = vec![0; room_bytes];
            let count = inbox.read(&mut Sink::new(&mut room), &mut budget);
            received.extend_from_slice(&room[..count]);
            inbox.offer(false);
        }
        prop_assert!(received == stream);
        prop_assert_eq!((inbox.charged_bytes, budget.used_bytes()), (0, 0));
    }
}

#[test]
fn a_spent_budget_leaves_a_connection_a_little_in_order_and_nothing_beyond_a_gap() {
    let first = TcpSeqNumber(0);
    for (memory_bytes, taken_bytes, is_kept) in
        [(0, MIN_BUFFER_BYTES, false), (1 << 20, 9000, true)]
    {
        let (mut inbox, mut budget) = (started(60_000, first), Budget::new(memory_bytes));
        assert_eq!(inbox.take(first, &[0; 9000], &mut budget), taken_bytes);
        inbox.take(first + 20_000, &[0; 100], &mut budget);
        assert_eq!(inbox.run_around(first + 20_050), is_kept.then_some((20_000, 20_100)));
    }
}

#[test]
fn single_bytes_with_gaps_between_them_take_bounded_memory() {
    let first = TcpSeqNumber(0);
    let (mut inbox, mut budget) = (started(60_000, first), Budget::new(1 << 30));
    (1..60_000).step_by(2).for_each(|at| _ = inbox.take(first + at, &[0], &mut budget));
    assert_eq!(budget.used_bytes(), MAX_EARLY_SEGMENTS * cost(1));
}

#[test]
fn single_bytes_that_come_in_swapped_pairs_take_little_more_than_their_length() {
    let first = TcpSeqNumber(0);
    let (mut inbox, mut budget) = (started(60_000, first), Budget::new(1 << 30));
    (0..60_000).for_each(|at| _ = inbox.take(first + (at ^ 1), &[0], &mut budget));
    assert_eq!(inbox.readable_bytes, 60_000);
    assert!(budget.used_bytes() < 2 * 60_000);
}
