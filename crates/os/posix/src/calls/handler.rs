//! Lets a system call be a function with typed parameters.

use crate::errno::Result;
use crate::memory::Pointer;
use crate::thread::Thread;

/// A parameter. As on Linux, one that is narrower than its register takes the low bits.
pub trait Parameter {
    fn from_register(value: u64) -> Self;
}

/// What a call returns when it succeeds.
pub trait Success {
    fn into_register(self) -> u64;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Parameter for $type {
            fn from_register(value: u64) -> Self {
                value as Self
            }
        }

        impl Success for $type {
            fn into_register(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(i32 u32 i64 u64 usize);

impl Success for () {
    fn into_register(self) -> u64 {
        0
    }
}

impl<T> Parameter for Pointer<T> {
    fn from_register(value: u64) -> Self {
        Self::new(value)
    }
}

impl<T> Parameter for Option<Pointer<T>> {
    fn from_register(value: u64) -> Self {
        Pointer::optional(value)
    }
}

pub trait Handler<Parameters> {
    fn handle(self, thread: &Thread, arguments: &[u64; 6]) -> Result<u64>;
}

macro_rules! handlers {
    ($(($($parameter:ident $index:tt)*))*) => {$(
        impl<Function, Output: Success, $($parameter: Parameter),*> Handler<($($parameter,)*)> for Function
        where
            Function: Fn(&Thread, $($parameter),*) -> Result<Output>,
        {
            #[inline]
            fn handle(self, thread: &Thread, _arguments: &[u64; 6]) -> Result<u64> {
                self(thread, $($parameter::from_register(_arguments[$index])),*).map(Success::into_register)
            }
        }
    )*};
}

handlers! {
    () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5)
}
