//! Checkpoints, which only the host can ask for: see [`crate::bell::CHECKPOINT`].

use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Call, Error};
pub use abi::checkpoint::Area;

use crate::raw::{call, public};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumed {
    Original,
    Restored,
}

/// How many times the system has been restored. When it changes, the host and its devices are new.
#[inline]
pub fn restores() -> u64 {
    public().restores.load(Relaxed)
}

/// Answers the host's request, given every mapping of every space, or `None` for want of memory.
/// It returns once here, and once more in each run that restores the checkpoint. Needs `supervise`.
pub fn take(areas: Option<&[Area]>) -> Result<Resumed, Error> {
    let [first, count] = areas.map_or([0, 0], |areas| [areas.as_ptr() as u64, areas.len() as u64]);
    let restored = call(Call::Checkpoint, [first, count])? != 0;
    Ok(if restored { Resumed::Restored } else { Resumed::Original })
}
