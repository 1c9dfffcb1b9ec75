//! How to build each upstream project. A new one is a file here and a line in [`PROGRAMS`].

mod musl;
mod nginx;
mod redis;
mod sqlite;

use anyhow::{Context, Result};
pub use musl::MUSL;

use crate::MissingTool;
use crate::fetch::Package;

pub const PROGRAMS: &[Recipe] = &[redis::REDIS, nginx::NGINX, sqlite::SQLITE];

/// A recipe is plain data, so that all of it goes into the cache key. Paths are relative to the
/// top of the unpacked source.
#[derive(Debug)]
pub struct Recipe {
    pub package: Package,
    /// Files to write before the build, and their content.
    pub overlay: &'static [(&'static str, &'static str)],
    /// Files to remove before the build.
    pub omitted: &'static [&'static str],
    pub steps: &'static [Step],
    /// What the steps leave to keep: for a program, objects and archives in link order.
    pub outputs: &'static [&'static str],
}

/// One run of a project's own build system, with `CC`, `AR` and `RANLIB` set. They are relative
/// paths, so a step must not compile in a folder other than its own. `ARCHIVER` is `AR` again,
/// for a step that has to redefine it.
#[derive(Debug)]
pub enum Step {
    /// Runs a shell script in the top folder, with those variables in its environment.
    Script {
        file: &'static str,
        arguments: &'static [&'static str],
    },
    Make {
        folder: &'static str,
        arguments: &'static [&'static str],
    },
    /// Like `Script`, for a script that links and runs test programs. Its `CC` builds them without
    /// the program's flags, and its `uname` describes the guest. A recipe with such a step also has
    /// the `<linux/...>` and `<asm/...>` headers, in every step.
    Configure {
        file: &'static str,
        arguments: &'static [&'static str],
    },
    /// Runs shell commands in the top folder with the build machine's own tools, and none of those
    /// variables, to generate source. `tools` are the programs that it needs on `PATH`.
    Host {
        script: &'static str,
        tools: &'static [MissingTool],
    },
    /// Puts the source of a library that the project bundles into `folder`.
    Unpack {
        package: Package,
        folder: &'static str,
    },
    /// Makes one archive of all of a program's, and optimises them together. Only `main` is sure to
    /// keep its name.
    Merge {
        inputs: &'static [&'static str],
        output: &'static str,
    },
}

impl Recipe {
    pub fn has_probes(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Configure { .. }))
    }

    pub fn has_merge(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Merge { .. }))
    }

    pub fn named<'a>(
        name: &str,
        recipes: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<&'a Self> {
        recipes.clone().find(|recipe| recipe.package.name == name).with_context(|| {
            let names: Vec<_> = recipes.map(|recipe| recipe.package.name).collect();
            format!("there is no upstream recipe `{name}`; those known are: {}", names.join(", "))
        })
    }
}
