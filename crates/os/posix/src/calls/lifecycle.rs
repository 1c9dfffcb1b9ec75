//! Creating processes and threads, running programs, and ending.

use linux_raw_sys::general as linux;
use monitor::app::Context;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::paths::read_path;
use super::{Completion, missing};
use crate::errno::{E2BIG, EINVAL, ENOENT, Result, require};
use crate::loader::{self, Strings};
use crate::memory::Pointer;
use crate::process::{self, Ending, Request};
use crate::signal::Signal;
use crate::thread::Thread;

fn start(thread: &Thread, context: &Context, request: Result<Request>) -> Completion {
    let id = request.and_then(|request| process::clone(thread, context, &request));
    Completion::Returns(id.map(|id| id as u64))
}

pub fn fork(thread: &Thread, context: &mut Context, _: [u64; 6]) -> Completion {
    start(thread, context, Ok(Request { exit_signal: Some(Signal::CHILD), ..Request::default() }))
}

pub fn vfork(thread: &Thread, context: &mut Context, _: [u64; 6]) -> Completion {
    let flags = linux::CLONE_VM | linux::CLONE_VFORK | linux::SIGCHLD;
    clone(thread, context, [flags.into(), 0, 0, 0, 0, 0])
}

pub fn clone(thread: &Thread, context: &mut Context, arguments: [u64; 6]) -> Completion {
    const ONE_WORD: u32 = linux::CLONE_PIDFD | linux::CLONE_PARENT_SETTID;
    let [flags, stack_pointer, parent_word, child_word, tls, _] = arguments;
    let flags = flags as u32;
    let request = require(flags & ONE_WORD != ONE_WORD, EINVAL).map(|()| Request {
        flags: (flags & !linux::CSIGNAL).into(),
        exit_signal: Signal::new((flags & linux::CSIGNAL) as i32).ok(),
        stack_pointer,
        tls,
        parent_word,
        child_word,
        handle_word: parent_word,
    });
    start(thread, context, request)
}

/// `struct clone_args`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    handle_word: u64,
    child_word: u64,
    parent_word: u64,
    exit_signal: u64,
    stack: u64,
    stack_bytes: u64,
    tls: u64,
    chosen_ids: [u64; 2],
    control_group: u64,
}

pub fn clone3(thread: &Thread, context: &mut Context, [at, bytes, ..]: [u64; 6]) -> Completion {
    start(thread, context, read_request(thread, Pointer::new(at), bytes))
}

fn read_request(thread: &Thread, pointer: Pointer<u8>, bytes: u64) -> Result<Request> {
    require(bytes <= abi::layout::PAGE_BYTES, E2BIG)?;
    require(bytes >= linux::CLONE_ARGS_SIZE_VER0.into(), EINVAL)?;
    let memory = thread.memory();
    let given = memory.bytes(pointer, bytes as usize)?;
    let (known, newer) = given.split_at(given.len().min(size_of::<CloneArguments>()));
    require(newer.iter().all(|&byte| byte == 0), E2BIG)?;
    let mut it = CloneArguments::new_zeroed();
    it.as_mut_bytes()[..known.len()].copy_from_slice(known);

    let has_no_signal = it.flags & u64::from(linux::CLONE_THREAD | linux::CLONE_PARENT) != 0;
    let is_valid = it.flags & u64::from(linux::CSIGNAL | linux::CLONE_DETACHED) == 0
        && (it.stack == 0) == (it.stack_bytes == 0)
        && it.chosen_ids == [0; 2]
        && (it.exit_signal == 0 || !has_no_signal);
    require(is_valid, EINVAL)?;
    Ok(Request {
        flags: it.flags,
        exit_signal: Signal::optional(it.exit_signal.try_into().map_err(|_| EINVAL)?)?,
        stack_pointer: it.stack.checked_add(it.stack_bytes).ok_or(EINVAL)?,
        tls: it.tls,
        parent_word: it.parent_word,
        child_word: it.child_word,
        handle_word: it.handle_word,
    })
}

pub fn unshare(thread: &Thread, flags: u64) -> Result<()> {
    const KNOWN: u32 = linux::CLONE_FILES | linux::CLONE_FS | linux::CLONE_SYSVSEM;
    let (process, has) = (&thread.process, |flag: u32| flags & u64::from(flag) != 0);
    require(flags & !u64::from(KNOWN) == 0 && (flags == 0 || process.thread_count() == 1), EINVAL)?;
    if has(linux::CLONE_FILES) {
        process.unshare_descriptors()?;
    }
    if has(linux::CLONE_FS) {
        process.directory.part(process.directory.get());
        process.umask.part(process.umask.get());
    }
    Ok(())
}

pub fn execve(thread: &Thread, context: &mut Context, arguments: [u64; 6]) -> Completion {
    if !loader::IS_PRESENT {
        return Completion::Returns(Err(missing(linux::__NR_execve.into())));
    }
    let [path, words, environment, ..] = arguments;
    execveat(thread, context, [linux::AT_FDCWD as u64, path, words, environment, 0, 0])
}

pub fn execveat(thread: &Thread, _: &mut Context, arguments: [u64; 6]) -> Completion {
    if !loader::IS_PRESENT {
        return Completion::Returns(Err(missing(linux::__NR_execveat.into())));
    }
    match prepare(thread, arguments).and_then(|program| process::execute(thread, program)) {
        Ok(()) => Completion::Replaced,
        Err(error) => Completion::Returns(Err(error)),
    }
}

fn prepare(thread: &Thread, arguments: [u64; 6]) -> Result<loader::Program> {
    let [directory, name, words, environment, flags, _] = arguments;
    let (directory, flags) = (directory as i32, flags as u32);
    require(flags & !(linux::AT_EMPTY_PATH | linux::AT_SYMLINK_NOFOLLOW) == 0, EINVAL)?;
    let path = read_path(thread, Pointer::new(name))?;
    require(!path.is_empty() || flags & linux::AT_EMPTY_PATH != 0, ENOENT)?;
    let memory = thread.memory();
    let words = Strings::read(&memory, Pointer::optional(words))?;
    let environment = Strings::read(&memory, Pointer::optional(environment))?;
    drop(memory);

    let follows = flags & linux::AT_SYMLINK_NOFOLLOW == 0;
    loader::prepare(&thread.process, (directory, &path, follows), words, environment)
}

pub fn exit(thread: &Thread, _: &mut Context, [status, ..]: [u64; 6]) -> Completion {
    if thread.process.thread_count() == 1 {
        thread.process.end(Ending::Status(status as u8));
    }
    thread.doom();
    Completion::Restored
}

pub fn exit_group(thread: &Thread, status: u32) -> Result<()> {
    thread.process.end(Ending::Status(status as u8));
    Ok(())
}
