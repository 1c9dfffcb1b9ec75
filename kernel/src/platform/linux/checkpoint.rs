//! The socket that carries checkpoints, and what the host knows of which pages are in use.

use core::ops::Range;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::ExtraSetting;
use abi::call::{Error, bell};
use abi::checkpoint::{Frame, Pages, Probe};
use abi::layout::PAGE_BYTES;
use linux_raw_sys::errno::{EINTR, ENXIO};
use linux_raw_sys::general::{__NR_lseek, SEEK_DATA};
use zerocopy::{FromZeros, IntoBytes};

use super::{Linux, host, io, memory, objects, processes};
use crate::checkpoint::RESTORING;
use crate::platform::Checkpoints;
use crate::{checkpoint, settings, spaces};

static CHANNEL_FD: AtomicI32 = AtomicI32::new(-1);

pub fn start() {
    if let Some(fd) = settings::number(ExtraSetting::Channel) {
        CHANNEL_FD.store(fd as i32, Relaxed);
        host::require("epoll", io::watch(fd, bell::CHECKPOINT));
    }
}

/// For when the socket has something to read.
#[cold]
pub fn hear() {
    // A change of space looks for events, and what is there during a restore is the state.
    if !RESTORING.load(Relaxed) && Linux::receive(&mut [0]).is_ok() {
        checkpoint::request();
    }
}

impl Checkpoints for Linux {
    fn send(mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = &bytes[io::write(CHANNEL_FD.load(Relaxed), bytes)?..];
        }
        Ok(())
    }

    fn receive(room: &mut [u8]) -> Result<usize, Error> {
        loop {
            match io::read(CHANNEL_FD.load(Relaxed), room) {
                Ok(bytes @ 1..) => return Ok(bytes as usize),
                Err(EINTR) => {}
                _ => return Err(Error::Closed),
            }
        }
    }

    fn each_written(
        Range { mut start, end }: Range<u64>,
        visit: &mut dyn FnMut(u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // Another process may have written these, and they are few.
        if memory::is_shared(start) {
            return (start..end).step_by(PAGE_BYTES as usize).try_for_each(visit);
        }
        while start < end {
            let probe = Probe { process: processes::id(spaces::current()), start, end };
            checkpoint::send_frame(Frame::Probe, probe.as_bytes())?;
            let (mut pages, mut filled) = (Pages::new_zeroed(), 0);
            while filled < size_of::<Pages>() {
                filled += Self::receive(&mut pages.as_mut_bytes()[filled..])?;
            }
            let addresses = (pages.start.max(start)..end).step_by(PAGE_BYTES as usize);
            for (index, address) in addresses.take(Pages::COUNT).enumerate() {
                if pages.bits[index / 8] >> (index % 8) & 1 != 0 {
                    visit(address)?;
                }
            }
            start = pages.start + Pages::COUNT as u64 * PAGE_BYTES;
        }
        Ok(())
    }

    fn next_in_object(object: usize, offset: u64) -> Result<Option<u64>, Error> {
        let fd = objects::descriptor_to_map(object, false);
        // SAFETY: the call takes no memory.
        match unsafe { host::call(__NR_lseek, [fd, offset, SEEK_DATA.into()]) } {
            Ok(found) => Ok(Some(found)),
            Err(ENXIO) => Ok(None),
            Err(_) => Err(Error::Invalid),
        }
    }
}
