//! `bench nested`: a call to a nested monitor beside one from ring 3, under QEMU's emulation.

use std::io;
use std::time::Duration;

use super::cycles::{self, Case, Comparison};
use super::process::{Process, pinned};
use super::table::Table;
use super::{Benchmark, Effort, Machine};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "nested", needs: &[Need::Rust, Need::Qemu], default_rounds: 30, run };

const PROFILE: &str = "benches/nested.toml";
const MONITORS: [&str; 2] = ["ring", "nested"];
/// The first run of each also builds it.
const RUN_LIMIT: Duration = Duration::from_secs(1800);

const RING_CALL: Case = ("ring-monitor", "monitor call from ring 3");
const RING_GATE: Case = ("ring-gate", "gate within ring 3");
const CASES: [Comparison; 4] = [
    (RING_CALL, None, None),
    (("nested-monitor", "nested-kernel call"), Some(RING_CALL), None),
    (RING_GATE, None, None),
    (("nested-gate", "gate from ring 3 to ring 0"), Some(RING_GATE), None),
];

/// One boot's lines, with the monitor's name before each case.
fn sample(machine: &Machine, monitor: &str) -> io::Result<String> {
    let mut command = pinned(std::env::current_exe()?, machine.server_cpu);
    command.args(["run", "--accel", "tcg", "--timeout", "60", "--profile"]);
    command.arg(crate::root().join(PROFILE)).arg(format!("--set=machine.monitor={monitor}"));
    let output = Process::spawn(&mut command)?.output(RUN_LIMIT)?;
    Ok(output.lines().map(|line| format!("{monitor}-{line}\n")).collect())
}

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let progress = Progress::new();
    progress.step("Timing the monitors");
    let turns = (0..rounds).flat_map(|round| [0, 1].map(|turn| MONITORS[(round + turn) % 2]));
    let rows = (turns.map(|monitor| sample(machine, monitor)).collect::<io::Result<String>>())
        .and_then(|output| cycles::rows(&CASES, &output, rounds))
        .map_err(Failure::during("time the monitors"))?;
    let title = "A round trip, as QEMU's TCG emulates it and not as a CPU would take it".into();
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: cycles::UNIT, rows }])
}
