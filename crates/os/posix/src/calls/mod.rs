//! The system calls, and the dispatch from a number to one of them.

mod attributes;
mod control;
mod descriptors;
mod directories;
mod futexes;
mod handler;
mod identity;
mod interfaces;
mod lifecycle;
mod locks;
mod mappings;
mod messages;
mod options;
mod paging;
mod paths;
mod polling;
mod scheduling;
mod sending;
mod signals;
mod sockets;
mod splicing;
mod status;
mod storage;
mod switches;
mod system;
mod table;
mod terminals;
mod threads;
mod timers;
mod times;
mod transfer;
mod unix;
mod waiting;

use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use monitor::app::Context;
use monitor::event_log;
pub use system::names as system_names;
pub use table::install as install_table;
use table::{NUMBER_LIMIT, Run};
pub use times::{NS_PER_TICK, TICKS_PER_SECOND};

use crate::errno::{ENOSYS, Errno, Result, encode};
use crate::loader;
use crate::thread::Thread;

static TRACING: AtomicBool = AtomicBool::new(false);

/// Which missing calls have been made. The last stands for all higher numbers.
static MISSED: [AtomicBool; NUMBER_LIMIT + 1] =
    [const { AtomicBool::new(false) }; NUMBER_LIMIT + 1];

/// How a call that has the thread's registers ends.
pub enum Completion {
    Returns(Result<u64>),
    /// It has set every register, or the thread needs them no more.
    Restored,
    /// The thread has withdrawn, in favour of one that starts a new program.
    Replaced,
}

pub fn set_tracing(enabled: bool) {
    TRACING.store(enabled, Relaxed);
}

pub fn is_tracing() -> bool {
    TRACING.load(Relaxed)
}

/// Makes a call, unless it needs the thread's registers.
#[inline]
pub fn run_plain(thread: &Thread, number: u64, arguments: &[u64; 6]) -> Option<Result<u64>> {
    let handler = match table::find(number) {
        Some(Run::Plain(handler)) => Some(handler),
        Some(Run::Trapped(_)) => return None,
        None => None,
    };
    let run = || handler.map_or_else(|| Err(missing(number)), |it| it(thread, arguments));
    if is_watched() {
        return Some(watch(thread, number, arguments, run, |result| Some(*result)));
    }
    Some(run())
}

/// Makes the call that a `syscall` instruction asked for.
pub fn run_trapped(thread: &Thread, context: &mut Context) -> Completion {
    let it = &context.registers;
    let (number, arguments) = (it.rax, [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9]);
    let Some(Run::Trapped(handler)) = table::find(number) else {
        return Completion::Returns(run_plain(thread, number, &arguments).unwrap_or(Err(ENOSYS)));
    };
    let mut run = || handler(thread, context, arguments);
    if !is_watched() {
        return run();
    }
    watch(thread, number, &arguments, run, |completion| match completion {
        Completion::Returns(result) => Some(*result),
        Completion::Restored | Completion::Replaced => None,
    })
}

#[inline]
fn is_watched() -> bool {
    is_tracing() | event_log::is_kept()
}

/// Makes a call that goes in the event log, or is traced, or both.
#[cold]
fn watch<T>(
    thread: &Thread,
    number: u64,
    arguments: &[u64; 6],
    run: impl FnOnce() -> T,
    result_of: impl FnOnce(&T) -> Option<Result<u64>>,
) -> T {
    let process = thread.process.id.cast_unsigned();
    if event_log::is_kept() {
        event_log::system_call(process, number, arguments).expect("posix may log a call");
    }
    let outcome = run();
    let result = result_of(&outcome);
    if let Some(result) = result.filter(|_| event_log::is_kept()) {
        event_log::result(process, number, encode(result)).expect("posix may log a result");
    }
    if is_tracing() {
        trace(thread, number, arguments, result);
    }
    outcome
}

/// The error for a call that is not implemented. For a ported application, logs it the first time.
#[cold]
fn missing(number: u64) -> Errno {
    // Every thread of glibc asks for `rseq`, and does as well without it.
    let is_probe = loader::IS_PRESENT && number == linux::__NR_rseq.into();
    let is_new = !is_probe && !MISSED[(number as usize).min(NUMBER_LIMIT)].swap(true, Relaxed);
    if is_new && !loader::IS_PRESENT {
        monitor::log(format_args!("system call {} is not implemented", Name(number)));
    }
    ENOSYS
}

/// Lists, at the end of the run, the calls that [`missing`] has refused.
pub fn report_missing() {
    let missed = || (0..=NUMBER_LIMIT).filter(|&number| MISSED[number].load(Relaxed));
    let list = fmt::from_fn(|formatter| {
        missed().enumerate().try_for_each(|(index, number)| {
            let (comma, name) = (if index == 0 { "" } else { ", " }, Name(number as u64));
            write!(
                formatter,
                "{comma}{name}{}",
                if number == NUMBER_LIMIT { " or more" } else { "" }
            )
        })
    });
    if missed().next().is_some() {
        monitor::log(format_args!("system calls that were wanted and are missing: {list}"));
    }
}

#[cold]
fn trace(thread: &Thread, number: u64, [a, b, c, d, e, f]: &[u64; 6], result: Option<Result<u64>>) {
    let result = fmt::from_fn(|formatter| match result {
        None => formatter.write_str("?"),
        Some(Err(error)) if error.is_interruption() => formatter.write_str("? (a signal came)"),
        Some(Ok(address)) if address > u32::MAX.into() => write!(formatter, "{address:#x}"),
        Some(result) => write!(formatter, "{}", encode(result)),
    });
    let (id, name) = (thread.id, Name(number));
    monitor::log(format_args!(
        "[{id}] {name}({a:#x}, {b:#x}, {c:#x}, {d:#x}, {e:#x}, {f:#x}) = {result}"
    ));
}

struct Name(u64);

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match abi::system_calls::name_of(self.0) {
            Some(name) => formatter.write_str(name),
            None => write!(formatter, "number {}", self.0),
        }
    }
}

#[cfg(test)]
mod tests;
