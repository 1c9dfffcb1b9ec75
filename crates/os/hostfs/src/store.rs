//! The host and the nodes together, and how a node is found on the host again.

use alloc::boxed::Box;

use filesystem::{Changes, Error, MODE_BITS, Metadata, Node, Statistics, TimeChange};
use gates::Caller;
use monitor::folder::{MAX_FOLDERS, SET_ID_BITS};

use crate::direct::Direct;
use crate::host::{Handle, Host, Status};
use crate::ninep::NineP;
use crate::nodes::Nodes;

pub struct Store {
    pub host: Box<dyn Host>,
    pub nodes: Nodes,
    pub roots: [Option<Handle>; MAX_FOLDERS],
    /// How often the system had been restored when `host` was reached.
    pub restores: u64,
}

impl Store {
    pub fn new() -> Self {
        let (host, restores) = (Self::connect(), monitor::checkpoint::restores());
        Self { host, nodes: Nodes::default(), roots: [None; MAX_FOLDERS], restores }
    }

    pub fn connect() -> Box<dyn Host> {
        match Direct::connect() {
            Some(direct) => Box::new(direct),
            None => Box::new(NineP::default()),
        }
    }

    pub fn root(&mut self, caller: Caller, folder: u32) -> Result<Node, Error> {
        let root = match self.roots.get_mut(folder as usize).ok_or(Error::NotFound)? {
            Some(root) => *root,
            unset => *unset.insert(self.host.root(folder)?),
        };
        let status = self.host.status(root)?;
        self.nodes.root(caller, root, status)
    }

    pub fn statistics(&mut self, node: Node) -> Result<Statistics, Error> {
        self.host.statistics(self.nodes.get(node)?.root)
    }

    /// Finds a node by its path. That starts at the root each time, so a directory that the host
    /// has moved out of the folder leads nowhere. The caller closes the handle.
    pub fn locate(&mut self, node: Node) -> Result<Handle, Error> {
        let entry = self.nodes.reachable(node)?;
        let found = match self.host.find(entry.root, &self.nodes.path(node)?) {
            Err(Error::NotDirectory) => Err(Error::NotFound),
            found => found,
        }?;
        // Any other node comes from a walk a moment ago, and stands for whatever has its name.
        if entry.holds == 0 || entry.parent.is_none() {
            return Ok(found);
        }
        match self.host.status(found) {
            Ok(status) if entry.is(&status) && !entry.is_orphan => Ok(found),
            other => self.host.close(found).and(other).and(Err(Error::NotFound)),
        }
    }

    /// Runs `operation` on what [`Self::locate`] finds.
    pub fn at<T>(
        &mut self,
        node: Node,
        operation: impl FnOnce(&mut Self, Handle) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let found = self.locate(node)?;
        let result = operation(self, found);
        self.discard(found);
        result
    }

    /// Like [`Self::at`], but on a held file wherever it is now, if the host can do that.
    pub fn on<T>(
        &mut self,
        node: Node,
        operation: impl FnOnce(&mut Self, Handle) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.nodes.get(node)?.handles.all().next() {
            Some(held) if !self.host.goes_by_name() => operation(self, held),
            Some(_) => self.at(node, operation).map_err(stale),
            None => self.at(node, operation),
        }
    }

    /// Closes a handle through which nothing was written, so that a failure loses nothing.
    pub fn discard(&mut self, handle: Handle) {
        let _ = self.host.close(handle);
    }

    /// The status of what has `name` in a directory.
    pub fn look(&mut self, directory: Handle, name: &[u8]) -> Result<Status, Error> {
        let found = self.host.find(directory, &[name])?;
        let status = self.host.status(found);
        self.discard(found);
        status
    }

    pub fn stat(&mut self, node: Node) -> Result<Metadata, Error> {
        let entry = self.nodes.get(node)?;
        let Some(held) = entry.handles.all().next() else {
            return self.at(node, |this, found| Ok(this.host.status(found)?.metadata));
        };
        if entry.is_orphan {
            return Ok(entry.status.metadata);
        }
        let status = match self.host.status(held) {
            Ok(status) if entry.is(&status) => Ok(status),
            // The handle's name is no longer the file's. It may have been seen under another.
            Ok(_) | Err(Error::NotFound | Error::NotDirectory | Error::Loop) => {
                self.at(node, |this, found| this.host.status(found))
            }
            Err(error) => Err(error),
        };
        let known = &mut self.nodes.get_mut(node)?.status;
        match status {
            Ok(status) => *known = status,
            Err(Error::NotFound) => known.metadata.links = 0,
            Err(error) => return Err(error),
        }
        Ok(known.metadata)
    }

    pub fn change(&mut self, node: Node, changes: Changes) -> Result<(), Error> {
        let changes = Changes { mode: changes.mode.map(|mode| mode & MODE_BITS), ..changes };
        if changes.mode.is_some_and(|mode| mode & SET_ID_BITS != 0) {
            return Err(Error::NotPermitted);
        }
        let entry = self.nodes.get_mut(node)?;
        if !entry.is_orphan {
            return self.on(node, |this, found| this.host.change(found, changes));
        }
        let now_ns = monitor::boot_time_ns().saturating_add(monitor::now_ns()).cast_signed();
        let time = |change, old_ns| match change {
            None => old_ns,
            Some(TimeChange::Now) => now_ns,
            Some(TimeChange::To(time_ns)) => time_ns,
        };
        let old = entry.status.metadata;
        entry.status.metadata = Metadata {
            mode: changes.mode.unwrap_or(old.mode),
            user: changes.user.unwrap_or(old.user),
            group: changes.group.unwrap_or(old.group),
            accessed_ns: time(changes.accessed, old.accessed_ns),
            modified_ns: time(changes.modified, old.modified_ns),
            changed_ns: now_ns,
            ..old
        };
        Ok(())
    }
}

/// A held file exists, so one that cannot be found has only gone out of reach.
fn stale(error: Error) -> Error {
    if error == Error::NotFound { Error::Stale } else { error }
}
