//! What a manifest says of a component's write-protected regions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use abi::protected::{MAX_POLICY_NAME_BYTES, MAX_POOL_BYTES};

use crate::document::Node;
use crate::manifest::{crate_name, is_identifier, parse};
use crate::words::quoted;
use crate::{Error, SizeRange};

pub const POOL: SizeRange = SizeRange { least: 4 << 10, most: MAX_POOL_BYTES, step: 4 << 10 };

/// `[package.metadata.caisson.protected]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protected {
    /// What it may allocate from. Zero if it only declares.
    pub pool_bytes: u64,
    /// Its own policies, by name.
    pub policies: BTreeMap<String, PolicyCrate>,
}

/// A crate that is linked into the monitor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyCrate {
    pub package: String,
    pub folder: PathBuf,
}

pub(crate) fn read(table: &Node) -> Result<Protected, Error> {
    table.only_keys(&["pool", "policies"])?;
    let pool_bytes = table.read("pool", |size| size.parsed("size", |text| POOL.parse(text)))?;
    let policies = table.read("policies", Node::entries)?.unwrap_or_default();
    Ok(Protected {
        pool_bytes: pool_bytes.unwrap_or(0),
        policies: policies.into_iter().map(policy).collect::<Result<_, _>>()?,
    })
}

fn policy(entry: &Node) -> Result<(String, PolicyCrate), Error> {
    let name = entry.key.to_string();
    if !is_identifier(&name) || name.len() > MAX_POLICY_NAME_BYTES {
        let rule = format!("an identifier of at most {MAX_POLICY_NAME_BYTES} letters");
        return Err(entry
            .key_at
            .error(format!("a policy's name is {rule}, not {}", quoted(&name))));
    }
    let folder = entry.path()?;
    let document = parse(&folder).map_err(|error| error.or_at(&entry.at))?;
    let package = document.get("package").and_then(|package| package.get("name"));
    let package = package
        .ok_or_else(|| entry.error(format!("{} holds no Cargo package", folder.display())))?;
    Ok((name, PolicyCrate { package: crate_name(package)?.to_owned(), folder }))
}
