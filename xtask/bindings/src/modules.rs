//! The items in a crate's modules, read from its source as an image would configure it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use profile::limits::{MAX_SOURCE_BYTES, MAX_SOURCE_FILES};
use profile::{Catalog, format_size};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Item, ItemMod, Lit, Meta, Token, UseTree};

const MAX_MODULE_DEPTH: usize = 64;

/// An index into [`Modules::all`].
pub type ModuleId = usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    Private,
    Crate,
    Public,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Namespace {
    Types,
    Values,
}

#[derive(Clone)]
pub enum Definition {
    Module(ModuleId),
    /// An item, and the module that it is written in.
    Item(ModuleId, Rc<Item>),
    /// Something of `caisson-gates`, by its last name.
    Gates(String),
    /// Something of a crate whose source is not read: the crate, and the last name.
    Foreign(String, String),
}

pub struct Import {
    pub visibility: Visibility,
    pub path: Vec<String>,
}

pub struct Module {
    pub parent: Option<ModuleId>,
    pub root: ModuleId,
    /// The folder of its crate.
    pub folder: PathBuf,
    /// It is in the image only under a condition that is not known here.
    pub conditional: bool,
    pub names: BTreeMap<(Namespace, String), (Visibility, Definition)>,
    pub imports: BTreeMap<String, Vec<Import>>,
    pub globs: Vec<Import>,
}

pub struct Modules<'a> {
    pub catalog: &'a Catalog,
    pub all: Vec<Module>,
    /// The functions marked `#[gate]`, in the order in which they are written.
    pub gates: Vec<(ModuleId, Rc<Item>)>,
    roots: BTreeMap<PathBuf, ModuleId>,
    read_files: usize,
    read_bytes: u64,
}

/// Where the files of some modules lie (the Rust Reference, "Modules").
struct Scope {
    /// What a `#[path]` is relative to.
    paths: PathBuf,
    /// Where `mod NAME;` looks.
    modules: PathBuf,
    depth: usize,
}

impl<'a> Modules<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let (all, gates, roots) = Default::default();
        Self { catalog, all, gates, roots, read_files: 0, read_bytes: 0 }
    }

    /// The top module of the crate in `folder`, which is read the first time that it is asked for.
    pub fn root(&mut self, folder: &Path) -> Result<ModuleId> {
        if let Some(&root) = self.roots.get(folder) {
            return Ok(root);
        }
        let root = self.add(None, folder.to_owned(), false);
        self.roots.insert(folder.to_owned(), root);
        self.read_file(root, &self.catalog.crates[folder].root_file, None, 0)?;
        Ok(root)
    }

    fn add(&mut self, parent: Option<ModuleId>, folder: PathBuf, conditional: bool) -> ModuleId {
        let id = self.all.len();
        let root = parent.map_or(id, |parent| self.all[parent].root);
        let (names, imports, globs) = Default::default();
        self.all.push(Module { parent, root, folder, conditional, names, imports, globs });
        id
    }

    fn read_file(
        &mut self,
        id: ModuleId,
        file: &Path,
        modules: Option<PathBuf>,
        depth: usize,
    ) -> Result<()> {
        let mut text = String::new();
        File::open(file)
            .and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {}", file.display()))?;
        self.read_files += 1;
        self.read_bytes += text.len() as u64;
        ensure!(
            self.read_bytes <= MAX_SOURCE_BYTES && self.read_files <= MAX_SOURCE_FILES,
            "its sources have over {} or {MAX_SOURCE_FILES} files",
            format_size(MAX_SOURCE_BYTES)
        );
        let parsed = syn::parse_file(&text).with_context(|| {
            format!("{} is not valid Rust (`rustfmt --check` shows where)", file.display())
        })?;
        let paths = file.parent().unwrap_or(file).to_owned();
        let scope = Scope { modules: modules.unwrap_or(paths.clone()), paths, depth };
        self.read_items(id, parsed.items, &scope)
    }

    fn read_items(&mut self, id: ModuleId, items: Vec<Item>, scope: &Scope) -> Result<()> {
        for item in items {
            let (attributes, written, namespace, name) = match &item {
                Item::Struct(it) => (&it.attrs, &it.vis, Namespace::Types, &it.ident),
                Item::Enum(it) => (&it.attrs, &it.vis, Namespace::Types, &it.ident),
                Item::Type(it) => (&it.attrs, &it.vis, Namespace::Types, &it.ident),
                Item::Mod(it) => (&it.attrs, &it.vis, Namespace::Types, &it.ident),
                Item::Const(it) => (&it.attrs, &it.vis, Namespace::Values, &it.ident),
                Item::Fn(it) => (&it.attrs, &it.vis, Namespace::Values, &it.sig.ident),
                Item::Use(it) if is_configured(&it.attrs) != Some(false) => {
                    self.all[id].import(visibility(&it.vis), Vec::new(), &it.tree);
                    continue;
                }
                _ => continue,
            };
            if is_configured(attributes) == Some(false) {
                continue;
            }
            let (key, visibility) = ((namespace, name.unraw().to_string()), visibility(written));
            let is_gate = attributes.iter().any(|it| last_name(it.path()) == "gate");
            let definition = match item {
                Item::Mod(module) => Definition::Module(self.read_module(id, module, scope)?),
                item => {
                    let item = Rc::new(item);
                    self.gates.extend(is_gate.then(|| (id, Rc::clone(&item))));
                    Definition::Item(id, item)
                }
            };
            self.all[id].names.insert(key, (visibility, definition));
        }
        Ok(())
    }

    fn read_module(
        &mut self,
        parent: ModuleId,
        module: ItemMod,
        scope: &Scope,
    ) -> Result<ModuleId> {
        let depth = scope.depth + 1;
        ensure!(depth <= MAX_MODULE_DEPTH, "its modules nest deeper than {MAX_MODULE_DEPTH}");
        let conditional = self.all[parent].conditional || is_configured(&module.attrs).is_none();
        let id = self.add(Some(parent), self.all[parent].folder.clone(), conditional);
        let chosen = texts(&module.attrs, "path").next().map(|path| scope.paths.join(path));
        let folder = scope.modules.join(module.ident.unraw().to_string());
        let (file, modules) = match (module.content, chosen) {
            (Some((_, items)), chosen) => {
                let modules = chosen.unwrap_or(folder);
                self.read_items(id, items, &Scope { paths: modules.clone(), modules, depth })?;
                return Ok(id);
            }
            (None, Some(file)) => (file, None),
            (None, None) if folder.join("mod.rs").is_file() => (folder.join("mod.rs"), None),
            (None, None) => (folder.with_extension("rs"), Some(folder)),
        };
        // A missing file is left for the compiler to report.
        if file.is_file() {
            self.read_file(id, &file, modules, depth)?;
        }
        Ok(id)
    }
}

impl Module {
    fn import(&mut self, visibility: Visibility, mut path: Vec<String>, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.unraw().to_string());
                return self.import(visibility, path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(visibility, path.clone(), it));
            }
            UseTree::Glob(_) => return self.globs.push(Import { visibility, path }),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.unraw().to_string())),
        };
        path.extend((name != "self").then(|| name.unraw().to_string()));
        if let Some(name) = alias.or(path.last().cloned()) {
            self.imports.entry(name).or_default().push(Import { visibility, path });
        }
    }
}

fn visibility(written: &syn::Visibility) -> Visibility {
    match written {
        syn::Visibility::Public(_) => Visibility::Public,
        syn::Visibility::Restricted(_) => Visibility::Crate,
        syn::Visibility::Inherited => Visibility::Private,
    }
}

pub fn last_name(path: &syn::Path) -> String {
    path.segments.last().map(|last| last.ident.unraw().to_string()).unwrap_or_default()
}

/// The text of each `#[name = "text"]`.
pub fn texts<'a>(attributes: &'a [Attribute], name: &'a str) -> impl Iterator<Item = String> {
    attributes.iter().filter_map(move |attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident(name) => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        },
        _ => None,
    })
}

/// What is listed in each `#[name(...)]`.
pub fn listed<'a>(attributes: &'a [Attribute], name: &'a str) -> impl Iterator<Item = Meta> {
    let named = attributes.iter().filter(move |attribute| last_name(attribute.path()) == name);
    named.flat_map(|attribute| arguments(&attribute.meta))
}

fn arguments(meta: &Meta) -> Punctuated<Meta, Token![,]> {
    let parsed =
        meta.require_list().and_then(|it| it.parse_args_with(Punctuated::parse_terminated));
    parsed.unwrap_or_default()
}

/// Whether every `#[cfg]` holds in an image, if that is known.
pub fn is_configured(attributes: &[Attribute]) -> Option<bool> {
    all(listed(attributes, "cfg").map(|condition| holds(&condition)))
}

fn holds(condition: &Meta) -> Option<bool> {
    let parts = || arguments(condition).into_iter().map(|part| holds(&part));
    let not = |truth: Option<bool>| truth.map(|it| !it);
    match &*last_name(condition.path()) {
        "caisson" | "unix" => Some(true),
        "test" | "doc" | "windows" | "debug_assertions" => Some(false),
        "all" => all(parts()),
        "not" => not(all(parts())),
        "any" => not(all(parts().map(not))),
        _ => None,
    }
}

fn all(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let truths: Vec<_> = truths.collect();
    if truths.contains(&Some(false)) {
        Some(false)
    } else {
        (!truths.contains(&None)).then_some(true)
    }
}
