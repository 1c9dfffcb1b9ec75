//! The calls that a component's manifest asks the fuzzer's hostile caller not to make.

use std::collections::BTreeSet;

use crate::Error;
use crate::document::Node;
use crate::manifest::is_identifier;
use crate::words::quoted;

/// One entry of `[package.metadata.caisson.fuzz]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FuzzLimit {
    pub gate: String,
    /// The part of the gate's contract that would stop the fuzzer.
    pub why: String,
    /// With none, the gate is not called.
    pub bound: Option<Bound>,
}

/// The values that one integer parameter may take. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    pub parameter: String,
    pub below: u64,
    pub except: BTreeSet<u64>,
}

pub(crate) fn read(table: &Node) -> Result<Vec<FuzzLimit>, Error> {
    table.entries()?.into_iter().map(limit).collect()
}

fn limit(entry: &Node) -> Result<FuzzLimit, Error> {
    entry.only_keys(&["why", "parameter", "below", "except"])?;
    let why = entry.read("why", Node::text)?.ok_or_else(|| entry.error("a limit needs a `why`"))?;
    let except = entry.read("except", |list| list.items()?.iter().map(natural).collect())?;
    let parameter = entry.read("parameter", |node| name(node.text()?, node))?;
    let bound = match (parameter, entry.read("below", natural)?, except) {
        (None, None, None) => None,
        (Some(parameter), Some(below), except) => {
            let except: BTreeSet<u64> = except.unwrap_or_default();
            if except.range(..below).count() as u64 == below {
                return Err(entry.error(format!("this leaves `{parameter}` no value")));
            }
            Some(Bound { parameter, below, except })
        }
        _ => return Err(entry.error("a bound needs both `parameter` and `below`")),
    };
    Ok(FuzzLimit { gate: name(&entry.key, entry)?, why: why.to_owned(), bound })
}

fn name(text: &str, node: &Node) -> Result<String, Error> {
    let name = is_identifier(text).then(|| text.to_owned());
    name.ok_or_else(|| node.error(format!("{} is not a name in Rust", quoted(text))))
}

fn natural(node: &Node) -> Result<u64, Error> {
    node.integer()?.try_into().map_err(|_| node.error("this cannot be negative"))
}
