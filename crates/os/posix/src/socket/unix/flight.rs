//! Descriptors in flight (`SCM_RIGHTS`).
//!
//! A socket in flight may have others in its own queue. So closing one can close a chain of any
//! length, which is done in a loop, and a cycle can keep itself open, which [`collect_cycles`] ends.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;

use super::{End, State, UnixSocket};
use crate::errno::{ETOOMANYREFS, Result, require, require_headroom};
use crate::file::OpenFile;
use crate::global::Global;

/// The most descriptors in flight, in all sockets together.
pub const MAX_IN_FLIGHT: usize = 4096;

static FLIGHT: Global<Flight> = Global::new(Flight {
    count: 0,
    sockets: BTreeMap::new(),
    landed: Vec::new(),
    is_closing: false,
});

struct Flight {
    count: usize,
    /// The Unix sockets among the files in flight, by address.
    sockets: BTreeMap<usize, Traveller>,
    /// Files that are about to be dropped. It always has room for all that are in flight.
    landed: Vec<Rc<OpenFile>>,
    is_closing: bool,
}

struct Traveller {
    file: Weak<OpenFile>,
    parcels: usize,
    /// During a collection: its references that are not in the queues of other travellers.
    outside_references: usize,
}

/// An open file that is on its way.
pub struct Parcel(Rc<OpenFile>);

fn address(file: &Rc<OpenFile>) -> usize {
    Rc::as_ptr(file).addr()
}

impl Parcel {
    pub fn new(file: Rc<OpenFile>) -> Result<Self> {
        if FLIGHT.with(|flight| flight.count == MAX_IN_FLIGHT) {
            collect_cycles();
        }
        require_headroom()?;
        FLIGHT.with(|flight| -> Result<()> {
            require(flight.count < MAX_IN_FLIGHT, ETOOMANYREFS)?;
            flight.landed.try_reserve(flight.count + 1)?;
            flight.count += 1;
            if file.downcast::<UnixSocket>().is_some() {
                let new =
                    Traveller { file: Rc::downgrade(&file), parcels: 0, outside_references: 0 };
                flight.sockets.entry(address(&file)).or_insert(new).parcels += 1;
            }
            Ok(())
        })?;
        Ok(Self(file))
    }

    pub fn file(&self) -> &Rc<OpenFile> {
        &self.0
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let key = address(&self.0);
        FLIGHT.with(|flight| {
            flight.count -= 1;
            if let Some(traveller) = flight.sockets.get_mut(&key) {
                traveller.parcels -= 1;
                if traveller.parcels == 0 {
                    flight.sockets.remove(&key);
                }
            }
            // This keeps the file from closing inside whatever is dropping the parcel.
            if flight.is_closing {
                flight.landed.push(self.0.clone());
            }
        });
    }
}

/// Runs `action`, and then drops one by one the files whose parcels it and they have dropped.
pub(super) fn without_recursion(action: impl FnOnce()) {
    let is_nested = FLIGHT.with(|flight| core::mem::replace(&mut flight.is_closing, true));
    action();
    if !is_nested {
        while FLIGHT.with(|flight| flight.landed.pop()).is_some() {}
        FLIGHT.with(|flight| flight.is_closing = false);
    }
}

impl End {
    /// Shows `visit` the address of each file that only this socket's owner can receive.
    fn visit_parcels(&self, visit: &mut dyn FnMut(usize)) {
        self.queue.borrow().parcels().for_each(|parcel| visit(address(&parcel.0)));
        if let State::Listening { arrivals, .. } = &*self.state.borrow() {
            arrivals.iter().for_each(|arrival| arrival.0.visit_parcels(visit));
        }
    }
}

fn visit_parcels(file: &OpenFile, visit: &mut dyn FnMut(usize)) {
    file.downcast::<UnixSocket>().inspect(|socket| socket.0.visit_parcels(visit));
}

impl Flight {
    /// The sockets in flight that no process can ever receive. `None` if there is nothing to do,
    /// or no memory to do it with.
    fn unreachable(&mut self) -> Option<Vec<Rc<OpenFile>>> {
        let sockets = &mut self.sockets;
        sockets.values().find(|it| it.file.strong_count() == it.parcels)?;
        let (mut all, mut reached) = (Vec::new(), Vec::new());
        all.try_reserve_exact(sockets.len()).ok()?;
        reached.try_reserve_exact(sockets.len()).ok()?;
        sockets.values_mut().for_each(|it| it.outside_references = it.file.strong_count());
        all.extend(sockets.values().filter_map(|it| it.file.upgrade()));
        for file in &all {
            visit_parcels(file, &mut |key| {
                sockets.entry(key).and_modify(|it| it.outside_references -= 1);
            });
        }
        let held = sockets.values().filter(|it| it.outside_references > 0);
        reached.extend(held.filter_map(|it| it.file.upgrade()));
        while let Some(file) = reached.pop() {
            visit_parcels(&file, &mut |key| {
                if let Some(it) = sockets.get_mut(&key).filter(|it| it.outside_references == 0) {
                    it.outside_references = 1;
                    reached.extend(it.file.upgrade());
                }
            });
        }
        all.retain(|file| sockets.get(&address(file)).is_some_and(|it| it.outside_references == 0));
        Some(all)
    }
}

/// Closes the sockets that are held only by each other's queues. As on Linux, that happens when
/// some other Unix socket closes, or when too many descriptors are in flight.
pub fn collect_cycles() {
    let found = FLIGHT.with(|flight| if flight.is_closing { None } else { flight.unreachable() });
    let Some(garbage) = found else { return };
    without_recursion(|| {
        for file in garbage {
            file.downcast::<UnixSocket>().inspect(|socket| socket.0.purge());
        }
    });
}
