//! `bench keys`: the memory that Redis takes for a million small keys, beside the host's Redis.

use std::io;

use super::memory::MEBIBYTE;
use super::statistics::interleaved;
use super::subject::{self, Subject};
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine, guest, redis, resp};
use crate::failure::Failure;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "keys", needs: redis::NEEDS, default_rounds: 3, run };

const PROFILE: &str = "redis-mpk";
const TARGET: Target = Target::AtMost(1.1);
const KEYS: u32 = 1_000_000;
/// An allocator's size classes can favour any one size. Redis keeps the last apart from its header.
const VALUE_BYTES: [usize; 3] = [3, 16, 64];

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let subjects = [Subject::native("native"), Subject::shipped(PROFILE)?.aiming(TARGET)];
    let arguments = guest::load(PROFILE, &[])?.app.args;
    let keys = effort.share_of(KEYS);
    let progress = Progress::new();
    let mut rows = Vec::new();
    for value_bytes in VALUE_BYTES {
        progress.step(&format!("Storing {keys} values of {value_bytes} bytes"));
        let measure = |subject| -> io::Result<[f64; 2]> {
            let mut server = redis::start_empty(machine, subject, &arguments)?;
            let empty = server.resident_bytes()?;
            resp::fill(&server, keys, value_bytes).map_err(|cause| server.abandon(&cause))?;
            Ok([empty, server.resident_bytes()?].map(|bytes| bytes as f64 / MEBIBYTE))
        };
        let (mut empty, mut full) = ([vec![], vec![]], [vec![], vec![]]);
        for index in (0..effort.rounds).flat_map(|round| interleaved(subjects.len(), round)) {
            let subject = &subjects[index];
            let [before, after] = measure(subject).map_err(|cause| subject.failure(cause))?;
            empty[index].push(before);
            full[index].push(after);
        }
        let compared = subject::rows(&format!("{value_bytes} B, "), &subjects, &full);
        let with_empty = compared.into_iter().zip(&empty);
        rows.extend(with_empty.map(|(row, empty)| row.with_context("Before the keys", empty)));
    }
    let title = format!("Redis with {keys} keys, by the size of a value");
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: "Resident MiB", rows }])
}
