//! Finds a profile and its ancestors, and merges them and the overrides into one document.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::catalog::component_name;
use crate::document::{Node, Table, Value};
use crate::limits::MAX_ANCESTORS;
use crate::schema::{APP_SOURCES, Written};
use crate::source::Source;
use crate::words::{self, quoted};
use crate::{APP, Error, SYSTEM, mount};

const DEFAULT_FILE: &str = "caisson.toml";

/// The names of the profiles that come with the checkout at `root`, sorted.
pub fn shipped(root: &Path) -> Vec<String> {
    let files = root.join("profiles").read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()))
        .collect();
    names.sort();
    names
}

/// The profile's name and its merged document.
pub(crate) fn stack(
    root: &Path,
    name_or_path: Option<&str>,
    overrides: &[String],
) -> Result<(String, Node), Error> {
    let here = std::env::current_dir()
        .map_err(|cause| Error::new(format!("cannot read the current folder: {cause}")))?;
    if name_or_path.is_none() && !here.join(DEFAULT_FILE).exists() {
        let shipped = shipped(root).join(", ");
        return Err(Error::new(format!("there is no {DEFAULT_FILE} in {}", here.display()))
            .help(format!("give --profile a file, or a shipped profile: {shipped}")));
    }
    let path = locate(root, &here, name_or_path.unwrap_or(DEFAULT_FILE))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut document = read_with_ancestors(root, &path, &mut Vec::new())?;
    let top = document.at.clone();
    for assignment in overrides {
        inherit(&mut document, read_override(&here, assignment)?);
    }
    document.at = top;
    Ok((name, document))
}

/// A bare word is a shipped profile if there is one by that name. Anything else is a path, of a
/// file or of a folder that holds the default one.
fn locate(root: &Path, folder: &Path, name_or_path: &str) -> Result<PathBuf, Error> {
    let shipped = shipped(root);
    let mut path = folder.join(name_or_path);
    if shipped.iter().any(|name| name == name_or_path) {
        path = root.join("profiles").join(format!("{name_or_path}.toml"));
    } else if !name_or_path.contains('/')
        && !name_or_path.ends_with(".toml")
        && !path.is_file()
        && !path.join(DEFAULT_FILE).is_file()
    {
        let names: Vec<_> = shipped.iter().map(String::as_str).collect();
        return Err(words::unknown("profile", name_or_path, &names));
    }
    if path.join(DEFAULT_FILE).is_file() {
        path.push(DEFAULT_FILE);
    }
    // A pipe such as /dev/stdin has no canonical name, and a missing file is reported when read.
    Ok(path.canonicalize().unwrap_or(path))
}

fn read_with_ancestors(
    root: &Path,
    path: &Path,
    descendants: &mut Vec<PathBuf>,
) -> Result<Node, Error> {
    let document = Node::parse(&Source::read(path)?)?;
    if document.entries()?.is_empty() {
        let advice = "a profile needs an [app] table, or `extends = \"hello\"`";
        return Err(document.error("the profile is empty").help(advice));
    }
    // A mistake is reported even where a child would replace it.
    Written::read(&document)?;
    let Some(extends) = document.get("extends") else { return Ok(document) };

    descendants.push(path.to_owned());
    let parent = locate(root, &extends.at.source.folder, extends.text()?)
        .map_err(|error| error.or_at(&extends.at))?;
    if let Some(start) = descendants.iter().position(|seen| *seen == parent) {
        let files = descendants[start..].iter().chain([&parent]);
        let names: Vec<_> = files.filter_map(|file| file.file_name()?.to_str()).collect();
        return Err(extends.error(format!("`extends` forms a loop: {}", names.join(" -> "))));
    }
    if descendants.len() > MAX_ANCESTORS {
        let message = format!("`extends` goes deeper than the limit of {MAX_ANCESTORS} ancestors");
        return Err(extends.error(message));
    }
    if parent.exists() && !parent.is_file() {
        return Err(extends.error(format!("{} is not a file", parent.display())));
    }
    let mut merged = read_with_ancestors(root, &parent, descendants)
        .map_err(|error| error.or_at(&extends.at))?;
    inherit(&mut merged, document);
    Ok(merged)
}

/// Reads `KEY=VALUE`. A value is TOML if it opens with a quote or a bracket, and bare otherwise.
fn read_override(here: &Path, assignment: &str) -> Result<Node, Error> {
    let (label, text) = ("--set".to_owned(), assignment.to_owned());
    let source = Arc::new(Source { label, text, folder: here.to_owned() });
    let is_key = |key: &str| !key.trim().is_empty() && !key.contains(['\n', '#']);
    let Some((key, value)) = assignment.split_once('=').filter(|(key, _)| is_key(key)) else {
        let message = format!("expected KEY=VALUE, found {}", quoted(assignment));
        let example = "for example: --set machine.memory=512MiB";
        return Err(source.at(0..assignment.len()).error(message).help(example));
    };
    let document = if value.trim_start().starts_with(['"', '\'', '[', '{']) {
        Node::parse(&source)?
    } else {
        let mut document = Node::parse_as(&source, &format!("{key}=0"))?;
        let leaf = leaf_of(&mut document);
        leaf.at = source.at(key.len() + 1..assignment.len());
        leaf.value = Value::Bare(value.to_owned());
        document
    };
    if let Some(extends) = document.get("extends") {
        let error = extends.key_at.error("--set cannot change `extends`");
        return Err(error.help("choose the profile with --profile"));
    }
    Written::read(&document)?;
    Ok(document)
}

/// The value at the end of a chain of one-key tables.
fn leaf_of(node: &mut Node) -> &mut Node {
    if node.table_mut().is_none_or(|table| table.is_empty()) {
        return node;
    }
    let inner = node.table_mut().and_then(|table| table.values_mut().next());
    leaf_of(inner.expect("the table has an entry"))
}

/// Lays `child` over `parent`. Both have passed [`Written::read`].
fn inherit(parent: &mut Node, mut child: Node) {
    if let (Some(inherited), Some(app)) = (section(parent, "app"), child.get("app")) {
        if APP_SOURCES.iter().any(|key| app.get(key).is_some()) {
            inherited.retain(|key, _| !APP_SOURCES.contains(&key.as_str()));
        }
        if ["component", "path", "binary"].iter().any(|key| app.get(key).is_some()) {
            inherited.remove("cflags");
            inherited.remove("calls");
        }
    }
    if let (Some(inherited), Some(own)) =
        (section(parent, "compartment"), section(&mut child, "compartment"))
    {
        move_components(inherited, own);
    }
    let own_mounts = child.table_mut().and_then(|table| table.get_mut("mount"));
    if let (Some(inherited), Some(own)) = (parent.get("mount"), own_mounts) {
        mount::inherit(inherited, own);
    }
    merge(parent, child);
}

fn section<'a>(document: &'a mut Node, key: &str) -> Option<&'a mut Table> {
    document.table_mut()?.get_mut(key)?.table_mut()
}

fn members(compartment: &Node) -> Option<&[Node]> {
    compartment.get("components")?.items().ok()
}

/// Takes each component that the child places out of its inherited compartment, and drops the
/// compartments that the child leaves empty.
fn move_components(inherited: &mut Table, own: &mut Table) {
    let name_of = |member: &Node| component_name(member.text().unwrap_or_default());
    let moved: BTreeSet<_> = own.values().filter_map(members).flatten().map(name_of).collect();
    inherited.retain(|name, compartment| {
        let Some(before) = members(compartment).filter(|before| !before.is_empty()) else {
            return true;
        };
        let kept: Vec<_> =
            before.iter().filter(|member| !moved.contains(&name_of(member))).cloned().collect();
        // A child that still configures the compartment keeps it, and is told if it is empty.
        let vanishes = match own.get(name) {
            _ if name == APP || name == SYSTEM => false,
            None => kept.is_empty(),
            Some(child) => {
                members(child).is_some_and(<[Node]>::is_empty)
                    && child.entries().is_ok_and(|keys| keys.len() == 1)
            }
        };
        if vanishes {
            own.remove(name);
        } else if let Some(list) = compartment.table_mut().and_then(|t| t.get_mut("components")) {
            list.value = Value::List(kept);
        }
        !vanishes
    });
}

/// Tables merge and other values replace.
fn merge(parent: &mut Node, child: Node) {
    match (&mut parent.value, child.value) {
        (Value::Table(inherited), Value::Table(own)) => {
            for (key, node) in own {
                match inherited.get_mut(&key) {
                    Some(existing) => merge(existing, node),
                    None => drop(inherited.insert(key, node)),
                }
            }
        }
        (inherited, own) => *inherited = own,
    }
    (parent.key_at, parent.at) = (child.key_at, child.at);
}
