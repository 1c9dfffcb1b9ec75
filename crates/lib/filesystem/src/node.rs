//! How `vfs` and a file system name files to each other.

use gates::Cross;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Kind;

/// A file, directory or symbolic link, in a numbering that its file system chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Cross)]
pub struct Node(pub u64);

/// Where one component of a path led.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    node: u64,
    kind: u64,
}

impl Step {
    pub fn new(node: Node, kind: Kind) -> Self {
        Self { node: node.0, kind: kind as u64 }
    }

    pub fn node(self) -> Node {
        Node(self.node)
    }

    /// `None` if the file system sent nonsense.
    pub fn kind(self) -> Option<Kind> {
        Kind::from_number(self.kind)
    }
}
