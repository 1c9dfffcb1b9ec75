//! What an exploration found, as data and as text.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use profile::Compartment;
use serde::Serialize;

use crate::{BASELINE, Estimate, Outcome, Part, Space, Verdict};

/// The version of the JSON form. Adding a field does not change it.
const SCHEMA: u32 = 1;

/// What was asked, and where.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Setting {
    pub profile: String,
    pub workload: String,
    pub machine: String,
    pub budget_percent: Option<f64>,
    pub requirements: Vec<String>,
    /// The folder that holds the profiles and the page.
    pub output: String,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub description: String,
    pub compartments: Vec<Compartment>,
    /// How many configurations of the space it is safer than.
    pub safer_than: usize,
    pub status: &'static str,
    pub reason: Option<String>,
    pub estimate: Option<Estimate>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    schema: u32,
    #[serde(flatten)]
    pub setting: Setting,
    pub parts: Vec<Part>,
    pub refused: BTreeMap<String, usize>,
    /// The median over the measured configurations of the deviation between starts.
    pub noise: Option<f64>,
    pub recommended: Vec<String>,
    /// The baseline is first.
    pub configurations: Vec<Row>,
}

impl Report {
    /// With no `outcome`, it only lists the space.
    pub fn new(setting: Setting, space: &Space, outcome: Option<&Outcome>) -> Self {
        let all = &space.configurations;
        let answers = outcome.map_or(&[][..], |it| &it.answers);
        let row = |(index, it): (usize, &crate::Configuration)| {
            let finding = outcome.map(|outcome| &outcome.findings[index]);
            let (status, reason) = match finding.map(|it| &it.verdict) {
                _ if answers.contains(&index) => ("recommended", None),
                _ if index == BASELINE => ("baseline", None),
                None => ("listed", None),
                Some(Verdict::Unfit) => ("unfit", Some("it misses a requirement".into())),
                Some(&Verdict::Skipped(cause)) => {
                    ("skipped", Some(format!("it only adds work to {}", all[cause].name)))
                }
                Some(Verdict::Failed(cause)) => ("failed", Some(cause.clone())),
                Some(Verdict::Measured | Verdict::Confirmed) => ("measured", None),
                Some(Verdict::TooSlow) => ("too-slow", None),
                Some(Verdict::TooClose) => {
                    ("too-close", Some("noise hides which side of the budget it is on".into()))
                }
            };
            Row {
                name: it.name.clone(),
                description: it.description(),
                compartments: it.compartments.clone(),
                safer_than: all.iter().filter(|other| it.safety.exceeds(&other.safety)).count(),
                status,
                reason,
                estimate: finding.and_then(|it| it.estimate),
            }
        };
        let configurations = all.iter().enumerate().map(row).collect_vec();
        let noises =
            configurations[BASELINE + 1..].iter().filter_map(|it| Some(it.estimate?.noise));
        let noises = noises.sorted_by(f64::total_cmp).collect_vec();
        Self {
            schema: SCHEMA,
            setting,
            parts: space.scope.parts.clone(),
            refused: space.refused.clone(),
            noise: noises.get(noises.len() / 2).copied(),
            recommended: answers.iter().map(|&it| all[it].name.clone()).collect(),
            configurations,
        }
    }

    pub fn has_question(&self) -> bool {
        self.setting.budget_percent.is_some() || !self.setting.requirements.is_empty()
    }

    pub(crate) fn answers(&self) -> impl Iterator<Item = &Row> {
        self.recommended
            .iter()
            .flat_map(|name| self.configurations.iter().find(|it| it.name == *name))
    }

    pub(crate) fn headline(&self) -> String {
        let Setting { budget_percent, requirements, .. } = &self.setting;
        let meeting = match &requirements[..] {
            [] => String::new(),
            all => format!(" with {}", all.join(" and ")),
        };
        match (budget_percent, self.recommended.len()) {
            _ if !self.has_question() => "Every configuration".into(),
            (Some(percent), 0) => format!("Nothing{meeting} was shown to be within {percent}%"),
            (Some(percent), 1) => format!("The safest{meeting} within {percent}%"),
            (Some(percent), _) => {
                format!(
                    "The safest{meeting} within {percent}%, of which none is safer than another"
                )
            }
            (None, 0) => format!("Nothing{meeting} could be measured"),
            (None, 1) => format!("The fastest{meeting}"),
            (None, _) => format!("The fastest{meeting}, which differ by less than the noise"),
        }
    }

    /// How many configurations ended in each way, and how noisy the machine was.
    pub(crate) fn summary(&self) -> String {
        let counts = self.configurations.iter().counts_by(|it| it.status);
        let counts = counts.iter().sorted().map(|(status, count)| format!("{count} {status}"));
        let (total, refused) = (self.configurations.len(), self.refused.values().sum::<usize>());
        let noise = self.noise.map_or(String::new(), |noise| {
            format!(" Noise: one start strays from the next by about {:.1}%.", 100.0 * noise)
        });
        let counts = counts.collect_vec().join(", ");
        format!("{total} configurations: {counts}. `check` refused {refused} more.{noise}")
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let speed = self.estimate.map_or(String::new(), |it| format!("{:16}  ", it.to_string()));
        write!(f, "  {}  {speed}{}", self.name, self.description)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |status| self.configurations.iter().filter(move |it| it.status == status);
        let output = &self.setting.output;
        if output.is_empty() {
            with("baseline").chain(with("listed")).try_for_each(|row| writeln!(f, "{row}"))?;
            return writeln!(f, "{}", self.summary());
        }
        writeln!(
            f,
            "{}\nWorkload: {}\n{}",
            self.setting.machine,
            self.setting.workload,
            self.summary()
        )?;
        writeln!(f, "A speed is a share of the baseline's, with its 99% confidence interval.")?;
        writeln!(f, "\n{}:", self.headline())?;
        let shown =
            self.configurations.iter().filter(|it| !self.has_question() && it.estimate.is_some());
        self.answers().chain(shown).try_for_each(|row| writeln!(f, "{row}"))?;
        for (index, row) in with("too-close").enumerate() {
            writeln!(
                f,
                "{}{row}",
                if index == 0 { "\nToo close to the budget to tell:\n" } else { "" }
            )?;
        }
        for (index, row) in with("failed").enumerate() {
            writeln!(f, "{}{row}", if index == 0 { "\nFailed:\n" } else { "" })?;
            row.reason
                .iter()
                .flat_map(|it| it.lines())
                .try_for_each(|it| writeln!(f, "    {it}"))?;
        }
        writeln!(f)?;
        if let Some(first) = self.recommended.first() {
            writeln!(f, "Recommended: {output}/recommended.toml, which is {first}")?;
        }
        writeln!(f, "Profiles:    {output}/profiles\nPage:        {output}/report.html")
    }
}
