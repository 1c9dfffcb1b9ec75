//! The structures of the Linux x86-64 ABI, in a form that can be copied to and from the application.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::errno::{EINVAL, Result, require};

pub const NS_PER_SECOND: u64 = 1_000_000_000;
pub const NS_PER_MILLISECOND: u64 = 1_000_000;
const NS_PER_MICROSECOND: u64 = 1_000;

macro_rules! layouts {
    ($(#[repr($($repr:tt)*)] $name:ident $(= $linux:ty)? { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr($($repr)*)]
        pub struct $name { $(pub $field: $type),* }
        $(const _: () = assert!(size_of::<$name>() == size_of::<$linux>());)?
    )*};
}

use linux_raw_sys::{general, net};

layouts! {
    #[repr(C)] Timespec = general::timespec { seconds: i64, nanoseconds: i64 }
    #[repr(C)] Timeval = general::timeval { seconds: i64, microseconds: i64 }
    #[repr(C)] IntervalTimer = general::itimerval { interval: Timeval, value: Timeval }
    #[repr(C)] IoVector = general::iovec { address: u64, bytes: u64 }
    #[repr(C)] PollEntry = general::pollfd { descriptor: i32, wanted: u16, ready: u16 }
    #[repr(C, packed)] EpollEvent = general::epoll_event { events: u32, data: u64 }
    #[repr(C)] Limit = general::rlimit64 { soft: u64, hard: u64 }
    #[repr(C)] Usage = general::rusage { user: Timeval, system: Timeval, counters: [i64; 14] }
    #[repr(C)] Action = general::kernel_sigaction { handler: u64, flags: u64, restorer: u64, mask: u64 }
    #[repr(C)] SignalStack = general::sigaltstack { base: u64, flags: u32, padding: u32, bytes: u64 }
    #[repr(C)] SignalInfo = general::siginfo {
        signal: i32, errno: i32, code: i32, padding: u32, fields: [u64; 14],
    }
    #[repr(C)] Stat = general::stat {
        device: u64, inode: u64, links: u64, mode: u32, user: u32, group: u32, padding: u32,
        special_device: u64, bytes: u64, block_bytes: u64, blocks: u64,
        accessed: Timespec, modified: Timespec, changed: Timespec, unused: [u64; 3],
    }
    #[repr(C)] FileSystemStat = general::statfs {
        kind: u64, block_bytes: u64, blocks: u64, free_blocks: u64, available_blocks: u64,
        inodes: u64, free_inodes: u64, id: u64, name_bytes: u64, fragment_bytes: u64, flags: u64,
        unused: [u64; 4],
    }
    #[repr(C)] FileLock = general::flock {
        kind: u16, whence: u16, padding: u32, start: i64, bytes: i64, process: i32, more_padding: u32,
    }
    #[repr(C)] InetAddress = net::sockaddr_in {
        family: u16, port: [u8; 2], address: [u8; 4], zero: [u8; 8],
    }
    #[repr(C)] Message = net::msghdr {
        name: u64, name_bytes: u32, padding: u32, vectors: u64, vector_count: u64,
        control: u64, control_bytes: u64, flags: u32, more_padding: u32,
    }
    #[repr(C)] Linger = net::linger { enabled: i32, seconds: i32 }
    #[repr(C)] SystemInfo = linux_raw_sys::system::sysinfo {
        uptime_seconds: u64, loads: [u64; 3], total_bytes: u64, free_bytes: u64,
        shared_buffers_and_swap: [u64; 4], threads: u16, padding: [u16; 3], high_memory: [u64; 2],
        unit_bytes: u32, more_padding: u32,
    }
    #[repr(C)] ProgramHeader = linux_raw_sys::elf::Elf_Phdr {
        kind: u32, flags: u32, offset: u64, address: u64, physical_address: u64,
        file_bytes: u64, memory_bytes: u64, align: u64,
    }
}

/// Whole seconds and a fraction as nanoseconds, which saturate after 584 years.
fn to_ns(seconds: i64, fraction: i64, ns_per_unit: u64) -> Result<u64> {
    let units_per_second = (NS_PER_SECOND / ns_per_unit) as i64;
    require(seconds >= 0 && (0..units_per_second).contains(&fraction), EINVAL)?;
    Ok((seconds as u64).saturating_mul(NS_PER_SECOND).saturating_add(fraction as u64 * ns_per_unit))
}

impl Timespec {
    pub fn from_ns(ns: u64) -> Self {
        Self { seconds: (ns / NS_PER_SECOND) as i64, nanoseconds: (ns % NS_PER_SECOND) as i64 }
    }

    pub fn to_ns(self) -> Result<u64> {
        to_ns(self.seconds, self.nanoseconds, 1)
    }
}

impl Timeval {
    pub fn from_ns(ns: u64) -> Self {
        let microseconds = (ns % NS_PER_SECOND / NS_PER_MICROSECOND) as i64;
        Self { seconds: (ns / NS_PER_SECOND) as i64, microseconds }
    }

    pub fn to_ns(self) -> Result<u64> {
        to_ns(self.seconds, self.microseconds, NS_PER_MICROSECOND)
    }
}

impl Stat {
    /// The status of an object that no file system holds.
    pub fn anonymous<T>(mode: u32, object: &T) -> Self {
        // The low bits of their addresses tell objects apart.
        let inode = u64::from(((&raw const *object).addr() >> 3) as u32 & 0x0fff_ffff);
        Self { inode, links: 1, mode, block_bytes: 4096, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_checked_and_saturate() {
        assert_eq!(Timespec { seconds: 2, nanoseconds: 5 }.to_ns(), Ok(2_000_000_005));
        assert_eq!(Timespec { seconds: i64::MAX, nanoseconds: 5 }.to_ns(), Ok(u64::MAX));
        assert_eq!(Timespec { seconds: -1, nanoseconds: 0 }.to_ns(), Err(EINVAL));
        assert_eq!(Timeval { seconds: 0, microseconds: 1_000_000 }.to_ns(), Err(EINVAL));
        assert_eq!(Timeval::from_ns(1_000_002_999), Timeval { seconds: 1, microseconds: 2 });
    }
}
