//! What happens when the OS writes to a program's memory and there is none left to back it.
//!
//! The write cannot fail without ending the run. So the space is doomed: it gets one frame, its
//! sink, for all such writes, and its program is out of memory at its next instruction. A linked
//! application's code is common to all spaces and cannot be stopped so, and gets no sink.

use abi::call::Error;
use abi::layout::APP_SPACE;
use abi::plan::NONE;

use super::cover::{ROOT_LEVEL, span};
use super::tables::{self, Slot};
use super::{MANAGER, Manager, scratch};

pub fn is_doomed() -> bool {
    MANAGER.lock().sink.is_some()
}

impl Manager {
    pub(super) fn can_sink(&self, page: u64) -> bool {
        APP_SPACE.contains(&page)
            && crate::plan().app.exports != NONE
            && self.tables.frames.counts_wanted().is_none()
    }

    /// Backs a writable page with the sink, and loses what it held.
    pub(super) fn sink(&mut self, page: u64) -> Result<(), Error> {
        let (slot, fresh) = (self.tables.slot(page, 0)?, self.sink.is_none());
        let sink = self.sink.or_else(|| self.tables.frames.take(0)).ok_or(Error::OutOfMemory)?;
        if fresh {
            scratch::fill(sink, 0);
        }
        self.sink = Some(sink);
        let old = slot.get();
        self.tables.frames.share(sink);
        slot.set(old.without_frame().backed_by(sink));
        self.tables.let_go(1, old);
        self.end_unused_objects();
        tables::flush(page);
        // This also keeps the sink, which has many writable aliases, from ever being code.
        for address in (0..APP_SPACE.end).step_by(span(ROOT_LEVEL) as usize) {
            let root = Slot::of(ROOT_LEVEL, address);
            if root.get().is_present() && root.get() != root.get().never_executed() {
                root.set(root.get().never_executed());
                tables::flush_all();
            }
        }
        Ok(())
    }
}
