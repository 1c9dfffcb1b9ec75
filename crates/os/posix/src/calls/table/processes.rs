//! The calls about processes, threads and time.

use super::*;

calls! {
    "Processes" {
        __NR_fork => trapped(lifecycle::fork),
        __NR_vfork => trapped(lifecycle::vfork),
        __NR_clone => trapped(lifecycle::clone)
            "No `CLONE_NEW*` flags. `CLONE_THREAD` needs `CLONE_FILES` and `CLONE_FS`, and excludes \
             `CLONE_VFORK`. `CLONE_SYSVSEM` counts only for threads.",
        __NR_clone3 => trapped(lifecycle::clone3) "As `clone`. No `set_tid` or `CLONE_INTO_CGROUP`.",
        __NR_unshare => plain(lifecycle::unshare)
            "`CLONE_FILES`, `CLONE_FS` and `CLONE_SYSVSEM`, in a process with one thread.",
        __NR_execve => trapped(lifecycle::execve)
            "`ENOSYS` in a ported application. Set-id bits are ignored.",
        __NR_execveat => trapped(lifecycle::execveat) "As `execve`.",
        __NR_exit_group => plain(lifecycle::exit_group),
        __NR_wait4 => plain(waiting::wait4)
            "Usage is only CPU time. `__WNOTHREAD` is ignored. No core is ever dumped.",
        __NR_waitid => plain(waiting::waitid) "As `wait4`.",
        __NR_pidfd_open => plain(waiting::pidfd_open) "No `PIDFD_THREAD`.",
        __NR_pidfd_getfd => plain(waiting::pidfd_getfd),
        __NR_prctl => plain(switches::prctl)
            "`PR_SET_` and `PR_GET_` of `NAME`, `PDEATHSIG`, `CHILD_SUBREAPER`, `DUMPABLE`, \
             `KEEPCAPS` and `NO_NEW_PRIVS`; `PR_GET_SECUREBITS`, `PR_GET_TID_ADDRESS`, \
             `PR_CAPBSET_READ` and `PR_CAPBSET_DROP`. `PDEATHSIG` follows the parent process, not \
             its thread.",
        __NR_personality => plain(switches::personality) "Kept and inherited, with no effect.",
    }
    "Threads" {
        __NR_exit => trapped(lifecycle::exit),
        __NR_arch_prctl => trapped(threads::arch_prctl) "`ARCH_SET_FS` and `ARCH_GET_FS`.",
        __NR_set_tid_address => plain(threads::set_tid_address),
        __NR_gettid => plain(threads::gettid),
        __NR_membarrier => inert(threads::membarrier) "One CPU needs no barrier. No `SYNC_CORE` or `RSEQ` commands.",
        __NR_futex => plain(futexes::futex)
            "The `_PI` locks inherit no priority. No `FUTEX_WAIT_REQUEUE_PI` or \
             `FUTEX_CMP_REQUEUE_PI`.",
        __NR_set_robust_list => plain(futexes::set_robust_list),
        __NR_get_robust_list => plain(futexes::get_robust_list),
    }
    "Scheduling" {
        __NR_sched_yield => plain(scheduling::sched_yield),
        __NR_sched_getaffinity => plain(scheduling::sched_getaffinity) "There is one CPU.",
        __NR_sched_setaffinity => inert(scheduling::sched_setaffinity) "The mask has to include the one CPU.",
        __NR_getcpu => plain(scheduling::getcpu),
        __NR_getpriority => plain(scheduling::getpriority),
        __NR_setpriority => plain(scheduling::setpriority)
            "Kept and inherited, but all threads take equal turns.",
        __NR_sched_getscheduler => plain(scheduling::sched_getscheduler),
        __NR_sched_setscheduler => plain(scheduling::sched_setscheduler)
            "As `setpriority`. Real-time policies are `EPERM`.",
        __NR_sched_getparam => plain(scheduling::sched_getparam),
        __NR_sched_setparam => inert(scheduling::sched_setparam) "Only the priority 0, which every thread has.",
        __NR_sched_get_priority_min => plain(scheduling::sched_get_priority_min),
        __NR_sched_get_priority_max => plain(scheduling::sched_get_priority_max),
        __NR_sched_rr_get_interval => plain(scheduling::sched_rr_get_interval),
    }
    "Signals" {
        __NR_rt_sigaction => plain(signals::rt_sigaction)
            "Process 1 ignores signals that would stop it.",
        __NR_rt_sigprocmask => plain(signals::rt_sigprocmask),
        __NR_rt_sigpending => plain(signals::rt_sigpending),
        __NR_rt_sigreturn => trapped(signals::rt_sigreturn),
        __NR_sigaltstack => trapped(signals::sigaltstack),
        __NR_pause => plain(signals::pause),
        __NR_rt_sigsuspend => plain(signals::rt_sigsuspend),
        __NR_rt_sigtimedwait => plain(signals::rt_sigtimedwait),
        __NR_kill => plain(sending::kill),
        __NR_tkill => plain(sending::tkill),
        __NR_tgkill => plain(sending::tgkill),
        __NR_rt_sigqueueinfo => plain(sending::rt_sigqueueinfo),
        __NR_rt_tgsigqueueinfo => plain(sending::rt_tgsigqueueinfo),
        __NR_pidfd_send_signal => plain(sending::pidfd_send_signal) "No flags.",
        __NR_signalfd => plain(signals::signalfd),
        __NR_signalfd4 => plain(signals::signalfd4),
        __NR_restart_syscall => inert(signals::restart_syscall)
            "Always `EINTR`: a stop interrupts no call, so none is left to resume.",
    }
    "Time" {
        __NR_clock_gettime => plain(times::clock_gettime),
        __NR_clock_getres => plain(times::clock_getres),
        __NR_gettimeofday => plain(times::gettimeofday),
        __NR_time => plain(times::time),
        __NR_nanosleep => plain(times::nanosleep),
        __NR_clock_nanosleep => plain(times::clock_nanosleep) "Not on CPU clocks.",
        __NR_alarm => plain(times::alarm),
        __NR_getitimer => plain(times::getitimer),
        __NR_setitimer => plain(times::setitimer)
            "`ITIMER_VIRTUAL` is like `ITIMER_PROF`, and both are as coarse as a time slice.",
        __NR_timer_create => plain(timers::timer_create)
            "No `_ALARM` clocks, and no CPU clocks of other processes.",
        __NR_timer_settime => plain(timers::timer_settime),
        __NR_timer_gettime => plain(timers::timer_gettime),
        __NR_timer_getoverrun => plain(timers::timer_getoverrun),
        __NR_timer_delete => plain(timers::timer_delete),
        __NR_timerfd_create => plain(timers::timerfd_create) "No `_ALARM` clocks.",
        __NR_timerfd_settime => plain(timers::timerfd_settime),
        __NR_timerfd_gettime => plain(timers::timerfd_gettime),
        __NR_getrusage => plain(times::getrusage) "Only CPU time, all counted as the user's.",
        __NR_times => plain(times::times),
    }
    "Identity" {
        __NR_getpid => plain(identity::getpid),
        __NR_getppid => plain(identity::getppid),
        __NR_getpgrp => plain(identity::getpgrp),
        __NR_getpgid => plain(identity::getpgid),
        __NR_getsid => plain(identity::getsid),
        __NR_setpgid => plain(identity::setpgid),
        __NR_setsid => plain(identity::setsid) "Process 1 already leads a session.",
        __NR_getuid => plain(identity::getuid),
        __NR_geteuid => plain(identity::geteuid),
        __NR_getgid => plain(identity::getgid),
        __NR_getegid => plain(identity::getegid),
        __NR_getresuid => plain(identity::getresuid),
        __NR_getresgid => plain(identity::getresgid),
        __NR_setuid => plain(identity::setuid) "Ids restrict signals and changes of id, not access to files.",
        __NR_setgid => plain(identity::setgid),
        __NR_setreuid => plain(identity::setreuid),
        __NR_setregid => plain(identity::setregid),
        __NR_setresuid => plain(identity::setresuid),
        __NR_setresgid => plain(identity::setresgid),
        __NR_getgroups => plain(identity::getgroups),
        __NR_setgroups => plain(identity::setgroups),
        __NR_setfsuid => plain(identity::setfsuid) "Kept, with no effect on files.",
        __NR_setfsgid => plain(identity::setfsgid) "As `setfsuid`.",
        __NR_capget => plain(switches::capget),
        __NR_capset => plain(switches::capset) "No ambient set. No capability bears on files or ports.",
    }
    "The machine" {
        __NR_uname => plain(system::uname),
        __NR_sethostname => plain(system::sethostname) "`EPERM` in a sandbox.",
        __NR_setdomainname => plain(system::setdomainname) "`EPERM` in a sandbox.",
        __NR_sysinfo => plain(system::sysinfo) "No load averages.",
        __NR_getrandom => plain(system::getrandom),
        __NR_getrlimit => plain(system::getrlimit),
        __NR_setrlimit => plain(system::setrlimit) "All are kept. `NOFILE`, `NPROC`, `CPU`, `STACK` and `NICE` are enforced.",
        __NR_prlimit64 => plain(system::prlimit64) "As `setrlimit`.",
    }
}
