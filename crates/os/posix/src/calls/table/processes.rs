//! The calls about processes, threads and time.

use super::*;

calls! {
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
