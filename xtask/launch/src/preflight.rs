//! Finds what would stop a launch, before a build is spent on it.

use std::path::Path;

use profile::{Address, Platform};
use rustix::fs::{Access, access};

use crate::error::{During, Error};
use crate::network::{Subnet, user_tap};
use crate::options::{Accelerator, Options};
use crate::qemu::kvm_support;
use crate::relay::Listener;
use crate::settings::Settings;
use crate::supervise::Order;

/// Checks all but the images: that the options agree, that the ports are free, and that the TAP
/// device, the mounts, the accelerator and the result's folder can be used.
pub fn preflight(options: &Options) -> Result<(), Error> {
    check_options(options)?;
    Order::from_environment()?;
    Settings::new(options, 0)?;
    let folders = crate::folders::open(options)?;
    if options.platform == Platform::Linux && !folders.is_empty() {
        crate::folders::ruleset(&folders)?;
    }
    // All are held at once, so that two which clash with each other are found too.
    options.ports.iter().map(Listener::bind).collect::<Result<Vec<_>, _>>()?;
    options.tap.as_deref().map(user_tap).transpose()?;
    Ok(())
}

pub(crate) fn check_options(options: &Options) -> Result<(), Error> {
    let usage = |text: &str| Err(Error::Usage(text.into()));
    match (&options.network, &options.tap, options.ports.is_empty()) {
        (None, None, true) => {}
        (None, ..) => {
            return usage(
                "this image has no `net` component, so it can have no port or TAP device",
            );
        }
        (Some(_), Some(_), false) => return usage("`--port` cannot be used with `--tap`"),
        (Some(network), Some(_), true) if network.address == Address::Default => {
            return usage("`--tap` needs the guest's address: give `--ip CIDR` or `--ip dhcp`");
        }
        (Some(_), Some(_), true) => {}
        (Some(network), None, _) => drop(Subnet::of(network)?),
    }
    crate::network::check_allow(options)?;
    if options.platform == Platform::Xen {
        crate::xen::check_options(options)?;
    }
    match (options.platform, options.accelerator) {
        (Platform::Linux, Some(_)) => return usage("`--accel` is for the `qemu` platform"),
        (_, Some(Accelerator::Kvm)) => {
            kvm_support()
                .map_err(|reason| Error::Missing(format!("KVM cannot be used: {reason}")))?;
        }
        _ => {}
    }
    options.event_log.iter().try_for_each(|path| check_writable("the event log", path))?;
    options.result.iter().try_for_each(|path| check_writable("the result", path))
}

fn check_writable(what: &str, path: &Path) -> Result<(), Error> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let writable = match path {
        _ if path.is_dir() => Err(rustix::io::Errno::ISDIR),
        _ if path.exists() => access(path, Access::WRITE_OK),
        _ => access(folder, Access::WRITE_OK),
    };
    writable.during(format!("write {what} to {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn options() -> Options {
        Options { network: Some(Default::default()), ..Options::from_profile(&Default::default()) }
    }

    #[test]
    fn a_taken_port_is_named() {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let number = holder.local_addr().unwrap().port();
        let options = Options { ports: vec![format!("{number}:80").parse().unwrap()], ..options() };
        let message = preflight(&options).unwrap_err().to_string();
        assert!(
            message.contains(&format!("port {number} on 127.0.0.1 is already in use")),
            "{message}"
        );
    }

    #[test]
    fn options_that_cannot_take_effect_are_bad_usage() {
        preflight(&options()).unwrap();
        let ports = vec!["8080:80".parse().unwrap()];
        for options in [
            Options { network: None, ports: ports.clone(), ..options() },
            Options { tap: Some("tap0".into()), ports, ..options() },
            Options { tap: Some("tap0".into()), ..options() },
            Options { platform: Platform::Linux, accelerator: Some(Accelerator::Tcg), ..options() },
        ] {
            assert_eq!(preflight(&options).unwrap_err().status(), 2, "{options:?}");
        }
    }
}
