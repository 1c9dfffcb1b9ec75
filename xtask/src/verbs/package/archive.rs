//! Tar archives that depend on nothing but their files' names, contents and kinds.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};
use walkdir::WalkDir;

pub struct Archive<W: Write> {
    builder: Builder<W>,
    folders: BTreeSet<PathBuf>,
}

fn header(kind: EntryType, mode: u32, bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(bytes);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

impl<W: Write> Archive<W> {
    pub fn new(output: W) -> Self {
        Self { builder: Builder::new(output), folders: BTreeSet::new() }
    }

    /// Adds it and those above it, unless they are there.
    pub fn add_folder(&mut self, name: &Path, owner: u64) -> io::Result<()> {
        let Some(parent) = name.parent().filter(|_| self.folders.insert(name.into())) else {
            return Ok(());
        };
        self.add_folder(parent, 0)?;
        let mut header = header(EntryType::Directory, 0o755, 0);
        header.set_uid(owner);
        header.set_gid(owner);
        self.builder.append_data(&mut header, name, io::empty())
    }

    pub fn add_bytes(&mut self, name: &Path, bytes: &[u8]) -> io::Result<()> {
        name.parent().map(|folder| self.add_folder(folder, 0)).transpose()?;
        self.builder.append_data(
            &mut header(EntryType::Regular, 0o644, bytes.len() as u64),
            name,
            bytes,
        )
    }

    /// Follows a link.
    pub fn add_file(&mut self, name: &Path, path: &Path) -> io::Result<()> {
        name.parent().map(|folder| self.add_folder(folder, 0)).transpose()?;
        let metadata = fs::metadata(path)?;
        let mode = if metadata.permissions().mode() & 0o100 != 0 { 0o755 } else { 0o644 };
        self.builder.append_data(
            &mut header(EntryType::Regular, mode, metadata.len()),
            name,
            File::open(path)?,
        )
    }

    /// Adds `folder` as `name`, but for what `is_left_out` says of paths within it.
    pub fn add_tree(
        &mut self,
        name: &Path,
        folder: &Path,
        is_left_out: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        for entry in WalkDir::new(folder).sort_by_file_name() {
            let entry = entry?;
            let inner = entry.path().strip_prefix(folder).expect("the walk began there");
            let name = &name.join(inner);
            match entry.file_type() {
                _ if is_left_out(inner) => {}
                kind if kind.is_dir() => self.add_folder(name, 0)?,
                kind if kind.is_symlink() => {
                    let mut header = header(EntryType::Symlink, 0o777, 0);
                    self.builder.append_link(&mut header, name, entry.path().read_link()?)?;
                }
                _ => self.add_file(name, entry.path())?,
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<W> {
        self.builder.into_inner()
    }
}
