//! Turns a colouring into compartments.

use std::collections::BTreeSet;

use profile::limits::MAX_NAME_BYTES;
use profile::{APP, Compartment, Isolation, Profile, Reach, Requirements, SYSTEM};

use super::problem::{Problem, system};
use super::{Conflict, Hardened, Separation};
use crate::colouring::{Colouring, Graph};

/// The room that a name leaves for a number which makes it unique.
const SUFFIX_BYTES: usize = 4;

pub struct Layout {
    pub profile: Profile,
    pub colours: Vec<Colour>,
    pub kept_on_keys: Vec<String>,
}

pub struct Colour {
    /// The one that stands for it.
    compartment: String,
    pub components: Vec<String>,
}

impl Layout {
    pub fn new(
        problem: &Problem,
        graph: &Graph,
        colouring: &Colouring,
        hardened: &Hardened,
    ) -> Self {
        let painted = tidied(problem, graph, colouring, hardened);
        let mut profile = problem.profile.clone();
        let unplaced = std::mem::take(&mut profile.unplaced);
        profile
            .compartments
            .iter_mut()
            .for_each(|it| it.components.retain(|name| !unplaced.contains(name)));

        let (mut colours, mut added, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (vertex, colour) in
            painted.iter().enumerate().filter(|(_, colour)| seen.insert(**colour))
        {
            let members = problem.vertices.iter().filter(|(_, it)| painted[**it] == *colour);
            let components: Vec<_> = members.map(|(name, _)| (*name).to_owned()).collect();
            let compartment = match problem.anchors.get(vertex) {
                Some(anchor) => anchor.host.as_ref().unwrap_or(&anchor.compartments[0]).clone(),
                None => {
                    // Its members would have had these settings in `system`.
                    let (name, settings) =
                        (new_name(&profile, &components), system(&problem.profile).clone());
                    let isolation = Isolation::MpkSwitchedStack;
                    added.push(name.clone());
                    profile.compartments.push(Compartment {
                        name: name.clone(),
                        components: Vec::new(),
                        isolation,
                        ..settings
                    });
                    name
                }
            };
            for home in profile.compartments.iter_mut().filter(|it| it.name == compartment) {
                home.components
                    .extend(components.iter().filter(|it| unplaced.contains(*it)).cloned());
                home.components.sort();
            }
            colours.extend((!components.is_empty()).then_some(Colour { compartment, components }));
        }
        settle(&mut profile, hardened, &added);
        if problem.request.isolation == Isolation::Ept {
            added.retain(|name| !give_vm(problem, &mut profile, name));
        } else {
            added.clear();
        }
        Self { profile, colours, kept_on_keys: added }
    }

    pub fn separations(&self, conflicts: &[Conflict]) -> Vec<Separation> {
        let mut separations = Vec::new();
        for (index, second) in self.colours.iter().enumerate() {
            for first in &self.colours[..index] {
                let touches = |colour: &Colour, it: &Conflict| {
                    it.between.iter().any(|name| colour.components.contains(name))
                };
                let across =
                    conflicts.iter().filter(|it| touches(first, it) && touches(second, it));
                separations.push(Separation {
                    between: [first, second].map(|it| it.compartment.clone()),
                    breaches: across.flat_map(|it| it.breaches.clone()).collect(),
                });
            }
        }
        separations
    }
}

/// Of the colourings with that many colours, one that walls off the unsafe and moves little else.
fn tidied(
    problem: &Problem,
    graph: &Graph,
    colouring: &Colouring,
    hardened: &Hardened,
) -> Vec<usize> {
    let (mut painted, anchors) = (colouring.colours.clone(), problem.anchors.len());
    let hosts_system = problem.anchors.iter().position(|it| it.host.as_deref() == Some(SYSTEM));
    let home = painted[hosts_system.expect("`system` is in some anchor")];
    let fresh: Vec<_> =
        (0..colouring.count).filter(|it| !painted[..anchors].contains(it)).collect();
    let specs = problem.specs(hardened);
    let wild = specs.iter().filter(|(_, spec)| spec.writes == Reach::Anything);
    let wild: BTreeSet<_> = wild.map(|(name, _)| problem.vertices[name]).collect();

    // Two colours can be exchanged throughout any connected part of the vertices that have them.
    for &away in &fresh {
        for start in wild.iter().copied() {
            let (mut chain, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(vertex) = pending.pop() {
                if [home, away].contains(&painted[vertex]) && chain.insert(vertex) {
                    pending.extend(graph.neighbours(vertex));
                }
            }
            let count =
                |colour| chain.intersection(&wild).filter(|it| painted[**it] == colour).count();
            if chain.first().is_some_and(|&it| it >= anchors) && count(home) > count(away) {
                chain.iter().for_each(|&it| painted[it] = home + away - painted[it]);
            }
        }
    }
    for vertex in anchors..painted.len() {
        // It is better in a new compartment than added to one of the profile's own.
        let stays = fresh.contains(&painted[vertex]).then_some(painted[vertex]);
        let mut wishes = [home].into_iter().chain(stays).chain(fresh.iter().copied());
        let is_free = |colour: &usize| graph.neighbours(vertex).all(|it| painted[it] != *colour);
        painted[vertex] = wishes.find(is_free).unwrap_or(painted[vertex]);
    }
    painted
}

/// An unused name, after the member that it most likely exists for.
fn new_name(profile: &Profile, members: &[String]) -> String {
    let requires = |name: &&String| {
        profile.catalog.components[*name].claims.requires != Requirements::default()
    };
    let stem = members.iter().find(requires).unwrap_or(&members[0]).to_ascii_lowercase();
    let stem = stem.trim_start_matches(|it: char| !it.is_ascii_lowercase());
    let stem = &stem[..stem.len().min(MAX_NAME_BYTES - SUFFIX_BYTES)];
    let stem = if stem.is_empty() { "part" } else { stem };
    // `[assert]` cannot tell a compartment from a component of the same name that is elsewhere.
    let is_taken = |name: &String| {
        name == "monitor"
            || profile.compartments.iter().any(|it| it.name == *name)
            || profile.catalog.components.contains_key(name) && !members.contains(name)
    };
    let mut names =
        [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| !is_taken(name)).expect("the numbers do not end")
}

/// Hardens each compartment as its members need, and drops the settings of `system` that have lost their object.
fn settle(profile: &mut Profile, hardened: &Hardened, added: &[String]) {
    let catalog = &profile.catalog;
    for home in &mut profile.compartments {
        home.hardening.extend(home.components.iter().filter_map(|it| hardened.get(it)).flatten());
        let was_system = home.name == SYSTEM || added.contains(&home.name);
        if was_system && !home.components.iter().any(|it| catalog.components[it].has_c()) {
            home.libc_hardening = None;
        }
        if home.components.is_empty() {
            *home = Compartment { name: home.name.clone(), ..Compartment::default() };
        }
    }
    profile
        .compartments
        .sort_by_cached_key(|it| (it.name != APP && it.name != SYSTEM, it.name.clone()));
}

/// Moves a compartment to a VM, unless that would be refused or break a requirement. Says if it did.
fn give_vm(problem: &Problem, profile: &mut Profile, name: &str) -> bool {
    let mut trial = profile.clone();
    for home in trial.compartments.iter_mut().filter(|it| it.name == name) {
        home.isolation = Isolation::Ept;
    }
    let will_do = problem.judge(&trial).is_ok();
    if will_do {
        *profile = trial;
    }
    will_do
}
