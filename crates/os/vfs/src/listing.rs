//! Listing directories, with what an underlay adds and without what a view hides.

use filesystem::{DirectoryEntry, Error, Kind};
use gates::{Caller, Sink};

use crate::namespace::{Namespace, Place};
use crate::resolve::Ending;
use crate::{File, OpenFlags, Reach};

/// Marks the cookies of an underlay's names, which come last. A file system's own fit an `off_t`.
const UNDERLAY: u64 = 1 << 63;

const BATCH_ENTRIES: usize = 8;

impl Namespace {
    pub fn read_directory(
        &self,
        caller: Caller,
        directory: File,
        mut cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        let open = self.opened_for(caller, directory, OpenFlags::READ)?;
        if open.kind != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        let (place, underlay) = (open.place, self.beneath(open.place));
        let mut trail = self.trail(open.view, place, false)?;
        if underlay.is_none() && trail.reach() != Reach::Passage {
            return self.provider(place).read_directory(place.node, cookie, entries);
        }
        let mut is_shown = |entry: &DirectoryEntry| {
            if matches!(entry.name(), b"." | b"..") {
                return Ok(true);
            }
            trail.step(Ending::Name, entry.name())?;
            let is_shown = trail.shows(entry.kind().unwrap_or(Kind::Directory));
            trail.step(Ending::DotDot, b"..").and(Ok(is_shown))
        };
        let Some(underlay) = underlay else {
            return self.list(place, cookie, 0, entries, is_shown);
        };
        if cookie & UNDERLAY == 0 {
            self.list(place, cookie, 0, entries, &mut is_shown)?;
            cookie = UNDERLAY;
        }
        self.list(underlay, cookie - UNDERLAY, UNDERLAY, entries, |entry| {
            Ok(is_shown(entry)? && self.child(place, entry.name())?.is_none())
        })
    }

    /// Pushes the wanted entries, with `mark` in their cookies, until there is no room or no more.
    fn list(
        &self,
        directory: Place,
        mut cookie: u64,
        mark: u64,
        entries: &mut Sink<DirectoryEntry>,
        mut is_wanted: impl FnMut(&DirectoryEntry) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut batch = [DirectoryEntry::empty(); BATCH_ENTRIES];
        while entries.room() > 0 {
            let mut sink = Sink::new(&mut batch[..entries.room().min(BATCH_ENTRIES)]);
            self.provider(directory).read_directory(directory.node, cookie, &mut sink)?;
            let count = sink.len();
            if count == 0 {
                break;
            }
            for entry in &mut batch[..count] {
                cookie = entry.next_cookie;
                entry.next_cookie |= mark;
                if is_wanted(entry)? {
                    entries.push(*entry);
                }
            }
        }
        Ok(())
    }
}
