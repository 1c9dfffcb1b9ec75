//! The encodings of `Cross` values.

use std::fmt::Debug;
use std::mem::MaybeUninit;

use gates::{Cross, Fault, Handle};

pub fn encoded<T: Cross>(value: T) -> Vec<u8> {
    let mut wire = vec![0; T::BYTES];
    value.encode(&mut wire);
    wire
}

#[track_caller]
fn round_trip<T: Cross + Copy + Debug + PartialEq>(values: &[T]) {
    for &value in values {
        assert_eq!(T::decode(&encoded(value)), Some(value));
    }
}

/// The last bytes with which `wire` is a `T`.
fn accepted_endings<T: Cross>(mut wire: Vec<u8>) -> Vec<u8> {
    let accepted = |&byte: &u8| {
        *wire.last_mut().unwrap() = byte;
        T::decode(&wire).is_some()
    };
    (0..=u8::MAX).filter(accepted).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
struct Nothing;

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
struct Pair<T>(T, bool);

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
#[repr(C)]
struct Padded {
    small: u8,
    large: u64,
    /// The name of the derived code's own variable.
    wire: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
enum Message {
    Empty,
    Flag(bool),
    Text { letter: char, count: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Cross)]
enum Numbered {
    First = 1000,
    Second = -1,
}

#[test]
fn numbers_round_trip() {
    macro_rules! extremes {
        ($($number:ty)*) => {$(round_trip(&[<$number>::MIN, 0 as $number, 1 as $number, <$number>::MAX]);)*};
    }
    extremes!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);
    for bits in [(-0.0f64).to_bits(), f64::NAN.to_bits() | 5] {
        assert_eq!(f64::decode(&encoded(f64::from_bits(bits))).map(f64::to_bits), Some(bits));
    }
}

#[test]
fn built_in_types_round_trip() {
    round_trip(&[false, true]);
    round_trip(&['\0', 'a', '\u{d7ff}', '\u{e000}', char::MAX]);
    round_trip(&[()]);
    round_trip(&[(1u8,)]);
    round_trip(&[(1u8, -2i64)]);
    round_trip(&[(1u8, 'b', true)]);
    round_trip(&[(1u8, 2u16, 3u32, (4u64, ()))]);
    round_trip(&[[[1u16, 2], [3, 4], [5, 6]]]);
    round_trip(&[[0u8; 0]]);
    round_trip(&[None, Some(None), Some(Some(0u32))]);
    round_trip(&[Ok(u64::MAX), Err(7u8)]);
    round_trip(&[Fault::Crashed, Fault::Invalid, Fault::TooLarge, Fault::OutOfMemory]);
    round_trip(&[Handle::from_bits(u64::MAX)]);
}

#[test]
fn derived_types_round_trip() {
    round_trip(&[Nothing]);
    round_trip(&[Pair(Pair('x', false), true)]);
    round_trip(&[Padded { small: 1, large: 2, wire: 3 }]);
    round_trip(&[Message::Empty, Message::Flag(true), Message::Text { letter: '水', count: 9 }]);
    round_trip(&[Numbered::First, Numbered::Second]);
}

#[test]
fn only_real_discriminants_and_bools_are_accepted() {
    assert_eq!(accepted_endings::<bool>(vec![0]), [0, 1]);
    assert_eq!(accepted_endings::<Option<u32>>(vec![0; 5]), [0, 1]);
    assert_eq!(accepted_endings::<Result<u8, u16>>(vec![0; 3]), [0, 1]);
    assert_eq!(accepted_endings::<Fault>(vec![0]), [0, 1, 2, 3]);
    assert_eq!(accepted_endings::<Message>(encoded(Message::Empty)), [0, 1, 2]);
    assert_eq!(accepted_endings::<Numbered>(vec![0]), [0, 1]);
}

#[test]
fn surrogates_and_numbers_past_unicode_are_not_chars() {
    for number in [0xd800, 0xdfff, 0x11_0000, u32::MAX] {
        assert_eq!(char::decode(&encoded(number)), None);
    }
}

#[test]
fn a_bad_part_spoils_the_whole() {
    assert_eq!(accepted_endings::<(u8, bool)>(vec![0; 2]), [0, 1]);
    assert_eq!(accepted_endings::<[bool; 3]>(vec![0; 3]), [0, 1]);
    assert_eq!(accepted_endings::<Pair<u8>>(vec![0; 2]), [0, 1]);
    let mut flag = encoded(Message::Flag(true));
    flag[0] = 2;
    assert_eq!(Message::decode(&flag), None);
    assert_eq!(<Option<bool>>::decode(&[2, 0]), None);
    assert_eq!(<Result<(), bool>>::decode(&[2, 1]), None);
}

#[test]
fn padding_and_the_room_of_other_variants_never_cross() {
    let mut memory = MaybeUninit::<Padded>::uninit();
    let pointer = memory.as_mut_ptr();
    // SAFETY: every field is written, over bytes that stay in the padding.
    let padded = unsafe {
        pointer.write_bytes(0xee, 1);
        ((*pointer).small, (*pointer).large, (*pointer).wire) = (1, 2, 3);
        memory.assume_init()
    };
    assert_eq!(size_of::<Padded>(), 24);
    assert_eq!(encoded(padded), [1, 2, 0, 0, 0, 0, 0, 0, 0, 3, 0]);
    assert_eq!(encoded(Message::Flag(true)), [1, 0, 0, 0, 0, 0, 0, 0, 1]);
    assert_eq!(encoded(Err::<u32, u8>(7)), [7, 0, 0, 0, 1]);
}
