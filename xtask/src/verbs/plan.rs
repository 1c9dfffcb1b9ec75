//! `plan`: derives compartments from specifications, and prints them as a profile.

use std::collections::BTreeSet;
use std::fmt;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use profile::{Compartment, Hardening, Isolation};
use serde::Serialize;
use spec::Specs;
use spec::planner::{self, Choice, MAX_COMBINED, Outcome, Pick, Request};

use crate::failure::Failure;
use crate::output::Format;
use crate::selection::Selection;

const SCHEMA: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// The components to harden, or `none`, `all`, or `fewest` for what gives the fewest compartments
    /// [default: the least that meets every requirement]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    harden: Vec<String>,
    /// What walls off a new compartment. A shared stack would not hold a hijacked component
    #[arg(long, default_value = "mpk-switched-stack", value_parser = wall())]
    isolation: Isolation,
    #[command(flatten)]
    format: Format,
}

fn wall() -> impl TypedValueParser<Value = Isolation> {
    let (keys, vm) = (Isolation::MpkSwitchedStack, Isolation::Ept);
    PossibleValuesParser::new([keys.as_str(), vm.as_str()])
        .map(move |word| if word == vm.as_str() { vm } else { keys })
}

#[derive(Serialize)]
struct Report {
    schema: u32,
    specs: Specs,
    #[serde(flatten)]
    outcome: Outcome,
    compartments: Vec<Compartment>,
    /// The planned profile's text.
    profile: String,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.plan())
    }

    fn plan(&self) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        image::Plan::new(&profile)?;
        let specs = Specs::of(crate::root(), &profile)?;
        let pick = match &self.harden[..] {
            [] => Pick::Least,
            [word] if word == "fewest" => Pick::Fewest,
            [word] if word == "all" => Pick::All,
            [word] if word == "none" => Pick::Only(BTreeSet::new()),
            names => Pick::Only(names.iter().map(|name| name.replace('_', "-")).collect()),
        };
        let outcome = planner::plan(&Request {
            profile: &profile,
            specs: &specs,
            pick,
            isolation: self.isolation,
            validate: &|layout| image::Plan::new(layout).map(drop),
        })?;
        let (compartments, profile) =
            (outcome.profile.compartments.clone(), outcome.profile.to_toml()?);
        Ok(Report { schema: SCHEMA, specs, outcome, compartments, profile })
    }
}

impl Report {
    fn explanation(&self) -> Vec<String> {
        let Outcome { conflicts, choices, chosen, separations, kept_on_keys, .. } = &self.outcome;
        let mut lines = vec![format!(
            "Planned with `{}`: {}.",
            choices[*chosen].option(),
            size(&choices[*chosen])
        )];
        let mut section = |title: &str, items: Vec<String>| {
            if !items.is_empty() {
                lines.extend([String::new(), format!("{title}:")]);
                lines.extend(items.iter().map(|item| format!("  {item}")));
            }
        };

        let hazards = self.outcome.profile.components().filter_map(|it| {
            Some(format!("{}: {}", it.name, self.specs.get(&it.name)?.hazard.as_ref()?))
        });
        section("Not known to be memory-safe", hazards.collect());

        let edges = conflicts.iter().map(|it| {
            let clauses = it
                .breaches
                .iter()
                .map(|it| format!("`{}` requires `{}`", it.component, it.requirement));
            format!("{}: {}", it.between.join(" -- "), Vec::from_iter(clauses).join(", "))
        });
        section("Conflicts, before any hardening is added", edges.collect());

        let title = match self.outcome.is_exhaustive {
            true => "Choices of hardening".to_owned(),
            false => format!(
                "Some choices of hardening, as it would help more than {MAX_COMBINED} components"
            ),
        };
        section(&title, choices.iter().filter(|_| choices.len() > 1).map(choice).collect());

        let reasons = separations.iter().flat_map(|it| {
            let mut reasons = spec::summary(&it.breaches);
            reasons.extend(it.breaches.is_empty().then(|| "the profile's own settings".to_owned()));
            reasons.into_iter().map(|reason| format!("{}: {reason}", it.between.join(" | ")))
        });
        section("Separations", reasons.collect());
        section(
            "Behind keys, as a VM would be refused or would break a requirement",
            kept_on_keys.clone(),
        );

        let lists = self.compartments.iter().flat_map(|it| &it.hardening);
        let assumed = BTreeSet::<&Hardening>::from_iter(lists).into_iter();
        let assumed = assumed.filter_map(|&it| Some(format!("{it}: {}", spec::assumption(it)?)));
        section("Assumed of hardening", assumed.collect());
        lines
    }
}

fn size(choice: &Choice) -> String {
    let count = choice.colours.len();
    let doubt =
        if choice.is_minimum { "" } else { " (the search stopped at its limit, so fewer may do)" };
    format!("{count} colour{}{doubt}", if count == 1 { "" } else { "s" })
}

fn choice(choice: &Choice) -> String {
    let colours = Vec::from_iter(choice.colours.iter().map(|colour| colour.join(" ")));
    match &choice.refusal {
        Some(refusal) => format!("{}: {refusal}", choice.option()),
        None => format!("{}: {}: {}", choice.option(), size(choice), colours.join(" | ")),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.explanation() {
            // A path may hold anything, and must not end the comment.
            writeln!(
                f,
                "{}",
                format!("# {}", line.replace(char::is_control, "\u{fffd}")).trim_end()
            )?;
        }
        write!(f, "\n{}", self.profile)
    }
}
