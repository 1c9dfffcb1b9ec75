//! Starts an image in QEMU.

mod diagnostics;
mod machine;
mod streams;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use abi::boot::request;
use rustix::process::Signal;
use rustix::stdio;

use self::diagnostics::Diagnostics;
use self::machine::{Backend, Machine, Share};
use crate::error::{During, Error};
use crate::folders::{Folder, prepare_for_folders};
use crate::network::Link;
use crate::options::{Accelerator, Options};
use crate::process::{Passed, Process};
use crate::supervise::{Guest, Printer};

const PROGRAM: &str = "qemu-system-x86_64";
/// Names a CPU model, with any features to add or drop, as QEMU's `-cpu` takes it.
const CPU_VARIABLE: &str = "CAISSON_QEMU_CPU";
/// The port of QEMU's own `-s`, which debuggers are often set up for.
const USUAL_GDB_PORT: u16 = 1234;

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

pub(crate) struct Qemu {
    process: Process,
    stdio: Arc<UnixStream>,
    requests: Arc<UnixStream>,
    diagnostics: Arc<Diagnostics>,
    copiers: Vec<JoinHandle<()>>,
}

impl Qemu {
    /// Returns the guest and the stream of its report.
    pub(crate) fn start(
        options: &Options,
        settings: OwnedFd,
        link: Option<Link>,
        folders: &[Folder],
    ) -> Result<(Self, UnixStream), Error> {
        let image =
            File::open(&options.image).during(format!("open {}", options.image.display()))?;
        let mut passed = Passed::default();
        let mut channel = || {
            let (ours, theirs) = UnixStream::pair().during("make a socket for QEMU")?;
            Ok::<_, Error>((ours, passed.add(theirs)))
        };
        let (diagnostics, report, console) = (channel()?, channel()?, channel()?);
        let shares = folders.iter().map(|folder| {
            let directory = passed.add(folder.directory.try_clone()?);
            io::Result::Ok(Share { directory, writable: folder.writable })
        });
        let machine = Machine {
            shares: shares.collect::<Result<_, _>>().during("pass a folder to QEMU")?,
            accelerator: options.accelerator.unwrap_or_else(best_accelerator),
            cpu: std::env::var(CPU_VARIABLE).ok().filter(|model| !model.is_empty()),
            memory_bytes: options.memory_bytes,
            image: passed.add(image),
            settings: passed.add(settings),
            diagnostics: diagnostics.1,
            report: report.1,
            stdio: console.1,
            network: link.map(|link| match link {
                Link::Tap(tap) => Backend::Tap(passed.add(tap)),
                Link::User { subnet, forwards } => Backend::User { subnet, forwards },
            }),
            debugger: match options.gdb {
                true => Some(passed.add(await_debugger(options).during("listen for a debugger")?)),
                false => None,
            },
        };

        let mut command = Command::new(PROGRAM);
        command.args(machine.arguments()).stdin(Stdio::null()).stdout(io::stderr());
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
        let (stdio, diagnostics) = (Arc::new(console.0), Arc::new(Diagnostics::new(diagnostics.0)));
        let mut qemu = Self {
            process,
            stdio,
            requests,
            diagnostics: diagnostics.clone(),
            copiers: Vec::new(),
        };

        let action = "copy the guest's output";
        qemu.copy(move |_, _| diagnostics.copy()).during(action)?;
        qemu.copy(|console, requests| {
            // A guest cannot get SIGPIPE from here, and might otherwise print for ever.
            let closed = || streams::request(requests, request::TERMINATE, "");
            streams::copy_output(console, stdio::stdout(), closed);
        })
        .during(action)?;
        Ok((qemu, report.0))
    }

    /// Runs `copier`, given the console and the request stream, in a thread that ends with QEMU.
    fn copy(
        &mut self,
        copier: impl FnOnce(&UnixStream, &UnixStream) + Send + 'static,
    ) -> io::Result<()> {
        let (console, requests) = (self.stdio.clone(), self.requests.clone());
        self.copiers.push(thread::Builder::new().spawn(move || copier(&console, &requests))?);
        Ok(())
    }
}

impl Guest for Qemu {
    fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    fn ready(&mut self, uptime: Option<Duration>) -> io::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        if let Some(boot_time) = uptime.and_then(|uptime| now.checked_sub(uptime)) {
            streams::request(&self.requests, request::BOOT_TIME, &boot_time.as_nanos().to_string());
        }
        self.copy(streams::copy_input)
    }

    fn printer(&self) -> Printer {
        let diagnostics = self.diagnostics.clone();
        Box::new(move |text| diagnostics.notice(format_args!("{text}")))
    }

    fn terminate(&mut self) {
        streams::request(&self.requests, request::TERMINATE, "");
    }
}

impl Drop for Qemu {
    /// Returns once all that the guest wrote has been passed on.
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
        for copier in self.copiers.drain(..) {
            let _ = copier.join();
        }
    }
}

fn best_accelerator() -> Accelerator {
    let Err(reason) = kvm_support() else { return Accelerator::Kvm };
    crate::notice(format_args!("no KVM ({reason}), so QEMU emulates the CPU, which is slow"));
    Accelerator::Tcg
}

fn await_debugger(options: &Options) -> io::Result<TcpListener> {
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = listen(USUAL_GDB_PORT).or_else(|_| listen(0))?;
    crate::notice(format_args!(
        "waiting for a debugger; attach with: gdb '{}' -ex 'target remote {}'",
        options.image.to_string_lossy().replace('\'', r"'\''"),
        listener.local_addr()?
    ));
    Ok(listener)
}
