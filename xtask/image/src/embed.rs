//! Copies `embed` mounts into the image.
//!
//! The archive joins the statics of the compartment that holds `vfs`, and so is under its key, where
//! constants would be public. It is added to the finished object, so a changed file only relinks.
//! That compartment cannot be restarted, so the monitor keeps no second copy.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use abi::layout::PAGE_BYTES;
use anyhow::{Context, Result, bail, ensure};
use embedded::{Entry, Header, MAGIC, SYMBOL, Span};
use profile::{Mount, MountKind};
use rustix::fs::OFlags;
use zerocopy::IntoBytes;

use crate::compile::Compiler;
use crate::plan::Plan;
use crate::store::{digest, refresh, stamp, update};
use crate::tools::run;

/// Of all mounts together. An image has to stay within 1 GiB.
const MAX_BYTES: u64 = 768 << 20;
/// Files, folders and links, of all mounts together.
const MAX_ENTRIES: usize = 1 << 18;
/// Linux's `NAME_MAX`, which not every file system keeps to.
const MAX_NAME_BYTES: usize = 255;

const SECTION: &str = ".data.caisson.embedded";

/// Replaces the object that holds `vfs` with one that also holds the archive. `objects` are in the
/// order of the plan's compartments.
pub fn attach(plan: &Plan, compiler: &Compiler, objects: &mut [PathBuf]) -> Result<()> {
    let Some((home, _)) = plan.placed().find(|(_, component)| component.name == "vfs") else {
        return Ok(());
    };
    let mounts = plan.profile.mounts.iter().filter(|mount| mount.kind == MountKind::Embed);
    let mounts: Vec<_> = mounts.collect();
    let object = &objects[home];
    let name = digest(format!("{object:?} {mounts:?}"));
    let archive = archive(&mounts, plan.profile.machine.memory_bytes)?;
    let folder = compiler.store.folder(&format!("embedded/{name}"))?;
    let (archive_file, joined) = (folder.join("archive"), folder.join("unit.o"));
    update(&archive_file, archive)?;
    refresh(&joined, &(stamp(object)? + &stamp(&archive_file)?), |output| {
        let mut objcopy = compiler.tools.objcopy();
        objcopy.current_dir(&folder).args([
            format!("--add-section={SECTION}=archive"),
            format!("--set-section-flags={SECTION}=alloc,load,data,contents"),
            format!("--add-symbol={SYMBOL}={SECTION}:0,global,object"),
        ]);
        run(objcopy.arg(object).arg(output)).map(drop)
    })
    .context("cannot embed files in the image")?;
    objects[home] = joined;
    Ok(())
}

/// Depends only on names, contents, modes and targets: not on times, owners or the order of a listing.
fn archive(mounts: &[&Mount], memory_bytes: u64) -> Result<Vec<u8>> {
    let mut builder = Builder { memory_bytes, ..Builder::default() };
    for (index, mount) in mounts.iter().enumerate() {
        // The folder that the profile names may itself be a link.
        fs::metadata(&mount.folder)
            .map_err(Into::into)
            .and_then(|metadata| {
                let place = Place { parent: index, writable: mount.writable };
                builder.add(mount.guest.as_bytes(), &mount.folder, &metadata, place)
            })
            .with_context(|| format!("cannot embed {}", mount.folder.display()))?;
    }
    // Folders that a listing finds join the end of the queue.
    let mut next = 0;
    while let Some((index, path)) = builder.folders.get(next).cloned() {
        builder.list(index, &path)?;
        next += 1;
    }
    let table = builder.entries.as_bytes();
    let header = Header {
        magic: MAGIC,
        bytes: u32::try_from(size_of::<Header>() + table.len() + builder.bytes.len())?.into(),
        mounts: u32::try_from(mounts.len())?.into(),
        entries: u32::try_from(builder.entries.len())?.into(),
    };
    Ok([header.as_bytes(), table, &builder.bytes].concat())
}

#[derive(Clone, Copy)]
struct Place {
    parent: usize,
    writable: bool,
}

#[derive(Default)]
struct Builder {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// Each folder's index in `entries`, and its path.
    folders: Vec<(usize, PathBuf)>,
    /// What the copies of writable mounts will take at boot.
    copied_bytes: u64,
    memory_bytes: u64,
}

fn span(start: usize, end: usize) -> Result<Span> {
    Ok(Span { start: u32::try_from(start)?.into(), length: u32::try_from(end - start)?.into() })
}

impl Builder {
    fn list(&mut self, parent: usize, folder: &Path) -> Result<()> {
        let names = fs::read_dir(folder).and_then(|listing| {
            listing.take(MAX_ENTRIES + 1).map(|entry| Ok(entry?.file_name())).collect()
        });
        let mut names: Vec<_> =
            names.with_context(|| format!("cannot embed {}", folder.display()))?;
        names.sort();
        let place = Place { parent, writable: self.entries[parent].writable != 0 };
        let first = self.entries.len();
        for name in names {
            let path = folder.join(&name);
            let mut add = || {
                ensure!(name.len() <= MAX_NAME_BYTES, "its name is over {MAX_NAME_BYTES} bytes");
                let metadata = fs::symlink_metadata(&path)?;
                self.entries[parent].links += u32::from(metadata.is_dir());
                self.add(name.as_bytes(), &path, &metadata, place)
            };
            add().with_context(|| format!("cannot embed {}", path.display()))?;
        }
        self.entries[parent].content = span(first, self.entries.len())?;
        Ok(())
    }

    fn add(&mut self, name: &[u8], path: &Path, metadata: &Metadata, place: Place) -> Result<()> {
        ensure!(
            self.entries.len() < MAX_ENTRIES,
            "an image can hold {MAX_ENTRIES} embedded files, folders and links: use a `host` mount"
        );
        let name_start = self.bytes.len();
        self.bytes.extend(name);
        let start = self.bytes.len();
        let kind = match metadata.file_type() {
            kind if kind.is_dir() => {
                self.folders.push((self.entries.len(), path.into()));
                Entry::DIRECTORY
            }
            kind if kind.is_symlink() => {
                self.bytes.extend(fs::read_link(path)?.as_os_str().as_bytes());
                Entry::SYMLINK
            }
            kind if kind.is_file() => {
                self.read(path, metadata.len(), place.writable)?;
                Entry::FILE
            }
            kind if kind.is_fifo() => bail!("it is a FIFO, not a file, folder or symbolic link"),
            kind if kind.is_socket() => {
                bail!("it is a socket, not a file, folder or symbolic link")
            }
            _ => bail!("it is a device, not a file, folder or symbolic link"),
        };
        self.entries.push(Entry {
            name: span(name_start, start)?,
            content: span(start, self.bytes.len())?,
            parent: u32::try_from(place.parent)?.into(),
            links: if kind == Entry::DIRECTORY { 2 } else { 1 }.into(),
            mode: ((metadata.mode() & 0o7777) as u16).into(),
            kind,
            writable: place.writable.into(),
        });
        Ok(())
    }

    fn read(&mut self, path: &Path, size_bytes: u64, writable: bool) -> Result<()> {
        let stored_bytes = (self.bytes.len() as u64).saturating_add(size_bytes);
        ensure!(
            stored_bytes <= MAX_BYTES,
            "an image can hold {} MiB of embedded files: use a `host` mount",
            MAX_BYTES >> 20
        );
        if writable {
            self.copied_bytes += size_bytes.next_multiple_of(PAGE_BYTES);
        }
        ensure!(
            stored_bytes + self.copied_bytes < self.memory_bytes,
            "with it the embedded files take {} MiB{}, and `memory` is {} MiB: raise \
             `machine.memory`, or use a `host` mount",
            (stored_bytes + self.copied_bytes).div_ceil(1 << 20),
            if self.copied_bytes == 0 { "" } else { ", as writable ones count twice" },
            self.memory_bytes >> 20
        );
        // The name may have become a link or a FIFO since it was looked at.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let read_bytes = file.take(size_bytes + 1).read_to_end(&mut self.bytes)?;
        ensure!(read_bytes as u64 == size_bytes, "it changed while it was being read");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::SystemTime;

    use embedded::Archive;
    use rustix::fs::{CWD, FileType, Mode, mknodat};

    use super::*;

    const MEMORY_BYTES: u64 = 16 << 20;

    fn archive_of(folder: &Path, writable: bool, memory_bytes: u64) -> Result<Vec<u8>, String> {
        let (guest, folder) = ("/www".into(), folder.into());
        let mount = Mount { guest, kind: MountKind::Embed, folder, writable };
        archive(&[&mount], memory_bytes).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_archive_depends_on_neither_place_nor_times_nor_order() {
        let [first, second] = [["a", "b", "c"], ["c", "a", "b"]].map(|names| {
            let folder = tempfile::tempdir().unwrap();
            names.iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
            let oldest = File::open(folder.path().join(names[0])).unwrap();
            oldest.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            archive_of(folder.path(), false, MEMORY_BYTES).unwrap()
        });
        assert_eq!(first, second);
        let archive = Archive::parse(&first).unwrap();
        let b = archive.child(&archive.roots()[0], b"b").unwrap();
        assert_eq!(archive.bytes(archive.entries()[b].content), b"b");
    }

    #[test]
    fn a_link_is_kept_and_what_it_leads_to_is_not() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("www");
        fs::create_dir(&folder).unwrap();
        fs::write(top.path().join("outside"), "a secret").unwrap();
        symlink("../outside", folder.join("file")).unwrap();
        symlink("..", folder.join("folder")).unwrap();
        let holds = |folder: &Path, text: &str| {
            let archive = archive_of(folder, false, MEMORY_BYTES).unwrap();
            String::from_utf8_lossy(&archive).contains(text)
        };
        assert!(holds(&folder, "../outside") && !holds(&folder, "a secret"));
        assert!(holds(top.path(), "a secret"));
    }

    #[test]
    fn a_fifo_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        mknodat(CWD, folder.path().join("pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
        let error = archive_of(folder.path(), false, MEMORY_BYTES).unwrap_err();
        assert!(error.contains("/pipe: it is a FIFO"), "{error}");
    }

    #[test]
    fn what_cannot_fit_is_refused_before_it_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = File::create(folder.path().join("large")).unwrap();
        file.set_len(MEMORY_BYTES * 3 / 4).unwrap();
        assert!(archive_of(folder.path(), false, MEMORY_BYTES).is_ok());
        let error = archive_of(folder.path(), true, MEMORY_BYTES).unwrap_err();
        assert!(error.contains("count twice, and `memory` is 16 MiB"), "{error}");
        file.set_len(1 << 40).unwrap();
        let error = archive_of(folder.path(), false, u64::MAX).unwrap_err();
        assert!(error.contains("can hold 768 MiB"), "{error}");
    }
}
