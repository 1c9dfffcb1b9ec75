//! What a Cargo manifest says about a component. Cargo itself is too slow to ask on every command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use abi::call::Rights;
use cargo_platform::{Cfg, Platform};

use crate::catalog::component_name;
use crate::document::Node;
use crate::source::Source;
use crate::words::{self, quoted};
use crate::{Component, Error, Kind};

const FILE: &str = "Cargo.toml";

/// Where the checkout keeps the packages that go into compartments, and how their names start.
const SHIPPED_FOLDERS: [&str; 3] = ["crates", "gates", "kernel"];
const SHIPPED_PREFIX: &str = "caisson-";

/// What an image is compiled for, as `[target.X.dependencies]` can test it.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const CONFIGURATION: [&str; 9] = [
    "caisson",
    "unix",
    r#"target_arch = "x86_64""#,
    r#"target_endian = "little""#,
    r#"target_env = "gnu""#,
    r#"target_family = "unix""#,
    r#"target_os = "linux""#,
    r#"target_pointer_width = "64""#,
    r#"target_vendor = "unknown""#,
];

pub(crate) struct Manifest {
    /// The crate as a component, without its calls.
    pub component: Component,
    /// Its kind, if it declares itself a component.
    pub declared: Option<Kind>,
    /// The crates that it depends on, but for those from a registry or Git.
    pub dependencies: Vec<Dependency>,
}

pub(crate) struct Dependency {
    pub folder: PathBuf,
    /// What the manifest renames it to.
    pub alias: Option<String>,
    /// It is one of the checkout's, asked for as if from the default registry.
    pub by_version: bool,
}

impl Manifest {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.dependencies.iter().map(|dependency| &dependency.folder)
    }
}

/// The folders of the packages that the checkout at `root` offers to users' crates, by name.
fn shipped_crates(root: &Path) -> Result<BTreeMap<String, PathBuf>, Error> {
    let document = parse(root)?;
    let listed = document.get("workspace").and_then(|workspace| workspace.get("dependencies"));
    let mut crates = BTreeMap::new();
    for entry in listed.map(Node::entries).transpose()?.unwrap_or_default() {
        let Some(path) = entry.get("path") else { continue };
        if path.text()?.split('/').next().is_some_and(|top| SHIPPED_FOLDERS.contains(&top)) {
            crates.insert(entry.key.to_string(), path.path()?);
        }
    }
    Ok(crates)
}

/// Reads manifests, and each workspace's only once.
pub(crate) struct Reader {
    root: PathBuf,
    shipped: Option<BTreeMap<String, PathBuf>>,
    workspaces: BTreeMap<PathBuf, Node>,
}

impl Reader {
    /// `root` is the checkout.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), shipped: None, workspaces: BTreeMap::new() }
    }

    /// Reads the crate in the canonical `folder`. One that declares no kind is taken as `assumed`.
    pub fn read(&mut self, folder: &Path, assumed: Kind) -> Result<Manifest, Error> {
        let document = parse(folder)?;
        let package = document.get("package");
        let package_name = package.and_then(|package| package.get("name"));
        let package_name = package_name
            .ok_or_else(|| Error::new(format!("{} holds no Cargo package", folder.display())))?;
        let library = document.get("lib");
        if library.is_none() && !folder.join("src/lib.rs").exists() {
            let error = Error::new(format!("the crate in {} has no library", folder.display()));
            return Err(error.help("an image links libraries: put the code in src/lib.rs"));
        }
        let library_name = library.and_then(|library| library.get("name"));
        let root_file = library.and_then(|library| library.get("path")).map(Node::text);
        let mut component = Component {
            name: component_name(crate_name(library_name.unwrap_or(package_name))?),
            package: crate_name(package_name)?.to_owned(),
            folder: folder.to_owned(),
            root_file: folder.join(root_file.transpose()?.unwrap_or("src/lib.rs")),
            kind: assumed,
            ..Component::default()
        };
        let metadata = package.and_then(|package| package.get("metadata")?.get("caisson"));
        if let Some(metadata) = metadata {
            declare(&mut component, metadata)?;
        }
        if component.kind == Kind::App && component.upstream.is_none() && !component.loads_programs
        {
            component.main.get_or_insert_with(|| "main".to_owned());
        }
        let dependencies = self.dependencies(folder, &document)?;
        Ok(Manifest { declared: metadata.map(|_| component.kind), component, dependencies })
    }

    fn dependencies(&mut self, folder: &Path, document: &Node) -> Result<Vec<Dependency>, Error> {
        let targets = document.read("target", Node::entries)?.unwrap_or_default();
        let scopes = targets.into_iter().filter(|target| applies(&target.key)).chain([document]);
        let mut found = Vec::new();
        for scope in scopes {
            for mut dependency in scope.read("dependencies", Node::entries)?.unwrap_or_default() {
                if dependency.get("workspace").is_some() {
                    dependency = self.inherited(folder, document, dependency)?;
                }
                let entry = dependency.clone();
                found.extend(self.locate(&entry)?);
            }
        }
        Ok(found)
    }

    fn locate(&mut self, entry: &Node) -> Result<Option<Dependency>, Error> {
        let package = entry.read("package", Node::text)?;
        let alias = package.map(|_| entry.key.to_string());
        if let Some(folder) = entry.read("path", Node::path)? {
            return Ok(Some(Dependency { folder, alias, by_version: false }));
        }
        let package = package.unwrap_or(&entry.key);
        if !package.starts_with(SHIPPED_PREFIX)
            || entry.get("git").or(entry.get("registry")).is_some()
        {
            return Ok(None);
        }
        let shipped = match &mut self.shipped {
            Some(shipped) => shipped,
            unread => unread.insert(shipped_crates(&self.root)?),
        };
        // Otherwise a misspelling would fetch whatever a stranger has published under that name.
        let folder = shipped.get(package).cloned().ok_or_else(|| {
            let names: Vec<_> = shipped.keys().map(String::as_str).collect();
            words::unknown("Caisson package", package, &names).or_at(&entry.key_at)
        })?;
        Ok(Some(Dependency { folder, alias, by_version: true }))
    }

    /// The workspace's entry for a dependency that says `workspace = true`.
    fn inherited(&mut self, folder: &Path, member: &Node, entry: &Node) -> Result<&Node, Error> {
        let named = member.get("package").and_then(|package| package.get("workspace"));
        let start = named.map_or(Ok(folder.to_owned()), Node::path)?;
        let mut found = None;
        for ancestor in start.ancestors().filter(|ancestor| ancestor.join(FILE).is_file()) {
            if self.workspaces.contains_key(ancestor) {
                found = Some(ancestor);
                break;
            }
            if let Some(workspace) = parse(ancestor)?.get("workspace") {
                self.workspaces.insert(ancestor.to_owned(), workspace.clone());
                found = Some(ancestor);
                break;
            }
        }
        let shared = found.and_then(|root| self.workspaces[root].get("dependencies"));
        shared.and_then(|shared| shared.get(&entry.key)).ok_or_else(|| {
            entry.key_at.error(format!("no workspace defines {}", quoted(&entry.key)))
        })
    }
}

pub(crate) fn parse(folder: &Path) -> Result<Node, Error> {
    let path = folder.join(FILE);
    if !path.is_file() {
        return Err(Error::new(format!("{} is not a folder with a {FILE}", folder.display())));
    }
    Node::parse(&Source::read(&path)?)
}

fn applies(target: &str) -> bool {
    let configuration: Vec<Cfg> = CONFIGURATION.iter().filter_map(|cfg| cfg.parse().ok()).collect();
    target.parse::<Platform>().is_ok_and(|platform| platform.matches(TARGET, &configuration))
}

// Names and paths from a manifest are written into generated code, so their alphabet is checked.
pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn crate_name(node: &Node) -> Result<&str, Error> {
    match node.text()? {
        name if is_identifier(&name.replace('-', "_")) => Ok(name),
        name => Err(node.error(format!("{} is not a crate's name in ASCII", quoted(name)))),
    }
}

fn function(node: &Node) -> Result<String, Error> {
    match node.text()? {
        path if path.split("::").all(is_identifier) => Ok(path.to_owned()),
        path => Err(node.error(format!("{} is not the path of a function", quoted(path)))),
    }
}

/// Applies `[package.metadata.caisson]`.
fn declare(component: &mut Component, metadata: &Node) -> Result<(), Error> {
    metadata.only_keys(&[
        "kind",
        "rights",
        "start",
        "trap",
        "traffic",
        "optimize",
        "main",
        "upstream",
        "loads-programs",
        "tls",
        "no-restart",
        "handles",
        "per-vm",
        "protected",
        "fuzz",
        "spec",
        "sources",
        "cflags",
        "tarball",
    ])?;
    let kind = metadata.read("kind", |node| match node.text()? {
        "os" => Ok(Kind::Os),
        "app" => Ok(Kind::App),
        other => Err(words::unknown("kind", other, &["os", "app"]).or_at(&node.at)),
    })?;
    let traffic = metadata.read("traffic", |node| match node.integer()? {
        traffic @ 0..=100 => Ok(traffic as u32),
        _ => Err(node.error("`traffic` must be from 0 to 100")),
    })?;
    let small = metadata.read("optimize", |node| match node.text()? {
        "speed" => Ok(false),
        "size" => Ok(true),
        other => Err(words::unknown("goal", other, &["speed", "size"]).or_at(&node.at)),
    })?;
    component.small = small.unwrap_or_default();
    component.kind = kind.unwrap_or(component.kind);
    component.traffic = traffic.unwrap_or_default();
    component.tls = metadata.read("tls", Node::boolean)?.unwrap_or_default();
    component.no_restart = metadata.read("no-restart", Node::text)?.map(str::to_owned);
    component.handles = metadata.read("handles", Node::boolean)?.unwrap_or_default();
    component.per_vm = metadata.read("per-vm", Node::boolean)?.unwrap_or_default();
    component.fuzz_limits = metadata.read("fuzz", crate::fuzz_limits::read)?.unwrap_or_default();
    component.claims = metadata.read("spec", crate::claims::read)?.unwrap_or_default();
    component.protected = metadata.read("protected", crate::protected::read)?;
    component.start = metadata.read("start", function)?;
    component.trap = metadata.read("trap", function)?;
    component.main = metadata.read("main", function)?;
    component.upstream = metadata.read("upstream", crate_name)?.map(str::to_owned);
    component.loads_programs = metadata.read("loads-programs", Node::boolean)?.unwrap_or_default();
    component.c_library = crate::c_code::library(metadata)?;
    if let (Some(key), Some(_)) = (metadata.get("upstream"), &component.c_library) {
        return Err(key.key_at.error("a recipe takes no `sources` or `tarball`"));
    }
    for item in metadata.read("rights", Node::items)?.unwrap_or_default() {
        component.rights |= right(item)?;
    }
    match (component.kind, metadata.get("main"), metadata.get("upstream")) {
        (Kind::Os, Some(key), _) | (Kind::Os, _, Some(key)) => {
            Err(key.key_at.error(format!("`{}` needs `kind = \"app\"`", key.key)))
        }
        (_, Some(_), Some(key)) => Err(key.key_at.error("keep one of `main` and `upstream`")),
        _ => Ok(()),
    }
}

fn right(node: &Node) -> Result<Rights, Error> {
    let spell = |(name, right): (&str, _)| (name.to_lowercase().replace('_', "-"), right);
    let rights: BTreeMap<String, Rights> = Rights::all().iter_names().map(spell).collect();
    let word = node.text()?;
    rights.get(word).copied().ok_or_else(|| {
        let names: Vec<_> = rights.keys().map(String::as_str).collect();
        words::unknown("right", word, &names).or_at(&node.at)
    })
}
