//! Sandboxes: sets of processes that can reach each other, and what else they can reach.
//!
//! Nothing that carries data is ever shared between two, files apart. A process gives up all such
//! things as it enters one, and every name by which it could find another is looked up within it.

mod network;
mod rules;
mod sever;

use alloc::rc::Rc;
use alloc::vec::Vec;

pub use network::Network;
use rules::Rules;
use sever::Severing;

use crate::errno::*;
use crate::file::View;
use crate::global::Global;
use crate::ipc;
use crate::process::Process;
use crate::thread::Thread;
use crate::watch::Watchers;

/// What the first sandbox has. The profile bounds it.
const EVERYTHING: &[u8] = b"write /\nlisten *\nlisten */udp\nconnect *:*\nconnect *:*/udp\n";

static LAST_ID: Global<u32> = Global::new(0);

/// Tells sandboxes apart, and is never used again. The first sandbox has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SandboxId(pub u64);

/// Two processes are in the same sandbox if they hold the same `Rc`.
#[derive(Default)]
pub struct Sandbox {
    pub id: SandboxId,
    pub view: View,
    pub network: Network,
    pub ipc: ipc::Namespace,
    /// One list for all its signalfds, as such a file can pass from process to process.
    pub signal_watchers: Rc<Watchers>,
    /// Its rules, one a line. The first sandbox has none.
    description: Option<Vec<u8>>,
}

impl Sandbox {
    /// The zone of its sockets in `net`.
    pub fn zone(&self) -> u32 {
        self.id.0 as u32
    }

    /// A new sandbox, with a part of what this one has.
    fn narrow(&self, text: &[u8]) -> Result<Self> {
        let Rules { paths, network, description } = Rules::parse(text)?;
        let network = self.network.narrow(network)?;
        let paths: Vec<_> = paths.iter().map(|(path, writable)| (&path[..], *writable)).collect();
        // A path that is missing and one that is out of view must look alike.
        let view = self.view.narrow(&paths).map_err(|error| match error {
            ENOENT | EACCES | EROFS => EPERM,
            other => other,
        })?;
        let id = LAST_ID.with(|last| last.checked_add(1).inspect(|&next| *last = next));
        let id = SandboxId(id.ok_or(ENOSPC)?.into());
        let (ipc, signal_watchers) = Default::default();
        Ok(Self { id, view, network, ipc, signal_watchers, description: Some(description) })
    }
}

/// Moves the thread's process into a new sandbox, which `rules` describe. The caller must have no
/// borrow of its memory or descriptors.
pub fn enter(thread: &Thread, rules: &[u8]) -> Result<()> {
    let process = &thread.process;
    let old = process.sandbox.borrow().clone();
    let new = Rc::new(old.narrow(rules)?);
    require(process.is_alone(), EBUSY)?;
    let severing = Severing::prepare(process)?;
    thread.memory().make_private()?;
    // Nothing fails from here on. The move comes first, so that no other process can get hold of a
    // file after it has been found to be this one's alone.
    ipc::on_exit(process);
    process.move_to(new.clone());
    severing.cut_off_mappings(&mut thread.memory(), &new);
    severing.carry_out(process, &new);
    Ok(())
}

/// The rules of a process's sandbox, as [`enter`] takes them.
pub fn describe(process: &Process) -> Result<Vec<u8>> {
    let sandbox = process.sandbox.borrow();
    let text = sandbox.description.as_deref().unwrap_or(EVERYTHING);
    require_room(text.len()).map(|()| text.to_vec())
}
