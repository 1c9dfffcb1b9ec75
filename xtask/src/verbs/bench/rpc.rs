//! `bench rpc`: a call to a compartment in another VM, beside bare shared memory on the same cores.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::cycles::{self, Case, Comparison};
use super::guest::Guest;
use super::host_program::HostProgram;
use super::process::{Process, pinned};
use super::statistics::interleaved;
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "rpc", needs: &[Need::Rust, Need::Baselines], default_rounds: 1000, run };

const PROFILE: &str = "benches/rpc.toml";
const PING_PONG: &str = "benches/ping-pong.c";
/// Where a process's pages land favours some cases, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 50;
const ANSWER_LIMIT: Duration = Duration::from_secs(120);
/// Cores are near in a round whose ping-pongs take at most this many times the best round's.
const NEAR_FACTOR: f64 = 2.0;

const ONE_WORD: Case = ("one-word", "ping-pong on one word");
const TWO_WORDS: Case = ("two-words", "ping-pong on a word each way");

const CASES: [Comparison; 5] = [
    (ONE_WORD, None, None),
    (TWO_WORDS, Some(ONE_WORD), None),
    (("empty", "empty RPC"), Some(ONE_WORD), Some(Target::AtMost(1.5))),
    (("slice-64", "RPC, 64-byte slice"), Some(ONE_WORD), None),
    (("slice-1460", "RPC, 1,460-byte slice"), Some(ONE_WORD), None),
];

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    if machine.client_cpu == machine.server_cpu {
        eprintln!("bench: `rpc` is left out, as it needs two CPUs");
        return Ok(Vec::new());
    }
    let guest = Guest::build(&crate::root().join(PROFILE).to_string_lossy())?;
    let ping_pong = HostProgram::compile(PING_PONG)?;
    let progress = Progress::new();
    progress.step("Timing calls between VMs");
    samples(machine, &guest, ping_pong.path(), rounds)
        .and_then(|rounds| tables(&rounds))
        .map_err(Failure::during("time calls between VMs"))
}

/// A table of all the rounds. If the cores' distance changed, the near and the far have one each too.
fn tables(rounds: &[String]) -> io::Result<Vec<Table>> {
    let table = |title: &str, rounds: &[String]| {
        let rows = cycles::rows(&CASES, &rounds.concat(), rounds.len())?;
        Ok(Table { benchmark: BENCHMARK.name, title: title.into(), unit: cycles::UNIT, rows })
    };
    let distance = |round: &String| {
        let bare = round.lines().filter_map(cycles::sample).filter(|&(key, _)| is_bare(key));
        bare.map(|(_, cycles)| cycles).fold(0.0, f64::max)
    };
    let least = rounds.iter().map(distance).fold(f64::INFINITY, f64::min);
    let (near, far): (Vec<_>, Vec<_>) =
        rounds.iter().cloned().partition(|round| distance(round) <= NEAR_FACTOR * least);
    let mut tables = vec![table("A round trip between two cores", rounds)];
    if !far.is_empty() {
        tables.push(table("The rounds in which the cores were near", &near));
        tables.push(table("The rounds in which the cores were far apart", &far));
    }
    tables.into_iter().collect()
}

fn is_bare(key: &str) -> bool {
    [ONE_WORD.0, TWO_WORDS.0].contains(&key)
}

/// The lines of each round.
///
/// A hypervisor moves its virtual CPUs about, so the two programs take turns sample by sample.
fn samples(
    machine: &Machine,
    guest: &Guest,
    ping_pong: &Path,
    rounds: usize,
) -> io::Result<Vec<String>> {
    let cpus = [machine.server_cpu, machine.client_cpu];
    let mut output = vec![String::new(); rounds];
    for first in (0..rounds).step_by(ROUNDS_PER_START) {
        let mut host =
            Timer::start(pinned(ping_pong, cpus[0]).args(cpus.map(|it| it.to_string())))?;
        let mut image = Timer::start(&mut guest.command(machine))?;
        // Once a call has been answered, both VMs are there.
        image.sample("empty")?;
        image.process.spread_children(&cpus)?;
        for round in (first..rounds).take(ROUNDS_PER_START) {
            for ((key, _), ..) in interleaved(CASES.len(), round).map(|index| CASES[index]) {
                let timer = if is_bare(key) { &mut host } else { &mut image };
                output[round] += &timer.sample(key)?;
            }
        }
    }
    Ok(output)
}

/// A program that takes a sample of each case that it is sent, and sleeps in between.
pub struct Timer {
    process: Process,
    stream: BufReader<UnixStream>,
}

impl Timer {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let (process, stream) = Process::converse(command)?;
        stream.set_read_timeout(Some(ANSWER_LIMIT))?;
        Ok(Self { process, stream: BufReader::new(stream) })
    }

    pub fn sample(&mut self, case: &str) -> io::Result<String> {
        let mut line = String::new();
        let asked = self.stream.get_mut().write_all(format!("{case}\n").as_bytes());
        match asked.and_then(|()| self.stream.read_line(&mut line)) {
            Ok(0) => Err(self.process.abandon(&format!("it ended before it timed `{case}`"))),
            Ok(_) => Ok(line),
            Err(cause) => Err(self.process.abandon(&format!("it did not time `{case}`: {cause}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn near_and_far_rounds_are_also_judged_apart() {
        let round = |bare: u32| -> String {
            let cycles = |key| if is_bare(key) { bare } else { bare + 200 };
            CASES.iter().map(|&((key, _), ..)| format!("{key} 1 {}\n", cycles(key))).collect()
        };
        let verdicts = |bare: &[u32]| -> Vec<_> {
            let tables = tables(&bare.iter().copied().map(round).collect::<Vec<_>>()).unwrap();
            let verdict = |row| json!([json!(row)["rounds"], json!(row)["met"]]);
            tables.iter().map(|table| verdict(&table.rows[2])).collect()
        };
        assert_eq!(verdicts(&[1000, 1100]), [json!([2, true])]);
        let mixed = [json!([3, true]), json!([1, false]), json!([2, true])];
        assert_eq!(verdicts(&[1000, 200, 1100]), mixed);
    }

    #[test]
    fn the_callee_has_a_vm_to_itself() {
        let path = crate::root().join(PROFILE);
        let vms = super::super::guest::load(&path.to_string_lossy(), &[]).unwrap().vms();
        assert_eq!(vms.iter().map(|vm| vm.name.as_str()).collect::<Vec<_>>(), ["app", "callee"]);
    }

    #[test]
    fn a_timer_answers_line_by_line_and_its_end_is_an_error() {
        let script = "read name; echo $name 2 10; echo broken >&2";
        let mut timer = Timer::start(Command::new("sh").args(["-c", script])).unwrap();
        assert_eq!(timer.sample("empty").unwrap(), "empty 2 10\n");
        assert!(timer.sample("empty").unwrap_err().to_string().ends_with("broken"));
    }
}
