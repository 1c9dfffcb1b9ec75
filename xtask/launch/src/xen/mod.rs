//! Runs each image as a domain of Xen: this machine's, or else one that is nested in QEMU.
//!
//! Either way `domain.sh` runs in dom0 for each VM, and only it talks to `xl`.

mod console;
mod life;
mod local;
mod nested;
mod xl;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use abi::call::Rights;

use self::life::{Life, Surroundings};
pub use self::local::is_xen_host;
use self::nested::Nested;
pub use self::nested::{Session, run_in_nested_dom0};
pub(crate) use self::xl::domain_names;
use self::xl::{Creator, Domain};
pub use self::xl::{write_xl_files, write_xl_files_for};
use crate::error::{During, Error};
use crate::guest::{Guest, Host};
use crate::network::Link;
use crate::options::Options;
use crate::settings::Settings;

const DOMAIN_SCRIPT: &str = include_str!("domain.sh");

/// Dom0 is taken to hang if it has not started by then.
const BOOT_PATIENCE: Duration = Duration::from_secs(600);

/// Whether a run goes to this machine's own Xen. `--accel` asks for QEMU.
pub fn uses_local_xen(options: &Options) -> bool {
    options.accelerator.is_none() && is_xen_host()
}

/// Refuses what a domain cannot be given.
pub(crate) fn check_options(options: &Options) -> Result<(), Error> {
    if let Some(mount) = options.mounts.first() {
        return Err(Error::Usage(format!(
            "the `xen` platform cannot mount a host folder at {}, as a domain has no device for one\n\
             Copy the folder into the image with `embed`, or use `--platform qemu`.",
            mount.guest
        )));
    }
    if options.gdb {
        return Err(Error::Usage("`--gdb` is for the `qemu` and `linux` platforms".into()));
    }
    Ok(())
}

/// One end of the two streams of a `domain.sh`.
struct Streams {
    orders: UnixStream,
    console: UnixStream,
}

impl Streams {
    fn pair() -> std::io::Result<(Self, Self)> {
        let (orders, console) = (UnixStream::pair()?, UnixStream::pair()?);
        Ok((
            Self { orders: orders.0, console: console.0 },
            Self { orders: orders.1, console: console.1 },
        ))
    }
}

enum Dom0 {
    Local { scripts: Vec<Child>, network: Option<Link> },
    Nested(Arc<Nested>),
}

pub(crate) struct Xen<'a> {
    options: &'a Options,
    names: Vec<String>,
    /// Where dom0 has each image.
    images: Vec<PathBuf>,
    streams: Vec<Arc<Streams>>,
    dom0: Dom0,
}

impl<'a> Xen<'a> {
    /// Returns once dom0 takes orders.
    pub(crate) fn new(options: &'a Options, network: Option<Link>) -> Result<Self, Error> {
        let token = life::token().during("name the domains")?;
        let names = xl::domain_names(options, &format!("caisson-{}", &token[..8]));
        let pairs: Result<(Vec<_>, Vec<_>), _> = names.iter().map(|_| Streams::pair()).collect();
        let (ours, theirs) = pairs.during("make a socket for dom0")?;
        let (dom0, images) = if uses_local_xen(options) {
            let images = options.images.iter().map(std::path::absolute).collect::<Result<_, _>>();
            let scripts = local::start_scripts(&names, theirs)?;
            (Dom0::Local { scripts, network }, images.during("find the images")?)
        } else {
            let (nested, images) = Nested::for_run(options, &names, theirs, network)?;
            (Dom0::Nested(Arc::new(nested)), images)
        };
        let streams = ours.into_iter().map(Arc::new).collect();
        let xen = Self { options, names, images, streams, dom0 };
        xen.streams.iter().try_for_each(|streams| xen.await_script(&streams.orders))?;
        if xen.names.len() > 1 {
            let script = xl::links_script(&xen.names);
            let order = format!("introduce {}\n{script}", script.len());
            (&xen.streams[0].orders).write_all(order.as_bytes()).during("give dom0 an order")?;
        }
        Ok(xen)
    }

    fn await_script(&self, orders: &UnixStream) -> Result<(), Error> {
        let mut line = String::new();
        orders.set_read_timeout(Some(BOOT_PATIENCE)).during("wait for dom0")?;
        // Every failure shows as another line than the one expected.
        let _ = BufReader::new(orders).read_line(&mut line);
        match &self.dom0 {
            _ if line == "waiting\n" => Ok(()),
            Dom0::Nested(nested) => {
                Err(Error::Missing(format!("the nested Xen did not start{}", nested.last_words())))
            }
            Dom0::Local { .. } => Err(Error::Missing(format!("cannot drive xl: {}", line.trim()))),
        }
    }
}

impl Host for Xen<'_> {
    fn start(
        &mut self,
        number: usize,
        settings: Settings,
    ) -> Result<(Box<dyn Guest>, UnixStream), Error> {
        let options = self.options;
        let (nested, network) = match &self.dom0 {
            Dom0::Local { network, .. } => (None, network.as_ref()),
            Dom0::Nested(nested) => (Some(nested.clone()), None),
        };
        let domain = Domain {
            options,
            number,
            name: &self.names[number],
            image: &self.images[number],
            settings: Path::new("settings"),
            creator: Creator::Launcher { is_nested: nested.is_some() },
        };
        let network = network.filter(|_| xl::has_device(options, number)).map(Link::try_clone);
        let surroundings = Surroundings {
            streams: self.streams[number].clone(),
            application: self.streams[0].clone(),
            has_console: options.grants(number, Rights::CONSOLE),
            has_peers: self.names.len() > 1,
            tap: network.transpose().during("share the TAP device")?.and_then(Link::into_tap),
            nested,
        };
        let (life, report) =
            Life::start(surroundings, &domain.configuration(), &settings.to_module())
                .during("have dom0 create a domain")?;
        Ok((Box::new(life), report))
    }

    /// Dom0 may be busy with xl, on a CPU that it shares with every domain.
    fn report_lag(&self) -> Duration {
        Duration::from_secs(30)
    }
}

impl Drop for Xen<'_> {
    /// Returns once no domain is left.
    fn drop(&mut self) {
        self.streams.clear();
        if let Dom0::Local { scripts, .. } = &mut self.dom0 {
            scripts.iter_mut().for_each(|script| _ = script.wait());
        }
    }
}
