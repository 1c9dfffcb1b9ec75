//! The bytes of a saved state, on their way to the launcher or back.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use abi::call::Error;
use abi::checkpoint::Frame;

use crate::platform::{Checkpoints, Machine};
use crate::report;

const BUFFER_BYTES: usize = 32 << 10;

pub fn zeros(bytes: usize) -> Result<Vec<u8>, Error> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).or(Err(Error::OutOfMemory))?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}

pub struct Writer {
    buffer: Vec<u8>,
    filled: usize,
    /// How the last frame went. After a failure no more are sent.
    sent: Result<(), Error>,
}

impl Writer {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { buffer: zeros(BUFFER_BYTES)?, filled: 0, sent: Ok(()) })
    }

    pub fn put<T: ?Sized>(&mut self, value: &T) {
        // SAFETY: the value is that many bytes.
        unsafe { self.put_raw((&raw const *value).cast(), size_of_val(value)) };
    }

    /// # Safety
    ///
    /// The bytes must be readable, and no more than a page.
    pub unsafe fn put_raw(&mut self, first: *const u8, bytes: usize) {
        if self.filled + bytes > BUFFER_BYTES {
            self.flush();
        }
        // SAFETY: the caller vouches for the source, and the destination is as long.
        unsafe { first.copy_to(self.buffer[self.filled..][..bytes].as_mut_ptr(), bytes) };
        self.filled += bytes;
    }

    fn flush(&mut self) {
        let contents = &self.buffer[..core::mem::take(&mut self.filled)];
        self.sent = self.sent.and_then(|()| super::send_frame(Frame::State, contents));
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.flush();
        self.sent
    }
}

pub struct Reader {
    buffer: Vec<u8>,
    unread: core::ops::Range<usize>,
}

impl Reader {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { buffer: zeros(BUFFER_BYTES)?, unread: 0..0 })
    }

    /// # Safety
    ///
    /// A `T` must be what this image wrote next.
    pub unsafe fn get<T>(&mut self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the caller vouches for the bytes, which fill the value.
        unsafe {
            self.fill(value.as_mut_ptr().cast(), size_of::<T>());
            value.assume_init()
        }
    }

    /// # Safety
    ///
    /// The bytes must be writable, and be what those that come next were taken from.
    pub unsafe fn fill(&mut self, first: *mut u8, bytes: usize) {
        let mut done = 0;
        while done < bytes {
            if self.unread.is_empty() {
                self.unread = 0..Machine::receive(&mut self.buffer).unwrap_or_else(|_| {
                    report::refuse(format_args!("cannot restore: the saved state ends too soon"))
                });
            }
            let part = &self.buffer[self.unread.clone()][..self.unread.len().min(bytes - done)];
            // SAFETY: the caller vouches for the destination, which has room for the part.
            unsafe { part.as_ptr().copy_to(first.add(done), part.len()) };
            self.unread.start += part.len();
            done += part.len();
        }
    }
}
