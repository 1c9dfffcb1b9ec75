//! The project's goals for speed and size, and the rows of the benchmarks that judge each.

use std::io;

use super::super::table::{Row, Target};
use super::{Stored, Table, plot};

struct Goal {
    work: &'static str,
    against: &'static str,
    benchmark: &'static str,
    /// Its cases are the rows that have a target, this in their table's title, and this end to their name.
    cases: (&'static str, &'static str),
}

const fn goal(
    work: &'static str,
    against: &'static str,
    benchmark: &'static str,
    cases: (&'static str, &'static str),
) -> Goal {
    Goal { work, against, benchmark, cases }
}

#[rustfmt::skip]
const GOALS: &[Goal] = &[
    goal("`redis-mpk3`, GET and SET, pipeline 1 and 16", "Native Redis", "redis-native", ("", "redis-mpk3")),
    goal("`nginx-mpk`, 1 KiB files, keep-alive", "Native nginx", "nginx-native", ("", "nginx-mpk")),
    goal("`sqlite-mpk3`, time of 5,000 inserts", "Native SQLite on tmpfs", "sqlite-native", ("", "sqlite-mpk3")),
    goal("`redis-mpk`", "`redis`", "redis-native", ("", "redis-mpk to redis")),
    goal("`redis-mpk3`", "`redis`", "redis-native", ("", "redis-mpk3 to redis")),
    goal("`iperf-mpk`, 128 KiB buffers", "Native iperf over veth", "iperf-native", ("", "iperf-mpk")),
    goal("`redis` on `qemu`, pipeline 1 and 16", "A Linux guest", "redis-qemu", ("", ", redis")),
    goal("QEMU's start to the first PONG, `redis-mpk`", "A guest that exits at once", "boot", ("", "redis-mpk")),
    goal("Least memory that serves `redis-mpk`", "", "footprint", ("", "memory")),
    goal("Its stripped image", "", "footprint", ("", "image")),
    goal("100 busy connections among 10,000 idle", "None idle", "idle", ("", "among idle")),
    goal("Memory for a million small keys", "Native Redis", "keys", ("", "redis-mpk")),
    goal("Rebuild after moving a component", "", "rebuild", ("", "")),
    goal("Time at ten times the work", "The work once", "scaling", ("CPU time", "")),
    goal("Memory at ten times the work", "The work once", "scaling", ("memory", "")),
    goal("Errors in the soak", "", "soak", ("wrong replies", "")),
    goal("Rate in the soak's last part", "Its first part", "soak", ("rate", "")),
    goal("Memory in the soak's last part", "Its first part", "soak", ("memory", "")),
];

struct Case<'a> {
    row: &'a Row,
    unit: &'a str,
    target: Target,
}

impl Goal {
    fn is_keyless(&self, results: &[Stored]) -> bool {
        self.result(results).is_some_and(|it| it.machine.without_keys)
    }

    /// Whether it is about what walls cost, and so compares two images.
    fn needs_keys(&self) -> bool {
        self.against == "`redis`"
    }

    fn result<'a>(&self, results: &'a [Stored]) -> Option<&'a Stored> {
        let found = results.iter().find(|it| it.benchmark == self.benchmark);
        found.filter(|it| !(it.machine.without_keys && self.needs_keys()))
    }

    /// The worst first. There are none only if no result judges it.
    fn cases<'a>(&self, results: &'a [Stored]) -> io::Result<Vec<Case<'a>>> {
        let Self { work, benchmark, cases: (title, ending), .. } = self;
        let Some(result) = self.result(results) else { return Ok(Vec::new()) };
        let tables = result.tables.iter().filter(|table| table.title.contains(title));
        let rows = tables.flat_map(|table| table.rows.iter().map(|row| (row, &*table.unit)));
        let mut cases: Vec<_> = rows
            .filter(|(row, _)| row.name.ends_with(ending))
            .filter_map(|(row, unit)| Some(Case { row, unit, target: row.target? }))
            .collect();
        if cases.is_empty() {
            return Err(io::Error::other(format!("no row of `{benchmark}` judges \"{work}\"")));
        }
        cases.sort_by(|one, other| one.merit().total_cmp(&other.merit()));
        Ok(cases)
    }
}

impl Case<'_> {
    fn merit(&self) -> f64 {
        let figure = self.row.ratio.unwrap_or(self.row.value).median;
        if matches!(self.target, Target::AtLeast(_)) { figure } else { -figure }
    }

    fn figure(&self) -> String {
        let with_unit = || format!("{} {}", self.row.value_text(), plot::in_sentence(self.unit));
        self.row.ratio_text().unwrap_or_else(with_unit)
    }
}

/// `index` is the path to the page that has each benchmark's tables.
pub fn table(results: &[Stored], index: &str) -> io::Result<String> {
    let mut text = "| Work | Against | Target | Worst case | Best case | Result | `bench` |\n\
                    | --- | --- | --- | --- | --- | --- | --- |\n"
        .to_owned();
    for goal @ Goal { work, against, benchmark, .. } in GOALS {
        let cases = goal.cases(results)?;
        let [worst, others @ ..] = &cases[..] else {
            text += &format!("| {work} | {against} | | | | not measured | `{benchmark}` |\n");
            continue;
        };
        let is_met = cases.iter().all(|case| case.row.met == Some(true));
        let is_keyless = goal.is_keyless(results);
        text += &format!(
            "| {work} | {against} | {} | {} | {} | {}{} | [`{benchmark}`]({index}#{benchmark}) |\n",
            worst.target,
            worst.figure(),
            others.last().map(Case::figure).unwrap_or_default(),
            if is_met { "met" } else { "**missed**" },
            if is_keyless { ", without keys" } else { "" },
        );
    }
    Ok(text)
}

pub fn plot(results: &[Stored]) -> io::Result<String> {
    let mut rows = Vec::new();
    for goal in GOALS {
        let worst = goal.cases(results)?.first().map(|case| case.row.clone());
        let is_keyless = goal.is_keyless(results);
        let mark = if is_keyless { " (no keys)" } else { "" };
        let name = format!("{}{mark} / {}", goal.work, goal.against).replace('`', "");
        rows.extend(worst.filter(|row| row.ratio.is_some()).map(|row| Row { name, ..row }));
    }
    let title = "The worst case of each goal that is a ratio".into();
    Ok(plot::of(&[Table { title, unit: String::new(), rows }]))
}
