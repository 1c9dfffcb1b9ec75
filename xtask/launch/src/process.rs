//! The process that holds a guest, which cannot outlive the launcher.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{self, Pid, PidfdFlags, Signal};

/// The first descriptor after the standard streams.
pub(crate) const FIRST_PASSED_FD: RawFd = 3;

/// The descriptors that a child gets besides its standard streams.
#[derive(Default)]
pub(crate) struct Passed(Vec<OwnedFd>);

impl Passed {
    /// Returns the number that `descriptor` will have in the child.
    pub(crate) fn add(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        let number = self.end();
        self.0.push(descriptor.into());
        number
    }

    fn end(&self) -> RawFd {
        FIRST_PASSED_FD + self.0.len() as RawFd
    }
}

/// Killed and reaped on drop.
pub(crate) struct Process {
    child: Child,
    /// Readable once the child has ended.
    ended: OwnedFd,
}

impl Process {
    /// Starts `command` in a session of its own. So Ctrl-C reaches only the launcher, and job
    /// control, which would stop a mere background group, does not keep it from reading a terminal.
    ///
    /// The kernel kills the child when the calling thread ends.
    ///
    /// # Safety
    ///
    /// `last_step` runs in the forked child once it has its descriptors. It must make system calls
    /// only, and not allocate.
    pub(crate) unsafe fn spawn(
        mut command: Command,
        passed: Passed,
        last_step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let end = passed.end();
        // Every number below `end` is kept busy, so that neither a source nor the pipe by which
        // `spawn` learns of a failure lies where the child is about to put a descriptor.
        let mut fillers = Vec::new();
        let mut sources = Vec::new();
        for descriptor in &passed.0 {
            sources.push(loop {
                match fcntl_dupfd_cloexec(descriptor, FIRST_PASSED_FD)? {
                    copy if copy.as_raw_fd() < end => fillers.push(copy),
                    copy => break copy,
                }
            });
        }
        let launcher = process::getpid();
        let prepare = move || {
            process::setsid()?;
            die_with(launcher)?;
            for (source, number) in sources.iter().zip(FIRST_PASSED_FD..) {
                // SAFETY: nothing in the child uses what `number` held before it executes.
                check(unsafe { libc::dup2(source.as_raw_fd(), number) })?;
            }
            let flags = libc::CLOSE_RANGE_CLOEXEC;
            // SAFETY: this only marks descriptors, which stay open until the program is replaced.
            check(unsafe { libc::syscall(libc::SYS_close_range, end, u32::MAX, flags) })
        };
        // SAFETY: `prepare` makes system calls only, and does not allocate, nor does `last_step`.
        let mut child = unsafe { command.pre_exec(prepare).pre_exec(last_step) }.spawn()?;
        match process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()) {
            Ok(ended) => Ok(Self { child, ended }),
            Err(error) => {
                child.kill()?;
                child.wait()?;
                Err(error.into())
            }
        }
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // This fails only if the child has ended, which the caller learns by waiting.
        let _ = process::pidfd_send_signal(&self.ended, signal);
    }

    /// Also reaches the processes that it has made, which are in its group. Call it before [`Self::wait`].
    pub(crate) fn set_suspended(&self, suspended: bool) {
        // This fails only if all have ended.
        let _ = process::kill_process_group(
            self.id(),
            if suspended { Signal::STOP } else { Signal::CONT },
        );
    }

    pub(crate) fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Has the calling process, just forked from `parent`, killed when the thread that forked it ends.
fn die_with(parent: Pid) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have gone before the line above took effect.
    if process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
}

/// The time that a process has run, in user and kernel mode, with that of its threads that have ended.
pub fn cpu_time(process: u32) -> io::Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: it writes only `clock`.
    match unsafe { libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) } {
        // SAFETY: it writes only `time`.
        0 => check(unsafe { libc::clock_gettime(clock, &mut time) })?,
        errno => return Err(io::Error::from_raw_os_error(errno)),
    }
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Turns the C library's -1 into an error.
pub(crate) fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
