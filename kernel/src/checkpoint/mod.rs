//! Writes the whole system to the launcher, and builds it again from what was written.
//!
//! A checkpoint is taken in a call, so every other thread is suspended in the scheduler. Nothing of
//! the monitor's own memory is copied, and nothing of a device's. A restore boots the same image and
//! makes the same objects, spaces, threads and mappings by the usual, checked operations.

mod features;
mod protected;
mod restore;
mod save;
mod stream;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use abi::boot::report::{CAUSE, STATUS};
use abi::call::{Error, Rights, bell};
use abi::checkpoint::{self, Area, Frame, Verdict};
use abi::plan::Compartment;

pub use self::restore::restore;
use self::stream::Writer;
use crate::platform::{CallFrame, Checkpoints, Machine, Platform};
use crate::{events, report, spaces, threads, watchdog};

/// Whether the launcher is waiting for an answer.
static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Whether the channel is bringing a saved state.
pub static RESTORING: AtomicBool = AtomicBool::new(false);

/// One step of a restore. It travels as it lies in memory, since one image is at both ends.
#[derive(Clone, Copy)]
enum Record {
    Object {
        number: usize,
        bytes: u64,
    },
    /// The page follows.
    ObjectPage {
        number: usize,
        offset: u64,
    },
    Freeze {
        number: usize,
    },
    Space {
        number: usize,
    },
    /// The space whose memory the next records are about.
    Enter {
        space: usize,
    },
    /// [`threads::checkpoint::parts`] follow.
    Thread {
        index: usize,
        creator: Option<u64>,
    },
    Heap {
        compartment: u64,
        bytes: u64,
    },
    Map(Area),
    /// An area is writable from the first of these to the second.
    Open(Area),
    Close(Area),
    /// The page follows.
    Page {
        address: u64,
    },
    /// What [`protected::save`] writes follows.
    Protected,
    Release {
        space: usize,
    },
    /// The words of the public page that last follow.
    End {
        now_ns: u64,
        bells: u64,
        result: u64,
    },
    Window(crate::windows::Saved),
}

/// The host asks for a checkpoint.
#[cfg_attr(feature = "xen", expect(dead_code, reason = "a domain is never asked"))]
pub fn request() {
    REQUESTED.store(true, Relaxed);
    events::ring(bell::CHECKPOINT);
}

/// Answers the host's request. In a restored system, the caller's call returns `result`. Without
/// `areas`, the supervisor has had no memory to list them.
#[cold]
pub fn take(
    caller: &'static Compartment,
    frame: &CallFrame,
    areas: Option<&[Area]>,
    result: u64,
) -> Result<(), Error> {
    if !REQUESTED.swap(false, Relaxed) {
        return Err(Error::Denied);
    }
    if crate::plan().grants(Rights::MMU) {
        refuse("a component keeps page tables of its own, which name this machine's frames");
        return Ok(());
    }
    let watch_ns = Machine::public().watch_ns.load(Relaxed);
    spaces::leave_if_unused();
    threads::checkpoint::suspend(caller, frame);
    let saved = areas.ok_or(Error::OutOfMemory).and_then(|areas| {
        let mut writer = Writer::new()?;
        Machine::with_all_keys(|| save::save(&mut writer, areas, result, watch_ns))?;
        writer.finish()
    });
    match saved {
        Ok(()) => await_verdict(),
        Err(Error::OutOfMemory) => refuse("the guest has too little memory left for a checkpoint"),
        Err(_) => refuse("the guest's memory is not as `posix` describes it"),
    }
    // No call is late for the time that this took.
    Machine::public().watch_ns.store(watch_ns, Relaxed);
    watchdog::note_yield();
    Ok(())
}

fn refuse(reason: &str) {
    // If the launcher has gone, nobody is waiting.
    let _ = send_frame(Frame::Refusal, reason.as_bytes());
}

fn await_verdict() {
    let mut verdict = [0];
    let answered = send_frame(Frame::End, &[]).and_then(|()| Machine::receive(&mut verdict));
    if answered.is_ok() && verdict == [Verdict::Stop as u8] {
        report::record(CAUSE, checkpoint::CAUSE);
        report::record(STATUS, 0);
        Machine::halt(0);
    }
}

pub fn send_frame(kind: Frame, contents: &[u8]) -> Result<(), Error> {
    let header = [kind as u32, contents.len() as u32].map(u32::to_le_bytes);
    Machine::send(header.as_flattened()).and_then(|()| Machine::send(contents))
}

/// The words of the public page that a restore carries over. The rest describe the machine.
fn lasting_words() -> impl Iterator<Item = &'static AtomicU64> {
    let public = Machine::public();
    let counts = [&public.restarts_anywhere, &public.restores, &public.clock.version];
    [&public.thread, &public.idle_ns, &public.watch_ns]
        .into_iter()
        .chain(counts)
        .chain(&public.paused)
        .chain(&public.restarts)
}
