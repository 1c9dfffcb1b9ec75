//! The `futex` call.

use linux_raw_sys::general as linux;

use crate::clock;
use crate::errno::{EAGAIN, EINVAL, ENOSYS, Result, require};
use crate::layouts::Timespec;
use crate::memory::Pointer;
use crate::sleep::{FOREVER, deadline_after, never_restarted};
use crate::thread::Thread;

const ANY: u32 = linux::FUTEX_BITSET_MATCH_ANY;

/// `fourth` is a timeout or a count, and `last` a bitset or an expected value, as `operation` has it.
pub fn futex(
    thread: &Thread,
    word: Pointer<u32>,
    operation: u32,
    value: u32,
    fourth: u64,
    other: Pointer<u32>,
    last: u32,
) -> Result<usize> {
    require(word.address().is_multiple_of(4), EINVAL)?;
    let timeout_ns =
        || thread.read_optional(Pointer::optional(fourth))?.map(Timespec::to_ns).transpose();
    let futexes = &thread.process.futexes;
    // Linux wakes one waiter before it looks at the count.
    let wake =
        |bitset| futexes.borrow_mut().wake(word.address(), bitset, (value as i32).max(1) as usize);
    match operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME) {
        linux::FUTEX_WAIT => wait(thread, word, value, ANY, deadline_after(timeout_ns()?)),
        linux::FUTEX_WAIT_BITSET => {
            require(last != 0, EINVAL)?;
            let is_date = operation & linux::FUTEX_CLOCK_REALTIME != 0;
            let deadline_ns =
                timeout_ns()?.map(|it| if is_date { clock::monotonic_at(it) } else { it });
            wait(thread, word, value, last, deadline_ns.unwrap_or(FOREVER))
        }
        linux::FUTEX_WAKE => Ok(wake(ANY)),
        linux::FUTEX_WAKE_BITSET => require(last != 0, EINVAL).map(|()| wake(last)),
        command @ (linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE) => {
            require(
                other.address().is_multiple_of(4) && value as i32 >= 0 && fourth as i32 >= 0,
                EINVAL,
            )?;
            require(command == linux::FUTEX_REQUEUE || thread.read(word)? == last, EAGAIN)?;
            let mut futexes = futexes.borrow_mut();
            let woken = futexes.wake(word.address(), ANY, value as usize);
            Ok(woken + futexes.requeue(word.address(), other.address(), fourth as u32 as usize))
        }
        _ => Err(ENOSYS),
    }
}

fn wait(
    thread: &Thread,
    word: Pointer<u32>,
    expected: u32,
    bitset: u32,
    deadline_ns: u64,
) -> Result<usize> {
    require(thread.read(word)? == expected, EAGAIN)?;
    let futexes = &thread.process.futexes;
    let waiter = futexes.borrow_mut().enqueue(word.address(), bitset, thread.waker.clone());
    while !waiter.is_woken() {
        if let Err(error) = thread.sleep(deadline_ns, false) {
            futexes.borrow_mut().cancel(&waiter);
            return Err(if deadline_ns == FOREVER { error } else { never_restarted(error) });
        }
    }
    Ok(0)
}
