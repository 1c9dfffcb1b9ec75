//! How long `plan` takes, from its start to its end, on graphs that are hard to colour.

use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, io};

use serde_json::Value;

use super::machine::Machine;
use super::table::{Row, Table};
use super::{Benchmark, Effort, unexpected};
use crate::failure::Failure;

pub const BENCHMARK: Benchmark = Benchmark { name: "plan", needs: &[], default_rounds: 9, run };

const COMPONENTS: usize = 40;
const TARGET_MS: f64 = 1000.0;

struct Case {
    components: usize,
    /// Each has the higher number first.
    conflicts: Vec<(usize, usize)>,
    /// This many may write anything, and a further quarter of all cannot share with those.
    unsafe_components: usize,
}

impl Case {
    fn random(percent: u8, unsafe_components: usize, seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let pairs = (0..COMPONENTS).flat_map(|high| (0..high).map(move |low| (high, low)));
        let conflicts = pairs.filter(|_| dice.u8(..100) < percent).collect();
        Self { components: COMPONENTS, conflicts, unsafe_components }
    }

    /// The first vertices of a graph with no triangle, which gives a search no bound to stop at.
    fn mycielski(components: usize) -> Self {
        let (mut size, mut conflicts) = (2, vec![(1, 0)]);
        while size < components {
            let twins =
                conflicts.iter().flat_map(|&(high, low)| [(size + high, low), (size + low, high)]);
            let added: Vec<_> = twins.chain((0..size).map(|it| (2 * size, size + it))).collect();
            conflicts.extend(added);
            size = 2 * size + 1;
        }
        conflicts.retain(|&(high, _)| high < components);
        Self { components, conflicts, unsafe_components: 0 }
    }

    /// One component conflicts with another by calling a gate that the other keeps from its neighbours.
    fn write(&self, folder: &Path) -> io::Result<()> {
        let write = |name: &str, callees: Vec<usize>, metadata: &str| {
            let entry = |it: &usize| format!("c{it}.path = '../c{it}'\n");
            let dependencies: String = callees.iter().map(entry).collect();
            let manifest = format!(
                "[package]\nname = '{name}'\n[lib]\n[dependencies]\n{dependencies}[package.metadata.caisson]\n{metadata}"
            );
            fs::create_dir(folder.join(name))?;
            fs::write(folder.join(name).join("Cargo.toml"), manifest)
        };
        for number in 0..self.components {
            let callees: Vec<_> =
                self.conflicts.iter().filter(|it| it.0 == number).map(|it| it.1).collect();
            let calls: Vec<_> = callees.iter().map(|it| format!("c{it}")).collect();
            let writes = if number < self.unsafe_components { "anything" } else { "own" };
            let tolerates = if number % 4 == 3 { "own" } else { "anything" };
            let spec = format!(
                "spec = {{ reads = 'own', writes = '{writes}', calls = {calls:?}, api = ['run'], \
                 requires = {{ calls = [], writes = '{tolerates}' }} }}"
            );
            write(&format!("c{number}"), callees, &spec)?;
        }
        let spec = "kind = 'app'\nspec = { reads = 'own', writes = 'own', calls = [] }";
        write("top", (0..self.components).collect(), spec)?;
        fs::write(folder.join("caisson.toml"), "app.path = 'top'")
    }

    /// Milliseconds, the colours, and the choices of hardening.
    fn measure(&self) -> io::Result<[f64; 3]> {
        let folder = tempfile::tempdir()?;
        self.write(folder.path())?;
        let start = Instant::now();
        let output = Command::new(env::current_exe()?)
            .args(["plan", "--json"])
            .current_dir(&folder)
            .output()?;
        let milliseconds = start.elapsed().as_secs_f64() * 1000.0;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let is_exact = |choices: &&Vec<Value>| choices.iter().all(|it| it["is_minimum"] == true);
        let choices = report["choices"].as_array().filter(is_exact);
        let choices = choices.ok_or_else(|| {
            unexpected("exact colourings", &String::from_utf8_lossy(&output.stderr))
        })?;
        let colours = choices[0]["colours"].as_array().map_or(0, Vec::len);
        Ok([milliseconds, colours as f64, choices.len() as f64])
    }
}

fn run(_: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    type Maker = fn(u64) -> Case;
    let cases: [(&str, Maker); 7] = [
        ("random, 30% of pairs", |seed| Case::random(30, 0, seed)),
        ("random, 50% of pairs", |seed| Case::random(50, 0, seed)),
        ("random, 70% of pairs", |seed| Case::random(70, 0, seed)),
        ("random, 50%, 6 unsafe", |seed| Case::random(50, 6, seed)),
        ("random, 50%, 30 unsafe", |seed| Case::random(50, 30, seed)),
        ("Mycielski, cut to 40", |_| Case::mycielski(COMPONENTS)),
        ("Mycielski, all 47", |_| Case::mycielski(47)),
    ];
    let mut rows = Vec::new();
    for (name, case) in cases {
        let samples = (0..effort.rounds as u64).map(|seed| case(seed).measure());
        let samples = samples
            .collect::<io::Result<Vec<_>>>()
            .map_err(Failure::during(format!("plan {name}")))?;
        let column = |index: usize| Vec::from_iter(samples.iter().map(|sample| sample[index]));
        let row = Row::bounded(name, &column(0), TARGET_MS);
        rows.push(row.with_context("Colours", &column(1)).with_context("Choices", &column(2)));
    }
    let title = format!("Planning {COMPONENTS} components");
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: "Milliseconds", rows }])
}
