//! Lookups that believe what the host lately said, for folders that seldom change.
//!
//! A compiler looks up thousands of names, most of them missing, and each costs the host several
//! requests. Opening a file still asks the host, so contents are never out of date.

use alloc::vec::Vec;

use filesystem::{Error, Kind, MAX_NAME_BYTES, Metadata, Node, Step};
use foldhash::fast::FixedState;
use gates::Sink;
use hashbrown::{Equivalent, HashMap};

use crate::host::Status;
use crate::store::Store;

/// Everything is forgotten this often, and whenever there are too many answers.
pub const RECALL_NS: u64 = 10_000_000_000;
const MAX_ANSWERS: usize = 7000;
/// A longer link is not remembered.
const MAX_TARGET_BYTES: usize = 256;

/// A name in a directory. It hashes as the map's keys do.
#[derive(Hash)]
struct Question<'a>(Node, &'a [u8]);

impl Equivalent<(Node, Vec<u8>)> for Question<'_> {
    fn equivalent(&self, (directory, name): &(Node, Vec<u8>)) -> bool {
        self.0 == *directory && self.1 == name
    }
}

pub struct Answers {
    names: HashMap<(Node, Vec<u8>), Option<Status>, FixedState>,
    targets: HashMap<Node, Vec<u8>, FixedState>,
    since_ns: u64,
}

pub fn copy_of(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).ok()?;
    copy.extend_from_slice(bytes);
    Some(copy)
}

impl Answers {
    pub const fn new() -> Self {
        let hasher = FixedState::with_seed(0);
        let targets = HashMap::with_hasher(FixedState::with_seed(0));
        Self { names: HashMap::with_hasher(hasher), targets, since_ns: 0 }
    }

    fn expire(&mut self) {
        let now_ns = monitor::now_ns();
        if now_ns.abs_diff(self.since_ns) >= RECALL_NS
            || self.names.len() + self.targets.len() >= MAX_ANSWERS
        {
            self.names.clear();
            self.targets.clear();
            self.since_ns = now_ns;
        }
    }

    /// As [`Store::walk`].
    pub fn walk(
        &mut self,
        store: &mut Store,
        mut node: Node,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<Metadata, Error> {
        self.expire();
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        for name in names.take(steps.room()) {
            let entry = store.nodes.get(node)?;
            node = match name {
                _ if entry.kind() != Kind::Directory || name.len() > MAX_NAME_BYTES => break,
                _ if name.contains(&0) => return Err(Error::Invalid),
                b"." => node,
                b".." => entry.parent.unwrap_or(node),
                _ => match self.look(store, node, name)? {
                    Some(status) => store.nodes.note(node, name, status)?,
                    None => break,
                },
            };
            steps.push(Step::new(node, store.nodes.get(node)?.kind()));
        }
        Ok(store.nodes.get(node)?.status.metadata)
    }

    fn look(
        &mut self,
        store: &mut Store,
        directory: Node,
        name: &[u8],
    ) -> Result<Option<Status>, Error> {
        if let Some(&answer) = self.names.get(&Question(directory, name)) {
            return Ok(answer);
        }
        let answer = match store.at(directory, |store, found| store.look(found, name)) {
            Err(Error::NotFound) => None,
            status => Some(status?),
        };
        if let Some(name) = copy_of(name).filter(|_| self.names.try_reserve(1).is_ok()) {
            self.names.insert((directory, name), answer);
        }
        Ok(answer)
    }

    /// As [`Store::read_link`].
    pub fn read_link(
        &mut self,
        store: &mut Store,
        link: Node,
        target: &mut Sink,
    ) -> Result<(), Error> {
        self.expire();
        if let Some(known) = self.targets.get(&link) {
            target.extend(known);
            return Ok(());
        }
        store.on(link, |store, found| {
            let text = store.host.read_link(found)?;
            target.extend(text);
            if text.len() <= MAX_TARGET_BYTES && self.targets.try_reserve(1).is_ok() {
                self.targets.extend(copy_of(text).map(|text| (link, text)));
            }
            Ok(())
        })
    }
}
