//! After a restore the host knows none of the handles, so each held file is found again by name.

use alloc::string::String;
use alloc::vec::Vec;

use filesystem::{Error, Node};

use crate::host::{Access, Handle};
use crate::store::Store;

impl Store {
    #[cold]
    pub fn reconnect(&mut self) {
        self.restores = monitor::checkpoint::restores();
        self.host = Self::connect();
        for root in self.roots.iter().flatten() {
            // A root has the same handle in every run. If it fails, so does all beneath it.
            let _ = self.host.root(root.folder);
        }
        // The folder may be a copy, in which every file has another inode.
        self.nodes.forget_identities();
        // No handle of the old host's may outlive this, so there is no way to do with less memory.
        let mut needed = Vec::from_iter(self.nodes.needed());
        // Of two nodes that were last seen under one name, the newer is left standing for it.
        needed.sort_unstable();
        for node in needed {
            if let Err(error) = self.recover(node) {
                self.give_up(node, error);
            }
        }
    }

    fn recover(&mut self, node: Node) -> Result<(), Error> {
        let entry = self.nodes.get_mut(node)?;
        let (old, root) = (core::mem::take(&mut entry.handles), entry.root);
        if entry.is_orphan || entry.is_unlinked || entry.is_lost {
            return Err(Error::Stale);
        }
        let found = self.host.find(root, &self.nodes.path(node)?)?;
        let status = self.host.status(found);
        match old.marker {
            Some(_) => self.nodes.get_mut(node)?.handles.marker = Some(found),
            None => self.discard(found),
        }
        match status? {
            status if status.metadata.kind == self.nodes.get(node)?.kind() => {
                self.nodes.replace(node, status)?;
            }
            _ => return Err(Error::NotFound),
        }
        for (access, was) in old.each_opened() {
            let handle = self.reopen(node, access)?;
            let handles = &mut self.nodes.get_mut(node)?.handles;
            handles.set(access, handle);
            handles.locker = handles.locker.or((old.locker == Some(was)).then_some(handle));
        }
        old.locks.into_iter().try_for_each(|(family, lock)| self.lock(node, family, lock))
    }

    fn reopen(&mut self, node: Node, access: Access) -> Result<Handle, Error> {
        self.host.open(self.nodes.get(node)?.root, &self.nodes.path(node)?, access)
    }

    /// A file that is not locked as its holder believes is as much lost as one that is gone.
    fn give_up(&mut self, node: Node, error: Error) {
        self.nodes.forget_identity(node);
        let Ok(entry) = self.nodes.get_mut(node) else { return };
        let handles = core::mem::take(&mut entry.handles);
        let is_news = entry.holds != 0 && !core::mem::replace(&mut entry.is_lost, true);
        handles.all().for_each(|handle| self.discard(handle));
        if is_news && let Ok(names) = self.nodes.path(node) {
            let names = Vec::from_iter(names.into_iter().map(String::from_utf8_lossy));
            let cause = match error {
                Error::Stale => &"it had been removed" as &dyn core::fmt::Display,
                Error::WouldBlock => &"another program holds its lock",
                _ => &error,
            };
            monitor::log(format_args!("the open file `{}` is stale: {cause}", names.join("/")));
        }
    }
}
