//! `--stats`: what a run's gates and heaps have counted, and the tables of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;
use std::num::NonZeroU64;

use comfy_table::{CellAlignment, Table, presets};
use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;

/// Stands in an empty cell, so that every row has as many words.
const NOTHING: &str = "-";

/// How often one compartment called one gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crossings {
    pub caller: String,
    pub callee: String,
    pub gate: String,
    pub count: u64,
}

/// What was copied across a wall, in either direction. An edge between VMs has several of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Copied {
    pub caller: String,
    pub callee: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Heap {
    pub compartment: String,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
}

fn words(line: &str) -> Option<[&str; 4]> {
    line.split(' ').collect::<Vec<_>>().try_into().ok()
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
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

    pub(crate) fn parse(line: &str) -> Option<Self> {
        let [caller, callee, gate, count] = words(line)?;
        let count = count.parse().ok()?;
        Some(Self { caller: caller.into(), callee: callee.into(), gate: gate.into(), count })
    }
}

impl From<Crossings> for Copied {
    fn from(Crossings { caller, callee, count, .. }: Crossings) -> Self {
        Self { caller, callee, bytes: count }
    }
}

impl Heap {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let [compartment, live, peak, limit] = words(line)?;
        Some(Self {
            compartment: compartment.into(),
            live_bytes: live.parse().ok()?,
            peak_bytes: peak.parse().ok()?,
            limit_bytes: limit.parse().ok()?,
        })
    }
}

/// What has been gathered from the lives of one VM.
#[derive(Default)]
pub(crate) struct Statistics {
    crossings: Vec<Crossings>,
    copied: Vec<Copied>,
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
        for (row, earlier) in life.copied.iter_mut().zip(&self.copied) {
            row.bytes = row.bytes.saturating_add(earlier.bytes);
        }
        for (row, earlier) in life.heaps.iter_mut().zip(&self.heaps) {
            row.peak_bytes = row.peak_bytes.max(earlier.peak_bytes);
        }
        if !life.heaps.is_empty() {
            (self.crossings, self.heaps) = (take(&mut life.crossings), take(&mut life.heaps));
            self.copied = take(&mut life.copied);
        }
    }

    pub fn add_to(self, run: &mut Outcome) {
        run.crossings.extend(self.crossings);
        run.copied.extend(self.copied);
        run.heaps.extend(self.heaps);
        let dropped = run.events_dropped.unwrap_or(0).saturating_add(self.events_dropped);
        run.events_dropped = (dropped != 0).then_some(dropped);
    }
}

impl Outcome {
    /// The tables of gates, the busiest first, and of heaps.
    pub(crate) fn tables(&self) -> String {
        let mut crossings = self.crossings.clone();
        crossings.sort_by_key(|each| Reverse(each.count));
        let crossings = crossings.into_iter().map(|Crossings { caller, callee, gate, count }| {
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

    /// The table of what each edge that was used has cost, and all together. Crossings are divided by
    /// `requests`, or else by their sum. `wall` names what lies between a caller and a callee.
    pub fn edge_table(
        &self,
        requests: Option<NonZeroU64>,
        wall: impl Fn(&str, &str) -> Option<String>,
    ) -> String {
        let mut edges = Vec::from_iter(Crossings::by_edge(&self.crossings));
        edges.retain(|&(_, count)| count > 0);
        edges.sort_by_key(|&(_, count)| Reverse(count));
        let total = sum(edges.iter().map(|&(_, count)| count));
        let (title, divisor) =
            requests.map_or(("share", total.max(1)), |it| ("per request", it.get()));
        let row = |[caller, callee, wall]: [String; 3], count: u64, bytes: u64, peak| {
            let part = format!("{:.3}", count as f64 / divisor as f64);
            [caller, callee, wall, count.to_string(), part, bytes.to_string(), peak]
        };
        let rows = edges.into_iter().map(|((caller, callee), count)| {
            let copied = self.copied.iter().filter(|it| it.caller == caller && it.callee == callee);
            let bytes = sum(copied.map(|it| it.bytes));
            let heap = self.heaps.iter().find(|it| it.compartment == callee);
            let peak = heap.map_or(NOTHING.into(), |it| it.peak_bytes.to_string());
            let wall = wall(&caller, &callee).unwrap_or(NOTHING.into());
            row([caller, callee, wall], count, bytes, peak)
        });
        let bytes = sum(self.copied.iter().map(|it| it.bytes));
        let all = row(["(all)", "(all)", NOTHING].map(String::from), total, bytes, NOTHING.into());
        let titles =
            ["caller", "callee", "wall", "crossings", title, "bytes copied", "callee's peak heap"];
        table(titles, 3, rows.chain([all]))
    }
}

/// The first `text_columns` are aligned left and the rest, which hold numbers, right.
fn table<const COLUMNS: usize>(
    titles: [&str; COLUMNS],
    text_columns: usize,
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(titles).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_sums_its_gates_and_its_copies_and_is_divided_by_the_requests() {
        let report = b"cause=exit\0crossings=app net send 100\0crossings=app net receive 200\0\
                       crossings=app log write 100\0crossings=net log write 0\0\
                       crossings=app net (bytes) 4000\0crossings=app net (bytes) 96\0\
                       heap=net 16 2048 65536\0status=0\0";
        let outcome = Outcome::from_report(report).unwrap();
        let wall =
            |_: &str, callee: &str| Some(if callee == "net" { "ept" } else { "none" }.into());
        assert_eq!(
            outcome.edge_table(NonZeroU64::new(200), wall).lines().collect::<Vec<_>>(),
            [
                "caller  callee  wall  crossings  per request  bytes copied  callee's peak heap",
                "app     net     ept         300        1.500          4096                2048",
                "app     log     none        100        0.500             0                   -",
                "(all)   (all)   -           400        2.000          4096                   -",
            ]
        );
        assert!(outcome.edge_table(None, wall).contains("300  0.750"));
    }

    #[test]
    fn tables_put_the_busiest_gate_first() {
        let report = b"cause=exit\0crossings=app system write 2\0crossings=system net send 1500\0\
                       crossings=system net (bytes) 9000\0heap=app 16 2048 65536\0status=0\0";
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
