//! Two partial orders: which configuration is safer, and which must be slower.
//!
//! Each is the inclusion of sets of facts, such as "the wall from this component to that one is at
//! least a shared stack", so it is reflexive, antisymmetric and transitive by construction.

use std::collections::BTreeSet;

use abi::call::Rights;
use fixedbitset::FixedBitSet;
use image::Plan;
use itertools::{Itertools, iproduct};
use profile::{Hardening, Isolation, Profile};

use crate::question::{HARDENINGS, MECHANISMS};

/// What protects each component of a configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Safety {
    /// Sorted.
    components: Vec<String>,
    /// What keeps each component from the memory of each other.
    walls: Vec<Vec<Isolation>>,
    hardening: Vec<BTreeSet<Hardening>>,
    facts: FixedBitSet,
}

/// What a configuration makes the same code do besides its work.
#[derive(Clone, Debug)]
pub(crate) struct Overhead {
    /// Whether each pair of components shares a VM.
    vms: FixedBitSet,
    facts: FixedBitSet,
}

fn bits(facts: impl IntoIterator<Item = bool>) -> FixedBitSet {
    let facts = Vec::from_iter(facts);
    let mut set = FixedBitSet::with_capacity(facts.len());
    set.extend(facts.iter().positions(|&holds| holds));
    set
}

fn kinds(set: &BTreeSet<Hardening>) -> [bool; HARDENINGS.len()] {
    HARDENINGS.map(|kind| set.contains(&kind))
}

/// The components by name, and the compartments of the plan that hold each. The first is its home,
/// and any others hold the copies that VMs have.
fn places(profile: &Profile, plan: &Plan) -> (Vec<String>, Vec<Vec<usize>>) {
    let names = profile.components().map(|it| it.name.clone()).sorted().collect_vec();
    let holders = |name| plan.compartments.iter().positions(move |it| it.components.contains(name));
    let places = names.iter().map(|name| holders(name).collect()).collect();
    (names, places)
}

/// The mechanism between two compartments.
fn gate(plan: &Plan, one: usize, other: usize) -> Isolation {
    let ends = [one, other].map(|index| &plan.compartments[index]);
    let keyed = ends.iter().map(|it| it.isolation).filter(|&it| it != Isolation::Ept);
    match () {
        () if one == other => Isolation::None,
        () if ends[0].vm != ends[1].vm => Isolation::Ept,
        () => keyed.max().unwrap_or_default(),
    }
}

impl Safety {
    pub(crate) fn of(profile: &Profile, plan: &Plan) -> Self {
        let (components, places) = places(profile, plan);
        let supervises = |index: usize| {
            let mut members = plan.compartments[index].components.iter();
            members.any(|name| profile.catalog.components[name].rights.contains(Rights::SUPERVISE))
        };
        // A supervisor holds the application's key, and so reaches all that shares that key.
        let wall = |(&from, &to): (&usize, &usize)| match gate(plan, 0, to) {
            Isolation::None if supervises(from) => Isolation::None,
            _ => gate(plan, from, to),
        };
        // A component is as safe as its least protected copy.
        let weakest = |from, to| iproduct!(from, to).map(wall).min().unwrap_or_default();
        let walls: Vec<Vec<_>> =
            places.iter().map(|from| places.iter().map(|to| weakest(from, to)).collect()).collect();
        let common = |copies: &Vec<usize>| {
            let sets = copies.iter().map(|&index| plan.compartments[index].hardening.clone());
            sets.reduce(|one, other| &one & &other).unwrap_or_default()
        };
        let hardening = places.iter().map(common).collect_vec();
        let steps = walls.iter().flatten().flat_map(|wall| MECHANISMS.map(|it| *wall > it));
        let facts = bits(steps.chain(hardening.iter().flat_map(kinds)));
        Self { components, walls, hardening, facts }
    }

    /// Whether no wall is weaker and no hardening is missing, and something is gained.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.facts.is_superset(&other.facts) && self.facts != other.facts
    }

    /// The weaker of the two directions between two components of the image.
    pub fn wall_between(&self, one: &str, other: &str) -> Isolation {
        let (one, other) = (self.index(one), self.index(other));
        self.walls[one][other].min(self.walls[other][one])
    }

    pub fn hardening_of(&self, component: &str) -> &BTreeSet<Hardening> {
        &self.hardening[self.index(component)]
    }

    fn index(&self, name: &str) -> usize {
        self.components.iter().position(|it| it == name).expect("the component is in the image")
    }
}

impl Overhead {
    pub(crate) fn of(profile: &Profile, plan: &Plan) -> Self {
        let homes = places(profile, plan).1.into_iter().map(|copies| copies[0]).collect_vec();
        let pairs = || homes.iter().copied().tuple_combinations::<(_, _)>();
        // Even a gate with no wall is a call that cannot be inlined.
        let gates = pairs().flat_map(|(one, other)| {
            MECHANISMS.map(|it| one != other && gate(plan, one, other) >= it)
        });
        let hardening = homes.iter().flat_map(|&home| kinds(&plan.compartments[home].hardening));
        Self {
            vms: bits(pairs().map(|(one, other)| gate(plan, one, other) != Isolation::Ept)),
            facts: bits(gates.chain(hardening)),
        }
    }

    /// A VM has a CPU and a scheduler of its own, so nothing follows where the VMs differ.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.facts.is_superset(&other.facts) && self.vms == other.vms
    }

    pub(crate) fn weight(&self) -> usize {
        self.facts.count_ones(..)
    }
}
