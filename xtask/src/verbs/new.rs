//! `new`: starts a project from the templates.

use std::fs;
use std::path::{Path, PathBuf};

use super::crates;
use crate::draft::Draft;
use crate::failure::Failure;
use crate::output::{self, diagnostic};

pub const SCHEMA_FILE: &str = "caisson.schema.json";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to create. An empty one will do
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Write the application in C
    #[arg(long)]
    c: bool,
    /// Write the tutorial's examples instead
    #[arg(long, conflicts_with = "c")]
    examples: bool,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        let draft = Draft::new(&self.folder)?;
        match self.examples {
            true => draft.copy("", &crate::root().join("examples"))?,
            false => self.project(&draft)?,
        }
        draft.finish()?;
        if !self.examples {
            diagnostic("In that folder, try `caisson run` and `caisson test`.");
        }
        output::print(|out| write!(out, "{}", self.folder.display()))
    }

    fn project(&self, draft: &Draft) -> Result<(), Failure> {
        let templates = crate::root().join("templates");
        let (application, key, members) = match self.c {
            true => ("main.c", "sources = [\"main.c\"]\ncflags = [\"-Wall\"]", r#"["words"]"#),
            false => ("app/", "path = \"app\"", r#"["app", "words"]"#),
        };
        for part in [application, "words"] {
            draft.copy(part, &templates.join(part))?;
        }
        let fill = |template: &str, name: &str, application: &str| {
            draft.make(Path::new(name), |path| {
                let text = fs::read_to_string(templates.join(template))?;
                fs::write(path, text.replace("{application}", application))
            })
        };
        fill("profile.toml.in", "caisson.toml", key)?;
        fill("README.md.in", "README.md", application)?;
        draft
            .write("Cargo.toml", format!("[workspace]\nresolver = \"3\"\nmembers = {members}\n"))?;
        draft.write(".gitignore", "/.cargo/config.toml\n/dist\n/include\n/target\n")?;
        draft.write(SCHEMA_FILE, format!("{:#}\n", profile::json_schema(crate::root())))?;
        let profile = profile::load(crate::root(), Some(&draft.path().to_string_lossy()), &[])?;
        draft.write(".cargo/config.toml", crates::Patches::of(&profile).to_string())
    }
}
