//! Views: subsets of the tree, given as lists of paths.
//!
//! A walk in a view keeps the plain path of where it is: one with no link, `.` or `..` in it, which
//! is empty for the root. It asks the view about that before each step, so no way round gets further
//! than the direct one.

use alloc::vec::Vec;

use filesystem::{Error, Kind, MAX_PATH_BYTES};
use gates::{Caller, Cross, Handle, Source};

use crate::namespace::{At, Namespace};
use crate::open::OpenFile;
use crate::resolve::{Ending, Follow, Found, Notes, join};
use crate::{File, OpenFlags, Opened};

/// With the symbolic links on the way to them, and what a view keeps of the one that it narrows.
pub const MAX_VIEW_PATHS: usize = 1024;

/// What a view allows at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Cross)]
pub enum Reach {
    Hidden,
    /// A directory on the way to something. It is read-only, and holds only what is on the way.
    Passage,
    Read,
    /// As far as the mount allows.
    Write,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ViewId(Handle);

#[derive(Default)]
pub(crate) struct View {
    /// Plain paths, all different. The longest that leads to a file decides.
    rules: Vec<(Vec<u8>, Reach)>,
    /// How many files are open in it.
    handles: usize,
}

/// Whether `inner` is `outer` or lies beneath it.
fn encloses(outer: &[u8], inner: &[u8]) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

impl View {
    pub fn reach(&self, path: &[u8]) -> Reach {
        let rules = self.rules.iter().filter(|(rule, _)| encloses(rule, path));
        match rules.max_by_key(|(rule, _)| rule.len()) {
            Some(&(_, reach)) => reach,
            None if path.is_empty() || self.leads_on(path) => Reach::Passage,
            None => Reach::Hidden,
        }
    }

    fn leads_on(&self, path: &[u8]) -> bool {
        self.rules.iter().any(|(rule, _)| encloses(path, rule))
    }

    /// Of two rules for one path, the stricter holds.
    fn add(&mut self, path: &[u8], reach: Reach) -> Result<(), Error> {
        if let Some((_, present)) = self.rules.iter_mut().find(|(rule, _)| rule == path) {
            *present = reach.min(*present);
            return Ok(());
        }
        if self.rules.len() == MAX_VIEW_PATHS {
            return Err(Error::NoSpace);
        }
        self.rules.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.rules.push((join(&[path])?, reach));
        Ok(())
    }
}

/// Where a walk is, and what its view allows there.
pub(crate) struct Trail<'a> {
    view: Option<&'a View>,
    /// `None` if nobody needs it.
    path: Option<Vec<u8>>,
    reach: Reach,
}

impl<'a> Trail<'a> {
    pub fn new(view: Option<&'a View>, path: Option<Vec<u8>>) -> Self {
        let mut trail = Self { view, path, reach: Reach::Write };
        trail.ask();
        trail
    }

    fn ask(&mut self) {
        self.reach = self.view.map_or(Reach::Write, |view| view.reach(self.path()));
    }

    pub fn path(&self) -> &[u8] {
        self.path.as_deref().unwrap_or_default()
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// Moving what is here would take it from under a rule.
    pub fn is_pinned(&self) -> bool {
        self.view.is_some_and(|view| view.leads_on(self.path()))
    }

    pub fn restart(&mut self) {
        self.path.iter_mut().for_each(Vec::clear);
        self.ask();
    }

    pub fn step(&mut self, ending: Ending, name: &[u8]) -> Result<(), Error> {
        let Some(path) = &mut self.path else { return Ok(()) };
        match ending {
            Ending::Dot | Ending::Root => {}
            Ending::DotDot => path.truncate(path.iter().rposition(|&it| it == b'/').unwrap_or(0)),
            Ending::Name => {
                path.try_reserve(name.len() + 1).map_err(|_| Error::OutOfMemory)?;
                path.push(b'/');
                path.extend_from_slice(name);
            }
        }
        self.ask();
        Ok(())
    }

    /// Whether something of this kind shows here.
    pub fn shows(&self, kind: Kind) -> bool {
        self.reach >= Reach::Read || self.reach == Reach::Passage && kind == Kind::Directory
    }

    /// What has been found here, as the view has it.
    pub fn admit(&self, found: Found) -> Option<Found> {
        self.shows(found.kind).then_some(Found { reach: self.reach, ..found })
    }
}

impl Namespace {
    pub fn narrow(
        &mut self,
        caller: Caller,
        base: Option<File>,
        paths: Source,
    ) -> Result<Opened, Error> {
        let view = self.narrowed(caller, base, paths)?;
        let (place, reach) = (self.root(), view.reach(b""));
        let id = self.views.insert(caller, view).map_err(|_| Error::OutOfMemory)?;
        let (kind, view) = (Kind::Directory, Some(ViewId(id)));
        self.hold(OpenFile { place, kind, special: None, flags: OpenFlags::PATH, view, reach })
            .and_then(|open| self.add_handle(caller, open, None))
            .inspect_err(|_| drop(self.views.remove(caller, id)))
    }

    fn narrowed(
        &self,
        caller: Caller,
        base: Option<File>,
        mut list: Source,
    ) -> Result<View, Error> {
        let old = self.view_of(caller, base)?;
        let (mut view, mut links) = (View::default(), View::default());
        let mut buffer = [0; MAX_PATH_BYTES + 2];
        while !list.is_empty() {
            let copied = list.copy_to(&mut buffer);
            let end = buffer[..copied].iter().position(|&it| it == 0).ok_or(Error::NameTooLong)?;
            list = list.slice(end + 1..);
            let (wanted, path) = match &buffer[..end] {
                [b'r', path @ ..] if path.starts_with(b"/") => (Reach::Read, path),
                [b'w', path @ ..] if path.starts_with(b"/") => (Reach::Write, path),
                _ => return Err(Error::Invalid),
            };
            let (at, mut notes) = (At { caller, base, path }, Notes::default());
            match self.resolve_noting(at, Follow::Always, Some(&mut notes)) {
                // The delegated directory is in every view.
                _ if notes.rest.is_some() => {}
                Ok(last) if last.target()?.reach < wanted => return Err(Error::NotPermitted),
                last => last.and_then(|_| view.add(&notes.path, wanted))?,
            }
            notes.links.iter().try_for_each(|link| links.add(link, Reach::Read))?;
        }
        for (_, place) in self.delegations.iter().filter(|(owner, _)| *owner == caller) {
            links.add(&self.path_of(*place)?, Reach::Read)?;
        }
        // What the old view made read-only within one of the paths stays so.
        let mut kept = View::default();
        for (path, reach) in
            old.map(|old| self.view(old)).transpose()?.iter().flat_map(|it| &it.rules)
        {
            if view.reach(path) >= Reach::Read {
                kept.add(path, view.reach(path).min(*reach))?;
            }
        }
        links.rules.retain(|(path, _)| view.reach(path) < Reach::Read);
        kept.rules
            .iter()
            .chain(&links.rules)
            .try_for_each(|(path, reach)| view.add(path, *reach))?;
        Ok(view)
    }

    pub fn reach(&self, caller: Caller, view: Option<File>, file: File) -> Result<Reach, Error> {
        let open = self.file(caller, file)?;
        let Some(view) = self.view_of(caller, view)? else { return Ok(Reach::Write) };
        if open.view == Some(view) && open.kind != Kind::Directory {
            return Ok(open.reach);
        }
        match self.plain_path(caller, file) {
            Ok(path) => {
                let trail = Trail::new(Some(self.view(view)?), Some(path));
                Ok(if trail.shows(open.kind) { trail.reach() } else { Reach::Hidden })
            }
            Err(Error::OutOfMemory) => Err(Error::OutOfMemory),
            Err(_) => Ok(Reach::Hidden),
        }
    }

    pub(crate) fn view_of(
        &self,
        caller: Caller,
        file: Option<File>,
    ) -> Result<Option<ViewId>, Error> {
        file.map_or(Ok(None), |file| Ok(self.file(caller, file)?.view))
    }

    pub(crate) fn view(&self, id: ViewId) -> Result<&View, Error> {
        self.views.at(id.0).ok_or(Error::BadHandle)
    }

    pub(crate) fn enter_view(&mut self, id: Option<ViewId>) {
        if let Some(view) = id.and_then(|id| self.views.at_mut(id.0)) {
            view.handles += 1;
        }
    }

    pub(crate) fn leave_view(&mut self, caller: Caller, id: Option<ViewId>) {
        if let Some(ViewId(id)) = id
            && let Some(view) = self.views.at_mut(id)
        {
            view.handles -= 1;
            if view.handles == 0 {
                self.views.remove(caller, id);
            }
        }
    }
}
