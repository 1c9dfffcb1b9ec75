//! Waiting for any of several descriptors: `epoll`, `poll` and `select`.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;
use zerocopy::FromBytes;

use super::signals::read_set;
use crate::errno::{EBADF, EFAULT, EINVAL, ETIMEDOUT, Result, require};
use crate::file::{Epoll, OpenFile};
use crate::layouts::{EpollEvent, NS_PER_MILLISECOND, PollEntry, Timespec, Timeval};
use crate::memory::Pointer;
use crate::sleep::{deadline_after, never_restarted};
use crate::socket::network;
use crate::thread::Thread;
use crate::watch::Events;

/// Counts what is ready, if that needs no sleep.
///
/// An event loop that never sleeps would keep the network's thread from running, so this yields
/// before it answers.
#[inline]
fn look(
    thread: &Thread,
    timeout_ns: Option<u64>,
    count: &mut impl FnMut() -> Result<usize>,
) -> Result<Option<usize>> {
    network::refresh();
    let mut ready = count()?;
    if ready == 0 && timeout_ns != Some(0) {
        return Ok(None);
    }
    thread.yield_now();
    if ready == 0 {
        network::refresh();
        ready = count()?;
    }
    Ok(Some(ready))
}

/// Sleeps until something is ready or the time is up. The thread already watches the files.
#[inline]
fn keep_looking(
    thread: &Thread,
    timeout_ns: Option<u64>,
    needs_network: bool,
    count: &mut impl FnMut() -> Result<usize>,
) -> Result<usize> {
    let deadline_ns = deadline_after(timeout_ns);
    loop {
        match thread.sleep(deadline_ns, needs_network) {
            Err(ETIMEDOUT) => return Ok(0),
            result => result.map_err(never_restarted)?,
        }
        match count()? {
            0 => {}
            ready => return Ok(ready),
        }
    }
}

/// A negative timeout is none.
fn from_milliseconds(timeout_ms: i32) -> Option<u64> {
    u64::try_from(timeout_ms).ok().map(|timeout_ms| timeout_ms * NS_PER_MILLISECOND)
}

fn read_mask(thread: &Thread, mask: Option<Pointer<u64>>, bytes: usize) -> Result<Option<u64>> {
    mask.map(|mask| read_set(thread, mask, bytes)).transpose()
}

pub fn epoll_create(thread: &Thread, size: i32) -> Result<i32> {
    require(size > 0, EINVAL)?;
    epoll_create1(thread, 0)
}

pub fn epoll_create1(thread: &Thread, flags: u32) -> Result<i32> {
    require(flags & !linux::EPOLL_CLOEXEC == 0, EINVAL)?;
    thread.process.install(Epoll::default(), linux::O_RDWR | flags)
}

pub fn epoll_ctl(
    thread: &Thread,
    set: i32,
    operation: u32,
    descriptor: i32,
    request: Pointer<EpollEvent>,
) -> Result<()> {
    let (own, file) = (thread.file(set)?, thread.file(descriptor)?);
    let epoll = own.downcast::<Epoll>().filter(|_| !Rc::ptr_eq(&own, &file)).ok_or(EINVAL)?;
    match operation {
        linux::EPOLL_CTL_ADD => epoll.add(&own, descriptor, &file, thread.read(request)?),
        linux::EPOLL_CTL_MOD => epoll.modify(descriptor, &file, thread.read(request)?),
        linux::EPOLL_CTL_DEL => epoll.remove(descriptor, &file),
        _ => Err(EINVAL),
    }
}

pub fn epoll_wait(
    thread: &Thread,
    set: i32,
    room: Pointer<EpollEvent>,
    limit: i32,
    timeout_ms: i32,
) -> Result<usize> {
    epoll_pwait(thread, set, room, limit, timeout_ms, None, 0)
}

pub fn epoll_pwait(
    thread: &Thread,
    set: i32,
    room: Pointer<EpollEvent>,
    limit: i32,
    timeout_ms: i32,
    mask: Option<Pointer<u64>>,
    mask_bytes: usize,
) -> Result<usize> {
    wait_for_events(thread, set, room, limit, from_milliseconds(timeout_ms), mask, mask_bytes)
}

pub fn epoll_pwait2(
    thread: &Thread,
    set: i32,
    room: Pointer<EpollEvent>,
    limit: i32,
    timeout: Option<Pointer<Timespec>>,
    mask: Option<Pointer<u64>>,
    mask_bytes: usize,
) -> Result<usize> {
    let timeout_ns = thread.read_ns(timeout)?;
    wait_for_events(thread, set, room, limit, timeout_ns, mask, mask_bytes)
}

#[inline]
fn wait_for_events(
    thread: &Thread,
    set: i32,
    room: Pointer<EpollEvent>,
    limit: i32,
    timeout_ns: Option<u64>,
    mask: Option<Pointer<u64>>,
    mask_bytes: usize,
) -> Result<usize> {
    require(limit > 0, EINVAL)?;
    let file = thread.file(set)?;
    let epoll = file.downcast::<Epoll>().ok_or(EINVAL)?;
    let watchers = file.object.watchers().ok_or(EINVAL)?;
    let mut collect = || {
        let mut memory = thread.memory();
        let room = memory.bytes_mut(room.cast(), limit as usize * size_of::<EpollEvent>())?;
        Ok(epoll.collect(<[EpollEvent]>::mut_from_bytes(room).map_err(|_| EFAULT)?))
    };
    thread.with_mask(read_mask(thread, mask, mask_bytes)?, || {
        if let Some(ready) = look(thread, timeout_ns, &mut collect)? {
            return Ok(ready);
        }
        watchers.add(thread.waker.clone(), Events::READABLE)?;
        let result = keep_looking(thread, timeout_ns, true, &mut collect);
        watchers.remove(&*thread.waker);
        result
    })
}

/// One descriptor of a `poll` or `select`.
struct Query {
    descriptor: i32,
    wanted: Events,
    ready: u32,
}

/// Fills in each query's answer, and counts those that have one.
fn answer(thread: &Thread, queries: &mut [Query], timeout_ns: Option<u64>) -> Result<usize> {
    let scan = |queries: &mut [Query]| {
        let table = thread.process.descriptors.borrow();
        for query in queries.iter_mut().filter(|query| query.descriptor >= 0) {
            query.ready = match table.get(query.descriptor) {
                Ok(file) => (file.object.readiness() & query.wanted).bits(),
                Err(_) => linux::POLLNVAL,
            };
        }
        Ok(queries.iter().filter(|query| query.ready != 0).count())
    };
    if let Some(ready) = look(thread, timeout_ns, &mut || scan(queries))? {
        return Ok(ready);
    }
    let mut watched: Vec<Rc<OpenFile>> = Vec::new();
    watched.try_reserve_exact(queries.len())?;
    let registered = queries.iter().try_for_each(|query| {
        if let Ok(file) = thread.file(query.descriptor)
            && let Some(watchers) = file.object.watchers()
            // One entry for each file, however many queries name it, keeps leaving linear.
            && !watchers.widen(&*thread.waker, query.wanted)
        {
            watchers.add(thread.waker.clone(), query.wanted)?;
            watched.push(file);
        }
        Ok(())
    });
    let needs_network = watched.iter().any(|file| file.object.needs_network());
    let result = registered
        .and_then(|()| keep_looking(thread, timeout_ns, needs_network, &mut || scan(queries)));
    watched
        .iter()
        .filter_map(|file| file.object.watchers())
        .for_each(|it| it.remove(&*thread.waker));
    result
}

fn poll_for(
    thread: &Thread,
    entries: Pointer<PollEntry>,
    count: u32,
    timeout_ns: Option<u64>,
) -> Result<usize> {
    require(u64::from(count) <= thread.process.descriptors.borrow().limit.soft, EINVAL)?;
    let mut queries = Vec::new();
    queries.try_reserve_exact(count as usize)?;
    for index in 0..count as usize {
        let PollEntry { descriptor, wanted, .. } = thread.read(entries.at(index))?;
        queries.push(Query {
            descriptor,
            wanted: Events::from_bits_truncate(wanted.into()).or_failure(),
            ready: 0,
        });
    }
    let ready = answer(thread, &mut queries, timeout_ns)?;
    for (index, query) in queries.iter().enumerate() {
        let entry = entries.at(index);
        thread.write(entry, &PollEntry { ready: query.ready as u16, ..thread.read(entry)? })?;
    }
    Ok(ready)
}

pub fn poll(
    thread: &Thread,
    entries: Pointer<PollEntry>,
    count: u32,
    timeout_ms: i32,
) -> Result<usize> {
    poll_for(thread, entries, count, from_milliseconds(timeout_ms))
}

/// Runs `wait`, and then shows `report` what is left of the timeout. As on Linux, a failure to write
/// that is not an error.
fn counting_down(
    timeout_ns: Option<u64>,
    wait: impl FnOnce() -> Result<usize>,
    report: impl FnOnce(u64) -> Result<()>,
) -> Result<usize> {
    let deadline_ns = deadline_after(timeout_ns);
    let result = wait();
    let _ = report(deadline_ns.saturating_sub(monitor::now_ns()));
    result
}

pub fn ppoll(
    thread: &Thread,
    entries: Pointer<PollEntry>,
    count: u32,
    timeout: Option<Pointer<Timespec>>,
    mask: Option<Pointer<u64>>,
    mask_bytes: usize,
) -> Result<usize> {
    let timeout_ns = thread.read_ns(timeout)?;
    let mask = read_mask(thread, mask, mask_bytes)?;
    counting_down(
        timeout_ns,
        || thread.with_mask(mask, || poll_for(thread, entries, count, timeout_ns)),
        |left_ns| thread.write_optional(timeout, &Timespec::from_ns(left_ns)),
    )
}

/// An `fd_set`, if one was given.
type Set = Option<Pointer<u64>>;

/// What puts a descriptor in the sets for reading and for writing. Nothing is ever exceptional.
const SELECTED: [Events; 3] = [
    Events::READABLE.union(Events::HANG_UP).union(Events::ERROR),
    Events::WRITABLE.union(Events::ERROR),
    Events::empty(),
];

fn select_for(thread: &Thread, end: i32, sets: [Set; 3], timeout_ns: Option<u64>) -> Result<usize> {
    let end = usize::try_from(end).map_err(|_| EINVAL)?;
    let end = end.min(thread.process.descriptors.borrow().end().max(linux::__FD_SETSIZE as usize));
    let words = end.div_ceil(64);
    let (mut queries, mut owners) = (Vec::new(), Vec::new());
    for (set, wanted) in sets.into_iter().zip(SELECTED) {
        let Some(set) = set else { continue };
        for index in 0..words {
            let word = thread.read(set.at(index))?;
            for descriptor in
                (index * 64..end.min(index * 64 + 64)).filter(|it| word >> (it % 64) & 1 != 0)
            {
                thread.file(descriptor as i32)?;
                queries.try_reserve(1)?;
                owners.try_reserve(1)?;
                queries.push(Query { descriptor: descriptor as i32, wanted, ready: 0 });
                owners.push(set.at(index));
            }
        }
    }
    let ready = answer(thread, &mut queries, timeout_ns)?;
    require(queries.iter().all(|query| query.ready != linux::POLLNVAL), EBADF)?;
    for set in sets.into_iter().flatten() {
        thread.memory().bytes_mut(set.cast(), words * size_of::<u64>())?.fill(0);
    }
    for (query, word) in queries.iter().zip(owners).filter(|(query, _)| query.ready != 0) {
        thread.write(word, &(thread.read(word)? | 1 << (query.descriptor % 64)))?;
    }
    Ok(ready)
}

pub fn select(
    thread: &Thread,
    end: i32,
    read: Set,
    write: Set,
    except: Set,
    timeout: Option<Pointer<Timeval>>,
) -> Result<usize> {
    let timeout_ns = thread.read_optional(timeout)?.map(Timeval::to_ns).transpose()?;
    counting_down(
        timeout_ns,
        || select_for(thread, end, [read, write, except], timeout_ns),
        |left_ns| thread.write_optional(timeout, &Timeval::from_ns(left_ns)),
    )
}

pub fn pselect6(
    thread: &Thread,
    end: i32,
    read: Set,
    write: Set,
    except: Set,
    timeout: Option<Pointer<Timespec>>,
    mask_and_bytes: Option<Pointer<[u64; 2]>>,
) -> Result<usize> {
    let timeout_ns = thread.read_ns(timeout)?;
    let [mask, mask_bytes] = thread.read_optional(mask_and_bytes)?.unwrap_or_default();
    let mask = read_mask(thread, Pointer::optional(mask), mask_bytes as usize)?;
    counting_down(
        timeout_ns,
        || thread.with_mask(mask, || select_for(thread, end, [read, write, except], timeout_ns)),
        |left_ns| thread.write_optional(timeout, &Timespec::from_ns(left_ns)),
    )
}
