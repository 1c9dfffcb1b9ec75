//! Turns paths into nodes, by the rules of Linux's path_resolution(7).

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::ops::Range;

use filesystem::{Error, Kind, MAX_NAME_BYTES, MAX_PATH_BYTES, Metadata, Step};
use gates::Sink;

use crate::namespace::{At, Namespace, Place};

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
    /// Set if the walk happened to bring it, which saves asking again.
    pub metadata: Option<Metadata>,
}

impl Found {
    fn directory(place: Place) -> Self {
        Self { place, kind: Kind::Directory, metadata: None }
    }
}

/// A path whose directories all exist. Its last component may not.
pub(crate) struct Resolved<'a> {
    pub parent: Place,
    pub ending: Ending,
    pub trailing_slash: bool,
    path: Cow<'a, [u8]>,
    name: Range<usize>,
    found: Result<Option<Found>, Error>,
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
                metadata: (self.used == self.answered).then_some(self.metadata),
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
        let last = self.resolve(at, if follow { Follow::Always } else { Follow::IfSlash })?;
        let found = last.existing()?;
        if last.trailing_slash && found.kind != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        Ok(found)
    }

    pub(crate) fn resolve<'a>(&self, at: At<'a>, follow: Follow) -> Result<Resolved<'a>, Error> {
        check_path(at.path)?;
        let mut parent = self.start(at)?;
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
            let found = match ending {
                Ending::Root => Ok(Some(Found::directory(parent))),
                _ => self.look_up(parent, &path[name.start..], &mut batch),
            };
            match found {
                Ok(Some(Found { kind: Kind::Symlink, place, .. }))
                    if !is_last || follow.applies(trailing_slash) =>
                {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Error::Loop);
                    }
                    path = Cow::Owned(self.expand(place, &path[name.end..])?);
                    if path.starts_with(b"/") {
                        parent = self.root();
                    }
                    (name, batch) = (component(&path, 0), None);
                }
                _ if is_last => {
                    return Ok(Resolved { parent, ending, trailing_slash, path, name, found });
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

    fn start(&self, at: At) -> Result<Place, Error> {
        let Some(base) = at.base.filter(|_| !at.path.starts_with(b"/")) else {
            return Ok(self.root());
        };
        let base = self.file(at.caller, base)?;
        (base.kind == Kind::Directory).then_some(base.place).ok_or(Error::NotDirectory)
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
        let mut path = Vec::new();
        path.try_reserve_exact(length + rest.len()).map_err(|_| Error::OutOfMemory)?;
        path.extend_from_slice(&buffer[..length]);
        path.extend_from_slice(rest);
        Ok(path)
    }
}
