//! Copying, emptying and ending an address space.

use alloc::rc::Rc;
use alloc::vec::Vec;

use monitor::app::{APP_SPACE, Space};

use super::{
    AddressSpace, Area, Backing, Pointer, READ_WRITE, Traits, buffer, cache, is_zero, steps,
    total_bytes,
};
use crate::errno::{ENOMEM, Result, require, require_headroom};
use crate::file::OpenFile;

impl AddressSpace {
    /// The memory of a child process.
    pub fn fork(&self) -> Result<Self> {
        // A `BTreeMap` cannot report a failed allocation. Its nodes may be half empty.
        let mut probe = Vec::<[(u64, u64, Area); 3]>::new();
        probe.try_reserve_exact(self.areas.len())?;
        drop(core::hint::black_box(probe));
        require_headroom()?;

        let mut child = Self {
            space: cache::making_room(|| self.space.fork())?,
            areas: self.areas.clone(),
            recently_writable: Default::default(),
            heap: self.heap(),
            main_stack: self.main_stack(),
            staging: Vec::new(),
            arguments: self.arguments.clone(),
            environment: self.environment.clone(),
            auxiliary: self.auxiliary.clone(),
            locks_new_areas: false,
        };
        for (range, area) in self.areas.iter() {
            if area.traits.contains(Traits::NOT_FORKED) {
                child.unmap(range.clone())?;
            }
            if area.traits.contains(Traits::WIPED_ON_FORK) {
                child.discard(range.clone())?;
            }
            if area.traits.contains(Traits::LOCKED) {
                child.edit().change(range, |area| area.traits -= Traits::LOCKED);
            }
        }
        Ok(child)
    }

    /// A new space with only the linked program in it.
    pub fn fork_empty(&self) -> Result<Self> {
        require_headroom()?;
        let space = cache::making_room(|| self.space.fork_empty())?;
        let mut child = Self::new(space, self.main_stack.end - self.main_stack.start);
        for (range, area) in self.areas.within(APP_SPACE.end..u64::MAX) {
            child.areas.set(range, Some(area.clone()));
        }
        Ok(child)
    }

    /// Unmaps all but the linked program.
    pub fn clear(&mut self) -> Result<()> {
        self.space.unmap(APP_SPACE.start, APP_SPACE.end - APP_SPACE.start)?;
        self.edit().set(APP_SPACE, None);
        (self.heap, self.arguments, self.environment) = (super::layout::EMPTY_HEAP, 0..0, 0..0);
        self.locks_new_areas = false;
        Ok(())
    }

    /// Turns shared areas into private copies. For a thread of this space.
    pub fn make_private(&mut self) -> Result<()> {
        let (mut rest, mut copied_bytes) = (APP_SPACE, 0);
        while let Some((range, area)) = self.areas.take_next(&mut rest) {
            let filled_bytes = match &area.backing {
                Backing::Shared(_) => u64::MAX,
                Backing::SharedFile(mapping) => {
                    mapping.file.object.status()?.bytes.saturating_sub(area.offset_of(range.start))
                }
                _ => continue,
            };
            let filled = range.start..range.end.min(range.start.saturating_add(filled_bytes));
            require(filled.end - filled.start <= monitor::memory()?.free_bytes, ENOMEM)?;
            copied_bytes += filled.end - filled.start;
            require(copied_bytes <= total_bytes()?, ENOMEM)?;
            let mut room = buffer(&filled)?;
            self.map(range.clone(), Area::anonymous(READ_WRITE), true)?;
            for (address, bytes) in steps(filled) {
                let (object, offset) = area.source(address).ok_or(ENOMEM)?;
                object.read(offset, &mut room[..bytes])?;
                if !is_zero(&room[..bytes]) {
                    self.write_bytes(Pointer::new(address), &room[..bytes])?;
                }
            }
            self.protect(range, area.protection)?;
        }
        Ok(())
    }

    /// Lets each private mapping of a file read no more of it, and exchanges its open file.
    pub fn seal_files(&mut self, mut successor: impl FnMut(&Rc<OpenFile>) -> Rc<OpenFile>) {
        let mut rest = APP_SPACE;
        while let Some((range, mut area)) = self.areas.take_next(&mut rest) {
            if let Backing::File { file, .. } = &mut area.backing {
                *file = successor(file);
                area.traits |= Traits::SEALED;
                self.edit().change(range, |it| it.clone_from(&area));
            }
        }
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        // The first space lasts as long as the run. Only a host test has no monitor to ask.
        let _ = if self.space == Space::INITIAL {
            self.space.unmap(APP_SPACE.start, APP_SPACE.end - APP_SPACE.start)
        } else {
            self.space.release()
        };
    }
}
