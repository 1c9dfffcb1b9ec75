//! Turns paths into nodes, by the rules of Linux's path_resolution(7).

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ops::Range;

use filesystem::{Error, Kind, MAX_NAME_BYTES, MAX_PATH_BYTES, Metadata, Special, Step};
use gates::Sink;

use crate::namespace::{At, Namespace, Place};
use crate::view::{Reach, Trail, ViewId};

/// How many symbolic links one path may go through: Linux's `MAXSYMLINKS`.
pub const MAX_SYMLINKS: usize = 40;

/// How many components a provider is asked to look up in one call.
const BATCH_COMPONENTS: usize = 16;

/// When to follow a symbolic link that is the last component, by whether a slash comes after it.
#[derive(Clone, Copy)]
pub(crate) enum Follow {
    Never,
    IfSlash,
    UnlessSlash,
    Always,
}

impl Follow {
    /// For a lookup that follows a last link, or does not.
    pub fn of(follow: bool) -> Self {
        if follow { Self::Always } else { Self::IfSlash }
    }

    fn applies(self, trailing_slash: bool) -> bool {
        match self {
            Self::Never => false,
            Self::IfSlash => trailing_slash,
            Self::UnlessSlash => !trailing_slash,
            Self::Always => true,
        }
    }
}

/// What the last component of a path is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Name,
    Dot,
    DotDot,
    /// There is none: the path is all slashes.
    Root,
}

impl Ending {
    fn of(name: &[u8]) -> Self {
        match name {
            b"" => Self::Root,
            b"." => Self::Dot,
            b".." => Self::DotDot,
            _ => Self::Name,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub place: Place,
    pub kind: Kind,
    pub special: Option<Special>,
    /// Set if the walk happened to bring it, which saves asking again.
    pub metadata: Option<Metadata>,
    pub reach: Reach,
}

impl Found {
    fn directory(place: Place) -> Self {
        Self { place, kind: Kind::Directory, special: None, metadata: None, reach: Reach::Write }
    }
}

/// A path whose directories all exist. Its last component may not.
pub(crate) struct Resolved<'a> {
    pub parent: Place,
    pub parent_reach: Reach,
    pub view: Option<ViewId>,
    /// Whether the view names the last component or something in it, which must then stay put.
    pub is_pinned: bool,
    pub ending: Ending,
    pub trailing_slash: bool,
    path: Cow<'a, [u8]>,
    name: Range<usize>,
    found: Result<Option<Found>, Error>,
}

/// What a walk can tell of its way, for the few callers that ask.
#[derive(Default)]
pub(crate) struct Notes {
    /// Where it ended, as a path with no link, `.` or `..` in it.
    pub path: Vec<u8>,
    /// The same for each symbolic link that it followed.
    pub links: Vec<Vec<u8>>,
    /// What was left of the path at a delegated directory, if it stopped at one.
    pub rest: Option<Vec<u8>>,
}

impl Resolved<'_> {
    pub fn name(&self) -> &[u8] {
        &self.path[self.name.clone()]
    }

    /// What the last component names: `None` if it could be created. Its errors are kept for here
    /// because Linux reports some others first.
    pub fn found(&self) -> Result<Option<Found>, Error> {
        self.found
    }

    pub fn existing(&self) -> Result<Found, Error> {
        self.found?.ok_or(Error::NotFound)
    }

    /// Whether the last component is a name with something mounted on it.
    pub fn is_mount_point(&self) -> bool {
        matches!(self.found, Ok(Some(found)) if found.place.mount != self.parent.mount)
    }

    /// Whether the last component may be neither removed nor replaced.
    pub fn is_busy(&self) -> bool {
        self.is_pinned || self.is_mount_point()
    }

    /// What the whole path names, trailing slash included.
    pub fn target(&self) -> Result<Found, Error> {
        let found = self.existing()?;
        if self.trailing_slash && found.kind != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        Ok(found)
    }
}

/// Refuses what Linux would as it copied a path in.
pub(crate) fn check_path(path: &[u8]) -> Result<(), Error> {
    match path.len() {
        0 => Err(Error::NotFound),
        length if length > MAX_PATH_BYTES => Err(Error::NameTooLong),
        _ if path.contains(&0) => Err(Error::Invalid),
        _ => Ok(()),
    }
}

/// The parts, end to end.
pub(crate) fn join(parts: &[&[u8]]) -> Result<Vec<u8>, Error> {
    let mut whole = Vec::new();
    let bytes = parts.iter().map(|part| part.len()).sum();
    whole.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory)?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

/// The first component of `path` from `position` on. Empty if there is none.
fn component(path: &[u8], position: usize) -> Range<usize> {
    let start = position + path[position..].iter().take_while(|&&byte| byte == b'/').count();
    start..start + path[start..].iter().take_while(|&&byte| byte != b'/').count()
}

/// A provider's answers for the next few components.
struct Batch {
    steps: [Step; BATCH_COMPONENTS],
    asked: usize,
    answered: usize,
    used: usize,
    /// Of the last node that the provider reached.
    metadata: Metadata,
}

impl Batch {
    fn next(&mut self, mount: usize, name: &[u8]) -> Result<Option<Found>, Error> {
        let step = self.steps[..self.answered].get(self.used);
        self.used += 1;
        match step {
            Some(step) => Ok(Some(Found {
                place: Place { mount, node: step.node() },
                kind: step.kind().ok_or(Error::Io)?,
                special: step.special(),
                metadata: (self.used == self.answered).then_some(self.metadata),
                reach: Reach::Write,
            })),
            // Nothing can be created in a directory that has been removed.
            None if self.metadata.links == 0 => Err(Error::NotFound),
            None if name.len() > MAX_NAME_BYTES => Err(Error::NameTooLong),
            None if Ending::of(name) != Ending::Name => Err(Error::Io),
            None => Ok(None),
        }
    }
}

impl Namespace {
    /// The node that a path names.
    pub(crate) fn find(&self, at: At, follow: bool) -> Result<Found, Error> {
        self.resolve(at, Follow::of(follow))?.target()
    }

    pub(crate) fn resolve<'a>(&self, at: At<'a>, follow: Follow) -> Result<Resolved<'a>, Error> {
        self.resolve_noting(at, follow, None)
    }

    pub(crate) fn resolve_noting<'a>(
        &self,
        at: At<'a>,
        follow: Follow,
        mut notes: Option<&mut Notes>,
    ) -> Result<Resolved<'a>, Error> {
        check_path(at.path)?;
        let (mut parent, view) = self.start(at)?;
        let mut trail = self.trail(view, parent, notes.is_some())?;
        let mut path = Cow::Borrowed(at.path);
        let mut name = component(&path, 0);
        let mut batch = None;
        let mut symlinks = 0;
        loop {
            let ending = Ending::of(&path[name.clone()]);
            let next = component(&path, name.end);
            let (is_last, trailing_slash) = (next.is_empty(), name.end < path.len());
            if ending == Ending::DotDot
                && self.is_mount_root(parent)
                && let Some(covered) = self.mounts[parent.mount].covered
            {
                (parent, batch) = (covered, None);
            }
            let parent_reach = trail.reach();
            trail.step(ending, &path[name.clone()])?;
            // Reading ahead in a passage could meet an error that tells of what is hidden.
            let ahead = if parent_reach == Reach::Passage { name.end } else { path.len() };
            let found = match (ending, trail.reach()) {
                (Ending::Root, _) => Ok(Some(Found::directory(parent))),
                (_, Reach::Hidden) => Ok(None),
                _ => match self.look_up(parent, &path[name.start..ahead], &mut batch) {
                    Ok(None) => {
                        batch = None;
                        self.look_beneath(parent, &path[name.clone()], is_last.then_some(follow))
                    }
                    found => found,
                },
            };
            let found = found.map(|found| trail.admit(found?));
            match found {
                Ok(Some(found)) if self.delegations.contains(&(at.caller, found.place)) => {
                    if let Some(notes) = notes {
                        notes.rest = Some(join(&[&path[name.end..]])?);
                    }
                    return Err(Error::CrossDevice);
                }
                Ok(Some(Found { kind: Kind::Symlink, place, .. }))
                    if !is_last || follow.applies(trailing_slash) =>
                {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Error::Loop);
                    }
                    if let Some(notes) = &mut notes {
                        notes.links.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
                        notes.links.push(join(&[trail.path()])?);
                    }
                    path = Cow::Owned(self.expand(place, &path[name.end..])?);
                    trail.step(Ending::DotDot, b"..")?;
                    if path.starts_with(b"/") {
                        parent = self.root();
                        trail.restart();
                    }
                    (name, batch) = (component(&path, 0), None);
                }
                _ if is_last => {
                    if let Some(notes) = notes {
                        notes.path = join(&[trail.path()])?;
                    }
                    return Ok(Resolved {
                        parent,
                        parent_reach,
                        view,
                        is_pinned: trail.is_pinned(),
                        ending,
                        trailing_slash,
                        path,
                        name,
                        found,
                    });
                }
                Ok(Some(Found { kind: Kind::Directory, place, .. })) => {
                    (parent, name) = (place, next)
                }
                Ok(Some(_)) => return Err(Error::NotDirectory),
                Ok(None) => return Err(Error::NotFound),
                Err(error) => return Err(error),
            }
        }
    }

    fn start(&self, at: At) -> Result<(Place, Option<ViewId>), Error> {
        let base = at.base.map(|base| self.file(at.caller, base));
        match base {
            Some(base) if !at.path.starts_with(b"/") => match base? {
                base if base.kind == Kind::Directory => Ok((base.place, base.view)),
                _ => Err(Error::NotDirectory),
            },
            _ => Ok((self.root(), base.and_then(|base| base.ok()?.view))),
        }
    }

    /// Starts at a directory, wherever that is now. It follows the walk if a view or the caller
    /// needs it to.
    pub(crate) fn trail(
        &self,
        view: Option<ViewId>,
        directory: Place,
        is_wanted: bool,
    ) -> Result<Trail<'_>, Error> {
        let view = view.map(|view| self.view(view)).transpose()?;
        let path = (is_wanted || view.is_some()).then(|| self.path_of(directory)).transpose()?;
        let trail = Trail::new(view, path);
        (trail.reach() != Reach::Hidden).then_some(trail).ok_or(Error::NotFound)
    }

    /// Looks up a name in a directory, with no regard to views.
    pub(crate) fn child(&self, directory: Place, name: &[u8]) -> Result<Option<Found>, Error> {
        self.look_up(directory, name, &mut None)
    }

    /// Looks in the underlay for a name that `directory` lacks. `last` is given for a path's last
    /// component: an underlay's names are not in the way of new ones, nor its files of a creation.
    fn look_beneath(
        &self,
        directory: Place,
        name: &[u8],
        last: Option<Follow>,
    ) -> Result<Option<Found>, Error> {
        let Some(underlay) = self.beneath(directory) else { return Ok(None) };
        Ok(self.child(underlay, name)?.filter(|found| match last {
            Some(Follow::Never) => false,
            Some(Follow::UnlessSlash) => found.kind != Kind::File || found.special.is_some(),
            _ => true,
        }))
    }

    /// Looks up the first component of `path`, asking the provider only when `batch` is spent.
    fn look_up(
        &self,
        directory: Place,
        path: &[u8],
        batch: &mut Option<Batch>,
    ) -> Result<Option<Found>, Error> {
        let answers = match batch {
            Some(answers) if answers.used < answers.asked => answers,
            _ => batch.insert(self.walk(directory, path)?),
        };
        let found = answers.next(directory.mount, &path[component(path, 0)])?;
        if let Some(root) = found.and_then(|found| self.mounted_on(found.place)) {
            // The remaining answers are about the hidden directory.
            *batch = None;
            return Ok(Some(Found::directory(root)));
        }
        Ok(found)
    }

    fn walk(&self, directory: Place, path: &[u8]) -> Result<Batch, Error> {
        let (mut asked, mut end) = (0, 0);
        while asked < BATCH_COMPONENTS && end < path.len() {
            let name = component(path, end);
            asked += usize::from(!name.is_empty());
            end = name.end;
        }
        let mut steps = [Step::default(); BATCH_COMPONENTS];
        let mut sink = Sink::new(&mut steps[..asked]);
        let metadata = self.provider(directory).walk(directory.node, &path[..end], &mut sink)?;
        let answered = sink.len();
        Ok(Batch { steps, asked, answered, used: 0, metadata })
    }

    /// A symbolic link's target, followed by what came after the link in the path.
    fn expand(&self, link: Place, rest: &[u8]) -> Result<Vec<u8>, Error> {
        let mut buffer = [0; MAX_PATH_BYTES + 1];
        let mut sink = Sink::new(&mut buffer);
        self.provider(link).read_link(link.node, &mut sink)?;
        let length = sink.len();
        check_path(&buffer[..length])?;
        join(&[&buffer[..length], rest])
    }
}
