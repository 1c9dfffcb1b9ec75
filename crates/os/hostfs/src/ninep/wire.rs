//! The encoding of 9P2000.L: a size, a type and a tag, and then little-endian fields.

use alloc::vec::Vec;

use filesystem::Error;
use gates::Source;
use monitor::folder::{Message, Operation, request};

use crate::host::{failure, refusal, room};

/// Room for any reply, but for the data that it carries.
const REPLY_BYTES: usize = 512;
const HEADER_BYTES: usize = 7;
const ERROR_REPLY: u8 = 7;
/// The tag of a version message. One message is under way at a time, so the others share tag 0.
const NO_TAG: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub enum Field<'a> {
    U16(u16),
    U32(u32),
    U64(u64),
    /// After a 16-bit length.
    Text(&'a [u8]),
    /// After a 32-bit length.
    Data(Source<'a>),
}

impl Field<'_> {
    fn bytes(&self) -> usize {
        match self {
            Self::U16(_) => size_of::<u16>(),
            Self::U32(_) => size_of::<u32>(),
            Self::U64(_) => size_of::<u64>(),
            Self::Text(text) => size_of::<u16>() + text.len(),
            Self::Data(data) => size_of::<u32>() + data.len(),
        }
    }

    /// `place` is [`Self::bytes`] long.
    fn write(&self, place: &mut [u8]) {
        match *self {
            Self::U16(value) => place.copy_from_slice(&value.to_le_bytes()),
            Self::U32(value) => place.copy_from_slice(&value.to_le_bytes()),
            Self::U64(value) => place.copy_from_slice(&value.to_le_bytes()),
            Self::Text(text) => {
                let (length, rest) = place.split_at_mut(size_of::<u16>());
                Self::U16(text.len() as u16).write(length);
                rest.copy_from_slice(text);
            }
            Self::Data(data) => {
                let (length, rest) = place.split_at_mut(size_of::<u32>());
                Self::U32(data.len() as u32).write(length);
                data.copy_to(rest);
            }
        }
    }
}

#[derive(Default)]
pub struct Wire {
    message: Vec<u8>,
    reply: Vec<u8>,
}

impl Wire {
    /// Sends a message whose reply carries at most `data_bytes`, and gives the reply's fields.
    pub fn exchange(
        &mut self,
        folder: u32,
        kind: Message,
        fields: &[Field],
        data_bytes: usize,
    ) -> Result<Reader<'_>, Error> {
        let length = HEADER_BYTES + fields.iter().map(Field::bytes).sum::<usize>();
        let message = room(&mut self.message, length)?;
        let [a, b, c, d] = (length as u32).to_le_bytes();
        let [e, f] = if kind == Message::Version { NO_TAG } else { 0 }.to_le_bytes();
        message[..HEADER_BYTES].copy_from_slice(&[a, b, c, d, kind as u8, e, f]);
        fields.iter().fold(HEADER_BYTES, |offset, field| {
            field.write(&mut message[offset..][..field.bytes()]);
            offset + field.bytes()
        });

        let reply = room(&mut self.reply, REPLY_BYTES + data_bytes)?;
        let answered = request(Operation::Exchange, folder, [], message, reply);
        let length = answered.map_err(refusal)?.map_err(failure)?;
        let mut reader = Reader(reply.get(..length).ok_or(Error::Io)?);
        let [_, _, _, _, answer, _, _] = reader.array()?;
        match answer {
            ERROR_REPLY => Err(failure(reader.u32()?)),
            _ if answer == kind as u8 + 1 => Ok(reader),
            _ => Err(Error::Io),
        }
    }
}

/// The fields that are left of a reply.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..bytes).ok_or(Error::Io)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.take(N)?.try_into().map_err(|_| Error::Io)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn text(&mut self) -> Result<&'a [u8], Error> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn data(&mut self) -> Result<&'a [u8], Error> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// The number that identifies a file, from a qid: a type, a version and that number.
    pub fn inode(&mut self) -> Result<u64, Error> {
        self.take(size_of::<u8>() + size_of::<u32>())?;
        self.u64()
    }
}
