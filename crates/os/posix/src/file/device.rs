//! The character devices that keep no state: `/dev/null` and its like.

use alloc::rc::Rc;
use core::cell::Cell;

use gates::Sink;

use super::{Node, Object, OpenFile};
use crate::errno::{EIO, ENOSPC, ENXIO, Result, require};
use crate::layouts::Stat;

/// A device's number, as `stat` and `mknod` have it.
pub const fn device_number(major: u32, minor: u32) -> u32 {
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

pub const NULL: u32 = device_number(1, 3);
pub const ZERO: u32 = device_number(1, 5);
pub const FULL: u32 = device_number(1, 7);
pub const RANDOM: u32 = device_number(1, 8);
pub const URANDOM: u32 = device_number(1, 9);
pub const TTY: u32 = device_number(5, 0);
pub const CONSOLE: u32 = device_number(5, 1);
pub const PTMX: u32 = device_number(5, 2);

pub fn fill_random(room: &mut [u8]) -> Result<usize> {
    let mut sink = Sink::new(room);
    random::fill(&mut sink).map_err(|_| EIO)?;
    Ok(sink.len())
}

pub struct OpenDevice {
    number: u32,
    node: Rc<Node>,
    /// It can be set, and changes nothing.
    offset: Cell<u64>,
}

impl OpenDevice {
    pub fn has_number(number: u64) -> bool {
        [NULL, ZERO, FULL, RANDOM, URANDOM].map(u64::from).contains(&number)
    }

    pub fn open(node: Node, number: u32, flags: u32) -> Result<Rc<OpenFile>> {
        require(Self::has_number(number.into()), ENXIO)?;
        crate::errno::require_headroom()?;
        OpenFile::new(Self { number, node: Rc::new(node), offset: Cell::new(0) }, flags)
    }
}

impl Object for OpenDevice {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        match self.number {
            NULL => Ok(0),
            RANDOM | URANDOM => fill_random(room),
            _ => {
                room.fill(0);
                Ok(room.len())
            }
        }
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        require(self.number != FULL, ENOSPC).and(Ok(data.len()))
    }

    fn read_at(&self, _: u64, room: &mut [u8]) -> Result<usize> {
        self.read(room)
    }

    fn write_at(&self, _: u64, data: &[u8]) -> Result<usize> {
        self.write(data)
    }

    fn offset(&self) -> Option<&Cell<u64>> {
        Some(&self.offset)
    }

    fn status(&self) -> Result<Stat> {
        self.node.status()
    }

    fn node(&self) -> Option<&Node> {
        Some(&self.node)
    }

    fn reopen(&self, flags: u32) -> Result<Rc<OpenFile>> {
        OpenFile::new(Self { node: self.node.clone(), offset: Cell::new(0), ..*self }, flags)
    }
}
