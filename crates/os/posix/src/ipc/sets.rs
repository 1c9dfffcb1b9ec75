//! A set of semaphores, and the operations that change several of them at once.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use zerocopy::FromBytes;

use super::table::IPC_NOWAIT;
use super::{Line, now_seconds};
use crate::errno::{EAGAIN, EIDRM, ERANGE, Result, require, require_room};
use crate::thread::Thread;

/// Linux's `SEMVMX`.
pub const MAX_VALUE: u16 = i16::MAX as u16;

const SEM_UNDO: u16 = 0x1000;

/// A `struct sembuf`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Operation {
    pub index: u16,
    /// Zero waits for the value to be zero.
    pub change: i16,
    flags: u16,
}

struct Request {
    process: i32,
    operations: Vec<Operation>,
    /// The one that last could not go on.
    blocked: Cell<Operation>,
}

#[derive(Clone, Default)]
pub struct Semaphore {
    pub value: Cell<u16>,
    pub last_process: Cell<i32>,
}

pub struct Set {
    pub semaphores: Vec<Semaphore>,
    pub operated_seconds: Cell<u64>,
    /// For each process that has used `SEM_UNDO`, what its end adds to each value.
    adjustments: RefCell<BTreeMap<i32, Vec<i16>>>,
    waiters: Line<Request, ()>,
}

fn zeros<T: Clone + Default>(count: usize) -> Result<Vec<T>> {
    require_room(count * size_of::<T>())?;
    Ok(alloc::vec![T::default(); count])
}

impl Set {
    pub fn new(count: usize) -> Result<Self> {
        let (operated_seconds, adjustments, waiters) = Default::default();
        Ok(Self { semaphores: zeros(count)?, operated_seconds, adjustments, waiters })
    }

    /// Adds `change` to a value, and with `SEM_UNDO` takes it from the adjustment.
    fn add(&self, operation: Operation, change: i32, adjustments: &mut [i16]) -> Result<()> {
        let (index, cell) =
            (usize::from(operation.index), &self.semaphores[usize::from(operation.index)].value);
        let value = i32::from(cell.get()) + change;
        require(value >= 0 && (change != 0 || value == 0), EAGAIN)?;
        require(value <= MAX_VALUE.into(), ERANGE)?;
        if operation.flags & SEM_UNDO != 0
            && let Some(adjustment) = adjustments.get_mut(index)
        {
            *adjustment = (i32::from(*adjustment) - change).try_into().or(Err(ERANGE))?;
        }
        cell.set(value as u16);
        Ok(())
    }

    /// Does all the operations or none. `None` if they have to wait.
    fn attempt(&self, request: &Request) -> Option<Result<()>> {
        let mut all = self.adjustments.borrow_mut();
        let adjustments = all.get_mut(&request.process).map_or(&mut [][..], Vec::as_mut_slice);
        for (done, &operation) in request.operations.iter().enumerate() {
            let Err(error) = self.add(operation, operation.change.into(), adjustments) else {
                continue;
            };
            for &earlier in request.operations[..done].iter().rev() {
                // It goes back to what it has just been, which cannot fail.
                let _ = self.add(earlier, -i32::from(earlier.change), adjustments);
            }
            request.blocked.set(operation);
            let waits = error == EAGAIN && u32::from(operation.flags) & IPC_NOWAIT == 0;
            return (!waits).then_some(Err(error));
        }
        for operation in &request.operations {
            self.semaphores[usize::from(operation.index)].last_process.set(request.process);
        }
        self.operated_seconds.set(now_seconds());
        Some(Ok(()))
    }

    /// Carries out the waiting operations that have become possible, and those that they allow.
    fn settle(&self) {
        while self.waiters.serve(|request| self.attempt(request)) {}
    }

    /// There is at least one operation, and each names a semaphore of the set.
    pub fn operate(
        &self,
        thread: &Thread,
        operations: Vec<Operation>,
        deadline_ns: u64,
    ) -> Result<()> {
        let process = thread.process.id;
        if operations.iter().any(|it| it.flags & SEM_UNDO != 0)
            && !self.adjustments.borrow().contains_key(&process)
        {
            self.adjustments.borrow_mut().insert(process, zeros(self.semaphores.len())?);
        }
        let request = Request { process, blocked: Cell::new(operations[0]), operations };
        match self.attempt(&request) {
            Some(result) => result.map(|()| self.settle()),
            None => self.waiters.wait(thread, request, deadline_ns),
        }
    }

    /// `SETVAL` and `SETALL`, after which no process has anything to undo there.
    pub fn assign(&self, process: i32, range: Range<usize>, values: impl Iterator<Item = u16>) {
        for (semaphore, value) in self.semaphores[range.clone()].iter().zip(values) {
            semaphore.value.set(value);
            semaphore.last_process.set(process);
        }
        self.adjustments.borrow_mut().values_mut().for_each(|it| it[range.clone()].fill(0));
        self.settle();
    }

    pub fn undo(&self, process: i32) {
        let Some(adjustments) = self.adjustments.borrow_mut().remove(&process) else { return };
        for (semaphore, adjustment) in
            self.semaphores.iter().zip(adjustments).filter(|it| it.1 != 0)
        {
            semaphore.value.update(|value| value.saturating_add_signed(adjustment).min(MAX_VALUE));
            semaphore.last_process.set(process);
        }
        self.settle();
    }

    /// How many threads wait for a semaphore to be zero, or else to grow.
    pub fn waiting(&self, index: usize, for_zero: bool) -> usize {
        self.waiters.count(|request| {
            let blocked = request.blocked.get();
            usize::from(blocked.index) == index && (blocked.change == 0) == for_zero
        })
    }

    pub fn dismiss_waiters(&self) {
        self.waiters.serve(|_| Some(Err(EIDRM)));
    }
}
