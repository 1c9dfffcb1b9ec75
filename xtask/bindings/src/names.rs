//! Finds what a path names, through imports and across the crates that are reached by path.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use anyhow::Result;
use syn::Item;

use crate::modules::{Definition, ModuleId, Modules, Namespace, Visibility};

const GATES_PACKAGE: &str = "caisson-gates";
/// What `use gates::*` brings that a signature can hold.
const GATES_TYPES: [&str; 7] = ["Caller", "Fault", "Handle", "Packet", "Packets", "Sink", "Source"];

/// How many imports are followed, each through the last.
const MAX_IMPORT_DEPTH: usize = 128;
/// How many modules are searched for one path.
const MAX_STEPS: usize = 100_000;

/// One search.
struct Search<'a, 'b> {
    modules: &'a mut Modules<'b>,
    /// The questions that are being answered, which an import may lead back to.
    open: BTreeSet<(ModuleId, Namespace, String)>,
    steps: usize,
}

impl Modules<'_> {
    /// What `path` names where it is written, in `module`.
    pub fn resolve(
        &mut self,
        module: ModuleId,
        path: &[String],
        namespace: Namespace,
    ) -> Result<Option<Definition>> {
        Search { modules: self, open: BTreeSet::new(), steps: 0 }.path(module, path, namespace)
    }

    /// The modules that another crate can name, each with its path, the shortest first.
    pub fn public(&self, root: ModuleId) -> Vec<(ModuleId, String)> {
        let (mut public, mut pending) = (Vec::new(), VecDeque::from([(root, String::new())]));
        while let Some((id, path)) = pending.pop_front() {
            for ((_, name), entry) in &self.all[id].names {
                if let (Visibility::Public, Definition::Module(child)) = entry {
                    pending.push_back((*child, format!("{path}r#{name}::")));
                }
            }
            public.push((id, path));
        }
        public
    }

    /// Whether another crate finds `function` under `name` in `module`.
    pub fn exports(&mut self, module: ModuleId, name: &str, function: &Rc<Item>) -> Result<bool> {
        let mut search = Search { modules: self, open: BTreeSet::new(), steps: 0 };
        let found = search.member(module, name, Namespace::Values, Visibility::Public)?;
        Ok(matches!(found, Some(Definition::Item(_, item)) if Rc::ptr_eq(&item, function)))
    }

    /// The least visibility with which something in `target` is seen from `module`.
    fn visibility_from(&self, module: ModuleId, target: ModuleId) -> Visibility {
        if std::iter::successors(Some(module), |&id| self.all[id].parent).any(|id| id == target) {
            Visibility::Private
        } else if self.all[module].root == self.all[target].root {
            Visibility::Crate
        } else {
            Visibility::Public
        }
    }
}

impl Search<'_, '_> {
    fn path(
        &mut self,
        module: ModuleId,
        path: &[String],
        last: Namespace,
    ) -> Result<Option<Definition>> {
        let mut found = Some(Definition::Module(module));
        for (index, name) in path.iter().enumerate() {
            let namespace = if index + 1 == path.len() { last } else { Namespace::Types };
            found = match (found, name.as_str()) {
                (Some(Definition::Module(id)), "self") => Some(Definition::Module(id)),
                (Some(Definition::Module(id)), "super") => {
                    self.modules.all[id].parent.map(Definition::Module)
                }
                (Some(Definition::Module(id)), "crate") => {
                    Some(Definition::Module(self.modules.all[id].root))
                }
                (Some(Definition::Module(id)), _) => {
                    let least = self.modules.visibility_from(module, id);
                    match self.member(id, name, namespace, least)? {
                        None if index == 0 && namespace == Namespace::Types => {
                            Some(self.outside(id, name, path.len() == 1)?)
                        }
                        found => found,
                    }
                }
                (Some(Definition::Gates(_)), _) => Some(Definition::Gates(name.clone())),
                (Some(Definition::Foreign(home, _)), _) => {
                    Some(Definition::Foreign(home, name.clone()))
                }
                (Some(Definition::Item(..)) | None, _) => None,
            };
        }
        Ok(found)
    }

    /// A first name that its module lacks is a crate's or, if it stands `alone`, may be built in.
    fn outside(&mut self, module: ModuleId, name: &str, alone: bool) -> Result<Definition> {
        let crates = &self.modules.catalog.crates;
        Ok(match crates[&self.modules.all[module].folder].dependencies.get(name) {
            Some(folder) if crates[folder].package == GATES_PACKAGE => {
                Definition::Gates(name.into())
            }
            Some(folder) => Definition::Module(self.modules.root(folder)?),
            None => Definition::Foreign(if alone { "core" } else { name }.into(), name.into()),
        })
    }

    fn member(
        &mut self,
        module: ModuleId,
        name: &str,
        namespace: Namespace,
        least: Visibility,
    ) -> Result<Option<Definition>> {
        let question = (module, namespace, name.to_owned());
        self.steps += 1;
        if self.steps > MAX_STEPS
            || self.open.len() >= MAX_IMPORT_DEPTH
            || !self.open.insert(question.clone())
        {
            return Ok(None);
        }
        let found = self.search_module(module, name, namespace, least);
        self.open.remove(&question);
        found
    }

    fn search_module(
        &mut self,
        module: ModuleId,
        name: &str,
        namespace: Namespace,
        least: Visibility,
    ) -> Result<Option<Definition>> {
        let own = &self.modules.all[module];
        if let Some((visibility, definition)) = own.names.get(&(namespace, name.to_owned())) {
            return Ok((*visibility >= least).then(|| definition.clone()));
        }
        let imports = own.imports.get(name).map(Vec::as_slice).unwrap_or_default();
        let [imports, globs] = [imports, &own.globs].map(|list| {
            let visible = list.iter().filter(|import| import.visibility >= least);
            visible.map(|import| import.path.clone()).collect::<Vec<_>>()
        });
        for path in imports {
            if let Some(found) = self.path(module, &path, namespace)? {
                return Ok(Some(found));
            }
        }
        for path in globs {
            let found = match self.path(module, &path, Namespace::Types)? {
                Some(Definition::Module(target)) => {
                    let least = least.max(self.modules.visibility_from(module, target));
                    self.member(target, name, namespace, least)?
                }
                Some(Definition::Gates(_)) if GATES_TYPES.contains(&name) => {
                    Some(Definition::Gates(name.into()))
                }
                _ => None,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
