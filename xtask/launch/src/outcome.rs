//! Who ended a run and why, read from the monitor's report.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::mem::take;
use std::num::NonZeroU64;
use std::path::Path;

use abi::boot::{records, report};
use serde::{Deserialize, Serialize};

use crate::error::{During, Error};
use crate::report::Frame;

pub(crate) const STATUS_USAGE: u8 = 2;
pub(crate) const STATUS_TIMEOUT: u8 = 124;
pub(crate) const STATUS_FAILED: u8 = 125;
/// What a shell shows for a process that SIGKILL ended.
pub(crate) const STATUS_KILLED: u8 = 128 + 9;

/// Raised when a field of the JSON changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;

/// How a run ended. `--result` writes this as one JSON object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Outcome {
    version: u32,
    /// The exit status that the tool should end with.
    pub status: u8,
    pub ended_by: EndedBy,
    /// One of [`report::CAUSE`], or `checkpoint`, `timeout`, `killed`, `no-report` or `launch-failed`.
    pub cause: String,
    /// One line for people. It has been written to standard error if it needed to be.
    pub message: Option<String>,
    /// The compartment that ended the run.
    pub compartment: Option<String>,
    pub thread: Option<u64>,
    #[serde(flatten)]
    pub fault: Option<Fault>,
    /// Of the fault or panic that ended the run, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backtrace: Vec<Frame>,
    /// How often each compartment was restarted, for those that were.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub restarts: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crossings: Vec<Crossings>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heaps: Vec<Heap>,
    /// How many entries of the event log were dropped when it was full, as the run had no `--event-log`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events_dropped: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EndedBy {
    /// It exited, or a signal ended it.
    Application,
    /// The monitor halted the image or refused to start it.
    Monitor,
    Timeout,
    /// The launch failed, the image died with no report, or the user had it killed or stopped.
    Launcher,
}

/// The fields mean what those of [`report`] do. Addresses are hexadecimal text, since many readers
/// of JSON round large numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fault {
    #[serde(rename = "fault")]
    pub kind: String,
    pub access: Option<String>,
    pub address: Option<String>,
    /// The static or function that holds `address`, and the offset there.
    pub symbol: Option<String>,
    pub owner: Option<String>,
    pub region: Option<String>,
    pub instruction: Option<String>,
}

/// How often one compartment called one gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crossings {
    pub caller: String,
    pub callee: String,
    pub gate: String,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Heap {
    pub compartment: String,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
}

/// What `--stats` has gathered from the lives of one VM.
#[derive(Default)]
pub(crate) struct Statistics {
    crossings: Vec<Crossings>,
    heaps: Vec<Heap>,
    events_dropped: u64,
}

impl Statistics {
    /// Takes one life's rows. Every life of an image gives the same ones, in the same order.
    pub fn take_from(&mut self, life: &mut Outcome) {
        let dropped = life.events_dropped.take().unwrap_or(0);
        self.events_dropped = self.events_dropped.saturating_add(dropped);
        for (row, earlier) in life.crossings.iter_mut().zip(&self.crossings) {
            row.count = row.count.saturating_add(earlier.count);
        }
        for (row, earlier) in life.heaps.iter_mut().zip(&self.heaps) {
            row.peak_bytes = row.peak_bytes.max(earlier.peak_bytes);
        }
        if !life.heaps.is_empty() {
            (self.crossings, self.heaps) = (take(&mut life.crossings), take(&mut life.heaps));
        }
    }

    pub fn add_to(self, run: &mut Outcome) {
        run.crossings.extend(self.crossings);
        run.heaps.extend(self.heaps);
        let dropped = run.events_dropped.unwrap_or(0).saturating_add(self.events_dropped);
        run.events_dropped = (dropped != 0).then_some(dropped);
    }
}

impl Outcome {
    pub(crate) fn new(ended_by: EndedBy, cause: &str, status: u8, message: Option<String>) -> Self {
        Self {
            version: FORMAT_VERSION,
            status,
            ended_by,
            cause: cause.into(),
            message,
            compartment: None,
            thread: None,
            fault: None,
            backtrace: Vec::new(),
            restarts: BTreeMap::new(),
            crossings: Vec::new(),
            heaps: Vec::new(),
            events_dropped: None,
        }
    }

    /// The outcome of a run that never began, as when its build failed.
    pub fn not_launched(status: u8, message: impl Into<String>) -> Self {
        Self::new(EndedBy::Launcher, "launch-failed", status, Some(message.into()))
    }

    /// `None` unless the report is whole.
    pub(crate) fn from_report(stream: &[u8]) -> Option<Self> {
        let all = |key: &'static str| {
            let found = records(stream).filter(move |(each, _)| *each == key.as_bytes());
            found.map(|(_, value)| String::from_utf8_lossy(value).into_owned())
        };
        let text = |key| all(key).last();
        let number = |key| text(key)?.parse::<u64>().ok();
        let address = |key| number(key).map(|address| format!("{address:#x}"));

        let status = text(report::STATUS)?.parse().ok()?;
        let cause = text(report::CAUSE)?;
        let ended_by = match cause.as_str() {
            "exit" | "signal" => EndedBy::Application,
            abi::checkpoint::CAUSE => EndedBy::Launcher,
            _ => EndedBy::Monitor,
        };
        Some(Self {
            compartment: text(report::COMPARTMENT),
            thread: number(report::THREAD),
            fault: text(report::FAULT).map(|kind| Fault {
                kind,
                access: text(report::ACCESS),
                address: address(report::ADDRESS),
                symbol: None,
                owner: text(report::OWNER),
                region: text(report::REGION),
                instruction: address(report::INSTRUCTION),
            }),
            crossings: all(report::CROSSINGS).filter_map(|line| Crossings::parse(&line)).collect(),
            heaps: all(report::HEAP).filter_map(|line| Heap::parse(&line)).collect(),
            events_dropped: number(abi::protected::record::DROPPED),
            ..Self::new(ended_by, &cause, status, text(report::MESSAGE))
        })
    }

    /// Writes the JSON of `--result`.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let action = || format!("write the result to {}", path.display());
        let json = serde_json::to_string_pretty(self).during(action())?;
        std::fs::write(path, json + "\n").during(action())
    }

    /// The tables of `--stats`, the busiest gates first.
    pub(crate) fn tables(&self) -> String {
        let mut crossings: Vec<_> = self.crossings.iter().collect();
        crossings.sort_by_key(|each| std::cmp::Reverse(each.count));
        let crossings = crossings.into_iter().cloned().map(|each| {
            let Crossings { caller, callee, gate, count } = each;
            [caller, callee, gate, count.to_string()]
        });
        let heaps = self.heaps.iter().map(|heap| {
            let sizes = [heap.live_bytes, heap.peak_bytes, heap.limit_bytes];
            let [live, peak, limit] = sizes.map(|bytes| bytes.to_string());
            [heap.compartment.clone(), live, peak, limit]
        });
        table(["caller", "callee", "gate", "crossings"], 3, crossings)
            + "\n"
            + &table(["heap", "live bytes", "peak bytes", "limit bytes"], 1, heaps)
    }

    /// The last table of `--stats`: the crossings of each edge that was used, and of all. With
    /// `requests` they are also divided by that, and otherwise by their sum.
    pub fn edge_table(&self, requests: Option<NonZeroU64>) -> String {
        let mut edges = Vec::from_iter(Crossings::by_edge(&self.crossings));
        edges.retain(|&(_, count)| count > 0);
        edges.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let total = edges.iter().fold(0, |total, edge| edge.1.saturating_add(total));
        edges.push((("(all)".into(), "(all)".into()), total));
        let (title, divisor) =
            requests.map_or(("share", total.max(1)), |it| ("per request", it.get()));
        let rows = edges.into_iter().map(|((caller, callee), count)| {
            [caller, callee, count.to_string(), format!("{:.3}", count as f64 / divisor as f64)]
        });
        table(["caller", "callee", "crossings", title], 2, rows)
    }
}

fn words(line: &str) -> Option<[&str; 4]> {
    line.split(' ').collect::<Vec<_>>().try_into().ok()
}

impl Crossings {
    /// The sum over the gates, for each caller and callee.
    pub fn by_edge(gates: &[Self]) -> BTreeMap<(String, String), u64> {
        let mut edges = BTreeMap::<_, u64>::new();
        for gate in gates {
            let total = edges.entry((gate.caller.clone(), gate.callee.clone())).or_default();
            *total = total.saturating_add(gate.count);
        }
        edges
    }

    fn parse(line: &str) -> Option<Self> {
        let [caller, callee, gate, count] = words(line)?;
        let count = count.parse().ok()?;
        Some(Self { caller: caller.into(), callee: callee.into(), gate: gate.into(), count })
    }
}

impl Heap {
    fn parse(line: &str) -> Option<Self> {
        let [compartment, live, peak, limit] = words(line)?;
        Some(Self {
            compartment: compartment.into(),
            live_bytes: live.parse().ok()?,
            peak_bytes: peak.parse().ok()?,
            limit_bytes: limit.parse().ok()?,
        })
    }
}

/// The first `text_columns` are aligned left and the rest, which hold numbers, right.
fn table(
    titles: [&str; 4],
    text_columns: usize,
    rows: impl Iterator<Item = [String; 4]>,
) -> String {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    let widths = [0, 1, 2, 3].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        for (at, (cell, width)) in row.iter().zip(widths).enumerate() {
            let end = if at + 1 == row.len() { "\n" } else { "  " };
            // Writing to a string cannot fail.
            let _ = if at < text_columns {
                write!(text, "{cell:<width$}{end}")
            } else {
                write!(text, "{cell:>width$}{end}")
            };
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_that_exits_70_is_told_from_a_fault() {
        let exit = Outcome::from_report(b"ready=\0cause=exit\0status=70\0").unwrap();
        assert_eq!((exit.status, exit.ended_by), (70, EndedBy::Application));

        let fault =
            b"cause=fault\0compartment=app\0fault=key\0address=4096\0owner=net\0status=70\0";
        let json = serde_json::to_value(Outcome::from_report(fault).unwrap()).unwrap();
        assert_eq!(json["version"], 1);
        assert_eq!(json["ended_by"], "monitor");
        assert_eq!((&json["fault"], &json["address"]), (&"key".into(), &"0x1000".into()));
    }

    #[test]
    fn a_report_that_is_cut_short_or_malformed_gives_no_outcome() {
        for report in ["", "cause=exit\0", "cause=exit\0status=0", "cause=exit\0status=256\0"] {
            assert_eq!(Outcome::from_report(report.as_bytes()), None, "{report:?}");
        }
    }

    #[test]
    fn an_edge_sums_its_gates_and_is_divided_by_the_requests() {
        let report = b"cause=exit\0crossings=app net send 100\0crossings=app net receive 200\0\
                       crossings=app log write 100\0crossings=net log write 0\0status=0\0";
        let outcome = Outcome::from_report(report).unwrap();
        assert_eq!(
            outcome.edge_table(NonZeroU64::new(200)).lines().collect::<Vec<_>>(),
            [
                "caller  callee  crossings  per request",
                "app     net           300        1.500",
                "app     log           100        0.500",
                "(all)   (all)         400        2.000",
            ]
        );
        assert!(outcome.edge_table(None).contains("app     net           300  0.750"));
    }

    #[test]
    fn tables_put_the_busiest_gate_first() {
        let report = b"cause=exit\0crossings=app system write 2\0crossings=system net send 1500\0\
                       heap=app 16 2048 65536\0status=0\0";
        let tables = Outcome::from_report(report).unwrap().tables();
        assert_eq!(
            tables.lines().collect::<Vec<_>>(),
            [
                "caller  callee  gate   crossings",
                "system  net     send        1500",
                "app     system  write          2",
                "",
                "heap  live bytes  peak bytes  limit bytes",
                "app           16        2048        65536",
            ]
        );
    }
}
