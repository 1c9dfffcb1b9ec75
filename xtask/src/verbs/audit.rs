//! `audit`: prints what a linked image really allows, or how two differ in that.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use audit::{Audit, Diff, Direction, Image};
use profile::{MountKind, Port, Profile};

use crate::failure::Failure;
use crate::host;
use crate::output::Format;
use crate::selection::{self, Selection};
use crate::verbs::build;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Audit this image, and build nothing. For a system of several VMs, give the image of each
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["profile", "overrides", "platform"])]
    image: Vec<PathBuf>,
    /// Say what became more or less isolated from the profile BEFORE to AFTER [default: --profile]
    #[arg(long, value_names = ["BEFORE", "AFTER"], num_args = 1..=2, action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["image", "html"])]
    diff: Vec<String>,
    /// Also write the audit as a page, with a picture of the compartments
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub fn builds(&self) -> bool {
        self.image.is_empty()
    }

    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        match self.diff.split_first() {
            Some((before, after)) => self.format.report(self.diff(before, after.first(), setup)),
            None => self.format.report(self.audit(setup)),
        }
    }

    fn audit(&self, setup: bool) -> Result<Audit, Failure> {
        let audit = match self.builds() {
            true => of_profile(&self.selection.load()?, setup)?,
            false => of_images(&self.image)?,
        };
        if let Some(page) = &self.html {
            fs::write(page, audit.html())
                .map_err(Failure::during(format!("write {}", page.display())))?;
        }
        Ok(audit)
    }

    /// `--set` changes only the later one, so that its own effect can be asked for.
    fn diff(&self, before: &str, after: Option<&String>, setup: bool) -> Result<Diff, Failure> {
        if after.is_some() && self.selection.names_a_profile() {
            let cause = "--diff with two profiles takes no --profile";
            return Err(Failure::Usage(cause.into()));
        }
        let after = after.map_or_else(|| self.selection.clone(), |it| self.selection.of(it));
        let profiles = [self.selection.of(before).without_overrides().load()?, after.load()?];
        let [before, after] = &profiles;
        let mut diff = Diff::of(&of_profile(before, setup)?, &of_profile(after, setup)?);
        diff.compare(
            "outside",
            Direction::Less,
            profiles.each_ref().map(|it| outside(it, &profiles)),
        );
        Ok(diff)
    }
}

/// What the launcher opens between the guest and the world, which no image shows. A wider opening
/// also has the facts of a narrower one, so that narrowing it is only a loss.
fn outside(profile: &Profile, all: &[Profile]) -> BTreeSet<String> {
    let mut facts =
        BTreeSet::from_iter(profile.allow.iter().map(|it| format!("a way out to `{it}`")));
    for port in &profile.machine.ports {
        let local = Port { address: Ipv4Addr::LOCALHOST.into(), ..*port };
        facts.extend([port, &local].map(|it| format!("the forwarded port `{it}`")));
    }
    let named = Vec::from_iter(all.iter().flat_map(host_folders).map(|(folder, _)| folder));
    for (folder, writable) in host_folders(profile) {
        for inner in named.iter().filter(|it| it.starts_with(&folder)) {
            let rights = if writable { &["read", "write"][..] } else { &["read"] };
            facts
                .extend(rights.iter().map(|it| format!("the right to {it} `{}`", inner.display())));
        }
    }
    facts
}

/// A project's own go by their place in it, so that two copies of a project compare as equal.
fn host_folders(profile: &Profile) -> impl Iterator<Item = (PathBuf, bool)> {
    profile.mounts.iter().filter(|it| it.kind == MountKind::Host).map(|mount| {
        let own = profile.origins.folder().and_then(|it| mount.folder.strip_prefix(it).ok());
        (own.map_or(mount.folder.clone(), |it| Path::new(".").join(it)), mount.writable)
    })
}

fn of_profile(profile: &Profile, setup: bool) -> Result<Audit, Failure> {
    let plan = selection::plan(profile)?;
    host::require(&build::needs(profile), setup)?;
    of_images(&build::images(&plan, false)?)
}

pub fn of_images(paths: &[PathBuf]) -> Result<Audit, Failure> {
    let failure = |path: &PathBuf, cause| Failure::Audit { path: path.clone(), cause };
    let images = paths.iter().map(|path| Image::read(path).map_err(|it| failure(path, it)));
    let images = images.collect::<Result<Vec<_>, _>>()?;
    Audit::of(&images).map_err(|cause| failure(&paths[0], cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_what_is_open_is_only_a_loss() {
        let profiles = [("0.0.0.0:80:80", "/usr", true), ("80:80", "/usr/bin", false)].map(
            |(port, host, writable)| {
                let mount =
                    format!("mount=[{{ guest = '/a', host = '{host}', writable = {writable} }}]");
                profile::load(
                    crate::root(),
                    Some("redis"),
                    &[format!("machine.ports={port}"), mount],
                )
                .unwrap()
            },
        );
        let [wide, narrow] = profiles.each_ref().map(|it| outside(it, &profiles));
        assert!(narrow.is_subset(&wide) && narrow.len() == 2, "{narrow:?}");
        assert!(wide.contains("the right to write `/usr`"), "{wide:?}");
    }
}
