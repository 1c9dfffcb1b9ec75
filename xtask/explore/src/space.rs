//! Every configuration within a scope that `check` accepts.

use std::collections::{BTreeMap, HashSet};

use image::Plan;
use itertools::{Itertools, iproduct};
use profile::{APP, Compartment, Error, Isolation, OnFault, Profile, SYSTEM};

use crate::order::{Overhead, Safety};
use crate::{Part, Requirement, Scope, digest};

/// The index of the configuration in which nothing that varies is walled or hardened.
pub const BASELINE: usize = 0;
/// Counted before any is checked.
const MAX_COMBINATIONS: usize = 5000;
const NAME_DIGITS: usize = 8;
const MAX_NAME_BYTES: usize = 40;

#[derive(Clone, Debug)]
pub struct Configuration {
    /// The same in every space that has this configuration.
    pub name: String,
    pub compartments: Vec<Compartment>,
    pub safety: Safety,
    overhead: Overhead,
}

pub struct Space {
    profile: Profile,
    pub scope: Scope,
    /// Each comes after all those that it must be slower than.
    pub configurations: Vec<Configuration>,
    /// How many combinations `check` refused, by its message.
    pub refused: BTreeMap<String, usize>,
}

impl Configuration {
    fn new(profile: &Profile) -> Result<Self, Error> {
        let plan = Plan::new(profile)?;
        let layout = profile.compartments.iter();
        let layout = layout.map(|it| (&it.components, it.isolation, &it.hardening)).sorted();
        let layout = serde_json::json!(layout.collect_vec()).to_string();
        Ok(Self {
            name: digest(layout)[..NAME_DIGITS].into(),
            compartments: profile.compartments.clone(),
            safety: Safety::of(profile, &plan),
            overhead: Overhead::of(profile, &plan),
        })
    }

    /// Whether it is safer than `other` in ways that can only add work.
    pub fn costs_more_than(&self, other: &Self) -> bool {
        self.overhead.includes(&other.overhead) && self.safety.exceeds(&other.safety)
    }

    /// Its walls and hardening, with a clause for each compartment that has any.
    pub fn description(&self) -> String {
        let clause = |it: &Compartment| {
            let wall = (it.isolation != Isolation::None).then(|| it.isolation.to_string());
            let hardening = (!it.hardening.is_empty()).then(|| it.hardening.iter().join("+"));
            let traits = wall.into_iter().chain(hardening).join(", ");
            let is_built_in = it.name == APP || it.name == SYSTEM;
            match traits.as_str() {
                "" => (!is_built_in).then(|| format!("{}: none", it.name)),
                _ => Some(format!("{}: {traits}", it.name)),
            }
        };
        let clauses = self.compartments.iter().filter_map(clause).join("; ");
        if clauses.is_empty() { "no walls and no hardening".into() } else { clauses }
    }
}

impl Space {
    /// The catalog of `profile` must know every component's infallible gates.
    pub fn new(profile: &Profile, scope: Scope) -> Result<Self, Error> {
        let layouts = partitions(scope.parts.len());
        let choices = layouts.iter().map(|it| choices(profile, &scope, it)).collect_vec();
        let count = |layout: &Vec<Vec<_>>| layout.iter().map(|it| it.len() as f64).product::<f64>();
        let count: f64 = choices.iter().map(count).sum();
        if count > MAX_COMBINATIONS as f64 {
            let message =
                format!("the space has {count} combinations, and the limit is {MAX_COMBINATIONS}");
            let advice = "narrow it with --part, --mechanisms, --hardening or --harden";
            return Err(Error::new(message).help(advice));
        }

        let (mut configurations, mut refused) = (Vec::new(), BTreeMap::new());
        let mut variant = profile.clone();
        for compartments in
            choices.into_iter().flat_map(|it| it.into_iter().multi_cartesian_product())
        {
            variant.compartments = compartments;
            match Configuration::new(&variant) {
                Err(error) if configurations.is_empty() => return Err(error),
                Err(error) => *refused.entry(error.message().to_owned()).or_default() += 1,
                Ok(it) if configurations.is_empty() || keeps_restarts(profile, &it) => {
                    configurations.push(it)
                }
                Ok(_) => {}
            }
        }
        // Of those that are exactly as safe, the plainest stands for the rest.
        configurations[BASELINE + 1..].sort_by_key(|it| it.overhead.weight());
        let mut seen = HashSet::new();
        configurations.retain(|it| seen.insert(it.safety.clone()));
        Ok(Self { profile: profile.clone(), scope, configurations, refused })
    }

    /// The whole profile of a configuration.
    pub fn profile(&self, index: usize) -> Profile {
        let compartments = self.configurations[index].compartments.clone();
        Profile { compartments, ..self.profile.clone() }
    }

    /// For each configuration, whether it meets all of `requirements`. `specs_hold` says whether a
    /// profile meets its components' specifications.
    pub fn meeting(
        &self,
        requirements: &[Requirement],
        specs_hold: impl Fn(&Profile) -> bool,
    ) -> Result<Vec<bool>, Error> {
        let all = &self.configurations;
        let mut meets = all.iter().map(|it| keeps_restarts(&self.profile, it)).collect_vec();
        let named = |name| self.scope.components_named(&self.profile, name);
        for requirement in requirements {
            let holds = match requirement {
                Requirement::Separate { names: [one, other], at_least } => {
                    let pairs = iproduct!(named(one)?, named(other)?).collect_vec();
                    if let Some((both, _)) = pairs.iter().find(|(one, other)| one == other) {
                        return Err(Error::new(format!("`{both}` cannot be apart from itself")));
                    }
                    let holds = |it: &Configuration| {
                        let mut walls = pairs.iter().map(|(a, b)| it.safety.wall_between(a, b));
                        walls.all(|wall| wall >= *at_least)
                    };
                    all.iter().map(holds).collect_vec()
                }
                Requirement::Hardened { name, with } => {
                    let members = named(name)?;
                    let holds = |it: &Configuration| {
                        members.iter().all(|name| it.safety.hardening_of(name).is_superset(&with.0))
                    };
                    all.iter().map(holds).collect()
                }
                Requirement::Specifications => {
                    (0..all.len()).map(|index| specs_hold(&self.profile(index))).collect()
                }
            };
            meets.iter_mut().zip(&holds).for_each(|(meets, holds)| *meets &= holds);
            if !meets.contains(&true) {
                let company = if holds.contains(&true) { " along with the others" } else { "" };
                let (count, mechanisms) = (all.len(), self.scope.mechanisms.iter().join(", "));
                let message =
                    format!("none of the {count} configurations meets `{requirement}`{company}");
                let parts = self.scope.parts.iter().map(|it| &it.name).join(", ");
                return Err(Error::new(message)
                    .help(format!("the parts are [{parts}], and the mechanisms [{mechanisms}]"))
                    .help("widen the space with --part, --mechanisms or --hardening"));
            }
        }
        Ok(meets)
    }
}

/// Whether all that the profile restarts after a fault is still restarted.
fn keeps_restarts(profile: &Profile, configuration: &Configuration) -> bool {
    let restarts = |it: &&Compartment| it.on_fault == OnFault::Restart;
    let kept = || configuration.compartments.iter().filter(restarts);
    let mut wanted = profile.compartments.iter().filter(restarts);
    wanted.all(|wanted| kept().any(|it| it.components == wanted.components))
}

/// Each way to group `count` parts, as the group of each. Group 0 is `system`, and all start there.
fn partitions(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |shorter, _| {
        let longer = |groups: Vec<usize>| {
            let new = groups.iter().max().unwrap_or(&0) + 1;
            (0..=new).map(move |group| [&groups[..], &[group]].concat())
        };
        shorter.into_iter().flat_map(longer).collect()
    })
}

/// For each compartment of one layout, the forms that it can take, the plainest first.
fn choices(profile: &Profile, scope: &Scope, groups: &[usize]) -> Vec<Vec<Compartment>> {
    let grouped = groups.iter().copied().zip(&scope.parts).into_group_map();
    let members = |parts: &[&Part]| parts.iter().flat_map(|it| it.components.clone()).collect_vec();
    let mut staying = profile.compartments.clone();
    staying.iter_mut().for_each(|it| it.components.retain(|name| scope.part_of(name).is_none()));
    staying[1].components.extend(grouped.get(&0).into_iter().flat_map(|parts| members(parts)));
    staying[1].components.sort();

    let walls = scope.mechanisms.iter().copied().collect_vec();
    let app_walls = match scope.walls_app {
        true => [Isolation::None].iter().chain(&walls).copied().dedup().collect(),
        false => vec![staying[0].isolation],
    };
    let mut choices = vec![
        forms(scope, &staying[0], &app_walls),
        forms(scope, &staying[1], &[staying[1].isolation]),
    ];
    let fixed = staying.into_iter().skip(2).filter(|it| !it.components.is_empty());
    choices.extend(fixed.map(|it| vec![it]));

    let apart = grouped.iter().filter(|(group, _)| **group > 0).sorted_by_key(|(group, _)| **group);
    for (_, parts) in apart {
        let components = members(parts).into_iter().sorted().collect_vec();
        // A compartment that is one of the profile's own keeps its heap, stack and the rest.
        let own = profile.compartments[2..].iter().find(|it| it.components == components);
        let mut compartment = own.cloned().unwrap_or_else(|| {
            let name = compartment_name(parts.iter().map(|it| &it.name).join("-"));
            Compartment { name, components, ..Compartment::default() }
        });
        while compartment.name == "monitor"
            || choices.iter().any(|it| it[0].name == compartment.name)
        {
            compartment.name += "-1";
        }
        choices.push(forms(scope, &compartment, &walls));
    }
    choices[2..].sort_by_key(|forms| forms.first().map(|it| it.name.clone()));
    choices
}

/// A crate's name may hold what a compartment's cannot.
fn compartment_name(wish: String) -> String {
    let letters = wish.chars().map(|it| it.to_ascii_lowercase());
    let letters = letters.filter(|it| it.is_ascii_alphanumeric() || *it == '-');
    let name: String = letters.take(MAX_NAME_BYTES).collect();
    if name.starts_with(|it: char| it.is_ascii_lowercase()) { name } else { format!("c{name}") }
}

fn forms(scope: &Scope, compartment: &Compartment, walls: &[Isolation]) -> Vec<Compartment> {
    let is_hardenable = scope.hardenable.is_empty()
        || compartment.components.iter().any(|it| scope.hardenable.contains(it));
    let sets = scope.hardening.iter().filter(|set| is_hardenable || set.0.is_empty());
    let form = |(&isolation, set): (_, &crate::HardeningSet)| {
        let mut form = Compartment { isolation, ..compartment.clone() };
        (form.hardening, form.libc_hardening) = (set.0.clone(), None);
        if isolation < Isolation::MpkSwitchedStack {
            (form.on_fault, form.max_restarts, form.call_timeout) = (OnFault::Halt, None, None);
        }
        form
    };
    iproduct!(walls, sets).map(form).collect()
}
