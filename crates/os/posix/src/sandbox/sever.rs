//! What becomes of a process's open files as it enters a sandbox.
//!
//! It keeps no open file description. Each is replaced by one that nobody else has, and that is a
//! dead one unless the kind of file is known to lead to no other process.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::{O_NONBLOCK, O_RDWR, S_IFIFO};

use super::Sandbox;
use crate::errno::{EACCES, EPIPE, Result, require_headroom};
use crate::file::{Object, OpenFile};
use crate::layouts::Stat;
use crate::memory::AddressSpace;
use crate::process::Process;
use crate::socket::InetSocket;
use crate::watch::{Events, Watchers};

/// What is left of a file that its process may no longer use. It keeps the descriptor's number
/// taken, so that nothing opened later is mistaken for the file.
struct Severed {
    /// A stream just ends. A stored file must not seem to be empty.
    was_stream: bool,
    /// Never told anything. Having them lets it join an epoll set.
    watchers: Watchers,
}

impl Severed {
    fn new(was_stream: bool) -> Self {
        Self { was_stream, watchers: Watchers::default() }
    }
}

impl Object for Severed {
    fn read(&self, _: &mut [u8]) -> Result<usize> {
        if self.was_stream { Ok(0) } else { Err(EACCES) }
    }

    fn write(&self, _: &[u8]) -> Result<usize> {
        Err(if self.was_stream { EPIPE } else { EACCES })
    }

    fn readiness(&self) -> Events {
        Events::READABLE | Events::WRITABLE | Events::READ_CLOSED | Events::HANG_UP
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFIFO | 0o600, self))
    }
}

/// All the memory that severing cannot do without.
pub(super) struct Severing {
    /// The address of each descriptor's open file, and the descriptor, with duplicates side by side.
    descriptors: Vec<(usize, i32)>,
    dead_stream: Rc<OpenFile>,
    dead_file: Rc<OpenFile>,
}

impl Severing {
    pub fn prepare(process: &Process) -> Result<Self> {
        let (table, mut descriptors) = (process.descriptors.borrow(), Vec::new());
        descriptors.try_reserve_exact(table.end())?;
        descriptors.extend(
            (0..table.end() as i32)
                .filter_map(|it| Some((Rc::as_ptr(table.get(it).ok()?).addr(), it))),
        );
        descriptors.sort_unstable();
        Ok(Self {
            descriptors,
            dead_stream: OpenFile::new(Severed::new(true), O_RDWR)?,
            dead_file: OpenFile::new(Severed::new(false), O_RDWR)?,
        })
    }

    /// `is_held_alone` says that no other process has the file, and that it is not in flight.
    fn successor(
        &self,
        file: &OpenFile,
        is_held_alone: bool,
        sandbox: &Rc<Sandbox>,
    ) -> Rc<OpenFile> {
        let own = match file.downcast::<InetSocket>() {
            Some(socket) if is_held_alone => socket.hand_over(sandbox).and_then(|heir| {
                OpenFile::new(heir, file.flags.get() & (O_RDWR | O_NONBLOCK)).ok()
            }),
            Some(_) => None,
            None => sandbox.view.reopen(file),
        };
        let was_stream = file.object.offset().is_none();
        own.unwrap_or_else(|| if was_stream { &self.dead_stream } else { &self.dead_file }.clone())
    }

    /// Gives private mappings their own open files, since the old ones hold locks.
    pub fn cut_off_mappings(&self, memory: &mut AddressSpace, sandbox: &Rc<Sandbox>) {
        // The parts of one mapping are known by having the same file.
        let mut successors = BTreeMap::new();
        memory.seal_files(|file| {
            let key = Rc::as_ptr(file).addr();
            if !successors.contains_key(&key) && require_headroom().is_ok() {
                successors.insert(key, self.successor(file, false, sandbox));
            }
            successors.get(&key).unwrap_or(&self.dead_file).clone()
        });
    }

    pub fn carry_out(self, process: &Process, sandbox: &Rc<Sandbox>) {
        process.descriptors.borrow_mut().end_all_record_locks();
        for duplicates in self.descriptors.chunk_by(|one, other| one.0 == other.0) {
            let Ok(file) = process.descriptors.borrow().get(duplicates[0].1).cloned() else {
                continue;
            };
            let is_held_alone = Rc::strong_count(&file) == duplicates.len() + 1;
            let successor = self.successor(&file, is_held_alone, sandbox);
            for &(_, descriptor) in duplicates {
                if let Ok(slot) = process.descriptors.borrow_mut().slot(descriptor) {
                    slot.file = successor.clone();
                }
            }
        }
        let directory = process.directory.get();
        process.directory.replace(directory.and_then(|it| sandbox.view.reopen(&it)));
        crate::socket::collect_cycles();
    }
}
