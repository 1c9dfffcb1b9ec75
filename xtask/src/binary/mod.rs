//! Shows the guest an unmodified program, and what it needs to start.

mod file;
mod needs;
mod staging;
mod view;

use std::path::{Path, PathBuf};

use launch::{Error, Options};
use profile::{Mount, MountKind, Platform, Profile};

pub use self::needs::Needs;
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
    restore_links(options);
    let embedded = profile.mounts.iter().filter(|it| it.kind == MountKind::Embed);
    staging::show(options, &Vec::from_iter(embedded.cloned()), &program).map_err(refusal)
}

/// Where the host's /bin is a link into /usr, and the guest is shown both, it is one there too.
/// Otherwise `..` and a program's search for its own files would lead elsewhere than on the host.
fn restore_links(options: &mut Options) {
    let all = options.mounts.clone();
    let is_the_hosts = |it: &Mount| {
        !it.writable && Path::new(&it.guest).canonicalize().is_ok_and(|real| real == it.folder)
    };
    options.mounts.retain(|mount| {
        let (place, others) = (Path::new(&mount.guest), || all.iter().filter(|it| *it != mount));
        let around = others().filter(|it| mount.folder.starts_with(&it.guest));
        let is_link = place.is_symlink()
            && is_the_hosts(mount)
            && around.max_by_key(|it| it.guest.len()).is_some_and(is_the_hosts)
            && !others()
                .any(|it| place.starts_with(&it.guest) || Path::new(&it.guest).starts_with(place));
        let target = mount.folder.to_str().filter(|_| is_link);
        options.symlinks.extend(target.map(|it| (mount.guest.clone(), it.to_owned())));
        target.is_none()
    });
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
