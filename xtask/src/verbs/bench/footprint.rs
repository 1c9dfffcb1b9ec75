//! `bench footprint`: the size of a stripped image, and the least memory in which that serves.

use std::io;
use std::process::Command;
use std::time::Duration;

use super::guest::Guest;
use super::process::Process;
use super::redis::{self, CONNECTIONS, Load, PIPELINE, Workload};
use super::subject::Subject;
use super::table::{Row, Table};
use super::{Benchmark, Effort, Machine, guest, linux_guest, resp};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "footprint",
    needs: &[Need::Rust, Need::C, Need::Qemu, Need::RedisClient, Need::Baselines],
    default_rounds: 2,
    run,
};

const PROFILE: &str = "redis-mpk";
const TARGET_MEBIBYTES: u32 = 16;
const TARGET_KILOBYTES: f64 = 2500.0;

const WORKLOAD: Workload = Workload { payload_bytes: 3, keys: 10_000, sample_pipelines: 2000 };
const STRIPPING_LIMIT: Duration = Duration::from_secs(60);

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let subject = linux_guest::image(PROFILE)?;
    let built = subject.guest.clone().expect("it is an image");
    let folder = tempfile::tempdir().map_err(Failure::during("make a temporary folder"))?;
    let stripped = folder.path().join("stripped.elf");
    let bytes = Process::spawn(Command::new("strip").arg("-o").arg(&stripped).args(built.images()))
        .and_then(|process| process.output(STRIPPING_LIMIT))
        .and_then(|_| Ok(stripped.metadata()?.len()))
        .map_err(Failure::during("strip the image"))?;

    let guest = built.with_image(&stripped);
    let most = (guest::load(PROFILE, &[])?.machine.memory_bytes >> 20) as u32;
    let progress = Progress::new();
    let trial = |mebibytes| {
        progress.step(&format!("Trying {PROFILE} in {mebibytes} MiB"));
        serve(machine, effort, guest.clone().with_memory(mebibytes))
    };
    let search = |_| smallest(TARGET_MEBIBYTES, most, trial).map(f64::from);
    let least: io::Result<Vec<_>> = (0..effort.rounds).map(search).collect();
    let least = least.map_err(|cause| subject.failure(cause))?;

    let table =
        |title, unit, row| Table { benchmark: BENCHMARK.name, title, unit, rows: vec![row] };
    let keys = WORKLOAD.keys;
    Ok(vec![
        table(
            format!(
                "The least memory that serves {CONNECTIONS} connections and {keys} keys on `qemu`"
            ),
            "MiB",
            Row::bounded(&format!("{PROFILE}, memory"), &least, TARGET_MEBIBYTES.into()),
        ),
        table(
            "The stripped image for `qemu`".into(),
            "kB",
            Row::bounded(&format!("{PROFILE}, image"), &[bytes as f64 / 1e3], TARGET_KILOBYTES),
        ),
    ])
}

/// Passes if it boots, answers every request, and then takes each of the keys.
fn serve(machine: &Machine, effort: Effort, guest: Guest) -> io::Result<()> {
    let mut subject = Subject::native(PROFILE);
    subject.guest = Some(guest);
    let mut server = redis::start_empty(machine, &subject, &[])?;
    for (command, pipeline) in [("SET", PIPELINE), ("GET", PIPELINE), ("SET", 1), ("GET", 1)] {
        let requests = pipeline * effort.share_of(WORKLOAD.sample_pipelines);
        let load = Load { command, connections: CONNECTIONS, pipeline, requests };
        redis::sample(machine, &mut server, WORKLOAD, load)?;
    }
    resp::fill(&server, WORKLOAD.keys, WORKLOAD.payload_bytes as usize)
}

/// The least number up to `most` that passes, if all above it do. If `most` fails, gives its error.
fn smallest<E>(
    guess: u32,
    most: u32,
    mut trial: impl FnMut(u32) -> Result<(), E>,
) -> Result<u32, E> {
    let (mut failing, mut passing) = (0, guess.min(most));
    while let Err(error) = trial(passing) {
        if passing == most {
            return Err(error);
        }
        (failing, passing) = (passing, most.min(2 * passing));
    }
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        if trial(middle).is_ok() { passing = middle } else { failing = middle }
    }
    Ok(passing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_bound_on_either_side_of_its_guess() {
        let search =
            |bound| smallest(16, 100, |size| if size >= bound { Ok(()) } else { Err(size) });
        for bound in 1..=100 {
            assert_eq!(search(bound), Ok(bound));
        }
        assert_eq!(search(101), Err(100));
    }
}
