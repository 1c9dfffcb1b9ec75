//! Memory objects: pages that belong to no space, and the rule that none is both shared and code.

pub mod checkpoint;

use core::ops::Range;

use abi::call::{Error, Protection, View};
use abi::layout::{MAX_OBJECT_BYTES, MAX_OBJECTS, PAGE_BYTES};
use spin::Mutex;

use crate::platform::{Machine, Platform, Spaces};
use crate::{code, memory, plan, spaces};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Free,
    /// Nothing has mapped it, so it can still be frozen.
    Fresh,
    Shared,
    Frozen,
}

#[derive(Clone, Copy)]
struct Object {
    state: State,
    pages: u32,
    /// The start and the end of a run of pages in which the scan has found nothing.
    clean: [u32; 2],
}

const FREE: Object = Object { state: State::Free, pages: 0, clean: [0; 2] };

static OBJECTS: Mutex<[Object; MAX_OBJECTS]> = Mutex::new([FREE; MAX_OBJECTS]);

/// An object that has `bytes` from `offset` on.
fn find(number: u64, offset: u64, bytes: u64) -> Result<Object, Error> {
    let fits = |it: &Object| offset.saturating_add(bytes) <= u64::from(it.pages) * PAGE_BYTES;
    let object = OBJECTS.lock().get(number as usize).copied();
    object.filter(|it| it.state != State::Free && fits(it)).ok_or(Error::Invalid)
}

fn changeable(number: u64, offset: u64, bytes: u64) -> Result<usize, Error> {
    let frozen = find(number, offset, bytes)?.state == State::Frozen;
    if frozen { Err(Error::Denied) } else { Ok(number as usize) }
}

pub fn create(bytes: u64) -> Result<usize, Error> {
    if !spaces::can_fork() {
        return Err(Error::Absent);
    }
    if !(1..=MAX_OBJECT_BYTES).contains(&bytes) || !bytes.is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    let mut objects = OBJECTS.lock();
    let number = objects.iter().position(|it| it.state == State::Free).ok_or(Error::OutOfMemory)?;
    Machine::create_object(number, bytes)?;
    objects[number] = Object { state: State::Fresh, pages: (bytes / PAGE_BYTES) as u32, ..FREE };
    Ok(number)
}

pub fn read(number: u64, offset: u64, room: &mut [u8]) -> Result<(), Error> {
    find(number, offset, room.len() as u64)?;
    Machine::read_object(number as usize, offset, room)
}

pub fn write(number: u64, offset: u64, data: &[u8]) -> Result<(), Error> {
    let object = changeable(number, offset, data.len() as u64)?;
    memory::draw_allowance(data.len() as u64)?;
    Machine::write_object(object, offset, data)
}

pub fn discard(number: u64, offset: u64, bytes: u64) -> Result<(), Error> {
    let object = changeable(number, offset, bytes)?;
    if bytes == 0 || !(offset | bytes).is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    Machine::discard_object(object, offset..offset + bytes)
}

/// A mapping from before would be a way to write what has been scanned.
pub fn freeze(number: u64) -> Result<(), Error> {
    if find(number, 0, 0)?.state == State::Shared {
        return Err(Error::Denied);
    }
    OBJECTS.lock()[number as usize].state = State::Frozen;
    Ok(())
}

pub fn release(number: u64) -> Result<(), Error> {
    find(number, 0, 0)?;
    OBJECTS.lock()[number as usize] = FREE;
    Machine::release_object(number as usize);
    Ok(())
}

/// Maps part of an object in the current space.
pub fn show(range: Range<u64>, view: View) -> Result<(), Error> {
    let (bytes, number) = (range.end - range.start, view.object as usize);
    let object = find(view.object, view.offset, bytes)?;
    let (protection, shared) = (code::protection(view.protection)?, object.state != State::Frozen);
    if !view.offset.is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    if shared && protection.contains(Protection::EXECUTE) && plan().app.writable_code == 0 {
        return Err(Error::Denied);
    }
    let map = |protection| {
        Machine::show(range.clone(), protection, plan().app.key, (number, view.offset), shared)?;
        memory::note_replaced(range.clone());
        Ok(())
    };
    if shared {
        OBJECTS.lock()[number].state = State::Shared;
    }
    if !code::needs_scan(protection) {
        return map(protection);
    }
    let pages = [view.offset, view.offset + bytes].map(|offset| (offset / PAGE_BYTES) as u32);
    if object.clean[0] <= pages[0] && pages[1] <= object.clean[1] {
        map(protection)?;
        return code::guard_ends(range);
    }
    // The scan reads every page, the object's holes included.
    if bytes > Machine::memory().total_bytes {
        return Err(Error::OutOfMemory);
    }
    map(Protection::READ)?;
    if code::admit(range)? {
        OBJECTS.lock()[number].clean = pages;
    }
    Ok(())
}
