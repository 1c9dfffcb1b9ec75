//! The `iperf` benchmarks: the bits that a server receives in a second of its own CPU time.

use std::io;
use std::path::Path;

use super::host_program::HostProgram;
use super::process::pinned;
use super::server::Server;
use super::subject::{self, Subject};
use super::table::{Row, Table, Target};
use super::throughput::{self, Sample, Samples};
use super::{Benchmark, Effort, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;

pub const MECHANISMS: Benchmark = Benchmark {
    name: "iperf",
    needs: &[Need::Rust, Need::Baselines],
    default_rounds: 24,
    run: mechanisms,
};
pub const HARDENING: Benchmark = Benchmark {
    name: "iperf-hardening",
    needs: &[Need::Rust, Need::C, Need::Baselines],
    default_rounds: 36,
    run: hardening,
};
pub const NATIVE: Benchmark = Benchmark { name: "iperf-native", run: native, ..MECHANISMS };

pub const PORT: u16 = 5001;
/// For where every server must do the same work.
pub const SAMPLE_KIBIBYTES: u32 = 128 << 10;
const WARMING_KIBIBYTES: u32 = 4 << 10;
/// About how long a sample lasts, or takes of the server's CPU if that is longer.
const SAMPLE_SECONDS: f64 = 0.15;
/// What the client writes at a time. It sends a whole number of these.
const WRITE_KIBIBYTES: u32 = 128;
const UNIT: &str = "Mbit/s of server CPU";

const BUFFER_BYTES: [u32; 6] = [64, 256, 1 << 10, 4 << 10, 16 << 10, 128 << 10];
/// The server's default.
const READ_AHEAD_BYTES: u32 = 16 << 10;
const TARGET: Target = Target::AtLeast(0.90);
const TARGET_FROM_BYTES: u32 = 256;
const NATIVE_TARGET: Target = Target::AtLeast(0.8);

/// The same loop in C, for the host and for the rows that need a libc.
const RECEIVER: &str = "benches/receiver.c";

const APART: &str = "benches/iperf-apart.toml";
const RECEIVER_APART: &str = "benches/receiver-apart.toml";
/// The compartments of both, and what a row calls each.
const PARTS: [(&str, &str); 5] = [
    ("net", "net"),
    ("netdev", "netdev"),
    ("sched", "sched"),
    ("app", "the application"),
    ("system", "the rest"),
];
/// What the FlexOS prototype builds with GCC.
const HARDENED: &str = r#"["asan", "ubsan", "stack-protector"]"#;
const HARDENING_READS: Reads = Reads { buffer_bytes: 1 << 10, ahead_bytes: READ_AHEAD_BYTES };

#[derive(Clone, Copy)]
struct Reads {
    buffer_bytes: u32,
    ahead_bytes: u32,
}

fn mechanisms(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let receiver = HostProgram::compile(RECEIVER)?;
    let shared = ["compartment.network.isolation=mpk-shared-stack"];
    let (none, shared, switched, vm) = (
        Subject::shipped("iperf")?,
        Subject::image("shared stack", "iperf-mpk", &shared)?,
        Subject::shipped("iperf-mpk")?,
        Subject::shipped("iperf-ept")?,
    );

    let table = |title: &str, ahead_bytes, sizes: &[u32]| -> Result<Table, Failure> {
        let mut rows = Vec::new();
        for &buffer_bytes in sizes {
            let has_target = ahead_bytes > 0 && buffer_bytes >= TARGET_FROM_BYTES;
            let switched = switched.clone().aiming(has_target.then_some(TARGET));
            let subjects = [
                none.clone(),
                shared.clone(),
                switched,
                vm.clone(),
                Subject::native("native, on loopback"),
            ];
            let (prefix, reads) = (size(buffer_bytes) + ", ", Reads { buffer_bytes, ahead_bytes });
            rows.extend(measure(
                machine,
                effort,
                &prefix,
                &subjects,
                Some(receiver.path()),
                reads,
            )?);
        }
        Ok(Table { benchmark: MECHANISMS.name, title: title.into(), unit: UNIT, rows })
    };
    // From this size on, nothing is read ahead anyway.
    let small = &BUFFER_BYTES[..BUFFER_BYTES.partition_point(|&bytes| bytes < READ_AHEAD_BYTES)];
    let title = format!("iperf by buffer size, with {} of read-ahead", size(READ_AHEAD_BYTES));
    Ok(vec![
        table(&title, READ_AHEAD_BYTES, &BUFFER_BYTES)?,
        table("iperf by buffer size, with a call to the stack for each read", 0, small)?,
    ])
}

fn native(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let subjects = [
        Subject::native("native, over veth"),
        Subject::shipped("iperf")?,
        Subject::shipped("iperf-mpk")?.aiming(NATIVE_TARGET),
    ];
    let arguments = ["-s", "-l", &format!("{WRITE_KIBIBYTES}K")];
    let samples = samples(machine, effort, "iperf", &subjects, |subject| match &subject.guest {
        Some(guest) => Server::guest(guest.server(machine).args(arguments)),
        None => Server::behind_veth(pinned("iperf", machine.server_cpu).args(arguments)),
    })?;
    let title = format!("iperf with buffers of {WRITE_KIBIBYTES} KiB");
    let by_clock: Vec<Vec<_>> =
        samples.iter().map(|each| each.iter().map(|it| it.per_second).collect()).collect();
    let by_cpu = throughput::rows("", &subjects, &samples, "Mbit/s");
    let by_clock = subject::rows("by the clock, ", &subjects.map(|it| it.aiming(None)), &by_clock);
    let table = |title, unit, rows| Table { benchmark: NATIVE.name, title, unit, rows };
    Ok(vec![
        table(title.clone(), UNIT, by_cpu),
        table(title + ", by the clock", "Mbit/s", by_clock),
    ])
}

fn hardening(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let image = |name: &str, profile: &str, overrides: Vec<String>| {
        Subject::image(name, &crate::root().join(profile).to_string_lossy(), &overrides)
    };
    let mut rust = vec![image("unhardened", APART, hardened(|_| false))?];
    for (part, name) in PARTS {
        rust.push(image(&format!("only {name}"), APART, hardened(|it| it == part))?);
        rust.push(image(&format!("all but {name}"), APART, hardened(|it| it != part))?);
    }
    rust.push(image("the entire system", APART, hardened(|_| true))?);

    let mut c = Vec::new();
    for (name, libc, others) in [
        ("unhardened", "[]", false),
        ("only libc", HARDENED, false),
        ("all but libc", "[]", true),
        ("the entire system", HARDENED, true),
    ] {
        let mut overrides = hardened(|_| others);
        overrides.push(format!("compartment.app.libc-hardening={libc}"));
        c.push(image(name, RECEIVER_APART, overrides)?);
    }

    let table = |server: &str, subjects: &[Subject]| -> Result<Table, Failure> {
        let reads = size(HARDENING_READS.buffer_bytes);
        Ok(Table {
            benchmark: HARDENING.name,
            title: format!("{server} by what is hardened, with reads of {reads}"),
            unit: UNIT,
            rows: measure(machine, effort, "", subjects, None, HARDENING_READS)?,
        })
    };
    Ok(vec![table("iperf", &rust)?, table("The C receiver", &c)?])
}

/// The overrides that harden each chosen compartment.
fn hardened(is_chosen: impl Fn(&str) -> bool) -> Vec<String> {
    let chosen = PARTS.into_iter().filter(|(part, _)| is_chosen(part));
    chosen.map(|(part, _)| format!("compartment.{part}.hardening={HARDENED}")).collect()
}

fn size(bytes: u32) -> String {
    if bytes < 1 << 10 { format!("{bytes} B") } else { format!("{} KiB", bytes >> 10) }
}

/// `native` is the program for a subject that is not an image.
fn measure(
    machine: &Machine,
    effort: Effort,
    prefix: &str,
    subjects: &[Subject],
    native: Option<&Path>,
    Reads { buffer_bytes, ahead_bytes }: Reads,
) -> Result<Vec<Row>, Failure> {
    let arguments = ["-l", &buffer_bytes.to_string(), "--read-ahead", &ahead_bytes.to_string()];
    let title = format!("reads of {}", size(buffer_bytes));
    let samples = samples(machine, effort, &title, subjects, |subject| match &subject.guest {
        Some(guest) => Server::guest(guest.server(machine).args(arguments)),
        None => {
            let program = native.expect("a native subject has its program");
            Server::native(pinned(program, machine.server_cpu).args(arguments))
        }
    })?;
    Ok(throughput::rows(prefix, subjects, &samples, "Mbit/s"))
}

/// Servers differ a hundredfold in speed, so each is sent as much as it takes in the same time.
fn samples(
    machine: &Machine,
    effort: Effort,
    title: &str,
    subjects: &[Subject],
    launch: impl Fn(&Subject) -> io::Result<Server>,
) -> Result<Samples, Failure> {
    let start = |subject: &Subject| {
        let mut server = launch(subject)?;
        server.await_listener(PORT)?;
        let kibibytes = sample_kibibytes(machine, &mut server, effort.quick)?;
        Ok((server, kibibytes))
    };
    let sample = |(server, kibibytes): &mut _, ()| send(machine, server, *kibibytes);
    let [samples] = throughput::measure((title, effort.rounds), subjects, [()], start, sample)?;
    Ok(samples)
}

/// Warms a server up, and finds how much makes a sample for it.
fn sample_kibibytes(machine: &Machine, server: &mut Server, quick: bool) -> io::Result<u32> {
    let steps = if quick { 0 } else { 2 };
    send(machine, server, WARMING_KIBIBYTES).and_then(|_| {
        (0..steps).try_fold(WARMING_KIBIBYTES, |size, _| send(machine, server, size).map(sized))
    })
}

/// The kibibytes that take [`SAMPLE_SECONDS`] at the rate of `sample`.
fn sized(sample: Sample) -> u32 {
    let bytes_per_second = sample.per_second.min(sample.per_cpu_second) * 1e6 / 8.0;
    let kibibytes = (bytes_per_second * SAMPLE_SECONDS / 1024.0) as u32;
    kibibytes.max(WARMING_KIBIBYTES) / WRITE_KIBIBYTES * WRITE_KIBIBYTES
}

/// The client ends when the server closes, which is after it has read the last byte.
pub fn send(machine: &Machine, server: &mut Server, kibibytes: u32) -> io::Result<Sample> {
    let bytes = u64::from(kibibytes) << 10;
    let mut client = pinned("iperf", machine.client_cpu);
    client.args(["-c", &server.address.to_string(), "-p", &PORT.to_string()]);
    client.args(["-y", "C", "-n", &bytes.to_string()]);
    let load = server.serve(&mut client)?;
    let bits_per_second = bits_per_second(&load.output, bytes).ok_or_else(|| {
        server.abandon(&unexpected(&format!("iperf's report of {bytes} bytes"), &load.output))
    })?;
    let per_cpu_second = 8.0 * bytes as f64 / load.server_cpu_time.as_secs_f64() / 1e6;
    Ok(Sample { per_cpu_second, per_second: bits_per_second / 1e6 })
}

/// The last field of `-y C`, if the one before it says that all of `bytes` went.
fn bits_per_second(csv: &str, bytes: u64) -> Option<f64> {
    let mut fields = csv.trim_end().rsplit(',').map(|field| field.parse::<u64>().ok());
    let (rate, sent) = (fields.next()??, fields.next()??);
    (sent == bytes && rate > 0).then_some(rate as f64)
}

#[cfg(test)]
mod tests {
    use profile::Isolation;

    use super::*;

    #[test]
    fn a_rate_counts_only_if_every_byte_was_sent() {
        let csv = "19700101000000,10.0.2.2,56188,10.0.2.15,5001,1,0.0-0.1,1048576,4034924482\n";
        assert_eq!(bits_per_second(csv, 1 << 20), Some(4_034_924_482.0));
        assert_eq!(bits_per_second(csv, 2 << 20), None);
        assert_eq!(bits_per_second("", 0), None);
    }

    #[test]
    fn a_sample_is_whole_writes_and_is_sized_by_the_slower_rate() {
        let sized = |per_cpu_second, per_second| sized(Sample { per_cpu_second, per_second });
        assert_eq!([sized(8000.0, 40_000.0), sized(40_000.0, 8000.0)], [1144 * 128; 2]);
        assert_eq!(sized(1.0, 1.0), WARMING_KIBIBYTES);
    }

    #[test]
    fn the_parts_are_the_whole_image_and_each_is_hardened_alone() {
        for file in [APART, RECEIVER_APART] {
            for (part, _) in PARTS {
                let (path, overrides) = (crate::root().join(file), hardened(|it| it == part));
                let profile = super::super::guest::load(&path.to_string_lossy(), &overrides);
                let compartments = profile.unwrap().compartments;
                assert_eq!(compartments.len(), PARTS.len());
                for each in compartments {
                    assert_eq!(each.isolation, Isolation::MpkSwitchedStack);
                    assert_eq!(each.hardening.is_empty(), each.name != part, "{}", each.name);
                }
            }
        }
    }
}
