//! Runs an image and connects it to the host.
//!
//! [`abi::boot`] says what passes between the two. Nothing here makes a file with a name, and each
//! process that it starts ends with the launcher, even one that is killed.

mod error;
mod folders;
mod linux;
mod network;
mod options;
mod outbound;
mod outcome;
mod preflight;
mod process;
mod qemu;
mod relay;
mod report;
mod settings;
mod signals;
mod supervise;

use std::fmt;
use std::fs::File;
use std::io::{self, Write};

use profile::Platform;

use self::error::During;
pub use self::error::Error;
pub use self::folders::landlock_support;
use self::linux::Linux;
use self::network::{Connection, Link};
pub use self::network::{Namespace, Subnet, open_tap, private_link_support};
pub use self::options::{Accelerator, Injection, Options};
pub use self::outcome::{Crossings, EndedBy, Fault, Heap, Outcome};
pub use self::preflight::preflight;
use self::qemu::Qemu;
pub use self::qemu::kvm_support;
pub use self::relay::raise_descriptor_limit;
use self::report::Explainer;
pub use self::report::{Frame, Location};
use self::settings::Settings;
use self::signals::Signals;
use self::supervise::{Guest, supervise};

/// Runs the image to its end, writes `--result` (for an error too) and prints `--stats`.
/// The caller prints an error, and exits with [`Outcome::status`] or [`Error::status`].
///
/// The guest gets this process's standard streams and signals, so only one can run at a time.
pub fn run(options: &Options) -> Result<Outcome, Error> {
    // If the launcher is killed, an earlier run's result must not pass for this one's.
    if let Some(path) = options.result.as_ref().filter(|path| path.is_file() && !path.is_symlink())
    {
        let _ = std::fs::remove_file(path);
    }
    let launched = launch(options);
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

fn launch(options: &Options) -> Result<Outcome, Error> {
    preflight::check_options(options)?;
    let folders = folders::open(options)?;
    let (mut network, link) = Connection::new(options)?;
    let settings = Settings::new(&network.complete(options))?.to_file()?;
    // A build may put another image at the path before this one faults.
    let image = File::open(&options.image).during(format!("open {}", options.image.display()))?;
    let signals = Signals::catch().during("catch signals")?;
    let (mut guest, report): (Box<dyn Guest>, _) = match (options.platform, link) {
        (Platform::Qemu, link) => {
            let (guest, report) = Qemu::start(options, settings, link, &folders)?;
            (Box::new(guest), report)
        }
        (Platform::Linux, link) => {
            let tap = link.and_then(Link::into_tap);
            let (guest, report) = Linux::start(options, settings, tap, &folders)?;
            (Box::new(guest), report)
        }
    };
    let action = "watch the guest";
    let explainer = Explainer::start(image, guest.printer()).during(action)?;
    supervise(&mut *guest, report, explainer, &mut network, signals, options.timeout).during(action)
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
