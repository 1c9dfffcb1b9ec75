//! What a thread keeps about itself.

use linux_raw_sys::general as linux;
use monitor::app::Context;

use super::Completion;
use crate::errno::{EINVAL, EPERM, Result, require};
use crate::memory::Pointer;
use crate::thread::{ADDRESS_LIMIT, Thread};

/// It needs a trap because the monitor sets the base when it resumes the thread.
pub fn arch_prctl(thread: &Thread, _: &mut Context, [code, address, ..]: [u64; 6]) -> Completion {
    const ARCH_GET_FS: u32 = 0x1003;
    let result = match code as u32 {
        linux::ARCH_SET_FS => set_tls(address),
        ARCH_GET_FS => thread.write(Pointer::new(address), &thread.true_tls_base()),
        _ => Err(EINVAL),
    };
    Completion::Returns(result.map(|()| 0))
}

fn set_tls(base: u64) -> Result<()> {
    require(base < ADDRESS_LIMIT, EPERM)?;
    Ok(monitor::app::set_tls(base)?)
}

pub fn set_tid_address(thread: &Thread, word: Option<Pointer<u32>>) -> Result<i32> {
    thread.clear_on_exit.set(word);
    Ok(thread.id)
}

pub fn gettid(thread: &Thread) -> Result<i32> {
    Ok(thread.id)
}

/// With one CPU, every other thread has passed a barrier since it last ran.
pub fn membarrier(_: &Thread, command: u32, flags: u32) -> Result<u32> {
    /// The global and the private commands, and the two that register for them.
    const SUPPORTED: u32 = 0x1f;
    require(flags == 0 && command & !SUPPORTED == 0 && command.count_ones() <= 1, EINVAL)?;
    Ok(if command == 0 { SUPPORTED } else { 0 })
}
