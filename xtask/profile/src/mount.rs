//! A folder that the guest sees: the host's own, or a copy in the image.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use crate::Error;
use crate::document::{Node, Value};
use crate::limits::MAX_MOUNTS;
use crate::words::quoted;

/// Linux's `NAME_MAX`, and its `PATH_MAX` less the NUL.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    /// An absolute path with no `.`, `..` or repeated `/`, and not the root.
    pub guest: String,
    pub kind: MountKind,
    /// The folder on the host. One that a profile names exists.
    #[serde(serialize_with = "as_text")]
    pub folder: PathBuf,
    pub writable: bool,
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Mount {
    /// Reads `HOST:GUEST[:rw]`, or `:ro`. `HOST` may hold colons, and any other bytes.
    pub fn from_argument(argument: &OsStr) -> Result<Self, String> {
        let split = |bytes| <[u8]>::rsplitn(bytes, 2, |&byte| byte == b':').collect::<Vec<_>>();
        let (paths, writable) = match split(argument.as_bytes())[..] {
            [b"rw", paths] => (paths, true),
            [b"ro", paths] => (paths, false),
            [last, paths] if !last.contains(&b'/') && paths.windows(2).any(|two| two == b":/") => {
                let last = String::from_utf8_lossy(last);
                return Err(format!(
                    "expected `rw` or `ro` after the guest path, not {}",
                    quoted(&last)
                ));
            }
            _ => (argument.as_bytes(), false),
        };
        let [guest, host @ [_, ..]] = split(paths)[..] else {
            return Err("expected HOST:GUEST[:rw], such as ./data:/data:rw".into());
        };
        let guest = str::from_utf8(guest).map_err(|_| "the guest path is not UTF-8")?;
        let guest = guest_path(guest)
            .map_err(|cause| format!("{} is not a guest path: {cause}", quoted(guest)))?;
        Ok(Self { guest, kind: MountKind::Host, folder: OsStr::from_bytes(host).into(), writable })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    /// The guest works on the folder itself.
    Host,
    /// The build copies the folder into the image.
    Embed,
}

/// The one spelling of a place in the guest.
pub fn guest_path(text: &str) -> Result<String, String> {
    let names: Vec<_> = text.split('/').filter(|name| !["", "."].contains(name)).collect();
    match names[..] {
        _ if !text.starts_with('/') => Err("it must start with `/`".into()),
        _ if names.contains(&"..") => Err("it cannot hold `..`".into()),
        _ if text.contains('\0') => Err("it cannot hold a NUL".into()),
        _ if text.len() > MAX_PATH_BYTES || names.iter().any(|it| it.len() > MAX_NAME_BYTES) => {
            Err(format!("it may have {MAX_PATH_BYTES} bytes, and each name {MAX_NAME_BYTES}"))
        }
        [] => Err("the root cannot be replaced".into()),
        _ => Ok(format!("/{}", names.join("/"))),
    }
}

/// A `[[mount]]` whose folder has not been looked for.
pub(crate) struct WrittenMount<'a> {
    guest: String,
    kind: MountKind,
    folder: &'a Node,
    writable: bool,
    optional: bool,
}

impl WrittenMount<'_> {
    /// `None` if it is optional, and its folder is not there.
    pub fn resolve(&self) -> Result<Option<Mount>, Error> {
        let folder = match self.folder.path() {
            Err(_) if self.optional => return Ok(None),
            found => found?,
        };
        if !folder.is_dir() {
            return Err(self
                .folder
                .error(format!("{} is not a folder", quoted(self.folder.text()?))));
        }
        Ok(Some(Mount {
            guest: self.guest.clone(),
            kind: self.kind,
            folder,
            writable: self.writable,
        }))
    }
}

fn guest_of(table: &Node) -> Result<String, Error> {
    let guest = table.get("guest").ok_or_else(|| table.error("a mount needs a `guest` path"))?;
    guest.parsed("guest path", guest_path)
}

fn one(table: &Node) -> Result<WrittenMount<'_>, Error> {
    table.only_keys(&crate::keys::MOUNT.names())?;
    let (kind, folder) = match (table.get("host"), table.get("embed")) {
        (Some(folder), None) => (MountKind::Host, folder),
        (None, Some(folder)) => (MountKind::Embed, folder),
        (Some(_), Some(embed)) => return Err(embed.key_at.error("keep one of `host` and `embed`")),
        (None, None) => return Err(table.error("a mount needs a `host` or an `embed` folder")),
    };
    folder.text()?;
    let writable = table.read("writable", Node::boolean)?.unwrap_or_default();
    let optional = table.read("optional", Node::boolean)?.unwrap_or_default();
    Ok(WrittenMount { guest: guest_of(table)?, kind, folder, writable, optional })
}

pub(crate) fn read(list: &Node) -> Result<Vec<WrittenMount<'_>>, Error> {
    let tables = list.items().map_err(|error| error.help("write [[mount]], with two brackets"))?;
    if let Some(excess) = tables.get(MAX_MOUNTS) {
        return Err(excess.error(format!("more mounts than the limit of {MAX_MOUNTS}")));
    }
    let mut mounts: Vec<WrittenMount<'_>> = Vec::new();
    for table in tables {
        let mount = one(table)?;
        if let Some(first) = mounts.iter().position(|other| other.guest == mount.guest) {
            let error = table.error(format!("{} is mounted twice", quoted(&mount.guest)));
            return Err(error.related(&tables[first].at, "first mounted here"));
        }
        mounts.push(mount);
    }
    Ok(mounts)
}

/// Adds to a child's list the inherited mounts that it does not replace. Both have passed [`read`].
pub(crate) fn inherit(inherited: &Node, own: &mut Node) {
    let (Ok(inherited), Value::List(own)) = (inherited.items(), &mut own.value) else { return };
    let replaced: Vec<_> = own.iter().flat_map(guest_of).collect();
    let kept = |table: &&Node| guest_of(table).is_ok_and(|guest| !replaced.contains(&guest));
    own.splice(..0, inherited.iter().filter(kept).cloned());
}
