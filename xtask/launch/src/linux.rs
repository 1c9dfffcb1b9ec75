//! Starts each image as a process of the host.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use abi::boot::{
    ExtraSetting, FIRST_FOLDER_FD, REPORT_FD, RULESET_FD, SETTINGS_FD, Setting, TAP_FD,
};
use abi::call::Rights;
use rustix::process::{self, PTracer, Signal, WaitOptions};

use crate::checkpoint::{Contact, Line};
use crate::diagnostics::Diagnostics;
use crate::error::{During, Error};
use crate::folders::{self, Confinement, Folder};
use crate::guest::{Guest, Host, Printer};
use crate::links::Links;
use crate::meter::Meter;
use crate::options::Options;
use crate::process::{FIRST_PASSED_FD, Passed, Process, check};
use crate::settings::Settings;

const _: () = assert!(
    SETTINGS_FD == FIRST_PASSED_FD
        && REPORT_FD == SETTINGS_FD + 1
        && TAP_FD == REPORT_FD + 1
        && RULESET_FD == TAP_FD + 1
        && FIRST_FOLDER_FD == RULESET_FD + 1,
    "descriptors are numbered in the order that they are passed"
);

pub(crate) struct Linux<'a> {
    options: &'a Options,
    images: Vec<File>,
    tap: Option<OwnedFd>,
    folders: &'a [Folder],
    links: Links,
    line: Option<Line>,
}

struct Sealed {
    process: Process,
    /// Carries the standard error of a VM that is not given the launcher's own.
    copier: Option<(Arc<Diagnostics>, JoinHandle<()>)>,
    /// Tells whoever takes checkpoints that the monitor is ready.
    ready: Option<Sender<Contact>>,
}

impl<'a> Linux<'a> {
    pub(crate) fn new(
        options: &'a Options,
        tap: Option<OwnedFd>,
        folders: &'a [Folder],
        line: Option<Line>,
    ) -> Result<Self, Error> {
        let links = Links::new(options.images.len()).during("link the VMs")?;
        Ok(Self { options, images: options.open_images()?, tap, folders, links, line })
    }

    /// All that VM `number` is given, in the order of [`abi::boot`].
    fn descriptors(
        &self,
        number: usize,
        mut settings: Settings,
        reporter: UnixStream,
        folders: &[Folder],
        sockets: impl IntoIterator<Item = (ExtraSetting, OwnedFd)>,
    ) -> Result<Passed, Error> {
        let action = "pass a descriptor to the image";
        let tap = self.tap.as_ref().filter(|_| self.options.grants(number, Rights::NET_DEVICE));
        // Without a device, something else keeps its number from going to what follows.
        let tap = tap.map_or_else(|| File::open("/dev/null").map(Into::into), OwnedFd::try_clone);
        let mut rest = vec![reporter.into(), tap.during(action)?];
        if !folders.is_empty() {
            rest.push(folders::ruleset(folders)?);
        }
        for folder in folders {
            rest.push(folder.directory.try_clone().during(action)?);
        }
        let ends = self.links.ends(number);
        if !ends.is_empty() {
            settings.push(Setting::Links, (REPORT_FD as usize + rest.len()).to_string())?;
        }
        for descriptor in ends.iter().flat_map(|end| [end.memory, end.wakes_peer, end.wakes_self]) {
            rest.push(descriptor.try_clone_to_owned().during(action)?);
        }
        for (setting, socket) in sockets {
            settings.push(setting, (REPORT_FD as usize + rest.len()).to_string())?;
            rest.push(socket);
        }
        let mut passed = Passed::default();
        for descriptor in [settings.to_file()?].into_iter().chain(rest) {
            passed.add(descriptor);
        }
        Ok(passed)
    }

    /// Runs the image by its path, which is what `ps` then shows, unless a build has replaced it or
    /// it has none.
    fn command(&self, number: usize, passed: &mut Passed) -> io::Result<Command> {
        // A bare file name would be looked for on PATH.
        let path = std::path::absolute(&self.options.images[number])?;
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let opened = self.images[number].metadata()?;
        let mut command = match fs::metadata(&path).map(identity) {
            Ok(found) if opened.nlink() != 0 && found == identity(opened.clone()) => {
                Command::new(&path)
            }
            _ => {
                let descriptor = passed.add(self.images[number].try_clone()?);
                Command::new(format!("/proc/self/fd/{descriptor}"))
            }
        };
        command.arg0(path).arg(self.options.label(number)).env_clear();
        Ok(command)
    }
}

impl Host for Linux<'_> {
    fn start(
        &mut self,
        number: usize,
        mut settings: Settings,
    ) -> Result<(Box<dyn Guest>, UnixStream), Error> {
        let options = self.options;
        let action = || format!("run {}", options.images[number].display());
        let folders = if options.grants(number, Rights::HOST_FILES) { self.folders } else { &[] };
        let (report, reporter) = UnixStream::pair().during(action())?;
        let line = self.line.take().map(|line| line.split(&mut settings));
        let (channel, ready) = line.transpose()?.unzip();
        let (meter, asker) = (number == 0).then(Meter::new).transpose().during(action())?.unzip();
        let sockets =
            [(ExtraSetting::Meter, asker), (ExtraSetting::Channel, channel.map(Into::into))];
        let sockets = sockets.into_iter().filter_map(|(setting, socket)| Some((setting, socket?)));
        let mut passed = self.descriptors(number, settings, reporter, folders, sockets)?;
        let mut command = self.command(number, &mut passed).during(action())?;
        let mut diagnostics = None;
        if !options.grants(number, Rights::CONSOLE) {
            // The launcher's standard error may be a terminal, from which input could be read.
            let (ours, theirs) = UnixStream::pair().during(action())?;
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(OwnedFd::from(theirs));
            diagnostics = Some(Arc::new(Diagnostics::new(ours, true)));
        }
        let is_held = options.gdb && number == 0;
        if options.gdb {
            // SAFETY: `admit_debugger` makes system calls only, and does not allocate.
            unsafe { command.pre_exec(move || admit_debugger(is_held)) };
        }
        let confinement = (!folders.is_empty()).then(|| Confinement::new(folders));
        let confine = move || {
            // Each memory object and each process of the guest's takes a descriptor.
            let _ = crate::raise_descriptor_limit();
            confinement.as_ref().map_or(Ok(()), Confinement::enter)
        };
        // SAFETY: `confine` makes system calls only, and does not allocate.
        let process = match unsafe { Process::spawn(command, passed, confine) } {
            Err(cause) if !folders.is_empty() => Err(Error::Missing(format!(
                "cannot {} in a mount namespace: {cause}; host folders on `linux` need root or user \
                 namespaces, and `--platform qemu` does not",
                action()
            ))),
            spawned => spawned.during(action()),
        }?;
        meter.map_or(Ok(()), |meter| meter.serve(process.id())).during(action())?;
        if is_held {
            leave_stopped(&process).during("stop the image for a debugger")?;
        }
        if options.gdb {
            crate::debugger::name_process(options, number, process.id());
        }
        let copier = diagnostics.map(|diagnostics| {
            let copied = diagnostics.clone();
            thread::Builder::new().spawn(move || copied.copy()).map(|thread| (diagnostics, thread))
        });
        let copier = copier.transpose().during("copy the guest's output")?;
        Ok((Box::new(Sealed { process, copier, ready }), report))
    }

    /// A monitor writes its report straight into the stream.
    fn report_lag(&self) -> Duration {
        Duration::ZERO
    }
}

impl AsFd for Sealed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }
}

impl Guest for Sealed {
    fn ready(&mut self, _: Option<Duration>) -> io::Result<()> {
        if let Some(ready) = &self.ready {
            let _ = ready.send(Contact::Linux(self.process.id()));
        }
        Ok(())
    }

    fn printer(&self) -> Printer {
        let diagnostics = self.copier.as_ref().map(|(diagnostics, _)| diagnostics.clone());
        Box::new(move |text| match &diagnostics {
            Some(diagnostics) => diagnostics.notice(format_args!("{text}")),
            None => crate::notice(format_args!("{text}")),
        })
    }

    fn terminate(&mut self) {
        self.process.signal(Signal::TERM);
    }

    fn kill(&mut self) {
        self.process.signal(Signal::KILL);
    }

    fn set_suspended(&mut self, suspended: bool) {
        self.process.set_suspended(suspended);
    }

    fn wait(&mut self) -> io::Result<String> {
        Ok(self.process.wait()?.to_string())
    }
}

impl Drop for Sealed {
    fn drop(&mut self) {
        self.kill();
        if let Some((_, copier)) = self.copier.take() {
            let _ = copier.join();
        }
    }
}

/// With `hold`, the kernel stops the calling process before the first instruction of its next program.
fn admit_debugger(hold: bool) -> io::Result<()> {
    // Yama would let only an ancestor attach. Where this fails, there is no Yama.
    let _ = process::set_ptracer(PTracer::Any);
    if !hold {
        return Ok(());
    }
    // SAFETY: this request takes no pointers.
    check(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0_usize, 0_usize) })
}

/// Swaps the stop of [`admit_debugger`] for an ordinary one, since a process can have only one tracer.
fn leave_stopped(child: &Process) -> io::Result<()> {
    process::waitpid(Some(child.id()), WaitOptions::empty())?;
    let (id, signal) = (child.id().as_raw_pid(), libc::SIGSTOP as usize);
    // SAFETY: this request takes no pointers.
    check(unsafe { libc::ptrace(libc::PTRACE_DETACH, id, 0_usize, signal) })
}
