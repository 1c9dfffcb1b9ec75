//! What became more or less isolated between two systems.
//!
//! Compartments may be renamed, merged and split, so it is components that are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use backend::Isolation;
use serde::Serialize;

use crate::description::{LIBC_ONLY, NOT_LIBC};
use crate::text::listed;
use crate::{Audit, Compartment, Layout, SCHEMA};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Less,
    More,
    Neither,
}

#[derive(Serialize)]
pub struct Change {
    pub direction: Direction,
    /// One of the words that `docs/audit.md` lists.
    pub kind: &'static str,
    /// The components that it is about.
    pub components: Vec<String>,
    pub text: String,
}

#[derive(Serialize)]
pub struct Diff {
    pub schema: u32,
    pub changes: Vec<Change>,
}

/// For each component, its compartment. One that every VM has a copy of has several.
type Homes<'a> = BTreeMap<&'a str, Vec<&'a Compartment>>;

fn homes(layout: &Layout) -> Homes<'_> {
    let mut homes = Homes::new();
    for compartment in &layout.compartments {
        for component in &compartment.components {
            homes.entry(component).or_default().push(compartment);
        }
    }
    homes
}

/// What keeps code in `from` out of the memory of `to`.
fn wall(layout: &Layout, from: &Compartment, to: &Compartment) -> Isolation {
    let ends = [&from.name, &to.name];
    let mut gates = layout
        .edges
        .iter()
        .filter(|it| [&it.caller, &it.callee] == ends || [&it.callee, &it.caller] == ends);
    let trusts_registers = gates.any(|it| it.mechanism == Isolation::MpkSharedStack);
    let is_switched = |it: &Compartment| it.isolation == Isolation::MpkSwitchedStack.as_str();
    match () {
        () if from.vm != to.vm => Isolation::Ept,
        () if from.reaches(to) => Isolation::None,
        () if trusts_registers || !is_switched(from) && !is_switched(to) => {
            Isolation::MpkSharedStack
        }
        () => Isolation::MpkSwitchedStack,
    }
}

struct Side<'a> {
    layout: &'a Layout,
    homes: Homes<'a>,
}

impl Side<'_> {
    /// The weakest, where there are copies.
    fn wall(&self, from: &str, to: &str) -> Isolation {
        let pairs =
            self.homes[from].iter().flat_map(|a| self.homes[to].iter().map(move |b| (a, b)));
        pairs.map(|(from, to)| wall(self.layout, from, to)).min().unwrap_or_default()
    }

    /// What `facts` says of every compartment whose memory `component` can reach, and so act as.
    fn powers(&self, component: &str, facts: Facts) -> BTreeSet<String> {
        let is_reached =
            |it: &&Compartment| self.homes[component].iter().any(|own| own.reaches(it));
        self.layout.compartments.iter().filter(is_reached).flat_map(facts).collect()
    }

    /// What `facts` says of every copy of `component`.
    fn guards(&self, component: &str, facts: Facts) -> BTreeSet<String> {
        let each = self.homes[component].iter().map(|it| BTreeSet::from_iter(facts(it)));
        each.reduce(|all, one| &all & &one).unwrap_or_default()
    }
}

type Facts = fn(&Compartment) -> Vec<String>;

/// What a component is the safer for having: a change's kind, the words that lead to its list, and that.
const GUARDS: [(&str, &str, Facts); 2] = [
    ("hardening", "hardening by", |it| hardening(it, LIBC_ONLY)),
    ("recovery", "recovery by", |it| {
        let means =
            [it.restart.as_ref().map(|_| "restart"), it.call_timeout_ms.map(|_| "call-timeout")];
        means.into_iter().flatten().map(String::from).collect()
    }),
];

/// The kinds of hardening whose words do not have the ending `but`.
fn hardening(compartment: &Compartment, but: &str) -> Vec<String> {
    let words = compartment.hardening.iter().filter(|word| !word.ends_with(but));
    words.filter_map(|word| word.split(' ').next()).map(String::from).collect()
}

/// What it could misuse.
const POWERS: [(&str, &str, Facts); 2] = [
    ("rights", "the monitor's rights to", |it| it.rights.clone()),
    ("ring", "the privilege of", |it| Vec::from_iter((it.ring == 0).then(|| "ring 0".into()))),
];

/// The components that code in it can enter: its own, and those to which it has gates.
fn callable(compartment: &Compartment) -> Vec<String> {
    let called = compartment.gates.iter().map(|gate| &gate.component);
    called.chain(&compartment.components).cloned().collect()
}

impl Diff {
    pub fn of(before: &Audit, after: &Audit) -> Self {
        let sides = [before, after].map(|it| Side { layout: &it.layout, homes: homes(&it.layout) });
        let [old, new] = sides.each_ref().map(|it| BTreeSet::from_iter(it.homes.keys().copied()));
        let (common, mut diff) = (&old & &new, Self { schema: SCHEMA, changes: Vec::new() });
        diff.walls(&sides, &common);
        for (kind, lead, facts) in GUARDS {
            diff.per_component((kind, lead), Direction::More, &common, |name| {
                sides.each_ref().map(|side| side.guards(name, facts))
            });
        }
        diff.per_component(
            ("hardening", "the libc's hardening by"),
            Direction::More,
            &common,
            |name| {
                let homes = sides.iter().flat_map(|side| &side.homes[name]);
                let is_apart = homes.flat_map(|it| &it.hardening).any(|word| word.contains(' '));
                let libc = |side: &Side| side.guards(name, |it| hardening(it, NOT_LIBC));
                if is_apart { sides.each_ref().map(libc) } else { Default::default() }
            },
        );
        diff.per_component(("calls", "a way to call"), Direction::Less, &common, |name| {
            let is_shared = |it: &String| common.contains(&**it);
            let called =
                |side: &Side| side.powers(name, callable).into_iter().filter(is_shared).collect();
            sides.each_ref().map(called)
        });
        for (kind, lead, facts) in POWERS {
            diff.per_component((kind, lead), Direction::Less, &common, |name| {
                sides.each_ref().map(|side| side.powers(name, facts))
            });
        }
        let both = [before, after];
        let keys = |it: &Audit| it.layout.insecure.iter().map(|key| format!("`{key}`")).collect();
        diff.compare("insecure-key", Direction::Less, both.map(keys));
        let iommu = |it: &Audit| it.iommu.then(|| "an IOMMU".into()).into_iter().collect();
        diff.compare("iommu", Direction::More, both.map(iommu));
        let lent = |it: &Audit| {
            let lending = it.layout.edges.iter().filter(|edge| edge.lend_bytes.is_some());
            lending.map(|it| format!("loans from `{}` to `{}`", it.caller, it.callee)).collect()
        };
        diff.compare("sharing", Direction::Neither, both.map(lent));
        let platform = |it: &Audit| [format!("the platform `{}`", it.layout.platform)].into();
        diff.compare("platform", Direction::Neither, both.map(platform));
        let names =
            |all: BTreeSet<&str>| all.iter().map(|it| format!("the component `{it}`")).collect();
        diff.compare("components", Direction::Neither, [old, new].map(names));
        diff
    }

    /// Adds what the system as a whole gains and loses. A gain goes in the direction `gain`.
    pub fn compare(&mut self, kind: &'static str, gain: Direction, sets: [BTreeSet<String>; 2]) {
        for (direction, verb, fact) in differences(gain, &sets) {
            self.add(direction, kind, &[], format!("The system {verb}s {fact}."));
        }
    }

    fn per_component(
        &mut self,
        (kind, lead): (&'static str, &str),
        gain: Direction,
        components: &BTreeSet<&str>,
        sets: impl Fn(&str) -> [BTreeSet<String>; 2],
    ) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &name in components {
            let changes = differences(gain, &sets(name));
            for alike in changes.chunk_by(|one, other| one.1 == other.1) {
                let facts = Vec::from_iter(alike.iter().map(|(.., fact)| fact.as_str()));
                groups.entry((alike[0].0, alike[0].1, listed(&facts))).or_default().push(name);
            }
        }
        for ((direction, verb, facts), names) in groups {
            let ending = if names.len() == 1 { "s" } else { "" };
            let text = format!("{} {verb}{ending} {lead} {facts}.", listed(&names));
            self.add(direction, kind, &names, text);
        }
    }

    /// One change for all the components whose walls against the same others changed alike.
    fn walls(&mut self, sides: &[Side; 2], components: &BTreeSet<&str>) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &to in components {
            let mut intruders = BTreeMap::<_, Vec<_>>::new();
            for &from in components.iter().filter(|&&from| from != to) {
                let walls = sides.each_ref().map(|side| side.wall(from, to));
                intruders.entry(walls).or_default().push(from);
            }
            for group in intruders.into_iter().filter(|([old, new], _)| old != new) {
                groups.entry(group).or_default().push(to);
            }
        }
        for (([old, new], intruders), names) in groups {
            let direction = if new > old { Direction::More } else { Direction::Less };
            let (kept, others) = (listed(&names), listed(&intruders));
            let text = format!("The wall that guards {kept} against {others}: {old} -> {new}.");
            self.add(direction, "wall", &names, text);
        }
    }

    fn add(&mut self, direction: Direction, kind: &'static str, names: &[&str], text: String) {
        let components = names.iter().map(|&name| name.into()).collect();
        self.changes.push(Change { direction, kind, components, text });
    }
}

/// Each fact that only one of two sets has, with its direction and its verb.
fn differences(
    gain: Direction,
    [old, new]: &[BTreeSet<String>; 2],
) -> Vec<(Direction, &'static str, String)> {
    let loss = match gain {
        Direction::More => Direction::Less,
        Direction::Less => Direction::More,
        Direction::Neither => Direction::Neither,
    };
    let lost = (old - new).into_iter().map(|fact| (loss, "lose", fact));
    lost.chain((new - old).into_iter().map(|fact| (gain, "gain", fact))).collect()
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "Nothing became more or less isolated.");
        }
        let parts = [
            (Direction::Less, "Less isolated", '-'),
            (Direction::More, "More isolated", '+'),
            (Direction::Neither, "Other changes", '*'),
        ];
        for (direction, title, mark) in parts {
            let changes =
                Vec::from_iter(self.changes.iter().filter(|it| it.direction == direction));
            if !changes.is_empty() {
                writeln!(f, "{title}")?;
                changes.iter().try_for_each(|change| writeln!(f, "  {mark} {}", change.text))?;
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
