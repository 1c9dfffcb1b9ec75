//! A process's resource limits: getrlimit(2).

use linux_raw_sys::general as linux;
use monitor::thread::MAX_THREADS;

use super::Process;
use crate::errno::{EINVAL, Result};
use crate::layouts::Limit;
use crate::signal::MAX_QUEUED;

pub const UNLIMITED: u64 = u64::MAX;

/// By resource. `RLIMIT_NOFILE` is not here, but with the descriptors.
pub type Limits = [Limit; linux::RLIM_NLIMITS as usize];

/// What the first process starts with.
pub fn initial(stack_bytes: u64) -> Limits {
    core::array::from_fn(|resource| {
        let (soft, hard) = match resource as u32 {
            linux::RLIMIT_STACK => (stack_bytes, UNLIMITED),
            linux::RLIMIT_CORE => (0, UNLIMITED),
            linux::RLIMIT_NPROC => (MAX_THREADS as u64, MAX_THREADS as u64),
            linux::RLIMIT_SIGPENDING => (MAX_QUEUED as u64, MAX_QUEUED as u64),
            linux::RLIMIT_NICE | linux::RLIMIT_RTPRIO => (0, 0),
            _ => (UNLIMITED, UNLIMITED),
        };
        Limit { soft, hard }
    })
}

impl Process {
    pub fn limit(&self, resource: u32) -> Result<Limit> {
        if resource == linux::RLIMIT_NOFILE {
            return Ok(self.descriptors.borrow().limit);
        }
        self.limits.borrow().get(resource as usize).copied().ok_or(EINVAL)
    }

    pub fn soft_limit(&self, resource: u32) -> u64 {
        self.limit(resource).map_or(UNLIMITED, |limit| limit.soft)
    }

    pub fn set_limit(&self, resource: u32, limit: Limit) -> Result<()> {
        if resource == linux::RLIMIT_NOFILE {
            return self.descriptors.borrow_mut().set_limit(limit);
        }
        *self.limits.borrow_mut().get_mut(resource as usize).ok_or(EINVAL)? = limit;
        if let Some(memory) = self.memory().filter(|_| resource == linux::RLIMIT_STACK) {
            memory.borrow_mut().set_stack_limit(limit.soft);
        }
        Ok(())
    }
}
