//! The object behind a pidfd.

use alloc::rc::Rc;

use super::Process;
use crate::file::Object;
use crate::watch::{Events, Watchers};

/// Refers to one process for good, whoever gets its id later. It is readable once that has ended.
pub struct Handle(pub Rc<Process>);

impl Object for Handle {
    fn readiness(&self) -> Events {
        Events::READABLE.when(self.0.is_zombie())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.family.mourners)
    }
}
