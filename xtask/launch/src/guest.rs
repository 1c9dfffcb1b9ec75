//! What the supervisor needs of a platform: a way to start each VM, and a hold on one that runs.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::error::Error;
use crate::settings::Settings;

pub(crate) type Printer = Box<dyn Fn(&str) + Send>;

/// Runs the VMs of one system, and keeps what outlasts a reboot. It is dropped after its guests.
pub(crate) trait Host {
    /// Starts VM `number` with the devices that its rights ask for, and returns it with the stream
    /// of its report. A reboot is another call, once the earlier guest has been dropped.
    fn start(
        &mut self,
        number: usize,
        settings: Settings,
    ) -> Result<(Box<dyn Guest>, UnixStream), Error>;

    /// How long the end of VM 0's report may be on its way after VM 0 has halted.
    fn report_lag(&self) -> Duration {
        Duration::from_secs(5)
    }
}

/// One life of one VM. Its descriptor is readable once it has ended and all of its report is in the
/// stream. Dropping it ends it, and returns once all that it wrote has been passed on.
pub(crate) trait Guest: AsFd {
    /// Called once, when the monitor reports that it takes requests, and what its clock read then.
    fn ready(&mut self, _uptime: Option<Duration>) -> io::Result<()> {
        Ok(())
    }
    /// Writes a notice, after all that the guest has written to standard error. It outlives the guest.
    fn printer(&self) -> Printer {
        Box::new(|text| crate::notice(format_args!("{text}")))
    }
    /// Sends the application SIGTERM, or ends a VM that has none. Called only after `ready`.
    fn terminate(&mut self);
    /// Ends it at once. May be called again, and after it has ended.
    fn kill(&mut self);
    /// Stops its CPU, or lets it go on.
    fn set_suspended(&mut self, suspended: bool);
    /// Says in a few words how it ended, for when it left no report. Called once it has.
    fn wait(&mut self) -> io::Result<String>;
}
