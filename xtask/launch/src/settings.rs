//! The settings that an image reads at boot.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{SystemTime, UNIX_EPOCH};

use abi::boot::{ExtraSetting, Key, MAX_SETTINGS_BYTES, Setting};
use abi::call::Rights;
use profile::{Address, Platform};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::{stdio, termios};

use crate::error::{During, Error};
use crate::network::Subnet;
use crate::options::{Injection, Options};

/// A run of records, as `abi::boot` describes them.
#[derive(Debug)]
pub(crate) struct Settings(Vec<u8>);

impl Settings {
    /// What VM `number` may know.
    pub(crate) fn new(options: &Options, number: usize) -> Result<Self, Error> {
        let (mut settings, vm) = (Self(Vec::new()), options.vm(number));
        if vm.rights.contains(Rights::APPLICATION) {
            settings.push_invocation(options)?;
        }
        if let Some(network) = &options.network {
            let address = match network.address {
                Address::Default => Address::Static(Subnet::DEFAULT.guest, Subnet::DEFAULT.prefix),
                chosen => chosen,
            };
            settings.push(Setting::Address, address.to_string())?;
            for (setting, value) in
                [(Setting::Gateway, network.gateway), (Setting::Dns, network.dns)]
            {
                if let Some(value) = value {
                    settings.push(setting, value.to_string())?;
                }
            }
        }
        for mount in &options.mounts {
            let access = if mount.writable { "rw" } else { "ro" };
            settings.push(Setting::Mount, format!("{access}:{}", mount.guest))?;
        }
        for (path, target) in &options.symlinks {
            settings.push(ExtraSetting::Symlink, format!("{path}\n{target}"))?;
        }
        let is_here = |it: &&Injection| vm.compartments.contains(&it.compartment);
        for Injection { compartment, interval } in options.injections.iter().filter(is_here) {
            settings
                .push(Setting::InjectFault, format!("{compartment}:{}", interval.as_nanos()))?;
        }
        for order in &options.fuzz {
            settings.push(Setting::Fuzz, order)?;
        }
        if options.event_log.is_some() {
            settings.push(ExtraSetting::EventLog, "")?;
        }
        if options.trace {
            settings.push(Setting::Trace, "")?;
        }
        for (number, stream) in
            [stdio::stdin(), stdio::stdout(), stdio::stderr()].iter().enumerate()
        {
            if termios::isatty(stream) {
                settings.push(Setting::Terminal, number.to_string())?;
            }
        }
        match options.platform {
            Platform::Linux => settings.push(Setting::Memory, options.memory_bytes.to_string())?,
            Platform::Xen => {}
            Platform::Qemu => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                settings.push(Setting::LaunchTime, now.as_nanos().to_string())?;
            }
        }
        Ok(settings)
    }

    fn push_invocation(&mut self, options: &Options) -> Result<(), Error> {
        for argument in &options.arguments {
            self.push(Setting::Argument, argument.as_bytes())?;
        }
        let variables = options.environment.iter().enumerate();
        let last: HashMap<_, _> = variables.clone().map(|(at, (name, _))| (name, at)).collect();
        for (_, (name, value)) in variables.filter(|(at, (name, _))| last[name] == *at) {
            if name.is_empty() || name.as_bytes().contains(&b'=') {
                return Err(Error::Usage(format!("{name:?} cannot name an environment variable")));
            }
            self.push(Setting::Environment, [name.as_bytes(), value.as_bytes()].join(&b'='))?;
        }
        Ok(())
    }

    pub(crate) fn push(
        &mut self,
        setting: impl Into<Key>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        let (Key(key), value) = (setting.into(), value.as_ref());
        if value.contains(&0) {
            return Err(Error::Usage(format!("the application's {key} cannot hold a NUL byte")));
        }
        self.0.extend([key.as_bytes(), b"=", value, b"\0"].concat());
        if self.0.len() > MAX_SETTINGS_BYTES {
            return Err(Error::Usage(format!(
                "the application's arguments and environment exceed {} KiB",
                MAX_SETTINGS_BYTES >> 10
            )));
        }
        Ok(())
    }

    /// As a boot module. xl cannot load an empty file, and an empty record means nothing.
    pub(crate) fn to_module(&self) -> Vec<u8> {
        [&self.0[..], b"\0"].concat()
    }

    /// A file in memory, which has no name to leave behind or for other users to open.
    pub(crate) fn to_file(&self) -> Result<OwnedFd, Error> {
        let write = || {
            let mut file = File::from(memfd_create("caisson-settings", MemfdFlags::CLOEXEC)?);
            file.write_all(&self.0)?;
            file.rewind().map(|()| file.into())
        };
        write().during("store the image's settings")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options() -> Options {
        Options::from_profile(&profile::Profile::default())
    }

    fn values(options: &Options, setting: Setting) -> Vec<String> {
        values_in(options, 0, setting)
    }

    fn values_in(options: &Options, number: usize, setting: Setting) -> Vec<String> {
        let settings = Settings::new(options, number).unwrap();
        let found =
            abi::boot::records(&settings.0).filter(|(key, _)| *key == setting.key().as_bytes());
        found.map(|(_, value)| String::from_utf8(value.into()).unwrap()).collect()
    }

    #[test]
    fn a_later_variable_replaces_an_earlier_one() {
        let environment = [("A", "1"), ("B", "x=y"), ("A", "")].map(|(n, v)| (n.into(), v.into()));
        let options = Options { environment: environment.into(), ..options() };
        assert_eq!(values(&options, Setting::Environment), ["B=x=y", "A="]);
    }

    #[test]
    fn only_an_image_with_a_network_gets_an_address() {
        assert!(values(&options(), Setting::Address).is_empty());
        let options = Options { network: Some(Default::default()), ..options() };
        assert_eq!(values(&options, Setting::Address), ["10.0.2.15/24"]);
    }

    #[test]
    fn an_injected_fault_has_its_interval_in_nanoseconds() {
        let injections = ["network", "files:0.06", "app:2s"].map(|text| text.parse().unwrap());
        let options = Options { injections: injections.into(), ..options() };
        let expected = ["network:1000000000", "files:60000000", "app:2000000000"];
        assert_eq!(values(&options, Setting::InjectFault), expected);
    }

    #[test]
    fn a_vm_gets_only_its_own_settings() {
        let vm = |name: &str, rights| profile::Vm {
            name: name.into(),
            compartments: vec![name.into()],
            rights,
            ..options().vm(0)
        };
        let options = Options {
            vms: vec![vm("app", Rights::APPLICATION), vm("network", Rights::NET_DEVICE)],
            environment: vec![("TOKEN".into(), "secret".into())],
            network: Some(Default::default()),
            injections: vec!["network".parse().unwrap()],
            ..options()
        };
        let settings =
            [Setting::Argument, Setting::Environment, Setting::Address, Setting::InjectFault];
        let counts = |number| settings.map(|setting| values_in(&options, number, setting).len());
        assert_eq!([counts(0), counts(1)], [[1, 1, 1, 0], [0, 0, 1, 1]]);
    }

    #[test]
    fn text_that_would_forge_a_record_or_overflow_the_guest_is_refused() {
        for argument in ["a\0trace=".into(), "x".repeat(MAX_SETTINGS_BYTES)] {
            let options = Options { arguments: vec![argument.into()], ..options() };
            assert!(matches!(Settings::new(&options, 0), Err(Error::Usage(_))));
        }
    }
}
