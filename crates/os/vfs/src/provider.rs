//! The interface between `vfs` and a file system.

use filesystem::{
    Changes, DirectoryEntry, Error, Lock, LockFamily, Metadata, Node, Special, Statistics, Step,
};
use gates::{Sink, Source};

use crate::OpenFlags;

/// One mounted tree of nodes. A method should cost at most one gate call.
///
/// `vfs` follows symbolic links, crosses mounts and checks access modes. A `name` is one component
/// of a path, and not `.` or `..`. Methods that write refuse by default, so a read-only file system
/// needs only the rest.
///
/// While a file is held, every path to it must lead to the same node: locks and mappings go by that.
pub trait Provider: Send {
    fn root(&self) -> Result<Node, Error>;

    /// Looks up the components of `path` in turn, starting in `directory`, and pushes a step for
    /// each. Stops without an error at a missing name and after anything but a directory. The
    /// root's `..` is the root. Returns the metadata of the last node reached.
    fn walk(&self, directory: Node, path: &[u8], steps: &mut Sink<Step>)
    -> Result<Metadata, Error>;

    /// Keeps a node usable until [`Self::release`], even if it loses its names. Empties a file if
    /// `flags` say so.
    fn hold(&self, node: Node, flags: OpenFlags) -> Result<(), Error>;

    fn release(&self, node: Node) -> Result<(), Error>;

    fn stat(&self, node: Node) -> Result<Metadata, Error>;

    fn statistics(&self) -> Result<Statistics, Error>;

    fn read(&self, file: Node, offset: u64, data: &mut Sink) -> Result<(), Error>;

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error>;

    /// See [`crate::read_directory`].
    fn read_directory(
        &self,
        directory: Node,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error>;

    /// Returns the parent of a directory other than the root, and pushes its name there.
    fn parent(&self, directory: Node, name: &mut Sink) -> Result<Node, Error>;

    fn sync(&self, node: Node) -> Result<(), Error>;

    /// Whether [`Self::sync`] can ever have work to do.
    fn has_storage(&self) -> bool {
        true
    }

    /// Makes `lock` what the guest as a whole holds on its range of a held file, for a file system
    /// that others use too. `vfs` has settled matters between the guest's own owners. Answers
    /// [`Error::WouldBlock`], and changes nothing, if another's lock is in the way.
    fn lock(&self, _file: Node, _family: LockFamily, _lock: Lock) -> Result<(), Error> {
        Ok(())
    }

    /// A record lock from outside the guest that excludes `lock`.
    fn find_lock(&self, _file: Node, _lock: Lock) -> Result<Option<Lock>, Error> {
        Ok(None)
    }

    /// See [`crate::seek`]. A file may be reported as all data, with one hole at its end.
    fn seek(&self, file: Node, offset: u64, wants_data: bool) -> Result<Option<u64>, Error> {
        let size_bytes = self.stat(file)?.size_bytes;
        Ok((offset < size_bytes).then_some(if wants_data { offset } else { size_bytes }))
    }

    /// The new file is held.
    fn create_file(&self, _directory: Node, _name: &[u8], _mode: u32) -> Result<Node, Error> {
        Err(Error::ReadOnly)
    }

    fn create_directory(&self, _directory: Node, _name: &[u8], _mode: u32) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn create_symlink(&self, _directory: Node, _name: &[u8], _target: &[u8]) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn link(&self, _directory: Node, _name: &[u8], _node: Node) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    /// Removes a name. If it is a directory's, that must be empty.
    fn remove(&self, _directory: Node, _name: &[u8]) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    /// Moves a name from one directory to another, with the rules of `rename(2)` on what it may
    /// replace and where a directory may go.
    fn rename(&self, _from: (Node, &[u8]), _to: (Node, &[u8])) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn write(&self, _file: Node, _offset: u64, _data: Source) -> Result<usize, Error> {
        Err(Error::ReadOnly)
    }

    /// See [`crate::append`].
    fn append(&self, _file: Node, _data: Source) -> Result<(usize, u64), Error> {
        Err(Error::ReadOnly)
    }

    fn truncate(&self, _file: Node, _size_bytes: u64) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    /// See [`crate::allocate`].
    fn allocate(
        &self,
        _file: Node,
        _offset: u64,
        _bytes: u64,
        _keep_size: bool,
    ) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn change(&self, _node: Node, _changes: Changes) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    /// See [`crate::make_special`]. This and the methods after it refuse by default, as Linux does
    /// on a file system that lacks them.
    fn create_special(
        &self,
        _at: (Node, &[u8]),
        _special: Special,
        _mode: u32,
    ) -> Result<(), Error> {
        Err(Error::NotPermitted)
    }

    /// The new file is held.
    fn create_unnamed(&self, _mode: u32, _may_link: bool) -> Result<Node, Error> {
        Err(Error::Unsupported)
    }

    fn exchange(&self, _first: (Node, &[u8]), _second: (Node, &[u8])) -> Result<(), Error> {
        Err(Error::Invalid)
    }

    /// See [`crate::attribute`].
    fn attribute(&self, _node: Node, _name: &[u8], _value: &mut Sink) -> Result<usize, Error> {
        Err(Error::Unsupported)
    }

    fn set_attribute(&self, _node: Node, _name: &[u8], _value: Source) -> Result<(), Error> {
        Err(Error::Unsupported)
    }

    fn remove_attribute(&self, _node: Node, _name: &[u8]) -> Result<(), Error> {
        Err(Error::Unsupported)
    }
}

/// The methods of a [`Provider`] that are one gate each, of the same name, in both shipped file systems.
macro_rules! pass_on_to {
    ($file_system:ident) => {
        fn release(&self, node: Node) -> Result<(), Error> {
            $file_system::release(node)
        }

        fn stat(&self, node: Node) -> Result<Metadata, Error> {
            $file_system::stat(node)
        }

        fn read(&self, file: Node, offset: u64, data: &mut Sink) -> Result<(), Error> {
            $file_system::read(file, offset, data)
        }

        fn read_directory(
            &self,
            directory: Node,
            cookie: u64,
            entries: &mut Sink<DirectoryEntry>,
        ) -> Result<(), Error> {
            $file_system::read_directory(directory, cookie, entries)
        }

        fn parent(&self, directory: Node, name: &mut Sink) -> Result<Node, Error> {
            $file_system::parent(directory, name)
        }

        fn create_file(&self, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
            $file_system::create_file(directory, name, mode)
        }

        fn create_directory(&self, directory: Node, name: &[u8], mode: u32) -> Result<(), Error> {
            $file_system::create_directory(directory, name, mode)
        }

        fn create_symlink(&self, directory: Node, name: &[u8], target: &[u8]) -> Result<(), Error> {
            $file_system::create_symlink(directory, name, target)
        }

        fn link(&self, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
            $file_system::link(directory, name, node)
        }

        fn remove(&self, directory: Node, name: &[u8]) -> Result<(), Error> {
            $file_system::remove(directory, name)
        }

        fn rename(&self, from: (Node, &[u8]), to: (Node, &[u8])) -> Result<(), Error> {
            $file_system::rename(from.0, from.1, to.0, to.1)
        }

        fn write(&self, file: Node, offset: u64, data: Source) -> Result<usize, Error> {
            $file_system::write(file, offset, data)
        }

        fn append(&self, file: Node, data: Source) -> Result<(usize, u64), Error> {
            $file_system::append(file, data)
        }

        fn truncate(&self, file: Node, size_bytes: u64) -> Result<(), Error> {
            $file_system::truncate(file, size_bytes)
        }

        fn allocate(
            &self,
            file: Node,
            offset: u64,
            bytes: u64,
            keep_size: bool,
        ) -> Result<(), Error> {
            $file_system::allocate(file, offset, bytes, keep_size)
        }

        fn change(&self, node: Node, changes: Changes) -> Result<(), Error> {
            $file_system::change(node, changes)
        }
    };
}
pub(crate) use pass_on_to;
