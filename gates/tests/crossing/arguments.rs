//! Each kind of argument, taken through the steps that `#[gate]` generates.

use gates::{Argument, Fault, Sink, Source};

use crate::edge::{SLOT_BYTES, Wall};
use crate::values::encoded;

/// Sends a value and lends it to a body. A last closure runs once the callee has replied.
macro_rules! cross {
    ($wall:expr, $kind:ty, $value:expr, |$lent:ident| $body:expr $(, || $after:expr)?) => {
        (|| -> Result<_, Fault> {
            let (mut outbox, inbox) = ($wall.outbox(), $wall.inbox());
            let mut wire = vec![0; <$kind as Argument>::BYTES];
            let sent = <$kind as Argument>::send($value, &mut wire, &mut outbox)?;
            let mut held = <$kind as Argument>::receive(&wire, &inbox)?;
            let $lent = <$kind as Argument>::lend(&mut held);
            let answer = $body;
            <$kind as Argument>::reply(held, &inbox);
            $($after;)?
            <$kind as Argument>::collect(sent, &outbox).map(|()| answer)
        })()
    };
}

/// What a callee makes of a place and a count that its caller made up.
macro_rules! receive {
    ($wall:expr, $kind:ty, $place:expr, $count:expr) => {
        <$kind as Argument>::receive(&encoded::<(u64, u32)>(($place, $count)), &$wall.inbox())
            .map(drop)
    };
}

fn contents(source: Source) -> Vec<u8> {
    let mut bytes = vec![0; source.len()];
    assert_eq!(source.copy_to(&mut bytes), source.len());
    bytes
}

#[test]
fn values_text_slices_and_sources_arrive() {
    for wall in Wall::either() {
        assert_eq!(cross!(wall, (u8, char), (1, 'x'), |pair| pair), Ok((1, 'x')));
        for text in ["", "wall 水"] {
            assert_eq!(cross!(wall, &str, text, |lent| lent.to_owned()).unwrap(), text);
            let source = Source::new(text.as_bytes());
            assert_eq!(
                cross!(wall, Source, source, |lent| contents(lent)).unwrap(),
                text.as_bytes()
            );
        }
        assert_eq!(
            cross!(wall, &[u64], &[1, u64::MAX], |lent| lent.to_vec()).unwrap(),
            [1, u64::MAX]
        );
        assert_eq!(wall.used_bytes(), 0);
    }
}

#[test]
fn a_mutable_slice_comes_back_changed() {
    for wall in Wall::either() {
        let mut numbers = [1u32, 2, 3];
        assert_eq!(cross!(wall, &mut [u32], &mut numbers[..], |lent| lent.reverse()), Ok(()));
        assert_eq!(numbers, [3, 2, 1]);
    }
}

#[test]
fn a_sink_brings_back_only_what_is_appended() {
    for wall in Wall::either() {
        let mut buffer = [9u16; 5];
        let mut sink = Sink::new(&mut buffer);
        sink.push(1);
        let seen = cross!(wall, &mut Sink<u16>, &mut sink, |lent| {
            (lent.len(), lent.room(), lent.extend(&[2, 3]))
        });
        assert_eq!((seen, sink.len(), sink.room()), (Ok((1, 4, 2)), 3, 2));
        assert_eq!(buffer, [1, 2, 3, 9, 9]);
    }
}

#[test]
fn a_full_sink_takes_no_more() {
    for wall in Wall::either() {
        let mut buffer = [0; 3];
        let mut sink = Sink::new(&mut buffer[..2]);
        let taken = cross!(wall, &mut Sink, &mut sink, |lent| (lent.extend(b"abc"), lent.push(1)));
        assert_eq!((taken, &buffer), (Ok((2, false)), b"ab\0"));
    }
}

#[test]
fn a_sinks_old_contents_do_not_cross() {
    let (wall, mut buffer) = (Wall::present(), [0xee; 64]);
    let mut sink = Sink::new(&mut buffer);
    let exposed = cross!(wall, &mut Sink, &mut sink, |_lent| wall.read(0, 128));
    assert!(!exposed.unwrap().contains(&0xee));
    let exposed = cross!(wall, &mut [u8], &mut buffer[..], |_lent| wall.read(0, 128));
    assert!(exposed.unwrap().contains(&0xee));
}

#[test]
fn a_huge_sink_is_offered_in_part_across_a_wall() {
    let mut buffer = vec![0u8; SLOT_BYTES + 1];
    for (wall, room) in Wall::either().into_iter().zip([16 << 20, SLOT_BYTES + 1]) {
        let mut sink = Sink::new(&mut buffer);
        assert_eq!(cross!(wall, &mut Sink, &mut sink, |lent| lent.room()), Ok(room));
    }
}

#[test]
fn a_sink_count_above_the_room_is_refused() {
    let wall = Wall::present();
    for (claimed, outcome) in
        [(4, (Ok(()), 4)), (5, (Err(Fault::Invalid), 0)), (usize::MAX, (Err(Fault::Invalid), 0))]
    {
        let mut buffer = [0u8; 4];
        let mut sink = Sink::new(&mut buffer);
        let answer =
            cross!(wall, &mut Sink, &mut sink, |_lent| (), || wall.write(0, &encoded(claimed)));
        assert_eq!((answer, sink.len()), outcome);
    }
}

#[test]
fn a_sink_length_that_could_overflow_is_refused() {
    let wall = Wall::present();
    for (length, outcome) in [(isize::MAX as usize, Ok(())), (usize::MAX, Err(Fault::Invalid))] {
        wall.write(0, &encoded(length));
        assert_eq!(receive!(wall, &mut Sink, 0, 4), outcome);
    }
}

#[test]
fn places_and_lengths_outside_the_slot_are_refused() {
    let (wall, end) = (Wall::present(), SLOT_BYTES as u64);
    macro_rules! fits_only_in_the_slot {
        ($($kind:ty = $bytes_of_two:expr),*) => {$(
            let last = end - $bytes_of_two;
            assert_eq!(receive!(wall, $kind, last, 2), Ok(()), stringify!($kind));
            let private = &raw const wall as u64;
            for (place, count) in [(last + 1, 2), (last, 3), (0, u32::MAX), (end + 1, 0), (u64::MAX, 2), (private, 1)] {
                assert_eq!(receive!(wall, $kind, place, count), Err(Fault::Invalid), stringify!($kind));
            }
        )*};
    }
    fits_only_in_the_slot!(&[u64] = 16, &mut [u32] = 8, &str = 2, Source = 2, &mut Sink<u16> = 12);
}

#[test]
fn an_unaligned_place_gives_an_aligned_slice() {
    let wall = Wall::present();
    wall.write(3, &encoded(77u64));
    let mut held = <&[u64]>::receive(&encoded((3u64, 1u32)), &wall.inbox()).unwrap();
    let lent = <&[u64]>::lend(&mut held);
    assert!(lent.as_ptr().is_aligned());
    assert_eq!(lent, [77]);
}

#[test]
fn bad_utf8_and_bad_values_are_refused() {
    let wall = Wall::present();
    wall.write(0, "水".as_bytes());
    assert_eq!(receive!(wall, &str, 0, 3), Ok(()));
    assert_eq!(receive!(wall, &str, 0, 2), Err(Fault::Invalid));
    assert_eq!(receive!(wall, &str, 1, 2), Err(Fault::Invalid));
    assert_eq!(receive!(wall, &[u8], 1, 2), Ok(()));
    assert_eq!(bool::receive(&[2], &wall.inbox()), Err(Fault::Invalid));
}

#[test]
fn what_was_received_does_not_change_with_exchange_space() {
    let wall = Wall::present();
    let overwrite = || wall.write(0, b"\xff\xff");
    assert_eq!(cross!(wall, &str, "ab", |lent| (overwrite(), lent.to_owned()).1).unwrap(), "ab");
    assert_eq!(cross!(wall, &[u8], b"ab", |lent| (overwrite(), lent.to_vec()).1).unwrap(), b"ab");
    let mut bytes = *b"ab";
    let seen = cross!(wall, &mut [u8], &mut bytes[..], |lent| (overwrite(), lent.to_vec()).1);
    assert_eq!(seen.unwrap(), b"ab");
    // A source has no private copy, which is why it cannot be looked at in place.
    let seen = cross!(wall, Source, Source::new(b"ab"), |lent| (overwrite(), contents(lent)).1);
    assert_eq!(seen.unwrap(), b"\xff\xff");
}

#[test]
fn a_slice_is_copied_only_across_a_wall() {
    let bytes = [1u8, 2];
    for wall in Wall::either() {
        let address = cross!(wall, &[u8], &bytes[..], |lent| lent.as_ptr()).unwrap();
        assert_eq!(address != bytes.as_ptr(), wall.is_present());
    }
}

#[test]
fn an_argument_larger_than_the_slot_is_refused_with_or_without_a_wall() {
    let bytes = vec![0; SLOT_BYTES + 1];
    for wall in Wall::either() {
        let send = |bytes| cross!(wall, Source, Source::new(bytes), |lent| lent.len());
        assert_eq!(send(&bytes[1..]), Ok(SLOT_BYTES));
        assert_eq!(send(&bytes), Err(Fault::TooLarge));
        assert_eq!(wall.used_bytes(), 0);
    }
}

#[test]
fn calls_under_way_share_the_slot_and_give_it_back() {
    let (wall, whole) = (Wall::present(), vec![0; SLOT_BYTES]);
    let seen = cross!(wall, Source, Source::new(b"outer"), |outer| {
        let inner = cross!(wall, Source, Source::new(b"inner"), |inner| contents(inner));
        let too_much = cross!(wall, Source, Source::new(&whole), |_lent| ());
        (contents(outer), inner, too_much)
    });
    assert_eq!(seen, Ok((b"outer".to_vec(), Ok(b"inner".to_vec()), Err(Fault::TooLarge))));
    assert_eq!(wall.used_bytes(), 0);
}

#[test]
fn a_part_of_a_source_stays_within_it() {
    let source = Source::new(b"abcdef");
    assert_eq!(contents(source.slice(1..3)), b"bc");
    assert_eq!(contents(source.slice(4..=usize::MAX)), b"ef");
    assert!(source.slice(9..).is_empty());
    assert_eq!(source.copy_to(&mut [0; 2]), 2);
}
