//! Control messages (cmsg(3)): descriptors and credentials that go with a Unix socket's data.

use linux_raw_sys::general::O_CLOEXEC;
use linux_raw_sys::net as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{EINVAL, ENOBUFS, EOPNOTSUPP, EPERM, Result, require};
use crate::memory::Pointer;
use crate::process;
use crate::socket::{Envelope, Parcel, Sender};
use crate::thread::Thread;

/// Linux's `SCM_MAX_FD`, and its default for `net.core.optmem_max`.
const MAX_DESCRIPTORS: usize = 253;
const MAX_CONTROL_BYTES: usize = 128 << 10;

/// Who sent what was queued before anybody asked for credentials.
const UNKNOWN_SENDER: Sender = Sender { process: 0, user: 65534, group: 65534 };

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// With the header, and without the padding.
    bytes: usize,
    level: u32,
    kind: u32,
}

const HEADER_BYTES: usize = size_of::<Header>();

/// What is left of the application's buffer of control messages.
pub struct Control {
    next: Pointer<u8>,
    left_bytes: usize,
    pub used_bytes: usize,
    /// `MSG_CTRUNC`.
    pub is_cut: bool,
}

/// Without privilege, a thread may give only its own process and ids.
fn check_claim(thread: &Thread, claim: Sender) -> Result<Sender> {
    require(claim.user != u32::MAX && claim.group != u32::MAX, EINVAL)?;
    let own = thread.credentials.borrow().clone();
    let is_own = claim.process == thread.process.id
        && own.user.holds(claim.user)
        && own.group.holds(claim.group);
    require(is_own || own.is_privileged(), EPERM)?;
    process::find(&thread.process, claim.process).map(|_| claim)
}

impl Control {
    pub fn new(address: u64, bytes: u64) -> Self {
        Self {
            next: Pointer::new(address),
            left_bytes: bytes as usize,
            used_bytes: 0,
            is_cut: false,
        }
    }

    fn skip(&mut self, message_bytes: usize) {
        let bytes = message_bytes.next_multiple_of(size_of::<usize>()).min(self.left_bytes);
        self.next = self.next.at(bytes);
        self.left_bytes -= bytes;
        self.used_bytes += bytes;
    }

    /// What is to be sent. As on Linux, a socket ignores the messages of other families.
    pub fn read(mut self, thread: &Thread, is_unix: bool) -> Result<Envelope> {
        require(self.left_bytes <= MAX_CONTROL_BYTES, ENOBUFS)?;
        let mut envelope = Envelope::default();
        while self.left_bytes >= HEADER_BYTES {
            let Header { bytes, level, kind } = thread.read(self.next.cast())?;
            require((HEADER_BYTES..=self.left_bytes).contains(&bytes), EINVAL)?;
            let (data, data_bytes) = (self.next.at(HEADER_BYTES), bytes - HEADER_BYTES);
            match (level, kind) {
                (linux::SOL_SOCKET, linux::SCM_RIGHTS | linux::SCM_CREDENTIALS) if !is_unix => {}
                (linux::SOL_SOCKET, linux::SCM_RIGHTS) => {
                    let count = data_bytes / size_of::<i32>();
                    require(envelope.files.len() + count <= MAX_DESCRIPTORS, EINVAL)?;
                    envelope.files.try_reserve_exact(count)?;
                    for index in 0..count {
                        let file = thread.file(thread.read(data.cast().at(index))?)?;
                        envelope.files.push(Parcel::new(file)?);
                    }
                }
                (linux::SOL_SOCKET, linux::SCM_CREDENTIALS) => {
                    require(data_bytes == size_of::<Sender>(), EINVAL)?;
                    envelope.sender = Some(check_claim(thread, thread.read(data.cast())?)?);
                }
                (linux::SOL_SOCKET, _) => return Err(EINVAL),
                _ => require(is_unix, EOPNOTSUPP)?,
            }
            self.skip(bytes);
        }
        Ok(envelope)
    }

    /// How many of `wanted_bytes` of data the next message can have. `None` if there is no room for
    /// its header, or the buffer is a bad one.
    fn room_bytes(&self, thread: &Thread, wanted_bytes: usize) -> Option<usize> {
        let bytes = self.left_bytes.checked_sub(HEADER_BYTES)?.min(wanted_bytes);
        thread.memory().bytes_mut(self.next, HEADER_BYTES + bytes).is_ok().then_some(bytes)
    }

    fn put(&mut self, thread: &Thread, kind: u32, data: &[u8]) -> Result<()> {
        let bytes = HEADER_BYTES + data.len();
        thread.write(self.next.cast(), &Header { bytes, level: linux::SOL_SOCKET, kind })?;
        thread.memory().write_bytes(self.next.at(HEADER_BYTES), data)?;
        self.skip(bytes);
        Ok(())
    }

    pub fn put_sender(&mut self, thread: &Thread, sender: Option<Sender>) -> Result<()> {
        let sender = sender.unwrap_or(UNKNOWN_SENDER);
        let room_bytes = self.room_bytes(thread, size_of::<Sender>());
        self.is_cut |= room_bytes != Some(size_of::<Sender>());
        room_bytes
            .map_or(Ok(()), |it| self.put(thread, linux::SCM_CREDENTIALS, &sender.as_bytes()[..it]))
    }

    /// Gives descriptors to as many files as the buffer and the table have room for. `flags` are
    /// `recvmsg`'s.
    pub fn put_files(&mut self, thread: &Thread, files: &[Parcel], flags: u32) -> Result<()> {
        let flags = if flags & linux::MSG_CMSG_CLOEXEC == 0 { 0 } else { O_CLOEXEC };
        let room_bytes = self.room_bytes(thread, files.len() * size_of::<i32>()).unwrap_or(0);
        let (mut descriptors, mut count) = ([0i32; MAX_DESCRIPTORS], 0);
        while count < room_bytes / size_of::<i32>()
            && let Ok(new) = thread.process.install_shared(files[count].file().clone(), 0, flags)
        {
            descriptors[count] = new;
            count += 1;
        }
        self.is_cut |= count < files.len();
        if count == 0 {
            Ok(())
        } else {
            self.put(thread, linux::SCM_RIGHTS, descriptors[..count].as_bytes())
        }
    }
}
