//! Windows and loans, as the monitor numbers them. `gates::window` is the interface to use.

use abi::call::{Call, Error};
use abi::window::REFUSED;
pub use abi::window::{Operation, Terms, WindowError};

use crate::raw::call;

/// # Safety
///
/// Memory that an operation opens to others must be fit for them to read, and perhaps to write,
/// until it is taken out again.
pub unsafe fn operate<const N: usize>(
    operation: Operation,
    words: [u64; N],
) -> Result<u64, WindowError> {
    let [a, b, c, d] = core::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    match call(Call::Window, [operation as u64, a, b, c, d]).map(|value| value as u64) {
        Ok(value @ REFUSED..) => {
            Err(WindowError::from_number(value - REFUSED).unwrap_or(WindowError::Invalid))
        }
        Ok(value) => Ok(value),
        Err(Error::Absent | Error::Denied) => Err(WindowError::Unavailable),
        Err(_) => Err(WindowError::Invalid),
    }
}
