//! The threads that serve other VMs. While some are in calls that may block, one more is kept free.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use gates::Fault;
use monitor::thread;
use sched::{Bells, FOREVER};

use crate::end::End;
use crate::wait::{Spin, look_for};
use crate::{ENDPOINT, link, plan, serve};

/// Each wakes at every notice, so those beyond this end.
const MAX_FREE: usize = 4;

/// The workers that are in no call. The plan starts the first.
static FREE: AtomicUsize = AtomicUsize::new(1);

fn count_free(change: isize) -> usize {
    let free = FREE.load(Relaxed).wrapping_add_signed(change);
    FREE.store(free, Relaxed);
    free
}

#[unsafe(export_name = "caisson.rpc.start")]
extern "C" fn work(_: u64) -> ! {
    let ends = || ENDPOINT.inbound.iter().filter_map(|channel| End::open(channel));
    loop {
        serve::release_callers();
        serve_while_busy();
        ends().for_each(|end| end.look_away());
        let quiet = ENDPOINT.inbound.iter().all(|channel| serve::arrival(channel).is_none());
        if quiet && count_free(0) > MAX_FREE {
            count_free(-1);
            // It returns only if the thread has to stay.
            let _ = sched::exit();
            count_free(1);
        }
        // With a deadline that has passed, this yields only if the time slice is over.
        if sched::wait(Bells::PEER, if quiet { FOREVER } else { 0 }).is_err() {
            monitor::peer::wait(0);
        }
    }
}

/// Serves calls for as long as each follows closely on the last. It stops when the caller's VM goes
/// idle, which is when the threads that those calls gave work to would run if there were one VM.
fn serve_while_busy() {
    let Some(mut end) = ENDPOINT.inbound.iter().find_map(|it| serve::arrival(it)) else { return };
    loop {
        end.watch();
        answer(end);
        match next_arrival(end.channel.link) {
            Some(next) => end = next,
            None => return,
        }
    }
}

#[inline(always)]
fn next_arrival(last_link: u64) -> Option<End> {
    // SAFETY: the monitor has mapped every link.
    let [_, caller] = unsafe { ring::doors(plan().vm, link(last_link)) };
    let mut spin = Spin::default();
    while !thread::should_yield() {
        // The search starts further on each time, so that no channel can starve another.
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let channels = &*ENDPOINT.inbound;
        let mut index = TURN.load(Relaxed);
        let found = look_for(|| {
            for _ in channels {
                index = if index + 1 < channels.len() { index + 1 } else { 0 };
                if let Some(end) = serve::arrival(channels[index]) {
                    return Some(end);
                }
            }
            None
        });
        if found.is_some() {
            TURN.store(index, Relaxed);
            return found;
        }
        if caller.idle.load(Relaxed) != 0 || spin.is_over() {
            break;
        }
    }
    None
}

#[inline(always)]
fn answer(end: End) {
    let is_last = count_free(-1) == 0 && end.channel.may_block != 0;
    serve::answer(end, (is_last && !hire()).then_some(Fault::OutOfMemory));
    count_free(1);
}

#[cold]
fn hire() -> bool {
    let hired = thread::create(work, 0).is_ok_and(|worker| sched::admit(worker).is_ok());
    count_free(hired.into());
    hired
}
