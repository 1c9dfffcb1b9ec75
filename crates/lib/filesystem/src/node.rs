//! How `vfs` and a file system name files to each other.

use gates::Cross;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Kind;
use crate::special::{self, Packed, Special};

/// A file, directory or symbolic link, in a numbering that its file system chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Cross)]
pub struct Node(pub u64);

/// Where one component of a path led.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    node: u64,
    kind: u8,
    special: Packed,
    padding: [u8; 2],
}

impl Step {
    pub fn new(node: Node, kind: Kind) -> Self {
        Self { node: node.0, kind: kind as u8, ..Self::default() }
    }

    /// Marks the step to a [`Kind::File`] as one to a special file, or as not.
    pub fn with_special(self, special: Option<Special>) -> Self {
        Self { special: special::pack(special), ..self }
    }

    pub fn special(self) -> Option<Special> {
        special::unpack(self.special).filter(|_| self.kind() == Some(Kind::File))
    }

    pub fn node(self) -> Node {
        Node(self.node)
    }

    /// `None` if the file system sent nonsense.
    pub fn kind(self) -> Option<Kind> {
        Kind::from_number(self.kind.into())
    }
}
