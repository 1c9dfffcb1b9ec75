//! Shows the guest an unmodified program, and what it needs to start.

mod file;
mod needs;
mod staging;
mod view;

use std::path::{Path, PathBuf};

use launch::{Error, Options};
use profile::{MountKind, Platform, Profile};

use crate::host;

/// Makes `chosen`, or else the profile's own, the program that `options` run.
pub fn install(
    options: &mut Options,
    profile: &Profile,
    chosen: Option<&Path>,
) -> Result<(), Error> {
    if !profile.has_loader() {
        return Ok(());
    }
    let program = match (chosen, &profile.app.binary) {
        (Some(chosen), _) => locate(chosen)?,
        (None, Some(own)) => own.clone(),
        (None, None) => {
            let cause = "no program is named: give --binary PATH, or set `binary` under [app]";
            return Err(Error::Usage(cause.into()));
        }
    };
    let refusal = |cause| Error::Usage(format!("cannot run `{}`: {cause}", program.display()));
    if options.platform == Platform::Xen {
        let cause = "the `xen` platform has no host folders to load it from; use `qemu` or `linux`";
        return Err(refusal(cause.into()));
    }
    let embedded = profile.mounts.iter().filter(|it| it.kind == MountKind::Embed);
    staging::show(options, &Vec::from_iter(embedded.cloned()), &program).map_err(refusal)
}

/// As a shell would find it.
fn locate(chosen: &Path) -> Result<PathBuf, Error> {
    let name = chosen.to_string_lossy();
    let found = if name.contains('/') { Some(chosen.to_owned()) } else { host::find(&name) };
    let found = found.ok_or_else(|| {
        let hint = if chosen.is_file() { format!("; write `./{name}`") } else { String::new() };
        Error::Usage(format!("cannot run `{name}`: no folder of PATH has such a program{hint}"))
    })?;
    std::path::absolute(found)
        .map_err(|cause| Error::Usage(format!("cannot run `{name}`: {cause}")))
}
