//! A process's switches: `prctl`, `personality` and its capabilities.

use linux_raw_sys::{general as linux, prctl as control};

use super::scheduling::named;
use crate::credentials::{ALL_CAPABILITIES, Capabilities, Capability};
use crate::errno::{EINVAL, EPERM, Result, require};
use crate::memory::Pointer;
use crate::process::Traits;
use crate::signal::Signal;
use crate::thread::{NAME_BYTES, Thread};

/// `SECBIT_KEEP_CAPS`, the only one of the secure bits that can be set.
const KEEP_CAPABILITIES: u32 = 1 << 4;

pub fn prctl(thread: &Thread, option: u32, argument: u64, third: u64) -> Result<u32> {
    let (family, traits) = (&thread.process.family, &thread.process.traits);
    let switch = || require(argument <= 1, EINVAL).map(|()| argument == 1);
    let capability =
        || require(argument <= linux::CAP_LAST_CAP.into(), EINVAL).map(|()| 1 << argument);
    let mut own = thread.credentials.borrow_mut();
    match option {
        control::PR_GET_DUMPABLE => return Ok(traits.get().is_dumpable.into()),
        control::PR_GET_KEEPCAPS => return Ok(own.capabilities.are_kept.into()),
        control::PR_GET_SECUREBITS => {
            return Ok(if own.capabilities.are_kept { KEEP_CAPABILITIES } else { 0 });
        }
        control::PR_GET_NO_NEW_PRIVS => return Ok(own.no_new_privileges.into()),
        control::PR_CAPBSET_READ => {
            return Ok((own.capabilities.bounding & capability()? != 0).into());
        }
        control::PR_GET_NAME => thread.write(Pointer::new(argument), &thread.name.get())?,
        control::PR_GET_PDEATHSIG => {
            let number = family.parent_death_signal.get().map_or(0, Signal::number);
            thread.write(Pointer::new(argument), &i32::from(number))?;
        }
        control::PR_GET_CHILD_SUBREAPER => {
            thread.write(Pointer::new(argument), &i32::from(family.is_subreaper.get()))?;
        }
        control::PR_GET_TID_ADDRESS => {
            let address = thread.clear_on_exit.get().map_or(0, Pointer::address);
            thread.write(Pointer::new(argument), &address)?;
        }
        control::PR_SET_NAME => thread.name.set(read_name(thread, Pointer::new(argument))?),
        control::PR_SET_PDEATHSIG => {
            let signal = Signal::optional(argument.try_into().map_err(|_| EINVAL)?)?;
            family.parent_death_signal.set(signal);
        }
        control::PR_SET_CHILD_SUBREAPER => family.is_subreaper.set(argument != 0),
        control::PR_SET_DUMPABLE => traits.set(Traits { is_dumpable: switch()?, ..traits.get() }),
        control::PR_SET_KEEPCAPS => own.capabilities.are_kept = switch()?,
        control::PR_SET_NO_NEW_PRIVS => {
            require(argument == 1 && third == 0, EINVAL)?;
            own.no_new_privileges = true;
        }
        control::PR_CAPBSET_DROP => {
            require(own.has(Capability::SET_CAPABILITIES), EPERM)?;
            own.capabilities.bounding &= !capability()?;
        }
        _ => return Err(EINVAL),
    }
    Ok(0)
}

fn read_name(thread: &Thread, text: Pointer<u8>) -> Result<[u8; NAME_BYTES]> {
    let mut name = [0; NAME_BYTES];
    for (index, byte) in name[..NAME_BYTES - 1].iter_mut().enumerate() {
        *byte = thread.read(text.at(index))?;
        if *byte == 0 {
            break;
        }
    }
    Ok(name)
}

pub fn personality(thread: &Thread, personality: u32) -> Result<u32> {
    const QUERY: u32 = u32::MAX;
    let previous = thread.process.traits.get();
    if personality != QUERY {
        thread.process.traits.set(Traits { personality, ..previous });
    }
    Ok(previous.personality)
}

/// The version of the interface, and a thread's id.
type Header = Pointer<[u32; 2]>;
/// 32 bits each of the effective, permitted and inheritable sets.
type Sets = Pointer<[u32; 3]>;

/// How many [`Sets`] the header's version has, and its id. A wrong version is put right.
fn read_header(thread: &Thread, header: Header) -> Result<(usize, i32)> {
    let [version, id] = thread.read(header)?;
    match version {
        linux::_LINUX_CAPABILITY_VERSION_1 => Ok((1, id.cast_signed())),
        linux::_LINUX_CAPABILITY_VERSION_2 | linux::_LINUX_CAPABILITY_VERSION_3 => {
            Ok((2, id.cast_signed()))
        }
        _ => thread.write(header.cast(), &linux::_LINUX_CAPABILITY_VERSION_3).and(Err(EINVAL)),
    }
}

pub fn capget(thread: &Thread, header: Header, out: Option<Sets>) -> Result<()> {
    let read = read_header(thread, header);
    // With no room, the call only asks for the version.
    let Some(out) = out else { return read.map(drop).or_else(|it| require(it == EINVAL, it)) };
    let (count, id) = read?;
    require(id >= 0, EINVAL)?;
    let it = named(thread, id)?.credentials.borrow().capabilities;
    (0..count).try_for_each(|half| {
        let sets = [it.effective, it.permitted, it.inheritable];
        thread.write(out.at(half), &sets.map(|set| (set >> (32 * half)) as u32))
    })
}

pub fn capset(thread: &Thread, header: Header, given: Sets) -> Result<()> {
    let (count, id) = read_header(thread, header)?;
    require(id == 0 || id == thread.id, EPERM)?;
    let low = thread.read(given)?;
    let high = if count == 2 { thread.read(given.at(1))? } else { [0; 3] };
    let [effective, permitted, inheritable] =
        [0, 1, 2].map(|it| (u64::from(low[it]) | u64::from(high[it]) << 32) & ALL_CAPABILITIES);
    let mut own = thread.credentials.borrow_mut();
    let old = own.capabilities;
    let on_offer = if own.has(Capability::SET_CAPABILITIES) { u64::MAX } else { old.permitted };
    let excess = inheritable & !(old.inheritable | on_offer & old.bounding)
        | permitted & !old.permitted
        | effective & !permitted;
    require(excess == 0, EPERM)?;
    own.capabilities = Capabilities { effective, permitted, inheritable, ..old };
    Ok(())
}
