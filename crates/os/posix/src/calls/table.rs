//! Every system call that is implemented. `docs/system-calls.md` is made from this table.

use linux_raw_sys::general as linux;
use monitor::app::Context;

use super::handler::Handler;
use super::*;
use crate::errno::Result;
use crate::thread::Thread;

/// Above the number of every call.
pub const NUMBER_LIMIT: usize = 512;

#[derive(Clone, Copy)]
pub enum Run {
    Plain(fn(&Thread, &[u64; 6]) -> Result<u64>),
    /// It needs the thread's registers, and so a real `syscall` instruction.
    Trapped(fn(&Thread, &mut Context, [u64; 6]) -> Completion),
}

pub struct Call {
    pub number: u32,
    pub run: Run,
    /// The manual's heading for it, and how it falls short of Linux's.
    #[cfg(test)]
    pub topic_and_note: (&'static str, &'static str),
}

macro_rules! plain {
    ($handler:path) => {
        Run::Plain(|thread, arguments| $handler.handle(thread, arguments))
    };
}

macro_rules! trapped {
    ($handler:path) => {
        Run::Trapped($handler)
    };
}

macro_rules! calls {
    ($($topic:literal { $($number:ident => $kind:ident($handler:path) $($note:literal)?,)* })*) => {
        pub const CALLS: &[Call] = &[$($(Call {
            number: linux::$number,
            run: $kind!($handler),
            #[cfg(test)]
            topic_and_note: ($topic, concat!($($note)?)),
        },)*)*];
    };
}

static BY_NUMBER: [Option<Run>; NUMBER_LIMIT] = {
    let mut table = [None; NUMBER_LIMIT];
    let mut rest = CALLS;
    while let [call, others @ ..] = rest {
        assert!(table[call.number as usize].is_none(), "a call is listed twice");
        table[call.number as usize] = Some(call.run);
        rest = others;
    }
    table
};

#[inline]
pub fn find(number: u64) -> Option<Run> {
    *BY_NUMBER.get(number as usize)?
}

calls! {
    "Reading and writing" {
        __NR_read => plain(transfer::read),
        __NR_write => plain(transfer::write),
        __NR_readv => plain(transfer::readv),
        __NR_writev => plain(transfer::writev),
        __NR_pread64 => plain(transfer::pread64),
        __NR_pwrite64 => plain(transfer::pwrite64),
        __NR_preadv => plain(transfer::preadv),
        __NR_pwritev => plain(transfer::pwritev),
        __NR_lseek => plain(transfer::lseek) "`SEEK_HOLE` finds only the end of the file.",
        __NR_sendfile => plain(transfer::sendfile),
    }
    "Descriptors" {
        __NR_close => plain(descriptors::close),
        __NR_close_range => plain(descriptors::close_range) "No `CLOSE_RANGE_UNSHARE`.",
        __NR_dup => plain(descriptors::dup),
        __NR_dup2 => plain(descriptors::dup2),
        __NR_dup3 => plain(descriptors::dup3),
        __NR_pipe => plain(descriptors::pipe),
        __NR_pipe2 => plain(descriptors::pipe2) "No `O_DIRECT`.",
        __NR_eventfd => plain(descriptors::eventfd),
        __NR_eventfd2 => plain(descriptors::eventfd2),
        __NR_fcntl => plain(descriptors::fcntl)
            "Duplication, flags, pipe sizes, and record locks with their `F_OFD_*` forms. No \
             `O_ASYNC`, owners, leases or seals.",
        __NR_flock => plain(locks::flock) "Only on what a file system holds, as with record locks.",
        __NR_ioctl => plain(descriptors::ioctl)
            "`FIONBIO`, `FIONREAD`, `FIOCLEX`, `FIONCLEX`, `SIOCOUTQ`, and `TIOCGWINSZ`, which \
             gives zeros.",
    }
    "Paths" {
        __NR_open => plain(paths::open),
        __NR_creat => plain(paths::creat),
        __NR_openat => plain(paths::openat)
            "No `O_TMPFILE`. `O_DIRECT` and `O_NOATIME` change nothing.",
        __NR_umask => plain(paths::umask),
        __NR_mkdir => plain(paths::mkdir),
        __NR_mkdirat => plain(paths::mkdirat),
        __NR_rmdir => plain(paths::rmdir),
        __NR_unlink => plain(paths::unlink),
        __NR_unlinkat => plain(paths::unlinkat),
        __NR_rename => plain(paths::rename),
        __NR_renameat => plain(paths::renameat),
        __NR_renameat2 => plain(paths::renameat2) "Only `RENAME_NOREPLACE`.",
        __NR_link => plain(paths::link),
        __NR_linkat => plain(paths::linkat) "No `AT_EMPTY_PATH`.",
        __NR_symlink => plain(paths::symlink),
        __NR_symlinkat => plain(paths::symlinkat),
        __NR_readlink => plain(paths::readlink),
        __NR_readlinkat => plain(paths::readlinkat),
        __NR_chdir => plain(directories::chdir),
        __NR_fchdir => plain(directories::fchdir),
        __NR_getcwd => plain(directories::getcwd),
        __NR_getdents64 => plain(directories::getdents64)
            "The special files of `/dev` and `/proc` are not listed.",
    }
    "File status" {
        __NR_stat => plain(status::stat),
        __NR_lstat => plain(status::lstat),
        __NR_fstat => plain(status::fstat),
        __NR_newfstatat => plain(status::newfstatat),
        __NR_access => plain(status::access),
        __NR_faccessat => plain(status::faccessat),
        __NR_faccessat2 => plain(status::faccessat2),
        __NR_statfs => plain(status::statfs),
        __NR_fstatfs => plain(status::fstatfs) "Only for what a file system holds.",
        __NR_chmod => plain(status::chmod),
        __NR_fchmod => plain(status::fchmod),
        __NR_fchmodat => plain(status::fchmodat),
        __NR_chown => plain(status::chown),
        __NR_lchown => plain(status::lchown),
        __NR_fchown => plain(status::fchown),
        __NR_fchownat => plain(status::fchownat),
        __NR_utimensat => plain(status::utimensat),
        __NR_truncate => plain(status::truncate),
        __NR_ftruncate => plain(status::ftruncate),
        __NR_fallocate => plain(status::fallocate) "Only `FALLOC_FL_KEEP_SIZE`.",
        __NR_fsync => plain(status::fsync),
        __NR_fdatasync => plain(status::fsync),
        __NR_fadvise64 => plain(status::fadvise64) "The advice is checked and not used.",
    }
    "Waiting for descriptors" {
        __NR_epoll_create => plain(polling::epoll_create),
        __NR_epoll_create1 => plain(polling::epoll_create1),
        __NR_epoll_ctl => plain(polling::epoll_ctl)
            "Sets nest one deep. `EPOLLEXCLUSIVE` wakes every waiter.",
        __NR_epoll_wait => plain(polling::epoll_wait),
        __NR_epoll_pwait => plain(polling::epoll_pwait),
        __NR_poll => plain(polling::poll),
        __NR_ppoll => plain(polling::ppoll),
        __NR_select => plain(polling::select) "No descriptor is ever exceptional.",
        __NR_pselect6 => plain(polling::pselect6),
    }
    "Sockets" {
        __NR_socket => plain(sockets::socket)
            "`AF_INET` with TCP or UDP, and `AF_UNIX` with `SOCK_STREAM`. Other families are \
             `EAFNOSUPPORT`.",
        __NR_socketpair => plain(sockets::socketpair) "`AF_UNIX` with `SOCK_STREAM`.",
        __NR_bind => plain(sockets::bind)
            "A Unix socket's path is an empty regular file, which leads to it only inside the guest. \
             No automatic abstract names.",
        __NR_listen => plain(sockets::listen),
        __NR_accept => plain(sockets::accept),
        __NR_accept4 => plain(sockets::accept4),
        __NR_connect => plain(sockets::connect),
        __NR_shutdown => plain(sockets::shutdown),
        __NR_getsockname => plain(sockets::getsockname),
        __NR_getpeername => plain(sockets::getpeername),
        __NR_sendto => plain(sockets::sendto)
            "No `MSG_OOB` or `MSG_FASTOPEN`. `MSG_MORE` changes nothing.",
        __NR_sendmsg => plain(sockets::sendmsg) "No control messages.",
        __NR_recvfrom => plain(sockets::recvfrom)
            "No `MSG_OOB` or `MSG_ERRQUEUE`. `MSG_PEEK` sees 128 KiB at most, and ignores \
             `MSG_WAITALL`.",
        __NR_recvmsg => plain(sockets::recvmsg) "No control messages.",
        __NR_setsockopt => plain(options::setsockopt)
            "`SO_REUSEADDR`, `SO_BROADCAST`, `SO_KEEPALIVE`, `SO_RCVBUF`, `SO_SNDBUF`, \
             `SO_RCVTIMEO`, `SO_SNDTIMEO`, `SO_LINGER` (`close` never blocks), `IP_TTL`, \
             `TCP_NODELAY`, `TCP_KEEPIDLE`, `TCP_KEEPINTVL`, `TCP_KEEPCNT`. `TCP_CORK` holds a \
             partial segment back only while data is unacknowledged. Sockets that share an address \
             through `SO_REUSEPORT` share one queue and one set of options, and cannot `connect`.",
        __NR_getsockopt => plain(options::getsockopt)
            "The same, and `SO_ERROR`, `SO_ACCEPTCONN`, `SO_TYPE`, `SO_DOMAIN`, `SO_PROTOCOL`.",
    }
    "Memory" {
        __NR_mmap => plain(mappings::mmap)
            "A file is mapped by copying it: see [Files](files.md#mappings). No `MAP_HUGETLB`, \
             `MAP_32BIT` or `MAP_GROWSDOWN`. Writable and executable at once is `EACCES`.",
        __NR_munmap => plain(mappings::munmap),
        __NR_mprotect => plain(mappings::mprotect) "Not on the linked program's own segments.",
        __NR_mremap => plain(mappings::mremap)
            "Only `MREMAP_MAYMOVE`, which copies. A file's mapping cannot grow.",
        __NR_madvise => plain(mappings::madvise)
            "`MADV_DONTNEED` and `MADV_FREE` free anonymous memory. Advice on access patterns is \
             not used.",
        __NR_msync => plain(mappings::msync),
        __NR_brk => plain(mappings::brk),
    }
    "Threads" {
        __NR_clone => trapped(threads::clone) "Threads only. A new process is `ENOSYS`.",
        __NR_exit => trapped(threads::exit),
        __NR_exit_group => plain(threads::exit_group),
        __NR_wait4 => plain(threads::wait) "Always `ECHILD`.",
        __NR_waitid => plain(threads::wait) "Always `ECHILD`.",
        __NR_arch_prctl => trapped(threads::arch_prctl) "`ARCH_SET_FS` and `ARCH_GET_FS`.",
        __NR_set_tid_address => plain(threads::set_tid_address),
        __NR_gettid => plain(threads::gettid),
        __NR_sched_yield => plain(threads::sched_yield),
        __NR_sched_getaffinity => plain(threads::sched_getaffinity) "There is one CPU.",
        __NR_sched_setaffinity => plain(threads::sched_setaffinity),
        __NR_getcpu => plain(threads::getcpu),
        __NR_membarrier => plain(threads::membarrier) "No `SYNC_CORE` or `RSEQ` commands.",
        __NR_prctl => plain(threads::prctl) "`PR_SET_NAME` and `PR_GET_NAME`.",
        __NR_futex => plain(futexes::futex)
            "Wait, wake, their bitset forms, and requeue. No priority inheritance or \
             `FUTEX_WAKE_OP`.",
    }
    "Signals" {
        __NR_rt_sigaction => plain(signals::rt_sigaction)
            "Signals that would stop the process are ignored.",
        __NR_rt_sigprocmask => plain(signals::rt_sigprocmask),
        __NR_rt_sigpending => plain(signals::rt_sigpending),
        __NR_rt_sigreturn => trapped(signals::rt_sigreturn),
        __NR_sigaltstack => trapped(signals::sigaltstack) "No `SS_AUTODISARM`.",
        __NR_pause => plain(signals::pause),
        __NR_rt_sigsuspend => plain(signals::rt_sigsuspend),
        __NR_rt_sigtimedwait => plain(signals::rt_sigtimedwait),
        __NR_kill => plain(signals::kill),
        __NR_tkill => plain(signals::tkill),
        __NR_tgkill => plain(signals::tgkill),
        __NR_rt_sigqueueinfo => plain(signals::rt_sigqueueinfo),
        __NR_rt_tgsigqueueinfo => plain(signals::rt_tgsigqueueinfo),
    }
    "Time" {
        __NR_clock_gettime => plain(times::clock_gettime) "No clocks of other threads.",
        __NR_clock_getres => plain(times::clock_getres),
        __NR_gettimeofday => plain(times::gettimeofday),
        __NR_time => plain(times::time),
        __NR_nanosleep => plain(times::nanosleep),
        __NR_clock_nanosleep => plain(times::clock_nanosleep) "Not on CPU clocks.",
        __NR_alarm => plain(times::alarm),
        __NR_getitimer => plain(times::getitimer) "Only `ITIMER_REAL`.",
        __NR_setitimer => plain(times::setitimer) "Only `ITIMER_REAL`.",
        __NR_timerfd_create => plain(timers::timerfd_create) "No `_ALARM` clocks.",
        __NR_timerfd_settime => plain(timers::timerfd_settime),
        __NR_timerfd_gettime => plain(timers::timerfd_gettime),
        __NR_getrusage => plain(times::getrusage) "Only CPU time, all counted as the user's.",
        __NR_times => plain(times::times),
    }
    "Identity" {
        __NR_getpid => plain(identity::getpid),
        __NR_getppid => plain(identity::getppid),
        __NR_getpgrp => plain(identity::getpid),
        __NR_getpgid => plain(identity::leader),
        __NR_getsid => plain(identity::leader),
        __NR_setpgid => plain(identity::leave_group)
            "Always `EPERM`: the process leads its session.",
        __NR_setsid => plain(identity::leave_group)
            "Always `EPERM`: the process leads its session.",
        __NR_getuid => plain(identity::getuid),
        __NR_geteuid => plain(identity::geteuid),
        __NR_getgid => plain(identity::getgid),
        __NR_getegid => plain(identity::getegid),
        __NR_getresuid => plain(identity::getresuid),
        __NR_getresgid => plain(identity::getresgid),
        __NR_setuid => plain(identity::setuid) "It restricts only later changes of id.",
        __NR_setgid => plain(identity::setgid),
        __NR_setreuid => plain(identity::setreuid),
        __NR_setregid => plain(identity::setregid),
        __NR_setresuid => plain(identity::setresuid),
        __NR_setresgid => plain(identity::setresgid),
        __NR_getgroups => plain(identity::getgroups),
        __NR_setgroups => plain(identity::setgroups),
    }
    "The machine" {
        __NR_uname => plain(system::uname),
        __NR_sysinfo => plain(system::sysinfo) "No load averages.",
        __NR_getrandom => plain(system::getrandom),
        __NR_getrlimit => plain(system::getrlimit),
        __NR_setrlimit => plain(system::setrlimit) "Only `RLIMIT_NOFILE` can change.",
        __NR_prlimit64 => plain(system::prlimit64) "Only `RLIMIT_NOFILE` can change.",
    }
}
