//! Values that cross a gate by copy, and their encoding.

#[cfg(feature = "fuzz")]
use crate::fuzz::Shape;
use crate::wire::{largest, take, take_mut};

/// A value that can be taken apart into bytes and checked as it is put together again.
///
/// Derive it for structs and enums. Fields are written one by one, so padding never crosses.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot cross a gate by value",
    label = "the receiver could not check this",
    note = "numbers, `bool`, `char`, handles, packets, and tuples, arrays, `Option`s, `Result`s and `#[derive(Cross)]` types of those can"
)]
pub trait Cross: Sized {
    const BYTES: usize;
    #[doc(hidden)]
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Number(Self::BYTES);

    /// Writes the value into `wire`, which is [`Self::BYTES`] zeros.
    fn encode(self, wire: &mut [u8]);

    /// Reads a value from [`Self::BYTES`] private bytes, which the other side chose freely.
    fn decode(wire: &[u8]) -> Option<Self>;

    #[doc(hidden)]
    #[inline(always)]
    fn decode_array<const N: usize>(mut wire: &[u8]) -> Option<[Self; N]> {
        let items: [_; N] = core::array::from_fn(|_| Self::decode(take(&mut wire, Self::BYTES)));
        items.iter().all(Option::is_some).then(|| items.map(|item| item.expect("all were decoded")))
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Cross for $number {
            const BYTES: usize = size_of::<Self>();

            #[inline(always)]
            fn encode(self, wire: &mut [u8]) {
                wire.copy_from_slice(&self.to_le_bytes());
            }

            #[inline(always)]
            fn decode(wire: &[u8]) -> Option<Self> {
                wire.try_into().ok().map(Self::from_le_bytes)
            }

            /// One copy, even where loops are not unrolled.
            #[inline(always)]
            fn decode_array<const N: usize>(wire: &[u8]) -> Option<[Self; N]> {
                const { assert!(cfg!(target_endian = "little")) };
                zerocopy::FromBytes::read_from_bytes(wire).ok()
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

impl Cross for bool {
    const BYTES: usize = 1;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Bool;

    #[inline(always)]
    fn encode(self, wire: &mut [u8]) {
        u8::from(self).encode(wire);
    }

    #[inline(always)]
    fn decode(wire: &[u8]) -> Option<Self> {
        u8::decode(wire).filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }
}

impl Cross for char {
    const BYTES: usize = 4;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Char;

    #[inline(always)]
    fn encode(self, wire: &mut [u8]) {
        u32::from(self).encode(wire);
    }

    #[inline(always)]
    fn decode(wire: &[u8]) -> Option<Self> {
        char::from_u32(u32::decode(wire)?)
    }
}

impl Cross for () {
    const BYTES: usize = 0;

    #[inline(always)]
    fn encode(self, _: &mut [u8]) {}

    #[inline(always)]
    fn decode(_: &[u8]) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuples {
    ($(($($field:tt $name:ident),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($name: Cross),*> Cross for ($($name,)*) {
            const BYTES: usize = 0 $(+ $name::BYTES)*;
            #[cfg(feature = "fuzz")]
            const SHAPE: Shape = Shape::Record("", &[$($name::SHAPE),*]);

            #[inline(always)]
            fn encode(self, mut wire: &mut [u8]) {
                $(self.$field.encode(take_mut(&mut wire, $name::BYTES));)*
            }

            #[inline(always)]
            fn decode(mut wire: &[u8]) -> Option<Self> {
                Some(($($name::decode(take(&mut wire, $name::BYTES))?,)*))
            }
        }
    )*};
}

tuples!((0 A) (0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));

impl<T: Cross, const N: usize> Cross for [T; N] {
    const BYTES: usize = N * T::BYTES;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Array(&T::SHAPE, N);

    #[inline(always)]
    fn encode(self, mut wire: &mut [u8]) {
        for item in self {
            item.encode(take_mut(&mut wire, T::BYTES));
        }
    }

    #[inline(always)]
    fn decode(wire: &[u8]) -> Option<Self> {
        T::decode_array(wire)
    }
}

// As in derived enums, the tag comes last, so that a word-sized payload fills one register.
impl<T: Cross, E: Cross> Cross for Result<T, E> {
    const BYTES: usize = largest(&[T::BYTES, E::BYTES]) + 1;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Choice(&[T::SHAPE, E::SHAPE]);

    #[inline(always)]
    fn encode(self, wire: &mut [u8]) {
        wire[Self::BYTES - 1] = self.is_err().into();
        match self {
            Ok(value) => value.encode(&mut wire[..T::BYTES]),
            Err(error) => error.encode(&mut wire[..E::BYTES]),
        }
    }

    #[inline(always)]
    fn decode(wire: &[u8]) -> Option<Self> {
        match wire[Self::BYTES - 1] {
            0 => T::decode(&wire[..T::BYTES]).map(Ok),
            1 => E::decode(&wire[..E::BYTES]).map(Err),
            _ => None,
        }
    }
}

impl<T: Cross> Cross for Option<T> {
    const BYTES: usize = <Result<T, ()>>::BYTES;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = <Result<T, ()>>::SHAPE;

    #[inline(always)]
    fn encode(self, wire: &mut [u8]) {
        self.ok_or(()).encode(wire);
    }

    #[inline(always)]
    fn decode(wire: &[u8]) -> Option<Self> {
        <Result<T, ()>>::decode(wire).map(Result::ok)
    }
}
