//! Copies the files that no mount shows into a private folder, and mounts that where they belong.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use launch::Options;
use profile::{Mount, MountKind};

use super::needs::{LINKER_FILES, Needs};
use super::view::View;

/// Where a file goes that cannot be shown at its own path.
const ELSEWHERE: &str = "/.host";
/// Copies that no run has used for this long are removed.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Hash)]
enum Entry {
    Copy(PathBuf),
    Link(PathBuf),
}

/// By their paths in the guest.
type Entries = BTreeMap<PathBuf, Entry>;

/// Adds to `options` what they lack for `program`, and names it as the first argument.
pub fn show(options: &mut Options, embedded: &[Mount], program: &Path) -> Result<(), String> {
    let variable = |name: &str| {
        options.environment.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone())
    };
    let mounts = Vec::from_iter(embedded.iter().chain(&options.mounts).cloned());
    let view = View { mounts: &mounts, links: &options.symlinks };
    let program = &without_dots(program);
    let needs = Needs::of(program, &variable, &|path| view.has_its_own(path))?;

    let (prefix, mut entries) = match entries(&needs, &view, Path::new("/")) {
        Ok(entries) => ("/", entries),
        Err(_) => (ELSEWHERE, entries(&needs, &view, ELSEWHERE.as_ref())?),
    };
    let place = under(prefix.as_ref(), program);
    // The programs that this one starts may need them too, if the host's are all there.
    let usr = Path::new("/usr");
    if needs.uses_configuration || view.on_host(usr).is_some_and(|it| it == usr) {
        let is_wanted = |it: &&str| Path::new(it).is_file() && view.on_host(it.as_ref()).is_none();
        for file in Vec::from_iter(LINKER_FILES.into_iter().filter(is_wanted)) {
            let copy = format!("{ELSEWHERE}{file}");
            entries.insert(copy.clone().into(), Entry::Copy(file.into()));
            options.symlinks.push((file.into(), copy));
        }
    }
    if !entries.is_empty() {
        let added = stage(&entries, &mounts, &options.cache.join(launch::PROGRAMS));
        options.mounts.extend(added.map_err(|cause| format!("cannot copy its files: {cause}"))?);
        options.mounts.sort_by(|first, second| first.guest.cmp(&second.guest));
    }
    options.arguments[0] = place.into();
    Ok(())
}

/// Follows as few links as it takes to be rid of `..`.
fn without_dots(path: &Path) -> PathBuf {
    let dotted = path.ancestors().find(|it| it.ends_with(".."));
    let real =
        dotted.and_then(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)));
    real.as_deref().unwrap_or(path).components().collect()
}

fn under(folder: &Path, absolute: &Path) -> PathBuf {
    folder.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

/// What has to be added, if the program and what follows it are shown under `prefix`.
fn entries(needs: &Needs, view: &View, prefix: &Path) -> Result<Entries, String> {
    let mut entries = Entries::new();
    for need in &needs.files {
        let prefix = if need.follows_program { prefix } else { Path::new("/") };
        let real = need.path.canonicalize().map_err(|cause| cause.to_string())?;
        let mut add = |path: &Path, entry| {
            let path = under(prefix, path);
            if view.shows(&path, &real) {
                return Ok(());
            }
            let place = view.resolve(&path).filter(|it| view.has_room_for(it));
            let cause =
                || format!("it needs `{}`, where the guest cannot be shown it", path.display());
            entries.insert(place.ok_or_else(cause)?, entry);
            Ok::<_, String>(())
        };
        // A link that leads nowhere in the guest is mended by supplying its target.
        let is_moved =
            view.resolve(&under(prefix, &need.path)) != view.resolve(&under(prefix, &real));
        if need.is_program && is_moved {
            add(&real, Entry::Copy(real.clone()))?;
            add(&need.path, Entry::Link(under(prefix, &real)))?;
        } else {
            add(&need.path, Entry::Copy(real.clone()))?;
        }
    }
    Ok(entries)
}

/// Makes the folder unless an earlier run has, and gives the mounts that show it.
fn stage(entries: &Entries, mounts: &[Mount], cache: &Path) -> io::Result<Vec<Mount>> {
    let folders: BTreeSet<_> = entries.keys().filter_map(|it| it.parent()).collect();
    let is_outermost = |it: &&Path| !it.ancestors().skip(1).any(|outer| folders.contains(outer));
    let tops = Vec::from_iter(folders.iter().copied().filter(is_outermost));
    let inner = mounts.iter().map(|it| Path::new(&it.guest));
    let inner = Vec::from_iter(inner.filter(|it| tops.iter().any(|top| it.starts_with(top))));

    let mut hasher = DefaultHasher::new();
    (entries, &inner).hash(&mut hasher);
    for entry in entries.values() {
        if let Entry::Copy(file) = entry {
            let file = file.metadata()?;
            (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
        }
    }
    let root = cache.join(format!("{:016x}", hasher.finish()));
    if !root.exists() {
        fs::create_dir_all(cache)?;
        prune(cache);
        let scratch = tempfile::tempdir_in(cache)?;
        inner.iter().try_for_each(|it| fs::create_dir_all(under(scratch.path(), it)))?;
        for (place, entry) in entries {
            let path = under(scratch.path(), place);
            path.parent().map(fs::create_dir_all).transpose()?;
            match entry {
                Entry::Copy(file) => copy(file, &path)?,
                Entry::Link(target) => symlink(target, path)?,
            }
        }
        // Another run may have got there first.
        fs::rename(&scratch, &root)
            .or_else(|error| if root.exists() { Ok(()) } else { Err(error) })?;
    }
    fs::File::open(&root)?.set_modified(SystemTime::now())?;
    let mount = |top: &&Path| {
        let guest = top.to_str().ok_or(io::Error::other("the name of its folder is not UTF-8"))?;
        Ok(Mount {
            guest: guest.into(),
            kind: MountKind::Host,
            folder: under(&root, top),
            writable: false,
        })
    };
    tops.iter().map(mount).collect()
}

/// The copy has no set-id bit.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = fs::File::open(from)?;
    let mode = source.metadata()?.mode() & 0o777;
    let mut copy = fs::File::options().write(true).create_new(true).mode(mode).open(to)?;
    io::copy(&mut source, &mut copy).map(drop)
}

fn prune(cache: &Path) {
    for entry in cache.read_dir().into_iter().flatten().flatten() {
        let idle =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        if idle.is_some_and(|it| it > KEPT_FOR) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
