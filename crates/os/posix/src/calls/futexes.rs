//! The `futex` call, and lists of robust futexes.

use linux_raw_sys::general as linux;

use super::scheduling::named;
use crate::credentials::Capability;
use crate::errno::{EAGAIN, EDEADLK, EINVAL, ENOSYS, EPERM, ESRCH, Result, require};
use crate::futex::{self, ANY, Key};
use crate::memory::Pointer;
use crate::sleep::{FOREVER, always_restarted, deadline_after, never_restarted};
use crate::thread::Thread;
use crate::{clock, process};

const ROBUST_HEAD_BYTES: usize = size_of::<linux::robust_list_head>();

#[derive(Clone, Copy)]
struct Word {
    pointer: Pointer<u32>,
    key: Key,
}

impl Word {
    fn new(thread: &Thread, pointer: Pointer<u32>, operation: u32) -> Result<Self> {
        require(pointer.address().is_multiple_of(4), EINVAL)?;
        let is_private = operation & linux::FUTEX_PRIVATE_FLAG != 0;
        Ok(Self { pointer, key: Key::of(thread, pointer, is_private) })
    }

    /// Linux wakes one waiter before it looks at the count.
    fn wake(self, bitset: u32, count: u32) -> usize {
        futex::with(|it| it.wake(self.key, bitset, (count as i32).max(1) as usize))
    }
}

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
    let word = Word::new(thread, word, operation)?;
    let timeout_ns = || thread.read_ns(Pointer::optional(fourth));
    let deadline_ns = |is_date: bool| {
        let on_clock = |ns| if is_date { clock::monotonic_at(ns) } else { ns };
        timeout_ns().map(|it| it.map_or(FOREVER, on_clock))
    };
    let is_date = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    match operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME) {
        linux::FUTEX_WAIT => wait(thread, word, value, ANY, deadline_after(timeout_ns()?)),
        linux::FUTEX_WAIT_BITSET => {
            require(last != 0, EINVAL)?;
            wait(thread, word, value, last, deadline_ns(is_date)?)
        }
        linux::FUTEX_WAKE => Ok(word.wake(ANY, value)),
        linux::FUTEX_WAKE_BITSET => require(last != 0, EINVAL).map(|()| word.wake(last, value)),
        command @ (linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE) => {
            let other = Word::new(thread, other, operation)?;
            require(value as i32 >= 0 && fourth as i32 >= 0, EINVAL)?;
            require(command == linux::FUTEX_REQUEUE || thread.read(word.pointer)? == last, EAGAIN)?;
            Ok(futex::with(|futexes| {
                futexes.wake(word.key, ANY, value as usize)
                    + futexes.requeue(word.key, other.key, fourth as u32 as usize)
            }))
        }
        linux::FUTEX_WAKE_OP => {
            let other = Word::new(thread, other, operation)?;
            let holds = operate(thread, other.pointer, last)?;
            Ok(word.wake(ANY, value) + if holds { other.wake(ANY, fourth as u32) } else { 0 })
        }
        linux::FUTEX_LOCK_PI => lock(thread, word, Some(deadline_ns(true)?)),
        linux::FUTEX_LOCK_PI2 => lock(thread, word, Some(deadline_ns(is_date)?)),
        linux::FUTEX_TRYLOCK_PI => lock(thread, word, None),
        linux::FUTEX_UNLOCK_PI => {
            let owner = thread.read(word.pointer)? & linux::FUTEX_TID_MASK;
            require(owner == thread.id.cast_unsigned(), EPERM)?;
            thread.write(word.pointer, &0)?;
            word.wake(ANY, 1);
            Ok(0)
        }
        _ => Err(ENOSYS),
    }
}

fn wait(
    thread: &Thread,
    word: Word,
    expected: u32,
    bitset: u32,
    deadline_ns: u64,
) -> Result<usize> {
    require(thread.read(word.pointer)? == expected, EAGAIN)?;
    let waiter = futex::with(|it| it.enqueue(word.key, bitset, thread.waker.clone()));
    while !waiter.is_woken() {
        if let Err(error) = thread.sleep(deadline_ns, false) {
            futex::with(|it| it.cancel(&waiter));
            return Err(if deadline_ns == FOREVER { error } else { never_restarted(error) });
        }
    }
    Ok(0)
}

/// Changes a word as `FUTEX_WAKE_OP` encodes it, and says whether its old value met the condition.
fn operate(thread: &Thread, word: Pointer<u32>, encoded: u32) -> Result<bool> {
    let twelve_bits = |shift: u32| (encoded << (20 - shift)).cast_signed() >> 20;
    let (operation, mut operand, bound) = (encoded >> 28, twelve_bits(12), twelve_bits(0));
    if operation & linux::FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let old: i32 = thread.read(word.cast())?;
    let new = match operation & !linux::FUTEX_OP_OPARG_SHIFT {
        linux::FUTEX_OP_SET => operand,
        linux::FUTEX_OP_ADD => old.wrapping_add(operand),
        linux::FUTEX_OP_OR => old | operand,
        linux::FUTEX_OP_ANDN => old & !operand,
        linux::FUTEX_OP_XOR => old ^ operand,
        _ => return Err(ENOSYS),
    };
    thread.write(word.cast(), &new)?;
    match encoded >> 24 & 15 {
        linux::FUTEX_OP_CMP_EQ => Ok(old == bound),
        linux::FUTEX_OP_CMP_NE => Ok(old != bound),
        linux::FUTEX_OP_CMP_LT => Ok(old < bound),
        linux::FUTEX_OP_CMP_LE => Ok(old <= bound),
        linux::FUTEX_OP_CMP_GT => Ok(old > bound),
        linux::FUTEX_OP_CMP_GE => Ok(old >= bound),
        _ => Err(ENOSYS),
    }
}

/// Takes a word that holds its owner's id. With no deadline it only tries. All threads have the same
/// priority, so there is none to inherit.
fn lock(thread: &Thread, word: Word, deadline_ns: Option<u64>) -> Result<usize> {
    let own = thread.id.cast_unsigned();
    loop {
        let value = thread.read(word.pointer)?;
        let owner = value & linux::FUTEX_TID_MASK;
        if owner == 0 {
            let is_wanted = futex::with(|it| it.has_waiters(word.key));
            let waiters = if is_wanted { linux::FUTEX_WAITERS } else { 0 };
            let taken = own | waiters | value & linux::FUTEX_OWNER_DIED;
            return thread.write(word.pointer, &taken).map(|()| 0);
        }
        require(owner != own, EDEADLK)?;
        require(process::find_thread(&thread.process, owner.cast_signed()).is_ok(), ESRCH)?;
        let (deadline_ns, wanted) = (deadline_ns.ok_or(EAGAIN)?, value | linux::FUTEX_WAITERS);
        thread.write(word.pointer, &wanted)?;
        wait(thread, word, wanted, ANY, deadline_ns).map_err(always_restarted)?;
    }
}

pub fn set_robust_list(thread: &Thread, head: u64, bytes: usize) -> Result<()> {
    require(bytes == ROBUST_HEAD_BYTES, EINVAL).map(|()| thread.robust_list.set(head))
}

pub fn get_robust_list(
    thread: &Thread,
    id: i32,
    head: Pointer<u64>,
    bytes: Pointer<usize>,
) -> Result<()> {
    let (target, own) = (named(thread, id)?, thread.credentials.borrow());
    let is_allowed = target.process.id == thread.process.id
        || own.has(Capability::TRACE)
        || own.owns(&target.credentials.borrow());
    require(is_allowed, EPERM)?;
    thread.write(bytes, &ROBUST_HEAD_BYTES)?;
    thread.write(head, &target.robust_list.get())
}
