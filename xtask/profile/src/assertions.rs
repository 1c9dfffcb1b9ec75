//! `[assert]`: facts that the linked image must bear out.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::catalog::component_name;
use crate::document::{Node, Value};
use crate::limits::MAX_ASSERTED_NAMES;
use crate::words::{self, quoted};
use crate::{Compartment, Error, Origins};

const DEVICES: [&str; 3] = ["net", "console", "entropy"];

#[derive(Clone, Debug, Serialize)]
pub struct Assertion {
    #[serde(flatten)]
    pub claim: Claim,
    #[serde(skip)]
    origin: Origins,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Claim {
    CannotCall { caller: Party, callee: Party },
    OnlyDevice { device: String, users: Vec<Party> },
}

/// What a name in an assertion stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Party {
    Compartment(String),
    Component(String),
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Compartment(name) | Self::Component(name)) = self;
        write!(f, "`{name}`")
    }
}

impl Assertion {
    /// An error that shows where it was written, and why it is false.
    pub fn refuted_by(&self, counter_example: &str) -> Error {
        let claim = match &self.claim {
            Claim::CannotCall { caller, callee } => format!("{caller} cannot call {callee}"),
            Claim::OnlyDevice { device, users } if users.is_empty() => {
                format!("nothing touches the {device} device")
            }
            Claim::OnlyDevice { device, users } => {
                let users: Vec<_> = users.iter().map(Party::to_string).collect();
                format!("only {} can touch the {device} device", users.join(" and "))
            }
        };
        let message = format!("the assertion that {claim} is false: {counter_example}");
        self.origin.error_at(&[], message)
    }
}

/// An assertion whose names have not been looked up.
pub(crate) struct WrittenAssertion<'a> {
    node: &'a Node,
    /// `None` for `cannot-call`, whose names are the caller and the callee.
    device: Option<&'a str>,
    names: &'a [Node],
}

pub(crate) fn read(table: &Node) -> Result<Vec<WrittenAssertion<'_>>, Error> {
    let mut written = Vec::new();
    for node in table.read("cannot-call", Node::items)?.unwrap_or_default() {
        match &node.value {
            Value::List(names) if names.len() == 2 => {
                written.push(WrittenAssertion { node, device: None, names })
            }
            _ => {
                return Err(node
                    .error("expected a caller and a callee in square brackets")
                    .help(r#"for example: cannot-call = [["network", "vfs"]]"#));
            }
        }
    }
    for node in table.read("only-device", Node::entries)?.unwrap_or_default() {
        if !DEVICES.contains(&&*node.key) {
            return Err(words::unknown("device", &node.key, &DEVICES).or_at(&node.key_at));
        }
        let names = node.items().unwrap_or(std::slice::from_ref(node));
        written.push(WrittenAssertion { node, device: Some(&node.key), names });
    }
    for (index, name) in written.iter().flat_map(|it| it.names).enumerate() {
        name.text()?;
        if index == MAX_ASSERTED_NAMES {
            let message = format!("[assert] has more names than the limit of {MAX_ASSERTED_NAMES}");
            return Err(name.error(message));
        }
    }
    Ok(written)
}

impl WrittenAssertion<'_> {
    pub(crate) fn resolve(&self, compartments: &[Compartment]) -> Result<Assertion, Error> {
        let parties = self.names.iter().map(|name| party(name, compartments));
        let parties = parties.collect::<Result<Vec<_>, _>>()?;
        let claim = match self.device {
            Some(device) => Claim::OnlyDevice { device: device.into(), users: parties },
            None => Claim::CannotCall { caller: parties[0].clone(), callee: parties[1].clone() },
        };
        Ok(Assertion { claim, origin: Origins(Some(Arc::new(self.node.clone()))) })
    }
}

fn party(node: &Node, compartments: &[Compartment]) -> Result<Party, Error> {
    let (word, component) = (node.text()?, component_name(node.text()?));
    let is_compartment = compartments.iter().any(|compartment| compartment.name == word);
    match compartments.iter().find(|compartment| compartment.components.contains(&component)) {
        Some(home) if is_compartment && home.name != word => Err(node
            .error(format!(
                "{} is both a compartment and a component of `{}`",
                quoted(word),
                home.name
            ))
            .help("rename the compartment")),
        _ if is_compartment => Ok(Party::Compartment(word.into())),
        Some(_) => Ok(Party::Component(component)),
        None => {
            let names =
                compartments.iter().flat_map(|it| [&it.name].into_iter().chain(&it.components));
            let mut names: Vec<_> = names.map(String::as_str).collect();
            names.sort_unstable();
            names.dedup();
            Err(words::unknown("compartment or component", word, &names).or_at(&node.at))
        }
    }
}
