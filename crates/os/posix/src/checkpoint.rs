//! Tells the monitor each process's areas for a checkpoint, and catches up with the host after a restore.

use alloc::vec::Vec;

use abi::plan::NONE;
use monitor::Setting;
use monitor::app::APP_SPACE;
use monitor::checkpoint::{Area, Resumed};

use crate::{calls, clock, process};

/// For the housekeeper, when the host's bell has rung. Every other thread is waiting in `sched`.
#[cold]
pub fn answer() {
    // Any compartment can ring a bell, and the monitor refuses unless the host has asked.
    if monitor::checkpoint::take(areas().as_deref()) != Ok(Resumed::Restored) {
        return;
    }
    // If `time` has failed, the date stays behind, and there is nobody to tell.
    let _ = clock::synchronise();
    calls::set_tracing(monitor::setting(Setting::Trace, 0, &mut []).is_ok());
    reach_host_folders();
}

/// `None` for want of memory.
fn areas() -> Option<Vec<Area>> {
    let (mut areas, mut listed) = (Vec::new(), Vec::new());
    for memory in process::each().filter_map(|process| process.memory()) {
        let memory = memory.borrow();
        // After `vfork`, two processes have one space.
        let Err(place) = listed.binary_search(&memory.space()) else { continue };
        listed.try_reserve(1).ok()?;
        listed.insert(place, memory.space());
        // The linked program is the plan's, which the monitor has.
        let own = || memory.listing().filter(|area| APP_SPACE.contains(&area.range.start));
        areas.try_reserve(own().count()).ok()?;
        areas.extend(own().map(|area| {
            let (object, offset) = area.object.unwrap_or((NONE, 0));
            Area {
                space: memory.space().number(),
                start: area.range.start,
                end: area.range.end,
                protection: area.protection.bits(),
                object,
                offset,
            }
        }));
    }
    Some(areas)
}

/// `hostfs` takes its locks again at its next call, which must not be left to the application.
fn reach_host_folders() {
    let mut mount = alloc::vec![0; "rw:".len() + vfs::MAX_PATH_BYTES];
    if let Ok(length) = monitor::setting(Setting::Mount, 0, &mut mount)
        && let Some(path) = mount.get("rw:".len()..length)
    {
        let _ = vfs::stat_at(None, path, false);
    }
}
