//! `restore`: resumes the system in a checkpoint. Nothing is built, as the file holds the image.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use launch::{Accelerator, Checkpoint, Error, Options};
use profile::{Address, Mount, Platform, Port, limits};

use super::run::{record, seconds};
use crate::failure::Failure;
use crate::host::{self, Need};

#[derive(clap::Args)]
pub struct Arguments {
    /// A file that `checkpoint` wrote
    file: PathBuf,
    #[command(flatten)]
    changes: Changes,
}

/// What may differ from the run that was saved.
#[derive(clap::Args)]
pub struct Changes {
    /// Refuse a checkpoint of any other platform
    #[arg(long, value_name = "qemu|linux")]
    pub platform: Option<Platform>,
    /// Forward a port, from 127.0.0.1 by default; replaces the saved run's ports
    #[arg(long = "port", value_name = "[ADDR:]HOST:GUEST[/udp]")]
    pub ports: Vec<Port>,
    /// Attach to an existing TAP device instead of forwarding ports
    #[arg(long, value_name = "NAME", conflicts_with = "ports")]
    pub tap: Option<String>,
    /// The guest's address, such as 10.0.0.2/24, or dhcp
    #[arg(long, value_name = "CIDR")]
    pub ip: Option<Address>,
    /// Show another host folder at one of the saved run's mounts
    #[arg(long = "mount", value_name = "HOST:GUEST[:rw]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Mount::from_argument(&text)))]
    pub mounts: Vec<Mount>,
    /// The machine's memory, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| limits::MEMORY.parse(text))]
    pub memory: Option<u64>,
    /// End the run with status 124 after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// How QEMU runs the guest [default: as it did]
    #[arg(long, value_name = "kvm|tcg")]
    pub accel: Option<Accelerator>,
    /// Write JSON that says who ended the run and why
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
    /// Write the event log and the writes to write-logged regions, as lines of JSON
    #[arg(long, value_name = "FILE")]
    pub event_log: Option<PathBuf>,
    /// A name by which `checkpoint` finds this run
    #[arg(long, value_parser = launch::check_run_name)]
    pub name: Option<String>,
    /// Log the application's system calls
    #[arg(long)]
    pub trace: bool,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<u8, Failure> {
        self.changes.restore(&self.file, setup)
    }
}

impl Changes {
    /// Gives the run's exit status.
    pub fn restore(&self, file: &Path, setup: bool) -> Result<u8, Failure> {
        let prepare = || {
            let checkpoint = Checkpoint::open(file)?;
            let options = self.apply(checkpoint.options()).map_err(|cause| {
                Error::Usage(format!("cannot restore {}: {cause}", file.display()))
            })?;
            launch::preflight(&options)?;
            host::require(
                if options.platform == Platform::Qemu { &[Need::Qemu] } else { &[] },
                setup,
            )?;
            Ok((options, checkpoint))
        };
        let (options, checkpoint) =
            prepare().inspect_err(|it| record(self.result.as_deref(), it))?;
        Ok(launch::restore(&options, checkpoint)?.status)
    }

    fn apply(&self, saved: Options) -> Result<Options, String> {
        if let Some(wanted) = self.platform.filter(|&wanted| wanted != saved.platform) {
            return Err(format!(
                "it was taken on `{}`, and cannot run on `{wanted}`",
                saved.platform
            ));
        }
        let mut options = Options {
            memory_bytes: self.memory.unwrap_or(saved.memory_bytes),
            accelerator: self.accel.or(saved.accelerator),
            timeout: self.timeout,
            result: self.result.clone(),
            event_log: self.event_log.clone(),
            name: self.name.clone(),
            trace: self.trace,
            ..saved
        };
        if self.tap.is_some() || !self.ports.is_empty() {
            (options.tap, options.ports) = (self.tap.clone(), self.ports.clone());
        }
        if let Some(address) = self.ip {
            options.network.as_mut().ok_or("it has no network, so it takes no --ip")?.address =
                address;
        }
        self.move_mounts(&mut options.mounts)?;
        Ok(options)
    }

    /// The guest's tree is part of what was saved, so only the host's side of a mount can change.
    fn move_mounts(&self, mounts: &mut [Mount]) -> Result<(), String> {
        for (index, new) in self.mounts.iter().enumerate() {
            let place = &new.guest;
            match mounts.iter_mut().find(|old| old.guest == *place) {
                _ if self.mounts[..index].iter().any(|earlier| earlier.guest == *place) => {
                    return Err(format!("--mount gives {place} twice"));
                }
                None => return Err(format!("it has no host folder at {place}")),
                Some(old) if old.writable == new.writable => *old = new.clone(),
                Some(old) if old.writable => {
                    return Err(format!("{place} was writable; add `:rw`"));
                }
                Some(_) => return Err(format!("{place} was read-only; drop `:rw`")),
            }
        }
        match mounts.iter().find(|mount| !mount.folder.is_dir()) {
            Some(Mount { guest, folder, writable, .. }) => Err(format!(
                "it needs the folder `{}` at {guest}, which is missing; give another with \
                 `--mount HOST:{guest}{}`",
                folder.display(),
                if *writable { ":rw" } else { "" }
            )),
            None => Ok(()),
        }
    }
}
