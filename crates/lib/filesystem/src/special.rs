//! Nodes that are only names.

use gates::Cross;

/// What a [`crate::Kind::File`] is, if it is not a regular file. What opening one does is up to the
/// caller of `vfs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Cross)]
pub enum Special {
    Fifo,
    Socket,
    /// A character device, with its number.
    Device(u32),
}

/// An `Option<Special>` as plain bytes. Zeros are `None`.
pub(crate) type Packed = [u8; 5];

pub(crate) fn pack(special: Option<Special>) -> Packed {
    let (tag, number) = match special {
        None => (0, 0),
        Some(Special::Fifo) => (1, 0),
        Some(Special::Socket) => (2, 0),
        Some(Special::Device(number)) => (3, number),
    };
    let [a, b, c, d] = number.to_le_bytes();
    [tag, a, b, c, d]
}

pub(crate) fn unpack([tag, number @ ..]: Packed) -> Option<Special> {
    match tag {
        1 => Some(Special::Fifo),
        2 => Some(Special::Socket),
        3 => Some(Special::Device(u32::from_le_bytes(number))),
        _ => None,
    }
}
