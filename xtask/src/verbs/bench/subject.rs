//! The things that a table compares, and how each becomes a row.

use super::guest::Guest;
use super::table::{Row, Target};
use crate::failure::Failure;

/// A layout of an image, or the same work done by a program of the host.
#[derive(Clone)]
pub struct Subject {
    pub name: String,
    /// `None` for the host's program.
    pub guest: Option<Guest>,
    target: Option<Target>,
    /// A second subject to compare it with, by name, and the target for that.
    second: Option<(&'static str, Option<Target>)>,
}

impl Subject {
    /// Builds a shipped profile, and takes its name.
    pub fn shipped(profile: &str) -> Result<Self, Failure> {
        Self::image(profile, profile, &[] as &[&str])
    }

    /// Builds `profile` with `overrides`, which are as for `--set`.
    pub fn image(
        name: &str,
        profile: &str,
        overrides: &[impl AsRef<str>],
    ) -> Result<Self, Failure> {
        let overrides = overrides.iter().map(|each| each.as_ref().to_owned()).collect();
        Ok(Self { guest: Some(Guest::build_with(profile, overrides)?), ..Self::native(name) })
    }

    pub fn native(name: &str) -> Self {
        Self { name: name.into(), guest: None, target: None, second: None }
    }

    pub fn aiming(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Gives it a second row, which compares the same samples with those of the subject `baseline`.
    pub fn also_against(self, baseline: &'static str, target: impl Into<Option<Target>>) -> Self {
        Self { second: Some((baseline, target.into())), ..self }
    }

    pub fn failure(&self, cause: std::io::Error) -> Failure {
        Failure::during(format!("measure `{}`", self.name))(cause)
    }
}

/// A row for each subject, from its figure in each round, compared with the first subject's.
/// Their second rows follow. `prefix` starts every name.
pub fn rows(prefix: &str, subjects: &[Subject], figures: &[Vec<f64>]) -> Vec<Row> {
    rows_with(prefix, subjects, figures, |row, _| row)
}

/// Like [`rows`]. `complete` is given each row, and the index of its subject.
pub fn rows_with(
    prefix: &str,
    subjects: &[Subject],
    figures: &[Vec<f64>],
    complete: impl Fn(Row, usize) -> Row,
) -> Vec<Row> {
    let name = |index: usize| format!("{prefix}{}", subjects[index].name);
    let compared = |title: &str, index: usize, baseline: usize, target| {
        let baseline = (&*name(baseline), &figures[baseline][..]);
        complete(Row::compared((title, &figures[index]), baseline, target), index)
    };
    let first = |(index, subject): (usize, &Subject)| match index {
        0 => complete(Row::new(&name(0), &figures[0]), 0),
        _ => compared(&name(index), index, 0, subject.target),
    };
    let second = |(index, subject): (usize, &Subject)| {
        let (baseline, target) = subject.second?;
        let place = subjects.iter().position(|it| it.name == baseline).expect("it is a subject");
        Some(compared(&format!("{} to {baseline}", name(index)), index, place, target))
    };
    let subjects = subjects.iter().enumerate();
    subjects.clone().map(first).chain(subjects.filter_map(second)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_subject_is_compared_with_the_first() {
        let [plain, walled, hardened] = ["plain", "walled", "hardened"].map(Subject::native);
        let subjects = [plain, walled, hardened.aiming(Target::AtLeast(0.85))];
        let rows = json!(rows("5 B, ", &subjects, &[vec![100.0], vec![50.0], vec![90.0]]));
        let facts = |row: usize| {
            json!([rows[row]["baseline"], rows[row]["ratio"]["median"], rows[row]["met"]])
        };
        assert_eq!(facts(0), json!([null, null, null]));
        assert_eq!(facts(1), json!(["5 B, plain", 0.5, null]));
        assert_eq!(facts(2), json!(["5 B, plain", 0.9, true]));
    }

    #[test]
    fn a_second_row_has_its_own_baseline_and_target() {
        let [host, plain, walled] = ["host", "plain", "walled"].map(Subject::native);
        let walled =
            walled.aiming(Target::AtLeast(1.2)).also_against("plain", Target::AtLeast(0.95));
        let rows =
            json!(rows("", &[host, plain, walled], &[vec![100.0], vec![200.0], vec![150.0]]));
        let facts = |row: &serde_json::Value| {
            json!([row["name"], row["baseline"], row["ratio"]["median"], row["met"]])
        };
        assert_eq!(facts(&rows[2]), json!(["walled", "host", 1.5, true]));
        assert_eq!(facts(&rows[3]), json!(["walled to plain", "plain", 0.75, false]));
    }
}
