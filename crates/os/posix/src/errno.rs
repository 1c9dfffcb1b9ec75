//! Linux error numbers.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use gates::Fault;

pub type Result<T> = core::result::Result<T, Errno>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(u16);

macro_rules! errors {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name as u16);)*
    };
}

errors! {
    ENOEXEC ELIBBAD EDEADLK
    EPROTOTYPE ETOOMANYREFS EIDRM ENOMSG E2BIG
    EPERM ENOENT ESRCH EINTR EIO EBADF EAGAIN ENOMEM EACCES EFAULT EEXIST ENODEV ENOTDIR EISDIR
    EINVAL ENFILE EMFILE ENOTTY ENOSPC ESPIPE EPIPE ERANGE ENAMETOOLONG ENOSYS ELOOP ENOTSOCK
    EDESTADDRREQ EMSGSIZE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EAFNOSUPPORT
    EADDRINUSE EADDRNOTAVAIL ENETUNREACH ECONNRESET ENOBUFS EISCONN ENOTCONN ETIMEDOUT ECONNREFUSED
    EHOSTUNREACH EALREADY EINPROGRESS EBUSY ECONNABORTED ENOTEMPTY EFBIG EMLINK EXDEV EROFS
    EDQUOT ETXTBSY ESTALE ECHILD ENXIO ENOLCK EOVERFLOW EDOM ENODATA
}

/// A signal cut the call short. It starts again unless a handler without `SA_RESTART` runs.
pub const RESTARTABLE: Errno = Errno(512);
/// A signal cut the call short. It starts again only if no handler runs.
pub const INTERRUPTED: Errno = Errno(514);
/// A signal cut the call short. It starts again whatever handler runs.
pub const RESTARTED: Errno = Errno(513);

impl Errno {
    pub fn number(self) -> i32 {
        self.0.into()
    }

    /// Whether this stands for a signal, and so must not reach the application as it is.
    pub fn is_interruption(self) -> bool {
        matches!(self, RESTARTABLE | RESTARTED | INTERRUPTED)
    }
}

/// A result as the application finds it in `rax`.
pub fn encode(result: Result<u64>) -> i64 {
    result.map_or_else(|error| -i64::from(error.0), u64::cast_signed)
}

/// Fails with `error` unless `condition` holds.
#[inline]
pub fn require(condition: bool, error: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// Fails unless the heap has room for a few small objects. `Rc` and `BTreeMap` cannot report a failed
/// allocation, so a call that adds to them for as long as the application likes asks this first.
pub fn require_headroom() -> Result<()> {
    require_room(0)
}

/// Fails unless the heap would still have its headroom after `bytes` were taken from it.
pub fn require_room(bytes: usize) -> Result<()> {
    const HEADROOM_BYTES: usize = 16 << 10;
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes.saturating_add(HEADROOM_BYTES))?;
    core::hint::black_box(&mut probe);
    Ok(())
}

impl From<Fault> for Errno {
    fn from(_: Fault) -> Self {
        EIO
    }
}

impl From<TryReserveError> for Errno {
    fn from(_: TryReserveError) -> Self {
        ENOMEM
    }
}

impl From<monitor::Error> for Errno {
    fn from(error: monitor::Error) -> Self {
        match error {
            monitor::Error::Denied => EACCES,
            monitor::Error::Invalid => EINVAL,
            monitor::Error::OutOfMemory => ENOMEM,
            monitor::Error::WouldBlock => EAGAIN,
            monitor::Error::Absent => EIO,
            monitor::Error::Closed => EPIPE,
        }
    }
}
