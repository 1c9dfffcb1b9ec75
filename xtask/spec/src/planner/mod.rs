//! Plans the fewest compartments that meet every requirement, for each choice of hardening.

mod layout;
mod problem;

use std::collections::{BTreeMap, BTreeSet};

use profile::{Error, Hardening, Isolation, Profile};
use serde::Serialize;

use self::problem::Problem;
use crate::colouring::{Colouring, Graph};
use crate::{Breach, Specs, summary};

/// With more components than this that hardening would help, not every choice is tried.
pub const MAX_COMBINED: usize = 6;
/// The steps of search that one graph may take, and that all of a plan's graphs may.
const MAX_STEPS_EACH: u64 = 5_000_000;
const MAX_STEPS: u64 = 20_000_000;

/// The checks that a choice adds to each component that it hardens.
pub type Hardened = BTreeMap<String, BTreeSet<Hardening>>;

/// Which choice of hardening to lay out.
#[derive(Clone, Debug, Default)]
pub enum Pick {
    /// The least that meets every requirement, which is most often none.
    #[default]
    Least,
    /// The least that gives the fewest compartments.
    Fewest,
    /// Every component that it would help.
    All,
    Only(BTreeSet<String>),
}

pub struct Request<'a> {
    pub profile: &'a Profile,
    pub specs: &'a Specs,
    pub pick: Pick,
    /// What walls off a new compartment: switched stacks, or else a VM wherever one will do.
    pub isolation: Isolation,
    /// Refuses a layout that could not be built.
    pub validate: &'a dyn Fn(&Profile) -> Result<(), Error>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    pub hardened: Hardened,
    /// The components of each colour. No wall parts those of one.
    pub colours: Vec<Vec<String>>,
    /// False if the search reached its limit before it could rule out fewer colours.
    pub is_minimum: bool,
    /// Why it cannot be used, if it cannot.
    pub refusal: Option<String>,
}

/// Two components that cannot share.
#[derive(Clone, Debug, Serialize)]
pub struct Conflict {
    pub between: [String; 2],
    pub breaches: Vec<Breach>,
}

/// Why two colours are not one.
#[derive(Debug, Serialize)]
pub struct Separation {
    /// A compartment of each.
    pub between: [String; 2],
    /// With none, it is the profile's own settings that keep them apart.
    pub breaches: Vec<Breach>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The conflict graph before any hardening is added.
    pub conflicts: Vec<Conflict>,
    pub choices: Vec<Choice>,
    /// Whether `choices` has every combination.
    pub is_exhaustive: bool,
    /// An index into `choices`, which the rest describes.
    pub chosen: usize,
    pub separations: Vec<Separation>,
    /// The new compartments that were to have a VM, and could not.
    pub kept_on_keys: Vec<String>,
    #[serde(skip)]
    pub profile: Profile,
}

pub fn plan(request: &Request) -> Result<Outcome, Error> {
    let problem = Problem::new(request)?;
    let helped: BTreeSet<_> = problem.needs.keys().cloned().collect();
    let mut trials = Trials {
        problem: &problem,
        choices: Vec::new(),
        coloured: BTreeMap::new(),
        steps_left: MAX_STEPS,
    };
    trials.attempt(&BTreeSet::new());
    let named = match &request.pick {
        Pick::Only(names) => Some(trials.attempt(problem.require_helped(names)?)),
        Pick::All => Some(trials.attempt(&helped)),
        Pick::Least | Pick::Fewest => None,
    };
    let is_exhaustive = helped.len() <= MAX_COMBINED;
    if is_exhaustive {
        trials.combine(&helped);
    } else {
        trials.pare_down(&helped, |before, after| after.colours.len() <= before.colours.len());
        if trials.choices[0].refusal.is_some() {
            trials.pare_down(&helped, |_, _| true);
        }
    }

    let usable = || trials.choices.iter().enumerate().filter(|(_, it)| it.refusal.is_none());
    let least = usable().min_by_key(|(_, it)| (it.hardened.len(), it.colours.len()));
    let best = match request.pick {
        Pick::Fewest => usable().min_by_key(|(_, it)| (it.colours.len(), it.hardened.len())),
        _ => least,
    };
    let picked = &trials.choices[named.or(best.map(|it| it.0)).unwrap_or(0)];
    let (hardened, least) = (picked.hardened.clone(), least.map(|it| it.1.option()));
    let (layout, _) = trials.lay_out(&hardened);
    if let Err(error) = problem.judge(&layout.profile) {
        return Err(error.help(match least {
            Some(option) => format!("`{option}` gives a layout that meets every requirement"),
            None => "no hardening that was tried helps: change the profile's own layout".into(),
        }));
    }
    let mut choices = trials.choices;
    choices.sort_by_key(|it| (it.hardened.len(), it.hardened.clone()));
    Ok(Outcome {
        conflicts: problem.conflicts(&Hardened::new()),
        chosen: choices.iter().position(|it| it.hardened == hardened).expect("it was attempted"),
        choices,
        is_exhaustive,
        separations: layout.separations(&problem.conflicts(&hardened)),
        kept_on_keys: layout.kept_on_keys,
        profile: layout.profile,
    })
}

impl Choice {
    /// The option of `plan` that picks it.
    pub fn option(&self) -> String {
        let names = Vec::from_iter(self.hardened.keys().map(String::as_str)).join(",");
        format!("--harden {}", if names.is_empty() { "none" } else { &names })
    }
}

struct Trials<'a> {
    problem: &'a Problem<'a>,
    choices: Vec<Choice>,
    /// Many choices give the same graph.
    coloured: BTreeMap<Graph, Colouring>,
    steps_left: u64,
}

impl Trials<'_> {
    /// The index of the choice that hardens just `names`, which is worked out if it is new.
    fn attempt(&mut self, names: &BTreeSet<String>) -> usize {
        if let Some(known) = self.choices.iter().position(|it| it.hardened.keys().eq(names)) {
            return known;
        }
        let hardened: Hardened =
            names.iter().map(|name| (name.clone(), self.problem.needs[name].clone())).collect();
        let (layout, is_minimum) = self.lay_out(&hardened);
        let refusal = self.problem.judge(&layout.profile).err().map(|it| it.message().to_owned());
        let colours = layout.colours.into_iter().map(|it| it.components).collect();
        self.choices.push(Choice { hardened, colours, is_minimum, refusal });
        self.choices.len() - 1
    }

    fn lay_out(&mut self, hardened: &Hardened) -> (layout::Layout, bool) {
        let graph = self.problem.graph(hardened);
        let colouring = self.coloured.entry(graph.clone()).or_insert_with(|| {
            let colouring = graph.colour(self.steps_left.min(MAX_STEPS_EACH));
            self.steps_left = self.steps_left.saturating_sub(colouring.steps);
            colouring
        });
        (layout::Layout::new(self.problem, &graph, colouring, hardened), colouring.is_minimum)
    }

    fn combine(&mut self, helped: &BTreeSet<String>) {
        for subset in 0..1 << helped.len() {
            let names = helped.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
            self.attempt(&names.map(|(_, name)| name.clone()).collect());
        }
    }

    /// Hardens all of `helped`, and then spares each in turn if the result is usable and `will_do`.
    fn pare_down(&mut self, helped: &BTreeSet<String>, will_do: impl Fn(&Choice, &Choice) -> bool) {
        let (mut kept, mut best) = (helped.clone(), self.attempt(helped));
        for name in helped {
            kept.remove(name);
            let trial = self.attempt(&kept);
            let (before, after) = (&self.choices[best], &self.choices[trial]);
            if after.refusal.is_none() && (before.refusal.is_some() || will_do(before, after)) {
                best = trial;
            } else {
                kept.insert(name.clone());
            }
        }
    }
}

impl Problem<'_> {
    /// Refuses a layout that `check` would refuse or warn of.
    fn judge(&self, layout: &Profile) -> Result<(), Error> {
        let mut broken = summary(&self.request.specs.broken(layout)).into_iter();
        if let Some(first) = broken.next() {
            let error = Error::new(format!("no wall may part them, but {first}"));
            return Err(broken.fold(error, Error::help));
        }
        // The line that a refusal would show is not one that the planner wrote.
        (self.request.validate)(layout).map_err(|cause| {
            let error = Error::new(format!("the layout cannot be built: {}", cause.message()));
            cause.advice().iter().fold(error, Error::help)
        })
    }
}
