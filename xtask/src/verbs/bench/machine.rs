//! The machine that figures are taken on, and which of its CPUs does what.

use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::{keyless, unexpected};

#[derive(Serialize, Deserialize)]
pub struct Machine {
    processor: String,
    kernel: String,
    /// Over the minute before the run.
    load_average: f64,
    pub server_cpu: usize,
    /// The server's too, where there is only one.
    pub client_cpu: usize,
    /// Images on `linux` had their keys left out.
    #[serde(default)]
    pub without_keys: bool,
}

impl Machine {
    pub fn describe() -> io::Result<Self> {
        let read = fs::read_to_string;
        let (status, load) = (read("/proc/self/status")?, read("/proc/loadavg")?);
        let allowed = field(&status, "Cpus_allowed_list").unwrap_or_default();
        let (client_cpu, server_cpu) =
            first_and_last(allowed).ok_or_else(|| unexpected("a list of CPUs", allowed))?;
        let load_average = load.split(' ').next().and_then(|load| load.parse().ok());
        Ok(Self {
            processor: field(&read("/proc/cpuinfo")?, "model name").unwrap_or("unknown").into(),
            kernel: read("/proc/sys/kernel/osrelease")?.trim().into(),
            load_average: load_average.ok_or_else(|| unexpected("a load average", &load))?,
            server_cpu,
            client_cpu,
            without_keys: keyless::is_chosen(),
        })
    }

    /// Differs between machines whose figures must not be mixed.
    pub fn identity(&self) -> String {
        let Self { processor, kernel, server_cpu, client_cpu, .. } = self;
        let host = rustix::system::uname();
        format!("{:?} {processor} {kernel} {server_cpu} {client_cpu}", host.nodename())
    }
}

/// The value on the first `NAME: VALUE` line of a file in /proc.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// The ends of a list such as `0-3,8`.
fn first_and_last(list: &str) -> Option<(usize, usize)> {
    let numbers = || list.split([',', '-']);
    Some((numbers().next()?.parse().ok()?, numbers().next_back()?.parse().ok()?))
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, kernel, load_average, server_cpu, client_cpu, without_keys } = self;
        write!(f, "{processor}, Linux {kernel}, load average {load_average:.2}; ")?;
        write!(f, "images on CPU {server_cpu}, clients on CPU {client_cpu}")?;
        if *without_keys { write!(f, "; every wall of keys was left out") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_cpus_gives_its_ends() {
        assert_eq!(first_and_last("0-1"), Some((0, 1)));
        assert_eq!(first_and_last("2,4-7,12"), Some((2, 12)));
        assert_eq!(first_and_last("3"), Some((3, 3)));
        assert_eq!(first_and_last(""), None);
    }

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let text = "model\t\t: 1\nmodel name\t: Some CPU: 2 GHz\n";
        assert_eq!(field(text, "model name"), Some("Some CPU: 2 GHz"));
        assert_eq!(field(text, "name"), None);
    }
}
