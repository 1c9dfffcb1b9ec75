//! The files of `/dev`, `/etc` and `/proc`, which `posix` makes up.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::{Cell, RefCell};

use gates::Sink;
use linux_raw_sys::general::{O_ACCMODE, O_RDONLY, S_IFCHR, S_IFREG};
use vfs::OpenFlags;

use super::{Node, Object, OpenFile};
use crate::errno::{EACCES, EIO, Result, require};
use crate::etc;
use crate::layouts::Stat;
use crate::thread::Thread;

#[derive(Clone, Copy)]
pub enum Special {
    Device(Device),
    /// Another name for the file at this descriptor.
    Descriptor(i32),
    Text(fn() -> Result<String>),
}

/// Numbered as the minors of Linux's character major 1.
#[derive(Clone, Copy)]
pub enum Device {
    Null = 3,
    Zero = 5,
    Random = 8,
    Urandom = 9,
}

/// Each file's directory, which `vfs` has, and its path from there.
const FILES: [(&[u8], &[u8], Special); 13] = [
    (b"/dev", b"null", Special::Device(Device::Null)),
    (b"/dev", b"zero", Special::Device(Device::Zero)),
    (b"/dev", b"random", Special::Device(Device::Random)),
    (b"/dev", b"urandom", Special::Device(Device::Urandom)),
    (b"/dev", b"stdin", Special::Descriptor(0)),
    (b"/dev", b"stdout", Special::Descriptor(1)),
    (b"/dev", b"stderr", Special::Descriptor(2)),
    (b"/etc", b"hosts", Special::Text(etc::hosts)),
    (b"/etc", b"resolv.conf", Special::Text(etc::resolver)),
    (b"/etc", b"passwd", Special::Text(crate::accounts::users)),
    (b"/etc", b"group", Special::Text(crate::accounts::groups)),
    (b"/proc", b"meminfo", Special::Text(memory_text)),
    (b"/proc", b"net/sockstat", Special::Text(socket_text)),
];

impl Special {
    /// The special file that `path` names, if it names one.
    pub fn find(base: Option<vfs::File>, path: &[u8]) -> Option<Self> {
        FILES.iter().find_map(|&(directory, name, special)| {
            let parent = match path.strip_suffix(name)? {
                [] => b".",
                parent @ [.., b'/'] => parent,
                _ => return None,
            };
            let parent = Node::from(vfs::open(base, parent, OpenFlags::PATH, 0).ok()?);
            let mut room = [0; 8];
            let mut sink = Sink::new(&mut room);
            vfs::directory_path(parent.file, &mut sink).ok()?;
            let length = sink.len();
            (&room[..length] == directory && !etc::is_supplied(directory, base, path))
                .then_some(special)
        })
    }

    pub fn open(self, thread: &Thread, flags: u32) -> Result<Rc<OpenFile>> {
        match self {
            Self::Device(device) => {
                OpenFile::new(OpenDevice { device, offset: Cell::new(0) }, flags)
            }
            Self::Descriptor(descriptor) => thread.file(descriptor),
            Self::Text(generate) => {
                require(flags & O_ACCMODE == O_RDONLY, EACCES)?;
                OpenFile::new(
                    Text { generate, text: RefCell::default(), offset: Cell::new(0) },
                    flags,
                )
            }
        }
    }
}

pub fn fill_random(room: &mut [u8]) -> Result<usize> {
    let mut sink = Sink::new(room);
    random::fill(&mut sink).map_err(|_| EIO)?;
    Ok(sink.len())
}

struct OpenDevice {
    device: Device,
    /// It can be set, and changes nothing.
    offset: Cell<u64>,
}

impl Object for OpenDevice {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        match self.device {
            Device::Null => Ok(0),
            Device::Zero => {
                room.fill(0);
                Ok(room.len())
            }
            Device::Random | Device::Urandom => fill_random(room),
        }
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        Ok(data.len())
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
        let number = 1 << 8 | self.device as u64;
        Ok(Stat { inode: number, special_device: number, ..Stat::anonymous(S_IFCHR | 0o666, self) })
    }
}

/// A file whose text is made afresh for each read from its start.
struct Text {
    generate: fn() -> Result<String>,
    text: RefCell<String>,
    offset: Cell<u64>,
}

impl Object for Text {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let bytes = self.read_at(self.offset.get(), room)?;
        self.offset.update(|offset| offset + bytes as u64);
        Ok(bytes)
    }

    fn read_at(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        let mut text = self.text.borrow_mut();
        if offset == 0 || text.is_empty() {
            *text = (self.generate)()?;
        }
        Ok(Sink::new(room).extend(text.as_bytes().get(offset as usize..).unwrap_or_default()))
    }

    fn offset(&self) -> Option<&Cell<u64>> {
        Some(&self.offset)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFREG | 0o444, self))
    }
}

fn memory_text() -> Result<String> {
    let memory = monitor::memory()?;
    let (total, free) = (memory.total_bytes >> 10, memory.free_bytes >> 10);
    Ok(format!(
        "MemTotal:       {total:8} kB\nMemFree:        {free:8} kB\nMemAvailable:   {free:8} kB\n"
    ))
}

/// Linux's first three lines, and one more for the heap of the compartment that holds `net`.
fn socket_text() -> Result<String> {
    let it = net::statistics().map_err(|_| EIO)?;
    let in_use = it.listening.saturating_add(it.half_open).saturating_add(it.established);
    Ok(format!(
        "sockets: used {}\n\
         TCP: inuse {in_use} orphan {} tw {} alloc {} mem {}\n\
         UDP: inuse {}\n\
         HEAP: live_bytes {} buffer_bytes {}\n",
        it.open,
        it.lingering,
        it.time_wait,
        in_use.saturating_add(it.lingering),
        it.buffer_bytes.div_ceil(4096),
        it.udp,
        it.heap_live_bytes,
        it.buffer_bytes,
    ))
}
