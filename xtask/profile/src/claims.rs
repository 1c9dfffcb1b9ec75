//! `[package.metadata.caisson.spec]`: what a component says that it may do, and what it requires.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use abi::call::Rights;
use serde::{Serialize, Serializer};

use crate::catalog::component_name;
use crate::document::{Node, Value};
use crate::limits::MAX_SPEC_NAMES;
use crate::manifest::is_identifier;
use crate::schema::word;
use crate::words::{self, quoted};
use crate::{Catalog, Component, Device, Error, Origins, Reach};

const ANYTHING: &str = "anything";
const API: &str = "api";

/// A specification as it is written. What it leaves out is to be derived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub reads: Option<Reach>,
    pub writes: Option<Reach>,
    pub calls: Option<Calls>,
    pub devices: Option<BTreeSet<Device>>,
    /// Every gate that it defines.
    pub api: Option<BTreeSet<String>>,
    pub requires: Requirements,
    origin: Place,
}

/// Where claims were written, which has no part in what they say.
#[derive(Clone, Debug, Default)]
struct Place(Origins);

impl PartialEq for Place {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Place {}

/// The code outside a component that it may run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Calls {
    /// Any instruction that it can reach, gate or not.
    Anything,
    #[serde(untagged)]
    Only(BTreeSet<Callee>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callee {
    pub component: String,
    /// With none, it stands for every gate of the component.
    pub gate: Option<String>,
}

/// The most that those who share with a component may do. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Requirements {
    pub reads: Reach,
    pub writes: Reach,
    pub calls: Entrances,
    pub devices: Option<BTreeSet<Device>>,
}

/// Where others may enter a component.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Entrances {
    #[default]
    Anything,
    Api,
    #[serde(untagged)]
    Gates(BTreeSet<String>),
}

impl Claims {
    /// An error that shows the line of the claim under `key`.
    pub fn error_at(&self, key: &str, message: String) -> Error {
        self.origin.0.error_at(&[key], message)
    }
}

impl Calls {
    /// Whether they include that gate of that component.
    pub fn include(&self, component: &str, gate: &str) -> bool {
        let Self::Only(callees) = self else { return true };
        let mut there = callees.iter().filter(|it| it.component == component);
        there.any(|it| it.gate.as_ref().is_none_or(|named| named == gate))
    }
}

impl Device {
    /// Those that `rights` give.
    pub fn given_by(rights: Rights) -> BTreeSet<Self> {
        let all = [
            (Rights::NET_DEVICE, Self::Net),
            (Rights::CONSOLE, Self::Console),
            (Rights::ENTROPY, Self::Entropy),
            (Rights::HOST_FILES, Self::HostFiles),
        ];
        all.into_iter().filter(|(right, _)| rights.contains(*right)).map(|it| it.1).collect()
    }
}

impl fmt::Display for Callee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.component)?;
        self.gate.iter().try_for_each(|gate| write!(f, "::{gate}"))
    }
}

impl Serialize for Callee {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(crate) fn read(table: &Node) -> Result<Claims, Error> {
    table.only_keys(&["reads", "writes", "calls", "devices", API, "requires"])?;
    let api = table.read(API, |list| set(list, gate))?;
    let requires = table.read("requires", |table| requirements(table, api.as_ref()))?;
    Ok(Claims {
        reads: table.read("reads", word)?,
        writes: table.read("writes", word)?,
        calls: table.read("calls", |node| match keyword(node, &[ANYTHING])? {
            Some(_) => Ok(Calls::Anything),
            None => set(node, callee).map(Calls::Only),
        })?,
        devices: table.read("devices", |list| set(list, word))?,
        api,
        requires: requires.unwrap_or_default(),
        origin: Place(Origins(Some(Arc::new(table.clone())))),
    })
}

fn requirements(table: &Node, api: Option<&BTreeSet<String>>) -> Result<Requirements, Error> {
    table.only_keys(&["reads", "writes", "calls", "devices"])?;
    let calls = table.read("calls", |node| match (keyword(node, &[API, ANYTHING])?, api) {
        (Some(API), _) => Ok(Entrances::Api),
        (Some(_), _) => Ok(Entrances::Anything),
        (None, None) => Err(node.error("a list of gates here needs an `api` to choose from")),
        (None, Some(api)) => {
            set(node, |item| require_gate(item, item.text()?, api).and(gate(item)))
                .map(Entrances::Gates)
        }
    })?;
    Ok(Requirements {
        reads: table.read("reads", word)?.unwrap_or_default(),
        writes: table.read("writes", word)?.unwrap_or_default(),
        calls: calls.unwrap_or_default(),
        devices: table.read("devices", |list| set(list, word))?,
    })
}

/// The word of a key that takes one of `valid` or else a list.
fn keyword<'a>(node: &'a Node, valid: &[&str]) -> Result<Option<&'a str>, Error> {
    let Value::Text(text) = &node.value else { return Ok(None) };
    if valid.contains(&text.as_str()) {
        return Ok(Some(text));
    }
    let error = words::unknown(&node.key, text, valid).or_at(&node.at);
    Err(error.help("or list names in square brackets"))
}

fn set<T: Ord>(
    list: &Node,
    read: impl Fn(&Node) -> Result<T, Error>,
) -> Result<BTreeSet<T>, Error> {
    if let Some(excess) = list.items()?.get(MAX_SPEC_NAMES) {
        return Err(excess.error(format!("more names than the limit of {MAX_SPEC_NAMES}")));
    }
    list.items()?.iter().map(read).collect()
}

fn gate(item: &Node) -> Result<String, Error> {
    match item.text()? {
        name if is_identifier(name) => Ok(name.to_owned()),
        name => Err(item.error(format!("{} is not the name of a gate", quoted(name)))),
    }
}

fn callee(item: &Node) -> Result<Callee, Error> {
    let text = item.text()?;
    let (component, gate) = text.split_once("::").map_or((text, None), |it| (it.0, Some(it.1)));
    if !is_identifier(&component.replace('-', "_")) || !gate.is_none_or(is_identifier) {
        let error = item.error(format!("{} is not a component or a gate", quoted(text)));
        return Err(error.help("write `sched` for all of its gates, or `sched::wait` for one"));
    }
    Ok(Callee { component: component_name(component), gate: gate.map(str::to_owned) })
}

fn require_gate(item: &Node, name: &str, api: &BTreeSet<String>) -> Result<(), Error> {
    if api.contains(name) {
        return Ok(());
    }
    let names: Vec<_> = api.iter().map(String::as_str).collect();
    Err(words::unknown("gate", name, &names).or_at(&item.at))
}

/// Refuses a name in the `calls` of `caller` that none of its dependencies has.
pub(crate) fn check_callees(catalog: &Catalog, caller: &Component) -> Result<(), Error> {
    let Claims { calls: Some(Calls::Only(_)), origin: Place(Origins(Some(table))), .. } =
        &caller.claims
    else {
        return Ok(());
    };
    let mut reached = catalog.reachable_from(&caller.name);
    reached.remove(caller.name.as_str());
    for item in table.read("calls", Node::items)?.unwrap_or_default() {
        let Callee { component, gate } = callee(item)?;
        if !reached.contains(component.as_str()) {
            let message = format!("`{}` does not depend on {}", caller.name, quoted(&component));
            let names = Vec::from_iter(reached);
            return Err(words::choices(
                words::suggest(item.error(message), &component, &names),
                &names,
            ));
        }
        if let (Some(gate), Some(api)) = (gate, &catalog.components[&component].claims.api) {
            require_gate(item, &gate, api)?;
        }
    }
    Ok(())
}
