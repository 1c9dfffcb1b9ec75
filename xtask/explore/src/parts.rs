//! What varies from one configuration to the next, by default and as the user chooses.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use profile::{APP, Compartment, Error, Hardening, Isolation, Profile, SYSTEM};

use crate::{HardeningSet, MECHANISMS, Requirement};

/// With a third, there are over a thousand configurations.
const DEFAULT_PARTS: usize = 2;
const MAX_PARTS: usize = 6;

const NETWORK: (&str, &[&str]) = ("network", &["net", "netdev"]);
const SCHEDULER: (&str, &[&str]) = ("scheduler", &["sched"]);
const FILES: (&str, &[&str]) = ("files", &["hostfs", "ramfs", "vfs"]);
const CLOCK: (&str, &[&str]) = ("clock", &["time"]);

/// That of `redis-hardened`. Each distinct set builds a C application and its libc once more.
const DEFAULT_HARDENING: [Hardening; 4] =
    [Hardening::Asan, Hardening::Ubsan, Hardening::Cfi, Hardening::StackProtector];

/// Components that move together.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Part {
    pub name: String,
    pub components: Vec<String>,
}

/// The bounds of a space.
#[derive(Clone, Debug)]
pub struct Scope {
    pub parts: Vec<Part>,
    /// The profile's own compartments and components that are left where they are.
    pub unvaried: Vec<String>,
    /// Whether the application's own isolation varies.
    pub walls_app: bool,
    pub mechanisms: BTreeSet<Isolation>,
    /// It includes the empty set.
    pub hardening: BTreeSet<HardeningSet>,
    /// If there are any, only a compartment that holds one of these components is hardened.
    pub hardenable: Vec<String>,
}

impl Scope {
    /// Each of `parts` is a list of names with commas between. With no `parts` or no `hardening`,
    /// chooses those that suit the profile and the requirements.
    pub fn new(
        root: &Path,
        profile: &Profile,
        parts: &[String],
        hardening: &[HardeningSet],
        requirements: &[Requirement],
    ) -> Result<Self, Error> {
        let mut scope = Self {
            parts: Vec::new(),
            unvaried: Vec::new(),
            walls_app: parts.iter().any(|it| it == APP),
            mechanisms: MECHANISMS.into(),
            hardening: hardening_sets(hardening, requirements),
            hardenable: Vec::new(),
        };
        for list in parts.iter().filter(|it| *it != APP) {
            let names = list.split(',').map(str::trim).collect_vec();
            let members = names.iter().map(|name| components_named(profile, name));
            let components = members.flatten_ok().collect::<Result<BTreeSet<_>, _>>()?;
            if components.contains(&profile.app.component) {
                let error = Error::new("the application is always a compartment of its own");
                return Err(error.help("`--part app` varies its isolation"));
            }
            if let Some(twice) = components.iter().find(|it| scope.part_of(it).is_some()) {
                return Err(Error::new(format!("`{twice}` is in two parts")));
            }
            let name = names[0].replace('_', "-");
            scope.parts.push(Part { name, components: components.into_iter().collect() });
        }
        if parts.is_empty() {
            scope.choose_parts(root, profile);
            requirements.iter().try_for_each(|it| scope.make_room_for(profile, it))?;
        }
        scope.parts.retain(|part| !part.components.is_empty());
        if scope.parts.len() > MAX_PARTS {
            return Err(Error::new(format!("more parts than the limit of {MAX_PARTS}")));
        }
        Ok(scope)
    }

    /// Lets only the compartments that hold one of `names` be hardened.
    pub fn harden_only(&mut self, profile: &Profile, names: &[String]) -> Result<(), Error> {
        for name in names {
            self.hardenable.extend(self.components_named(profile, name)?);
        }
        Ok(())
    }

    /// The profile's compartments whose isolation is the same in every configuration.
    pub fn fixed<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Compartment> {
        profile.compartments.iter().filter(|it| match it.name.as_str() {
            APP => !self.walls_app,
            SYSTEM => true,
            _ => it.components.iter().any(|name| self.part_of(name).is_none()),
        })
    }

    pub(crate) fn components_named(
        &self,
        profile: &Profile,
        name: &str,
    ) -> Result<Vec<String>, Error> {
        let mut components = components_named(profile, name)?;
        if name == SYSTEM {
            components.retain(|it| self.part_of(it).is_none());
        }
        Ok(components)
    }

    pub(crate) fn part_of(&self, component: &str) -> Option<usize> {
        self.parts.iter().position(|part| part.components.iter().any(|it| it == component))
    }

    /// The profile's compartments come first, then its own components, then Caisson's.
    fn choose_parts(&mut self, root: &Path, profile: &Profile) {
        let [_, system, placed @ ..] = &profile.compartments[..] else { return };
        let part = |name: &str, components| Part { name: name.into(), components };
        let placed = placed.iter().map(|it| part(&it.name, it.components.clone()));
        let own = system.components.iter().filter(|name| {
            !profile.catalog.components[*name].folder.starts_with(root.join("crates"))
        });
        self.parts = placed.chain(own.map(|name| part(name, vec![name.clone()]))).collect();
        self.unvaried = self.parts.iter().skip(DEFAULT_PARTS).map(|it| it.name.clone()).collect();

        let shipped = match profile.machine.ports[..] {
            [] => [FILES, CLOCK, NETWORK, SCHEDULER],
            _ => [NETWORK, SCHEDULER, FILES, CLOCK],
        };
        for (name, members) in shipped {
            let components = system.components.iter().filter(|it| members.contains(&it.as_str()));
            self.parts.push(part(name, components.cloned().collect()));
        }
        self.parts.retain(|part| !part.components.is_empty());
        self.parts.truncate(DEFAULT_PARTS);
        self.walls_app = self.parts.is_empty();
    }

    /// Makes a part of what a requirement names, if no configuration could otherwise single it out.
    fn make_room_for(&mut self, profile: &Profile, requirement: &Requirement) -> Result<(), Error> {
        let names = match requirement {
            Requirement::Separate { names, .. } => &names[..],
            Requirement::Hardened { name, .. } => std::slice::from_ref(name),
            Requirement::Specifications => return Ok(()),
        };
        let sides: Vec<_> =
            names.iter().map(|name| self.components_named(profile, name)).try_collect()?;
        let parts_of = |side: &Vec<String>| side.iter().map(|it| self.part_of(it)).collect_vec();
        let homes = sides.iter().map(parts_of).collect_vec();
        let is_possible = match &homes[..] {
            [one, other] => one.iter().all(|home| !other.contains(home)),
            _ => homes[0].iter().all(Option::is_some),
        };
        let movable = names.iter().zip(sides).rfind(|(name, side)| {
            *name != SYSTEM && !side.iter().any(|it| *it == profile.app.component || it == "posix")
        });
        match movable {
            _ if is_possible => {}
            Some((name, components)) => {
                for part in &mut self.parts {
                    part.components.retain(|it| !components.contains(it));
                }
                self.unvaried.retain(|it| it != name);
                self.parts.push(Part { name: name.replace('_', "-"), components });
            }
            None => self.walls_app |= names.len() == 2,
        }
        Ok(())
    }
}

fn hardening_sets(chosen: &[HardeningSet], requirements: &[Requirement]) -> BTreeSet<HardeningSet> {
    let mut sets = BTreeSet::from_iter(chosen.iter().cloned());
    if sets.is_empty() {
        let required = requirements.iter().filter_map(|it| match it {
            Requirement::Hardened { with, .. } => Some(with.clone()),
            _ => None,
        });
        sets.extend(required);
        sets.insert(HardeningSet(sets.iter().flat_map(|it| &it.0).copied().collect()));
        if sets.iter().all(|it| it.0.is_empty())
            || requirements.contains(&Requirement::Specifications)
        {
            sets.insert(HardeningSet(DEFAULT_HARDENING.into()));
        }
    }
    sets.insert(HardeningSet::default());
    sets
}

/// The components of the image that a component's, a compartment's or a shipped group's name means.
fn components_named(profile: &Profile, name: &str) -> Result<Vec<String>, Error> {
    let components = profile.components().map(|it| (it.name.as_str(), vec![it.name.clone()]));
    let compartments = profile.compartments.iter().map(|it| (&*it.name, it.components.clone()));
    let groups = [NETWORK, SCHEDULER, FILES, CLOCK].map(|(name, members)| {
        let present = profile.components().filter(|it| members.contains(&it.name.as_str()));
        (name, present.map(|it| it.name.clone()).collect_vec())
    });
    let known = components.chain(compartments).chain(groups);
    let known = known.filter(|(_, members)| !members.is_empty()).collect_vec();
    let found = known.iter().find(|(known, _)| *known == name.replace('_', "-"));
    found.map(|(_, members)| members.clone()).ok_or_else(|| {
        let names = known.iter().map(|(name, _)| name).unique().join(", ");
        Error::new(format!("the image has nothing called {name:?}")).help(format!("it has {names}"))
    })
}
