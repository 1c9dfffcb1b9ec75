//! A profile as a graph to colour: a vertex for each wall that it keeps, and each component that it leaves.

use std::collections::{BTreeMap, BTreeSet};

use profile::{APP, Allocator, Compartment, Error, Hardening, Isolation, Profile, SYSTEM};

use super::{Conflict, Hardened, Request};
use crate::colouring::{Graph, MAX_VERTICES};
use crate::sharing::{self, Domain};
use crate::{Spec, breach};

/// The checks that narrow a specification.
const NARROWING: [Hardening; 2] = [Hardening::Asan, Hardening::Cfi];

/// The profile's own compartments within one wall, which must all have one colour.
pub struct Anchor {
    pub compartments: Vec<String>,
    /// The one that takes any further components of that colour, if one may.
    pub host: Option<String>,
    takes_asan: bool,
}

pub struct Problem<'a> {
    pub request: &'a Request<'a>,
    /// The request's profile, knowing which components could not have a VM.
    pub profile: Profile,
    /// The first vertices.
    pub anchors: Vec<Anchor>,
    /// The rest.
    pub unplaced: Vec<&'a str>,
    pub vertices: BTreeMap<&'a str, usize>,
    /// The checks that would end some conflict of each component's making.
    pub needs: Hardened,
}

impl<'a> Problem<'a> {
    pub fn new(request: &'a Request) -> Result<Self, Error> {
        let profile = request.profile;
        let anchors = anchors(profile);
        let unplaced: Vec<_> = profile.unplaced.iter().map(String::as_str).collect();
        if anchors.len() + unplaced.len() > MAX_VERTICES {
            let message =
                format!("more components and walls to plan than the limit of {MAX_VERTICES}");
            return Err(Error::new(message).help("place some of the components in the profile"));
        }
        let mut vertices = BTreeMap::new();
        for home in &profile.compartments {
            let anchor = anchors.iter().position(|it| it.compartments.contains(&home.name));
            vertices
                .extend(home.components.iter().map(String::as_str).zip(anchor.into_iter().cycle()));
        }
        vertices.extend(unplaced.iter().copied().zip(anchors.len()..));

        let mut informed = profile.clone();
        if request.isolation == Isolation::Ept {
            informed.compartments.iter_mut().for_each(|it| it.isolation = Isolation::Ept);
            profile::find_infallible_gates(&mut informed)?;
            informed.compartments.clone_from(&profile.compartments);
        }
        Ok(Self { request, profile: informed, anchors, unplaced, vertices, needs: needs(request) })
    }

    pub fn require_helped<'b>(
        &self,
        names: &'b BTreeSet<String>,
    ) -> Result<&'b BTreeSet<String>, Error> {
        let Some(stray) = names.iter().find(|name| !self.needs.contains_key(*name)) else {
            return Ok(names);
        };
        let helped: Vec<_> = self.needs.keys().map(String::as_str).collect();
        if !self.vertices.contains_key(stray.as_str()) {
            return Err(profile::unknown("component to harden", stray, &helped));
        }
        let error = Error::new(format!("hardening `{stray}` would end no conflict"));
        Err(error.help(match helped[..] {
            [] => "nor would hardening any other component".to_owned(),
            _ => format!("the choices are: {}", helped.join(", ")),
        }))
    }

    /// Each component's specification under the hardening that it is sure to have, wherever it goes.
    pub fn specs(&self, hardened: &Hardened) -> Vec<(&'a str, Spec)> {
        let (Request { profile, specs, .. }, mut all) = (self.request, Vec::new());
        for home in &profile.compartments {
            let is_placed = |name: &String| !profile.unplaced.contains(name);
            for name in &home.components {
                let stays_with =
                    |other: &&String| *other == name || is_placed(name) && is_placed(other);
                let added =
                    home.components.iter().filter(stays_with).filter_map(|it| hardened.get(it));
                let own = added.flatten().chain(&home.hardening).copied().collect();
                all.push((name.as_str(), specs.0[name].under(&own, home.libc_hardening.as_ref())));
            }
        }
        all.sort_by_key(|(name, _)| *name);
        all
    }

    pub fn conflicts(&self, hardened: &Hardened) -> Vec<Conflict> {
        let (specs, app) = (self.specs(hardened), self.profile.app.component.as_str());
        let supervisors = specs.iter().filter(|(_, spec)| spec.supervises).map(|(name, _)| *name);
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (name, owner) in &specs {
            for (offender, other) in specs.iter().filter(|(other, _)| other != name) {
                let threat = if *name == app { &other.towards_app() } else { other };
                let breaches = breach::between((name, owner), (offender, threat));
                // To share with a supervisor is to share with the application.
                let exposed = supervisors.clone().filter(|it| *name == app && it != offender);
                for near in exposed.chain([*name]).filter(|_| !breaches.is_empty()) {
                    let pair = [near.min(offender), near.max(offender)];
                    found.entry(pair).or_default().extend(breaches.iter().cloned());
                }
            }
        }
        let conflict = |(pair, breaches): ([&str; 2], _)| Conflict {
            between: pair.map(str::to_owned),
            breaches,
        };
        found.into_iter().map(conflict).collect()
    }

    pub fn graph(&self, hardened: &Hardened) -> Graph {
        let mut graph = Graph::new(self.anchors.len() + self.unplaced.len());
        for Conflict { between: [first, second], .. } in self.conflicts(hardened) {
            graph.join(self.vertices[&*first], self.vertices[&*second]);
        }
        for (vertex, anchor) in self.anchors.iter().enumerate() {
            (0..vertex).for_each(|other| graph.join(vertex, other));
            for name in &self.unplaced {
                let has_asan = hardened.get(*name).is_some_and(|it| it.contains(&Hardening::Asan));
                if anchor.host.is_none() || has_asan && !anchor.takes_asan {
                    graph.join(vertex, self.vertices[name]);
                }
            }
        }
        graph
    }
}

pub fn system(profile: &Profile) -> &Compartment {
    profile.compartments.iter().find(|it| it.name == SYSTEM).expect("every profile has it")
}

fn anchors(profile: &Profile) -> Vec<Anchor> {
    let mut groups: Vec<(Domain, Vec<&Compartment>)> = Vec::new();
    for home in &profile.compartments {
        let vm = if home.isolation == Isolation::Ept { &home.name } else { "" };
        let domain = sharing::domain(profile, home, vm);
        match groups.iter_mut().find(|(known, _)| *known == domain) {
            Some((_, group)) => group.push(home),
            None => groups.push((domain, vec![home])),
        }
    }
    let anchor = |(_, group): (_, Vec<&Compartment>)| {
        let host = group.iter().find(|it| it.name == SYSTEM || welcomes(profile, it));
        let shares_stack = group.iter().any(|it| it.isolation == Isolation::MpkSharedStack);
        let allows_asan = |it: &&Compartment| {
            !it.hardening.contains(&Hardening::SafeStack) && it.allocator == Allocator::default()
        };
        Anchor {
            compartments: group.iter().map(|it| it.name.clone()).collect(),
            host: host.map(|it| it.name.clone()),
            takes_asan: !shares_stack && host.is_some_and(allows_asan),
        }
    };
    groups.into_iter().map(anchor).collect()
}

/// Whether a component could move from `system` to `home`, and change nothing that the profile asks for.
fn welcomes(profile: &Profile, home: &Compartment) -> bool {
    let is_plain = |it: &Compartment| {
        let Compartment { name, components, isolation, hardening, .. } = it.clone();
        *it == Compartment { name, components, isolation, hardening, ..Compartment::default() }
    };
    let system = system(profile);
    home.name != APP
        && home.isolation == Isolation::MpkSwitchedStack
        && is_plain(home)
        && is_plain(system)
        && home.hardening.is_superset(&system.hardening)
        && profile.assertions.is_empty()
}

fn needs(&Request { profile, specs, .. }: &Request) -> Hardened {
    let (owners, mut needs) = (sharing::tenants(specs, profile), Hardened::new());
    for home in &profile.compartments {
        for name in &home.components {
            let breaches = |added: Option<Hardening>| {
                let own = home.hardening.iter().copied().chain(added).collect();
                let spec = specs.0[name].under(&own, home.libc_hardening.as_ref());
                let others = owners.iter().filter(|it| it.name != name);
                others
                    .map(|it| breach::between((it.name, &it.spec), (name, &spec)).len())
                    .sum::<usize>()
            };
            let helpful = NARROWING.into_iter().filter(|&it| breaches(Some(it)) < breaches(None));
            needs.insert(name.clone(), helpful.collect());
        }
    }
    needs.retain(|_, checks| !checks.is_empty());
    needs
}
