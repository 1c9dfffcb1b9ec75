//! Runs a system's images and connects them to the host.
//!
//! [`abi::boot`] says what passes between the two. A run makes no file with a name, and each
//! process that it starts ends with the launcher, even one that is killed.

mod checkpoint;
mod debian;
mod debugger;
mod description;
mod diagnostics;
mod error;
mod event_log;
mod folders;
mod guest;
mod links;
mod linux;
mod meter;
mod network;
mod options;
mod outbound;
mod outcome;
mod package;
mod preflight;
mod process;
mod qemu;
mod relay;
mod report;
mod settings;
mod signals;
mod statistics;
mod supervise;
mod unattended;
mod xen;

use std::fmt;
use std::io::{self, Write};

use profile::Platform;

use self::checkpoint::Server;
pub use self::checkpoint::{
    Checkpoint, Choice, PROGRAMS, Stored, check_name as check_run_name, store as store_checkpoint,
};
pub use self::debian::LinuxGuest;
use self::error::During;
pub use self::error::Error;
pub use self::folders::landlock_support;
use self::guest::Host;
use self::linux::Linux;
use self::network::{Connection, Link};
pub use self::network::{Namespace, Subnet, open_tap, private_link_support};
pub use self::options::{Accelerator, Injection, Options};
pub use self::outcome::{EndedBy, Fault, Outcome};
pub use self::package::{PACKAGE_FILE, Package};
pub use self::preflight::preflight;
pub use self::process::cpu_time;
use self::qemu::Qemu;
pub use self::qemu::foreign::{FOREIGN_EXIT_VALUE, run_foreign};
pub use self::qemu::kvm_support;
pub use self::qemu::libvirt::write_libvirt_files;
pub use self::relay::raise_descriptor_limit;
pub use self::report::{Frame, Location};
use self::signals::Signals;
pub use self::statistics::{Copied, Crossings, Heap};
use self::supervise::{Order, supervise};
use self::xen::Xen;
pub use self::xen::{
    Session, is_xen_host, run_in_nested_dom0, uses_local_xen, write_xl_files, write_xl_files_for,
};

/// Runs the system to its end, writes `--result` (for an error too) and prints `--stats`.
/// The caller prints an error, and exits with [`Outcome::status`] or [`Error::status`].
///
/// The guest gets this process's standard streams and signals, so only one can run at a time.
pub fn run(options: &Options) -> Result<Outcome, Error> {
    run_from(options, None)
}

/// Like [`run`], for the system in `checkpoint`. Start from [`Checkpoint::options`].
pub fn restore(options: &Options, checkpoint: Checkpoint) -> Result<Outcome, Error> {
    run_from(options, Some(checkpoint))
}

fn run_from(options: &Options, saved: Option<Checkpoint>) -> Result<Outcome, Error> {
    // If the launcher is killed, an earlier run's result must not pass for this one's.
    if let Some(path) = options.result.as_ref().filter(|path| path.is_file() && !path.is_symlink())
    {
        let _ = std::fs::remove_file(path);
    }
    // They stay caught until the result is written, so one that comes as the guest ends loses nothing.
    let mut signals = None;
    // `checkpoint --stop` returns when this goes.
    let mut server = None;
    let launched = launch(options, saved, &mut signals, &mut server);
    let outcome = match &launched {
        Ok(outcome) => outcome.clone(),
        Err(error) => Outcome::not_launched(error.status(), error.to_string()),
    };
    if launched.is_ok() {
        tell(options, &outcome);
    }
    let written = options.result.as_deref().map_or(Ok(()), |path| outcome.write(path));
    launched.and_then(|outcome| written.map(|()| outcome))
}

fn launch(
    options: &Options,
    saved: Option<Checkpoint>,
    signals: &mut Option<Signals>,
    server: &mut Option<Server>,
) -> Result<Outcome, Error> {
    preflight::check_options(options)?;
    if options.images.len() != options.vms.len().max(1) {
        let (images, vms) = (options.images.len(), options.vms.len());
        return Err(Error::Usage(format!("there are {images} images for {vms} VMs")));
    }
    let folders = folders::open(options)?;
    let (mut network, link) = Connection::new(options)?;
    let (started, line) = Server::start(options, &folders, saved)?;
    *server = Some(started);
    let options = &network.complete(options);
    let mut host: Box<dyn Host> = match options.platform {
        Platform::Qemu => Box::new(Qemu::new(options, link, &folders, line)?),
        Platform::Linux => {
            Box::new(Linux::new(options, link.and_then(Link::into_tap), &folders, line)?)
        }
        Platform::Xen => Box::new(Xen::new(options, link)?),
    };
    // Until now a signal simply ends the launcher, so that it need not wait for a nested Xen to boot.
    let signals = signals.insert(Signals::catch().during("catch signals")?);
    supervise(options, &mut *host, Order::from_environment()?, &mut network, signals)
}

/// Says what the monitor could not.
fn tell(options: &Options, outcome: &Outcome) {
    if let (EndedBy::Timeout | EndedBy::Launcher, Some(message)) =
        (outcome.ended_by, &outcome.message)
    {
        notice(format_args!("{message}"));
    }
    match (options.stats, outcome.crossings.is_empty() && outcome.heaps.is_empty()) {
        (true, false) => drop(io::stderr().write_all(outcome.tables().as_bytes())),
        (true, true) => notice(format_args!("the image reported no statistics")),
        (false, _) => {}
    }
}

/// Unlike `eprintln!`, this survives a closed standard error.
fn notice(text: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("caisson: {text}\n").as_bytes());
}
