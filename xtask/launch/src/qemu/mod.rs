//! Starts each image in a QEMU of its own.

pub(crate) mod foreign;
mod ivshmem;
pub(crate) mod libvirt;
pub(crate) mod machine;
pub(crate) mod needs;
pub(crate) mod streams;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use abi::boot::request;
use abi::call::Rights;
use rustix::process::Signal;
use rustix::stdio;

use self::machine::{Backend, Machine, Share};
use self::needs::Needs;
use crate::checkpoint::{Contact, Line};
use crate::debugger;
use crate::diagnostics::Diagnostics;
use crate::error::{During, Error};
use crate::folders::{Folder, prepare_for_folders};
use crate::guest::{Guest, Host, Printer};
use crate::links::Links;
use crate::network::Link;
use crate::options::{Accelerator, Options};
use crate::process::{Passed, Process};
use crate::settings::Settings;

pub(crate) const PROGRAM: &str = "qemu-system-x86_64";
/// Names a CPU model, with any features to add or drop, as QEMU's `-cpu` takes it.
pub(crate) const CPU_VARIABLE: &str = "CAISSON_QEMU_CPU";

/// Whether this machine can run guests under KVM, or else why not.
pub fn kvm_support() -> Result<(), String> {
    // Inside a VM with no nested virtualisation, /dev/kvm may open and the guest then hang.
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let flags = cpus.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    if !flags.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) {
        return Err("the CPU has neither vmx nor svm".into());
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.map(drop).map_err(|error| format!("/dev/kvm does not open: {error}"))
}

pub(crate) struct Qemu<'a> {
    options: &'a Options,
    images: Vec<File>,
    accelerator: Accelerator,
    network: Option<Link>,
    folders: &'a [Folder],
    links: Links,
    line: Option<Line>,
    /// The request stream of VM 0, once it has started.
    application: Arc<OnceLock<Arc<UnixStream>>>,
    /// QEMU takes the last of each of `-kernel`, `-initrd` and `-append`. See [`foreign`].
    last_arguments: Vec<std::ffi::OsString>,
}

struct Emulator {
    process: Process,
    /// Absent in a VM that does not have the console.
    stdio: Option<Arc<UnixStream>>,
    requests: Arc<UnixStream>,
    diagnostics: Arc<Diagnostics>,
    copiers: Vec<JoinHandle<()>>,
    /// Tells whoever takes checkpoints that the monitor is ready.
    ready: Option<Sender<Contact>>,
    _ivshmem_servers: Vec<UnixStream>,
}

impl<'a> Qemu<'a> {
    pub(crate) fn new(
        options: &'a Options,
        network: Option<Link>,
        folders: &'a [Folder],
        line: Option<Line>,
    ) -> Result<Self, Error> {
        Ok(Self {
            options,
            images: options.open_images()?,
            accelerator: options.accelerator.unwrap_or_else(best_accelerator),
            network,
            folders,
            links: Links::new(options.images.len()).during("link the VMs")?,
            line,
            application: Arc::default(),
            last_arguments: Vec::new(),
        })
    }
}

impl Host for Qemu<'_> {
    fn start(
        &mut self,
        number: usize,
        mut settings: Settings,
    ) -> Result<(Box<dyn Guest>, UnixStream), Error> {
        let (options, passing) = (self.options, "pass a descriptor to QEMU");
        let grants = |right| options.grants(number, right);
        let mut passed = Passed::default();
        let mut channel = || {
            let (ours, theirs) = UnixStream::pair().during("make a socket for QEMU")?;
            Ok::<_, Error>((ours, passed.add(theirs)))
        };
        let (diagnostics, report) = (channel()?, channel()?);
        let (console, stdio) = grants(Rights::CONSOLE).then(channel).transpose()?.unzip();
        let servers = self.links.ends(number).into_iter().map(|end| {
            ivshmem::serve(number, end).map(|(server, client)| (server, passed.add(client)))
        });
        let (servers, links) = servers.collect::<Result<_, _>>().during("link the VMs")?;
        let folders = if grants(Rights::HOST_FILES) { self.folders } else { &[] };
        let shares = folders.iter().map(|folder| {
            let directory = passed.add(folder.directory.try_clone()?);
            io::Result::Ok(Share { directory, writable: folder.writable })
        });
        let network = self.network.as_ref().filter(|_| grants(Rights::NET_DEVICE));
        let network = network.map(Link::try_clone).transpose().during(passing)?;
        let line = self.line.take().map(|line| line.split(&mut settings));
        let (checkpoints, ready) = line.transpose()?.unzip();
        let stub = options.gdb.then(|| debugger::listen(options, number));
        let stub = stub.transpose().during("listen for a debugger")?;
        let machine = Machine {
            name: options.label(number),
            shares: shares.collect::<Result<_, _>>().during(passing)?,
            accelerator: self.accelerator,
            cpu: std::env::var(CPU_VARIABLE).ok().filter(|model| !model.is_empty()),
            memory_bytes: options.memory_bytes,
            needs: Needs::of(&self.images[number]),
            image: passed.add(self.images[number].try_clone().during(passing)?),
            settings: passed.add(settings.to_file()?),
            diagnostics: diagnostics.1,
            report: report.1,
            stdio,
            checkpoints: checkpoints.map(|channel| passed.add(channel)),
            network: network.map(|link| match link {
                Link::Tap(tap) => Backend::Tap(passed.add(tap)),
                Link::User { subnet, forwards } => Backend::User { subnet, forwards },
            }),
            links,
            debugger: stub.map(|listener| passed.add(listener)),
            is_held: options.gdb && number == 0,
        };

        let mut command = Command::new(PROGRAM);
        command.args(machine.arguments()).stdin(Stdio::null()).stdout(io::stderr());
        command.args(&self.last_arguments);
        let has_folders = !folders.is_empty();
        let prepare = move || if has_folders { prepare_for_folders() } else { Ok(()) };
        // SAFETY: `prepare` makes system calls only, and does not allocate.
        let process = match unsafe { Process::spawn(command, passed, prepare) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing(format!(
                "{PROGRAM} is not installed; `--setup` installs it, and `--platform linux` needs none"
            ))),
            spawned => spawned.during(format!("run {PROGRAM}")),
        }?;
        let requests = Arc::new(report.0.try_clone().during("make a socket for QEMU")?);
        if number == 0 {
            self.application.get_or_init(|| requests.clone());
        }
        let diagnostics = Arc::new(Diagnostics::new(diagnostics.0, options.images.len() > 1));
        let mut emulator = Emulator {
            process,
            stdio: console.map(Arc::new),
            requests,
            diagnostics: diagnostics.clone(),
            copiers: Vec::new(),
            ready,
            _ivshmem_servers: servers,
        };

        let action = "copy the guest's output";
        emulator.copy(move || diagnostics.copy()).during(action)?;
        if let Some(console) = emulator.stdio.clone() {
            let application = self.application.clone();
            // A guest cannot get SIGPIPE from here, and might otherwise print for ever.
            let closed = move || {
                if let Some(requests) = application.get() {
                    streams::request(requests, request::TERMINATE, "");
                }
            };
            let copier = move || streams::copy_output(&console, stdio::stdout(), closed);
            emulator.copy(copier).during(action)?;
        }
        Ok((Box::new(emulator), report.0))
    }
}

impl Emulator {
    /// Runs `copier` in a thread that ends with QEMU.
    fn copy(&mut self, copier: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.copiers.push(thread::Builder::new().spawn(copier)?);
        Ok(())
    }
}

impl AsFd for Emulator {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }
}

impl Guest for Emulator {
    fn ready(&mut self, uptime: Option<Duration>) -> io::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if let Some(boot_time) = uptime.and_then(|uptime| now.checked_sub(uptime)) {
            streams::request(&self.requests, request::BOOT_TIME, &boot_time.as_nanos().to_string());
        }
        if let Some(ready) = &self.ready {
            let _ = ready.send(Contact::Qemu(self.requests.clone()));
        }
        let (Some(console), requests) = (self.stdio.clone(), self.requests.clone()) else {
            return Ok(());
        };
        self.copy(move || streams::copy_input(&console, &requests))
    }

    fn printer(&self) -> Printer {
        let diagnostics = self.diagnostics.clone();
        Box::new(move |text| diagnostics.notice(format_args!("{text}")))
    }

    fn terminate(&mut self) {
        streams::request(&self.requests, request::TERMINATE, "");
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

impl Drop for Emulator {
    fn drop(&mut self) {
        self.kill();
        for copier in self.copiers.drain(..) {
            let _ = copier.join();
        }
    }
}

pub(crate) fn best_accelerator() -> Accelerator {
    let Err(reason) = kvm_support() else { return Accelerator::Kvm };
    crate::notice(format_args!("no KVM ({reason}), so QEMU emulates the CPU, which is slow"));
    Accelerator::Tcg
}
