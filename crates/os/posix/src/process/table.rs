//! Every process and thread, by id. The two draw on one series of ids.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};

use monitor::thread::MAX_THREADS;

use super::Process;
use crate::errno::{EAGAIN, ESRCH, Result, require};
use crate::global::Global;
use crate::thread::Thread;

pub const FIRST_ID: i32 = 1;
/// Where ids wrap round: Linux's `PID_MAX_LIMIT`.
const ID_LIMIT: i32 = 1 << 22;

/// The most threads in all processes. The rest are for the OS, and for `execve` after `vfork`.
const MAX_APP_THREADS: usize = MAX_THREADS - 16;
/// The most processes that have not ended. It leaves threads for those that exist.
const MAX_LIVING: usize = 512;
/// The most processes, with those that have ended and not been waited for.
pub(super) const MAX_PROCESSES: usize = 4096;

static TABLE: Global<Table> = Global::new(Table {
    processes: BTreeMap::new(),
    threads: BTreeMap::new(),
    living: 0,
    last_id: FIRST_ID,
    has_wrapped: false,
});

struct Table {
    processes: BTreeMap<i32, Rc<Process>>,
    threads: BTreeMap<i32, Weak<Thread>>,
    living: usize,
    last_id: i32,
    has_wrapped: bool,
}

impl Table {
    /// A group or a session keeps its id after its leader has gone.
    fn is_taken(&self, id: i32) -> bool {
        self.threads.contains_key(&id)
            || self
                .processes
                .values()
                .any(|it| [it.id, it.group.get(), it.session.get()].contains(&id))
    }
}

/// An id for a new thread, or for a new process and its thread. `EAGAIN` if there are too many.
pub fn free_id(is_process: bool) -> Result<i32> {
    TABLE.with(|table| {
        require(table.threads.len() < MAX_APP_THREADS, EAGAIN)?;
        let has_room = table.living < MAX_LIVING && table.processes.len() < MAX_PROCESSES;
        require(has_room || !is_process, EAGAIN)?;
        loop {
            table.last_id += 1;
            if table.last_id == ID_LIMIT {
                (table.last_id, table.has_wrapped) = (FIRST_ID + 1, true);
            }
            if !table.has_wrapped || !table.is_taken(table.last_id) {
                return Ok(table.last_id);
            }
        }
    })
}

pub(super) fn add(process: &Rc<Process>) {
    // Only host tests use an id twice.
    let _replaced = TABLE.with(|table| {
        table.living += 1;
        table.processes.insert(process.id, process.clone())
    });
}

pub(super) fn note_ended() {
    TABLE.with(|table| table.living -= 1);
}

pub(super) fn remove(id: i32) {
    let _removed = TABLE.with(|table| table.processes.remove(&id));
    super::shadow::remove(id);
}

pub(super) fn add_thread(thread: &Rc<Thread>) {
    TABLE.with(|table| table.threads.insert(thread.id, Rc::downgrade(thread)));
}

pub(super) fn remove_thread(id: i32) {
    TABLE.with(|table| table.threads.remove(&id));
}

/// The process with this id, in whichever sandbox.
pub fn get(id: i32) -> Option<Rc<Process>> {
    TABLE.with(|table| table.processes.get(&id).cloned())
}

/// Every process in order of id, zombies included. It takes no memory, so that signals and exits
/// work when there is none.
pub fn each() -> impl Iterator<Item = Rc<Process>> {
    let from = |id: i32| TABLE.with(|table| Some(table.processes.range(id..).next()?.1.clone()));
    core::iter::successors(from(FIRST_ID), move |previous| from(previous.id + 1))
}

/// Those of [`each`] that are in `viewer`'s sandbox.
pub fn visible(viewer: &Process) -> impl Iterator<Item = Rc<Process>> {
    each().filter(|it| viewer.sees(it))
}

/// The process in `viewer`'s sandbox that has this id. It may be a zombie.
pub fn find(viewer: &Process, id: i32) -> Result<Rc<Process>> {
    get(id).filter(|it| viewer.sees(it)).ok_or(ESRCH)
}

/// Like [`find`], but the id of any of its threads will do.
pub fn find_by_any_id(viewer: &Process, id: i32) -> Result<Rc<Process>> {
    find(viewer, id).or_else(|_| find_thread(viewer, id).map(|thread| thread.process.clone()))
}

/// The thread in `viewer`'s sandbox that has this id.
pub fn find_thread(viewer: &Process, id: i32) -> Result<Rc<Thread>> {
    let thread = TABLE.with(|table| table.threads.get(&id).and_then(Weak::upgrade));
    thread.filter(|it| viewer.sees(&it.process)).ok_or(ESRCH)
}
