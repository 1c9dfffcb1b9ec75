//! What a checkpoint needs of threads.

use abi::call::Error;
use abi::plan::{Compartment, Entry};

use super::{THREADS, Thread, make, with_current};
use crate::cpu::{self, Controls};
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::{plan, spaces};

/// Notes where the running thread is, as a switch would.
pub fn suspend(caller: &'static Compartment, frame: &CallFrame) {
    with_current(|thread| {
        (thread.compartment, thread.frame) = (caller, *frame);
        (thread.fs_base, thread.controls) = (cpu::fs_base(), Controls::read());
    });
}

/// The way back into the thread that was running, whose call returns `result`.
pub fn resume(result: u64) -> Exit {
    with_current(|thread| {
        spaces::enter(thread.space());
        cpu::set_fs_base(thread.fs_base);
        thread.controls.load();
        cpu::scrub();
        thread.callbacks.publish();
        let (compartment, frame) = (thread.compartment, thread.frame);
        Exit::Compartment { compartment, frame, words: [result, 0, 0] }
    })
}

/// Who made a thread, if it exists and its memory is `space`'s.
pub fn creator_if_in(index: usize, space: usize) -> Option<Option<u64>> {
    let threads = THREADS.lock();
    let thread = threads[index].as_ref()?;
    (thread.space.unwrap_or(spaces::INITIAL) == space).then_some(thread.creator)
}

/// Makes a thread of the current space whose stacks are all zeros, and whose [`parts`] mean nothing yet.
pub fn create(index: usize, creator: Option<u64>) -> Result<(), Error> {
    let thread = make(index, &Entry { compartment: 0, address: 0 }, 0, creator)?;
    thread.space.into_iter().for_each(spaces::add_thread);
    THREADS.lock()[index] = Some(thread);
    plan().stacks.iter().try_for_each(|stacks| Machine::discard(stacks.of(index)))
}

/// Shows `visit` the address and the size of all that [`create`] is not told.
pub fn parts(index: usize, mut visit: impl FnMut(*mut u8, usize)) {
    let mut threads = THREADS.lock();
    let thread = threads[index].as_deref_mut().expect("the thread exists");
    fn extent<T>(value: &mut T) -> (*mut u8, usize) {
        ((&raw mut *value).cast(), size_of::<T>())
    }
    macro_rules! visit {
        ($($plain:ident)*) => {
            // A field that is added to a thread has to be added here.
            let Thread { creator: _, space: _, callbacks, app, $($plain),* } = thread;
            let fields = [extent(&mut **app), $(extent($plain)),*].into_iter();
            fields.chain(callbacks.0.iter_mut().map(extent)).for_each(|(at, bytes)| visit(at, bytes));
        };
    }
    visit!(
        compartment frame arguments orphaned_idle_ns origin fs_base controls app_fs_base trapped
        restarts app_top
    );
}
