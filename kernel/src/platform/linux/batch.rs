//! Reads or writes many frames in one system call, with io_uring.
//!
//! The kernel does what a ring says with no look at seccomp, so the ring must be no way round it:
//!
//! - Its pages are statics of the monitor, under the monitor's key.
//! - No thread of the kernel polls it, and entering it needs the [password](super::host).
//! - It is restricted for good to plain reads and writes, which the monitor may make anyway.
//! - Each is made with `RWF_NOWAIT`, and so is over when the call returns.
//!
//! Where the host refuses io_uring, as containers often do, each frame takes a call.

use core::cell::UnsafeCell;
use core::mem::zeroed;
use core::ops::Range;

use abi::boot::TAP_FD;
use abi::layout::PAGE_BYTES;
use linux_raw_sys::errno::{EAGAIN, EINTR};
use linux_raw_sys::general::{
    __NR_close, __NR_io_uring_enter, __NR_io_uring_register, __NR_io_uring_setup, __NR_read,
    __NR_write, RWF_NOWAIT,
};
use linux_raw_sys::io_uring::io_uring_register_op::{
    IORING_REGISTER_ENABLE_RINGS, IORING_REGISTER_RESTRICTIONS,
};
use linux_raw_sys::io_uring::io_uring_register_restriction_op::{
    IORING_RESTRICTION_REGISTER_OP, IORING_RESTRICTION_SQE_OP,
};
use linux_raw_sys::io_uring::{
    IORING_ENTER_GETEVENTS, IORING_SETUP_NO_MMAP, IORING_SETUP_NO_SQARRAY, IORING_SETUP_R_DISABLED,
    IORING_SETUP_SUBMIT_ALL, io_uring_cqe, io_uring_op, io_uring_params, io_uring_restriction,
    io_uring_sqe,
};
use spin::Mutex;

use super::host;

/// The most transfers in a batch. Their submissions fill a page.
pub const CAPACITY: usize = PAGE_BYTES as usize / size_of::<io_uring_sqe>();

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Direction {
    Read = io_uring_op::IORING_OP_READ as u8,
    Write = io_uring_op::IORING_OP_WRITE as u8,
}

/// All that the ring may do.
static OPERATIONS: [u8; 2] = [Direction::Read as u8, Direction::Write as u8];

#[repr(C, align(4096))]
struct Page(UnsafeCell<[u8; PAGE_BYTES as usize]>);

// SAFETY: the pages are used only under the lock of `RING`.
unsafe impl Sync for Page {}

static SUBMISSIONS: Page = Page(UnsafeCell::new([0; _]));
/// The indices of both queues, and the completions.
static COMPLETIONS: Page = Page(UnsafeCell::new([0; _]));
static RING: Mutex<Option<Ring>> = Mutex::new(None);

struct Ring {
    fd: u64,
    layout: io_uring_params,
    /// Transfers ever made. Both queues are empty between batches, so it is each one's head and tail.
    count: u32,
}

/// Needs the keys, and must come before the seal.
pub fn start() {
    *RING.lock() = Ring::open();
}

pub fn is_available() -> bool {
    RING.lock().is_some()
}

/// Makes a transfer on the TAP device for each of `places`, in order. `lengths` gets the bytes that
/// each moved, which is none if it would have had to wait.
///
/// # Safety
///
/// The places are the addresses of memory that the device may read or fill, and at most [`CAPACITY`].
pub unsafe fn transfer(
    direction: Direction,
    places: impl ExactSizeIterator<Item = Range<u64>>,
    lengths: &mut [u32; CAPACITY],
) {
    lengths.fill(0);
    if let Some(ring) = RING.lock().as_mut().filter(|_| places.len() > 1) {
        // SAFETY: the caller's promise.
        return unsafe {
            ring.transfer(direction, places, |at, it| lengths[at] = it.max(0) as u32)
        };
    }
    let number = if direction == Direction::Read { __NR_read } else { __NR_write };
    for (place, length) in places.zip(lengths) {
        // SAFETY: the caller's promise.
        match unsafe { host::call(number, [TAP_FD as u64, place.start, place.end - place.start]) } {
            Ok(bytes) => *length = bytes as u32,
            Err(_) if direction == Direction::Read => return,
            Err(_) => {}
        }
    }
}

impl Ring {
    fn open() -> Option<Self> {
        // SAFETY: zeros are valid for it.
        let mut layout: io_uring_params = unsafe { zeroed() };
        layout.flags = IORING_SETUP_NO_MMAP
            | IORING_SETUP_NO_SQARRAY
            | IORING_SETUP_R_DISABLED
            | IORING_SETUP_SUBMIT_ALL;
        layout.sq_off.user_addr = SUBMISSIONS.0.get() as u64;
        layout.cq_off.user_addr = COMPLETIONS.0.get() as u64;
        // SAFETY: the call writes the parameters, and keeps the two pages, which serve nothing else.
        let fd =
            unsafe { host::call(__NR_io_uring_setup, [CAPACITY as u64, &raw mut layout as u64]) };
        let mut ring = Self { fd: fd.ok()?, layout, count: 0 };
        if ring.restrict().is_ok() && ring.works() {
            return Some(ring);
        }
        // SAFETY: the call takes no memory.
        let _ = unsafe { host::call(__NR_close, [ring.fd]) };
        None
    }

    /// Allows no other operation, no flag, and nothing more to be registered.
    fn restrict(&self) -> Result<u64, u32> {
        // The list stays in the image, where the guard's test can change it.
        let [read, write] = *core::hint::black_box(&OPERATIONS);
        let allowed = [
            (IORING_RESTRICTION_SQE_OP, read),
            (IORING_RESTRICTION_SQE_OP, write),
            // A list that names no registration would leave them all allowed. This one works only once.
            (IORING_RESTRICTION_REGISTER_OP, IORING_REGISTER_ENABLE_RINGS as u8),
        ]
        .map(|(kind, operation)| {
            // SAFETY: zeros are valid for it.
            let mut restriction: io_uring_restriction = unsafe { zeroed() };
            (restriction.opcode, restriction.__bindgen_anon_1.sqe_op) = (kind as u16, operation);
            restriction
        });
        let (list, count) = (allowed.as_ptr() as u64, allowed.len() as u64);
        // SAFETY: the first call reads the list, and the second takes no memory.
        unsafe {
            let register = __NR_io_uring_register;
            host::call(register, [self.fd, IORING_REGISTER_RESTRICTIONS as u64, list, count])?;
            host::call(register, [self.fd, IORING_REGISTER_ENABLE_RINGS as u64])
        }
    }

    /// Whether the rings fit, and the device takes `RWF_NOWAIT`. A read of no bytes takes no frame.
    fn works(&mut self) -> bool {
        let completions_bytes = self.layout.cq_entries as usize * size_of::<io_uring_cqe>();
        let mut result = -1;
        if self.layout.cq_off.cqes as usize + completions_bytes <= PAGE_BYTES as usize {
            // SAFETY: the place is empty.
            unsafe { self.transfer(Direction::Read, core::iter::once(0..0), |_, it| result = it) };
        }
        result == 0
    }

    fn word(offset: u32) -> *mut u32 {
        COMPLETIONS.0.get().wrapping_byte_add(offset as usize).cast()
    }

    /// Tells `report` each transfer's position and result.
    ///
    /// # Safety
    ///
    /// As for [`transfer`].
    unsafe fn transfer(
        &mut self,
        direction: Direction,
        places: impl Iterator<Item = Range<u64>>,
        mut report: impl FnMut(usize, i32),
    ) {
        let Self { fd, ref layout, count: first } = *self;
        for (position, place) in places.take(CAPACITY).enumerate() {
            // SAFETY: zeros are valid for it.
            let mut entry: io_uring_sqe = unsafe { zeroed() };
            entry.opcode = direction as u8;
            (entry.fd, entry.len) = (TAP_FD, (place.end - place.start) as u32);
            (entry.__bindgen_anon_2.addr, entry.user_data) = (place.start, position as u64);
            entry.__bindgen_anon_3.rw_flags = RWF_NOWAIT;
            let slots = SUBMISSIONS.0.get().cast::<io_uring_sqe>();
            // SAFETY: the slot is in the page, which the kernel reads only during the call below.
            unsafe { slots.add(self.count as usize % CAPACITY).write(entry) };
            self.count = self.count.wrapping_add(1);
        }
        let count = self.count.wrapping_sub(first);
        // SAFETY: the kernel gave these offsets within the page, and writes it only during the call.
        unsafe {
            Self::word(layout.sq_off.tail).write_volatile(self.count);
            while Self::word(layout.cq_off.tail).read_volatile() != self.count {
                let arguments = [fd, count.into(), count.into(), IORING_ENTER_GETEVENTS.into()];
                match host::call(__NR_io_uring_enter, arguments) {
                    Err(EINTR | EAGAIN) => {}
                    result => _ = host::require("io_uring", result),
                }
            }
            let slots = Self::word(layout.cq_off.cqes).cast::<io_uring_cqe>();
            for number in 0..count {
                let slot = first.wrapping_add(number) % layout.cq_entries;
                let done = slots.add(slot as usize).read_volatile();
                report(done.user_data as usize, done.res);
            }
            Self::word(layout.cq_off.head).write_volatile(self.count);
        }
    }
}
