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
        Self { name: name.into(), guest: None, target: None }
    }

    pub fn aiming(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    pub fn failure(&self, cause: std::io::Error) -> Failure {
        Failure::during(format!("measure `{}`", self.name))(cause)
    }
}

/// A row for each subject, from its figure in each round, compared with the first subject's.
/// `prefix` starts every name.
pub fn rows(prefix: &str, subjects: &[Subject], figures: &[Vec<f64>]) -> Vec<Row> {
    let name = |index: usize| format!("{prefix}{}", subjects[index].name);
    let row = |(index, subject): (usize, &Subject)| match index {
        0 => Row::new(&name(0), &figures[0]),
        _ => {
            Row::compared((&name(index), &figures[index]), (&name(0), &figures[0]), subject.target)
        }
    };
    subjects.iter().enumerate().map(row).collect()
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
}
