//! `bench sqlite`: how long SQLite takes over many small transactions, and over its own speed test.

use std::io;
use std::process::Command;
use std::time::Duration;

use super::process::{Process, pinned};
use super::statistics::interleaved;
use super::subject::{self, Subject};
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "sqlite",
    needs: &[Need::Rust, Need::C, Need::Tcl, Need::Baselines],
    default_rounds: 40,
    run,
};

pub const NATIVE: Benchmark = Benchmark { name: "sqlite-native", run: native, ..BENCHMARK };

pub const BASELINE: &str = "sqlite";
pub const WALLED: &str = "sqlite-mpk3";
const IN_VM: &str = "sqlite-ept";
const ON_TMPFS: &str = "native, on tmpfs";
const TARGET: Target = Target::AtMost(1.4);
const NATIVE_TARGET: Target = Target::AtMost(0.6);

pub const INSERTS: u32 = 5000;
/// speedtest1's `--size`, whose default is 100.
const SPEEDTEST_SIZE: u32 = 20;
/// A tmpfs on any usual Linux.
pub const MEMORY_FOLDER: &str = "/dev/shm";
/// In the working folder, which for an image is in `ramfs`.
pub const DATABASE: &str = "bench.db";
const RUN_LIMIT: Duration = Duration::from_secs(120);

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let shells = [
        image(BASELINE, "sqlite")?,
        image(WALLED, "sqlite")?.aiming(TARGET),
        image(IN_VM, "sqlite")?,
        Subject::native(ON_TMPFS),
    ];
    let speedtests =
        [image(BASELINE, "speedtest1")?, image(WALLED, "speedtest1")?, image(IN_VM, "speedtest1")?];

    Ok(vec![inserts(machine, effort, &shells)?, speedtest(machine, effort, &speedtests)?])
}

fn native(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let shells = [
        Subject::native(ON_TMPFS),
        image(BASELINE, "sqlite")?,
        image(WALLED, "sqlite")?.aiming(NATIVE_TARGET),
    ];
    Ok(vec![Table { benchmark: NATIVE.name, ..inserts(machine, effort, &shells)? }])
}

pub(super) fn inserts(
    machine: &Machine,
    effort: Effort,
    shells: &[Subject],
) -> Result<Table, Failure> {
    let inserts = effort.share_of(INSERTS);
    let title = format!("SQLite, {inserts} inserts, each a transaction");
    table(machine, effort, title, shells, |shell| insert(shell, inserts))
}

/// A shipped profile with `component` as its application.
pub(super) fn image(profile: &str, component: &str) -> Result<Subject, Failure> {
    image_with(profile, component, &[])
}

pub(super) fn image_with(
    profile: &str,
    component: &str,
    overrides: &[&str],
) -> Result<Subject, Failure> {
    let component = format!("app.component={component}");
    Subject::image(profile, profile, &[&[&*component, "app.args=[]"], overrides].concat())
}

pub(super) fn speedtest(
    machine: &Machine,
    effort: Effort,
    subjects: &[Subject],
) -> Result<Table, Failure> {
    let size = effort.share_of(SPEEDTEST_SIZE).to_string();
    table(machine, effort, format!("SQLite's speedtest1 --size {size}"), subjects, |mut program| {
        let output = output(program.args(["--size", &size, DATABASE]))?;
        total_seconds(&output).ok_or_else(|| unexpected("speedtest1's total", &output))
    })
}

/// The seconds that `shell` takes over that many inserts.
pub fn insert(mut shell: Command, inserts: u32) -> io::Result<f64> {
    let output = output(shell.arg(DATABASE).args(script(inserts)))?;
    inserting_seconds(&output, inserts).ok_or_else(|| unexpected("a time and a count", &output))
}

/// `seconds` is given a command that starts the subject afresh.
fn table(
    machine: &Machine,
    Effort { rounds, .. }: Effort,
    title: String,
    subjects: &[Subject],
    seconds: impl Fn(Command) -> io::Result<f64>,
) -> Result<Table, Failure> {
    let progress = Progress::new();
    progress.step(&format!("Timing {title}"));
    let mut milliseconds = vec![Vec::new(); subjects.len()];
    for index in (0..rounds).flat_map(|round| interleaved(subjects.len(), round)) {
        let subject = &subjects[index];
        let command = match &subject.guest {
            Some(guest) => guest.command(machine),
            None => pinned("sqlite3", machine.server_cpu),
        };
        milliseconds[index].push(1e3 * seconds(command).map_err(|cause| subject.failure(cause))?);
    }
    let rows = subject::rows("", subjects, &milliseconds);
    Ok(Table { benchmark: BENCHMARK.name, title, unit: "Milliseconds", rows })
}

/// Runs a command in a new folder in memory, which is also its home: the shell reads a file there.
fn output(command: &mut Command) -> io::Result<String> {
    let folder = tempfile::tempdir_in(MEMORY_FOLDER)?;
    Process::spawn(command.current_dir(&folder).env("HOME", folder.path()))?.output(RUN_LIMIT)
}

/// The shell's arguments. It writes the statements to a file first, so that no console is timed,
/// and on one line, for which `.timer` then gives one time.
pub fn script(inserts: u32) -> [String; 7] {
    let statement = "'INSERT INTO items VALUES(' || value || ', ''item ' || value || ''');'";
    [
        "CREATE TABLE items(id INTEGER PRIMARY KEY, name TEXT)".into(),
        ".once inserts.sql".into(),
        format!("SELECT group_concat({statement}, ' ') FROM generate_series(1, {inserts})"),
        ".timer on".into(),
        ".read inserts.sql".into(),
        ".timer off".into(),
        "SELECT count(*) FROM items".into(),
    ]
}

/// The time that [`script`] prints, if every row is there.
fn inserting_seconds(output: &str, inserts: u32) -> Option<f64> {
    let [time, count] = output.lines().collect::<Vec<_>>()[..] else { return None };
    let seconds = time.strip_prefix("Run Time: real ")?.split(' ').next()?;
    positive(seconds).filter(|_| count.parse() == Ok(inserts))
}

fn total_seconds(output: &str) -> Option<f64> {
    let total = output.lines().find_map(|line| line.trim().strip_prefix("TOTAL"))?;
    positive(total.trim_start_matches('.').trim().strip_suffix('s')?)
}

fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_only_if_every_row_was_inserted() {
        let output = "Run Time: real 0.125 user 0.050000 sys 0.070000\n5000\n";
        assert_eq!(inserting_seconds(output, 5000), Some(0.125));
        assert_eq!(inserting_seconds(output, 5001), None);
        assert_eq!(inserting_seconds(&output.replace("0.125", "0.000"), 5000), None);
    }

    #[test]
    fn the_speed_test_gives_its_total() {
        let output = " 990 - ANALYZE........    0.004s\n       TOTAL.......    1.250s\n";
        assert_eq!(total_seconds(output), Some(1.25));
        assert_eq!(total_seconds(output.lines().next().unwrap()), None);
    }
}
