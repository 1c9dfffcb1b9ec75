//! A folder that the build copied into the image, as a provider.

use alloc::vec::Vec;

use embedded::{Archive, Entry};
use filesystem::{DirectoryEntry, Error, Kind, Metadata, Node, Statistics, Step};
use gates::{Sink, Source};

use crate::{OpenFlags, Provider};

/// Linux's `ROMFS_MAGIC`.
const MAGIC: u32 = 0x7275;
const BLOCK_BYTES: u32 = 4096;

/// The most that one call writes to a copy, which is well within exchange space.
const COPY_STEP_BYTES: usize = 128 << 10;

/// One read-only tree of the archive. A node is an index into its table.
#[derive(Clone, Copy)]
pub(crate) struct Embedded {
    pub archive: Archive<'static>,
    pub root: usize,
}

fn kind_of(entry: &Entry) -> Kind {
    match entry.kind {
        Entry::DIRECTORY => Kind::Directory,
        Entry::SYMLINK => Kind::Symlink,
        _ => Kind::File,
    }
}

fn inode_of(node: Node) -> u64 {
    node.0 + 1
}

impl Embedded {
    fn entry(&self, node: Node) -> Result<&'static Entry, Error> {
        self.archive.entries().get(node.0 as usize).ok_or(Error::BadHandle)
    }

    /// Whether `path`, from the root and through no link, names a directory.
    pub fn has_directory(&self, path: &[u8]) -> bool {
        let entries = self.archive.entries();
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let child = |parent, name| entries.get(self.archive.child(parent, name)?);
        names.try_fold(&entries[self.root], child).is_some_and(|it| it.kind == Entry::DIRECTORY)
    }

    /// Fills an empty tree with what this one holds.
    pub fn copy_to(&self, copy: &dyn Provider) -> Result<(), Error> {
        let root = self.entry(self.root()?)?;
        let mode = Some(root.mode.get().into());
        copy.change(copy.root()?, filesystem::Changes { mode, ..Default::default() })?;
        let mut directories = Vec::from([(root, copy.root()?)]);
        while let Some((directory, parent)) = directories.pop() {
            for entry in self.archive.children(directory).1 {
                let (name, mode) = (self.archive.bytes(entry.name), entry.mode.get().into());
                match kind_of(entry) {
                    Kind::Directory => {
                        copy.create_directory(parent, name, mode)?;
                        let mut step = [Step::default()];
                        copy.walk(parent, name, &mut Sink::new(&mut step))?;
                        directories.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
                        directories.push((entry, step[0].node()));
                    }
                    Kind::Symlink => {
                        copy.create_symlink(parent, name, self.archive.bytes(entry.content))?;
                    }
                    Kind::File => {
                        let file = copy.create_file(parent, name, mode)?;
                        for part in self.archive.bytes(entry.content).chunks(COPY_STEP_BYTES) {
                            if copy.append(file, Source::new(part))?.0 != part.len() {
                                return Err(Error::NoSpace);
                            }
                        }
                        copy.release(file)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Provider for Embedded {
    fn root(&self) -> Result<Node, Error> {
        Ok(Node(self.root as u64))
    }

    fn walk(&self, mut node: Node, path: &[u8], steps: &mut Sink<Step>) -> Result<Metadata, Error> {
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        for name in names.take(steps.room()) {
            let entry = self.entry(node)?;
            node = match name {
                _ if entry.kind != Entry::DIRECTORY => break,
                b"." => node,
                b".." => Node(entry.parent.get().into()),
                _ => match self.archive.child(entry, name) {
                    Some(index) => Node(index as u64),
                    None => break,
                },
            };
            steps.push(Step::new(node, kind_of(self.entry(node)?)));
        }
        self.stat(node)
    }

    /// Nothing ever goes away.
    fn hold(&self, _node: Node, _flags: OpenFlags) -> Result<(), Error> {
        Ok(())
    }

    fn release(&self, _node: Node) -> Result<(), Error> {
        Ok(())
    }

    fn stat(&self, node: Node) -> Result<Metadata, Error> {
        let entry = self.entry(node)?;
        let size_bytes = entry.content.length.get().into();
        // The image records no times. A fixed one would let a web cache keep a file that has changed.
        let time_ns = monitor::boot_time_ns().cast_signed();
        Ok(Metadata {
            device: 0,
            inode: inode_of(node),
            kind: kind_of(entry),
            mode: entry.mode.get().into(),
            links: entry.links.get(),
            user: 0,
            group: 0,
            size_bytes,
            allocated_bytes: size_bytes,
            accessed_ns: time_ns,
            modified_ns: time_ns,
            changed_ns: time_ns,
        })
    }

    /// Describes all embedded mounts together.
    fn statistics(&self) -> Result<Statistics, Error> {
        let entries = self.archive.entries();
        // The last name is the last thing in the archive, but for that entry's content.
        let stored_bytes = entries.last().map_or(0, |last| match kind_of(last) {
            Kind::Directory => last.name.range().end,
            Kind::File | Kind::Symlink => last.content.range().end,
        });
        Ok(Statistics {
            magic: MAGIC,
            block_bytes: BLOCK_BYTES,
            blocks: (stored_bytes as u64).div_ceil(BLOCK_BYTES.into()),
            free_blocks: 0,
            nodes: entries.len() as u64,
            free_nodes: 0,
            read_only: true,
        })
    }

    fn read(&self, file: Node, offset: u64, data: &mut Sink) -> Result<(), Error> {
        let bytes = self.archive.bytes(self.entry(file)?.content);
        data.extend(bytes.get(offset as usize..).unwrap_or_default());
        Ok(())
    }

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error> {
        self.read(link, 0, target)
    }

    /// A cookie counts the entries that have been listed.
    fn read_directory(
        &self,
        directory: Node,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        let entry = self.entry(directory)?;
        let (first, children) = self.archive.children(entry);
        for position in (cookie..children.len() as u64 + 2).take(entries.room()) {
            let (name, node) = match position {
                0 => (&b"."[..], directory),
                1 => (&b".."[..], Node(entry.parent.get().into())),
                _ => {
                    let node = Node(first as u64 + position - 2);
                    (self.archive.bytes(self.entry(node)?.name), node)
                }
            };
            let kind = kind_of(self.entry(node)?);
            entries.push(DirectoryEntry::new(name, kind, inode_of(node), position + 1));
        }
        Ok(())
    }

    fn parent(&self, directory: Node, name: &mut Sink) -> Result<Node, Error> {
        let entry = self.entry(directory)?;
        name.extend(self.archive.bytes(entry.name));
        Ok(Node(entry.parent.get().into()))
    }

    /// Nothing has changed.
    fn sync(&self, _node: Node) -> Result<(), Error> {
        Ok(())
    }

    fn has_storage(&self) -> bool {
        false
    }
}
