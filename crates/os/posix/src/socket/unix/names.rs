//! The names by which Unix sockets find each other, within one sandbox.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::{Rc, Weak};

use super::{End, Kind, UnixSocket};
use crate::errno::*;
use crate::file::{Node, Object};
use crate::global::Global;
use crate::layouts::Stat;
use crate::sandbox::SandboxId;

/// An automatic name is five hexadecimal digits.
const AUTOMATIC_NAMES: u32 = 1 << 20;

static BOUND: Global<BTreeMap<Key, Weak<End>>> = Global::new(BTreeMap::new());
static LAST_AUTOMATIC: Global<u32> = Global::new(0);

/// The bytes of `sun_path`, which are none for a socket with no name.
pub type Name = Rc<[u8]>;

/// Each kind of socket has abstract names of its own.
type Key = (SandboxId, Place, Option<Kind>);

/// What a name leads to. A file is followed through renames and links, as on Linux.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    File { device: u64, inode: u64 },
    Abstract(Name),
}

impl Place {
    pub fn of(file: &Node) -> Result<Self> {
        file.status().map(|Stat { device, inode, .. }| Self::File { device, inode })
    }
}

/// A socket's hold on its name.
pub(super) struct Binding {
    key: Key,
    /// Held open so that no other file gets its inode.
    _file: Option<Node>,
}

impl Drop for Binding {
    fn drop(&mut self) {
        BOUND.with(|bound| bound.remove(&self.key));
    }
}

impl End {
    fn key(&self, place: Place) -> Key {
        let kind = matches!(place, Place::Abstract(_)).then_some(self.kind);
        (self.sandbox, place, kind)
    }

    /// The socket that this one reaches at `place`.
    pub(super) fn find(&self, place: &Place) -> Result<Rc<Self>> {
        let key = self.key(place.clone());
        let found = BOUND.with(|bound| bound.get(&key)?.upgrade()).ok_or(ECONNREFUSED)?;
        require(found.kind == self.kind, EPROTOTYPE).map(|()| found)
    }
}

impl UnixSocket {
    /// Takes `name`. `create` makes its file, unless the name is an abstract one.
    pub fn bind(&self, name: Name, create: impl FnOnce() -> Result<Node>) -> Result<()> {
        require(self.0.name.borrow().is_empty(), EINVAL)?;
        require_headroom()?;
        let file = (!name.starts_with(&[0])).then(create).transpose()?;
        let key = self.0.key(file.as_ref().map_or(Ok(Place::Abstract(name.clone())), Place::of)?);
        require(BOUND.with(|bound| !bound.contains_key(&key)), EADDRINUSE)?;
        BOUND.with(|bound| bound.insert(key.clone(), Rc::downgrade(&self.0)));
        self.0.binding.replace(Some(Binding { key, _file: file }));
        self.0.name.replace(name);
        Ok(())
    }

    /// Takes a free abstract name, unless it has a name.
    pub fn bind_automatically(&self) -> Result<()> {
        if !self.0.name.borrow().is_empty() {
            return Ok(());
        }
        for _ in 0..AUTOMATIC_NAMES {
            let number = LAST_AUTOMATIC.with(|last| {
                *last = (*last + 1) % AUTOMATIC_NAMES;
                *last
            });
            match self.bind(format!("\0{number:05x}").as_bytes().into(), || Err(EINVAL)) {
                Err(EADDRINUSE) => {}
                result => return result,
            }
        }
        Err(ENOSPC)
    }
}
