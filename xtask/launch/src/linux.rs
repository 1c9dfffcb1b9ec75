//! Starts an image as a process of the host.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use abi::boot::{FIRST_FOLDER_FD, REPORT_FD, RULESET_FD, SETTINGS_FD, TAP_FD};
use rustix::process::{self, PTracer, Signal, WaitOptions};

use crate::error::{During, Error};
use crate::folders::{self, Confinement, Folder};
use crate::options::Options;
use crate::process::{FIRST_PASSED_FD, Passed, Process, check};
use crate::supervise::Guest;

const _: () = assert!(
    SETTINGS_FD == FIRST_PASSED_FD
        && REPORT_FD == SETTINGS_FD + 1
        && TAP_FD == REPORT_FD + 1
        && RULESET_FD == TAP_FD + 1
        && FIRST_FOLDER_FD == RULESET_FD + 1,
    "descriptors are numbered in the order that they are passed"
);

pub(crate) struct Linux(Process);

impl Linux {
    /// Returns the guest and the stream of its report.
    pub(crate) fn start(
        options: &Options,
        settings: OwnedFd,
        tap: Option<OwnedFd>,
        folders: &[Folder],
    ) -> Result<(Self, UnixStream), Error> {
        let action = || format!("run {}", options.image.display());
        let (report, reporter) = UnixStream::pair().during(action())?;
        let mut passed = Passed::default();
        passed.add(settings);
        passed.add(reporter);
        // Without a device, something else keeps its number from going to what follows.
        passed
            .add(tap.map_or_else(|| File::open("/dev/null").map(Into::into), Ok).during(action())?);
        let confinement = (!folders.is_empty()).then(|| Confinement::new(folders));
        if confinement.is_some() {
            passed.add(folders::ruleset(folders)?);
        }
        for folder in folders {
            passed.add(folder.directory.try_clone().during(action())?);
        }
        // A bare file name would be looked for on PATH.
        let mut command = Command::new(std::path::absolute(&options.image).during(action())?);
        command.env_clear();
        if options.gdb {
            // SAFETY: `trace_me` makes system calls only, and does not allocate.
            unsafe { command.pre_exec(trace_me) };
        }
        let confine = move || confinement.as_ref().map_or(Ok(()), Confinement::enter);
        // SAFETY: `confine` makes system calls only, and does not allocate.
        let process = match unsafe { Process::spawn(command, passed, confine) } {
            Err(cause) if !folders.is_empty() => Err(Error::Missing(format!(
                "cannot {} in a mount namespace: {cause}; host folders on `linux` need root or user \
                 namespaces, and `--platform qemu` does not",
                action()
            ))),
            spawned => spawned.during(action()),
        }?;
        if options.gdb {
            leave_stopped(&process).during("stop the image for a debugger")?;
            crate::notice(format_args!(
                "waiting for a debugger; attach with: gdb -p {} -ex 'handle SIGSTOP noprint'",
                process.id().as_raw_pid()
            ));
        }
        Ok((Self(process), report))
    }
}

impl Guest for Linux {
    fn process(&mut self) -> &mut Process {
        &mut self.0
    }

    fn terminate(&mut self) {
        self.0.signal(Signal::TERM);
    }
}

/// Has the kernel stop the calling process before the first instruction of its next program.
fn trace_me() -> io::Result<()> {
    // Yama would let only an ancestor attach. Where this fails, there is no Yama.
    let _ = process::set_ptracer(PTracer::Any);
    // SAFETY: this request takes no pointers.
    check(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) })
}

/// Swaps the stop of [`trace_me`] for an ordinary one, since a process can have only one tracer.
fn leave_stopped(child: &Process) -> io::Result<()> {
    process::waitpid(Some(child.id()), WaitOptions::empty())?;
    let (id, signal) = (child.id().as_raw_pid(), libc::SIGSTOP as usize);
    // SAFETY: this request takes no pointers.
    check(unsafe { libc::ptrace(libc::PTRACE_DETACH, id, 0_usize, signal) })
}
