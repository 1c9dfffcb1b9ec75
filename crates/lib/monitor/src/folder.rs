//! The host's folders.

use abi::call::{Call, Error};
use abi::folder::{HOST_ERROR, Request};
pub use abi::folder::{MAX_FOLDERS, MAX_TRANSFER_BYTES, Message, Operation, SET_ID_BITS};

use crate::raw::call;

/// Waits for the host to do an operation, and gives its result or its `errno`. For an operation
/// with output, the result is how many bytes. Needs `host-files`.
///
/// [`Error::Absent`] stands for a folder that is not mounted, or an operation of another platform.
pub fn request<const N: usize>(
    operation: Operation,
    handle: u32,
    values: [u64; N],
    input: &[u8],
    output: &mut [u8],
) -> Result<Result<usize, u32>, Error> {
    let values = core::array::from_fn(|index| values.get(index).copied().unwrap_or(0));
    let request = Request { operation: operation as u64, handle: handle.into(), values };
    let result = call(
        Call::Folder,
        [
            &raw const request as u64,
            input.as_ptr() as u64,
            input.len() as u64,
            output.as_mut_ptr() as u64,
            output.len() as u64,
        ],
    )?;
    Ok(if result as u64 & HOST_ERROR == 0 { Ok(result) } else { Err(result as u32) })
}
