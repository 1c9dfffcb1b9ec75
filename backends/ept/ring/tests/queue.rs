//! The queue at its real size, on one thread.

use std::collections::VecDeque;

use proptest::prelude::*;
use ring::{Consumer, Producer, Ring, WORDS};

fn open(session: u64) -> (Box<Ring>, Producer, Consumer) {
    let (producer, consumer) = (Producer::default(), Consumer::default());
    producer.begin(session);
    consumer.begin(session);
    // SAFETY: any bytes are a ring.
    (unsafe { Box::new_zeroed().assume_init() }, producer, consumer)
}

/// Data to push, or `None` to take a message.
fn steps() -> impl Strategy<Value = Vec<Option<usize>>> {
    let bytes = prop_oneof![0..100usize, 0..=Ring::MAX_DATA_BYTES];
    prop::collection::vec(prop::option::of(bytes), 0..300)
}

proptest! {
    #[test]
    fn it_is_a_queue_that_has_room_whenever_it_is_empty(session in 1000u64.., steps in steps()) {
        let ((ring, producer, consumer), mut expected) = (open(session), VecDeque::new());
        for (number, step) in steps.into_iter().enumerate() {
            if let Some(bytes) = step {
                let sent = ([number as u64; WORDS], vec![number as u8; bytes]);
                let pushed = producer.push(&ring, sent.0, &sent.1);
                prop_assert!(pushed || !expected.is_empty());
                expected.extend(pushed.then_some(sent));
                continue;
            }
            let received = consumer.peek(&ring).map(|message| {
                let mut data = vec![0; message.data_bytes()];
                let _ = consumer.take(&ring, &message, &mut data);
                (message.words, data)
            });
            prop_assert_eq!(received, expected.pop_front());
        }
    }
}
