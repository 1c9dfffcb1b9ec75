//! A Xen host inside QEMU, whose dom0 is Debian's kernel, busybox and Xen's tools.

mod parts;

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, memfd_create};

use super::{DOMAIN_SCRIPT, Streams};
use crate::debian::Archive;
use crate::error::{During, Error};
use crate::network::Link;
use crate::options::{Accelerator, Options};
use crate::process::{Passed, Process};
use crate::qemu::machine::Backend;
use crate::qemu::{CPU_VARIABLE, PROGRAM};

/// Memory for dom0 beyond its files, for Xen itself, and for each domain beyond a part of its own.
const DOM0_MIB: u64 = 256;
const XEN_MIB: u64 = 96;
const DOMAIN_MIB: u64 = 16;
const DOMAIN_DIVISOR: u64 = 32;

/// Domains share one CPU, so one that is woken must run at once.
const XEN_OPTIONS: &str = "console=com1 com1=115200,8n1 loglvl=warning guest_loglvl=error \
    dom0_max_vcpus=1 bootscrub=off no-real-mode sched_ratelimit_us=0";
const LINUX_OPTIONS: &str = "console=hvc0 quiet panic=-1 ipv6.disable=1 audit=0 cryptomgr.notests \
    lsm=capability";
/// An emulated CPU does not speculate. Its XSAVE ignores CR0.TS, so if Xen switched vector
/// registers lazily, a domain's interrupt handler would save another domain's.
const EMULATED_XEN_OPTIONS: &str = "spec-ctrl=no,eager-fpu xpti=no";
const EMULATED_LINUX_OPTIONS: &str = "mitigations=off";
/// Under emulation dom0 crashes with SMAP. QEMU 7.2 does not show Xen a domain's XSETBV, so Xen
/// would turn AVX off under a domain that had turned it on.
const DROPPED_FEATURES: &str = "-smap,-avx,-avx2,-fma,-f16c,-vaes";

/// How much of the end of the host's console is shown when it fails.
const LAST_LINES: usize = 20;
const LAST_BYTES: u64 = 8 << 10;

/// Killed on drop, with every domain in it.
pub(super) struct Nested {
    _qemu: Process,
    /// What Xen and dom0 have printed.
    log: File,
}

struct Setup<'a> {
    cache: &'a Path,
    accelerator: Accelerator,
    /// Added to dom0's own. `/main.sh` is what it runs.
    files: Archive,
    domain_bytes: Vec<u64>,
    /// Dom0's serial ports, from 1.
    ports: Vec<UnixStream>,
    network: Option<Link>,
}

impl Nested {
    /// Starts one that runs `domain.sh` for each VM, and returns it with the images' paths in it.
    pub fn for_run(
        options: &Options,
        names: &[String],
        streams: Vec<Streams>,
        network: Option<Link>,
    ) -> Result<(Self, Vec<PathBuf>), Error> {
        let (mut files, mut images) = (Archive::default(), Vec::new());
        let mut main = String::from("export CAISSON_BRIDGE=xenbr0\n");
        for (number, (image, name)) in options.images.iter().zip(names).enumerate() {
            images.push(PathBuf::from(format!("/images/{number}")));
            files.add(
                &images[number],
                &fs::read(image).during(format!("read {}", image.display()))?,
            );
            let (orders, console) = (2 * number + 1, 2 * number + 2);
            let _ = writeln!(
                main,
                "sh /domain.sh {name} <>$(port {orders}) >&0 2<>$(port {console}) &"
            );
        }
        files.add("/domain.sh", DOMAIN_SCRIPT.as_bytes());
        files.add("/main.sh", (main + "wait\n").as_bytes());
        let nested = Self::boot(Setup {
            cache: &options.cache,
            // Under KVM, Xen needs the host to allow nested virtualisation.
            accelerator: options.accelerator.unwrap_or(Accelerator::Tcg),
            files,
            domain_bytes: vec![options.memory_bytes; names.len()],
            ports: streams.into_iter().flat_map(|it| [it.orders, it.console]).collect(),
            network,
        })?;
        Ok((nested, images))
    }

    fn boot(mut setup: Setup) -> Result<Self, Error> {
        let parts = parts::find_or_make(setup.cache).during("get Xen from Debian's packages")?;
        crate::notice(format_args!("booting a nested Xen under QEMU"));
        setup.files.add("/init", include_bytes!("init.sh"));
        Self::spawn(&parts, setup).during(format!("run Xen in {PROGRAM}"))
    }

    fn spawn(parts: &Path, setup: Setup) -> io::Result<Self> {
        let in_memory = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        let (mut files, log) = (in_memory("caisson-dom0")?, in_memory("caisson-xen-log")?);
        io::copy(&mut File::open(parts.join(parts::PROGRAMS))?, &mut files)?;
        files.write_all(&setup.files.bytes)?;
        // Dom0 holds the archive and its contents at once, in at most half of its memory.
        let dom0_mib = DOM0_MIB + 3 * (setup.files.bytes.len() as u64 >> 20);
        let domains = setup.domain_bytes.iter().map(|bytes| bytes.div_ceil(1 << 20));
        let domains_mib: u64 = domains.map(|mib| mib + mib / DOMAIN_DIVISOR + DOMAIN_MIB).sum();
        let (accelerator, cpu, xen_options, linux_options) = match setup.accelerator {
            Accelerator::Kvm => ("kvm", "host", "", ""),
            Accelerator::Tcg => ("tcg", "max", EMULATED_XEN_OPTIONS, EMULATED_LINUX_OPTIONS),
        };
        let model = std::env::var(CPU_VARIABLE).ok().filter(|model| !model.is_empty());

        let mut passed = Passed::default();
        let mut path = |file: File| format!("/proc/self/fd/{}", passed.add(file));
        let hypervisor = path(File::open(parts.join(parts::HYPERVISOR))?);
        let kernel = path(File::open(parts.join(parts::KERNEL))?);
        let (files, console) = (path(files), path(log.try_clone()?));

        let mut command = Command::new(PROGRAM);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        command.stdin(Stdio::null()).stdout(io::stderr());
        let mut add = |flag: &str, value: &str| _ = command.args([flag, value]);
        add("-name", "caisson-xen");
        add("-M", "q35,sata=off,smbus=off");
        add("-accel", accelerator);
        add("-cpu", &format!("{},{DROPPED_FEATURES}", model.as_deref().unwrap_or(cpu)));
        // Under emulation dom0 may hang with a second CPU.
        add("-smp", "1");
        add("-m", &format!("{}M", XEN_MIB + dom0_mib + domains_mib));
        add("-display", "none");
        add("-serial", &format!("file:{console}"));
        add("-kernel", &hypervisor);
        add(
            "-append",
            &format!("{XEN_OPTIONS} {xen_options} dom0_mem={dom0_mib}M,max:{dom0_mib}M"),
        );
        add("-initrd", &format!("{kernel} {LINUX_OPTIONS} {linux_options},{files}"));
        add(
            "-device",
            &format!("virtio-serial-pci,disable-legacy=on,max_ports={}", setup.ports.len() + 1),
        );
        for (number, port) in (1..).zip(setup.ports) {
            add("-chardev", &format!("socket,id=port{number},fd={}", passed.add(port)));
            add("-device", &format!("virtserialport,chardev=port{number},nr={number}"));
        }
        if let Some(link) = setup.network {
            let backend = match link {
                Link::Tap(tap) => Backend::Tap(passed.add(tap)),
                Link::User { subnet, forwards } => Backend::User { subnet, forwards },
            };
            add("-netdev", &backend.option());
            add(
                "-device",
                "virtio-net-pci,disable-legacy=on,netdev=net,romfile=,rx_queue_size=1024",
            );
        }
        // SAFETY: the last step does nothing.
        Ok(Self { _qemu: unsafe { Process::spawn(command, passed, || Ok(())) }?, log })
    }

    /// The end of its console, to follow the news that it has failed.
    pub fn last_words(&self) -> String {
        let mut bytes = vec![0; LAST_BYTES as usize];
        let start = self.log.metadata().map_or(0, |log| log.len().saturating_sub(LAST_BYTES));
        let count = self.log.read_at(&mut bytes, start).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..count]);
        let lines: Vec<_> = text.lines().map(|line| line.replace(char::is_control, "")).collect();
        let lines = &lines[lines.len().saturating_sub(LAST_LINES)..];
        lines.iter().fold("; its console ends:".into(), |text, line| format!("{text}\n    {line}"))
    }
}

/// A nested Xen host in which a script uses `xl` as a person would on a real one.
pub struct Session {
    /// Both ways to the script's standard streams. It ends when the script does.
    pub stream: UnixStream,
    _host: Nested,
}

/// Runs `script` in a nested dom0 that has each of `files` at its own absolute path, and memory for
/// domains of these sizes. `cache` is as in [`Options`].
pub fn run_in_nested_dom0(
    cache: &Path,
    files: &[PathBuf],
    domain_bytes: &[u64],
    script: &str,
) -> Result<Session, Error> {
    let mut archive = Archive::default();
    for file in files {
        archive.add(file, &fs::read(file).during(format!("read {}", file.display()))?);
    }
    archive.add("/main.sh", format!("exec <>$(port 1) >&0 2>&0\n{script}").as_bytes());
    let (stream, port) = UnixStream::pair().during("make a socket for dom0")?;
    let host = Nested::boot(Setup {
        cache,
        accelerator: Accelerator::Tcg,
        files: archive,
        domain_bytes: domain_bytes.into(),
        ports: vec![port],
        network: None,
    })?;
    Ok(Session { stream, _host: host })
}
