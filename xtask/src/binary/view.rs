//! The guest's tree of files, as far as a run's mounts and links decide it.

use std::path::{Component, Path, PathBuf};

use profile::Mount;

/// As on Linux.
const MAX_LINKS: usize = 40;

/// The folders that are the guest's own, which a mount of copies must not cover.
const PRIVATE_FOLDERS: [&str; 6] = ["/", "/data", "/dev", "/dev/shm", "/etc", "/tmp"];

pub struct View<'a> {
    /// Of two at one place, the later counts.
    pub mounts: &'a [Mount],
    pub links: &'a [(String, String)],
}

impl View<'_> {
    /// The host's name for a path of the guest's that has no links in it.
    pub fn on_host(&self, place: &Path) -> Option<PathBuf> {
        let around = self.mounts.iter().filter(|it| place.starts_with(&it.guest));
        let mount = around.max_by_key(|it| it.guest.len())?;
        Some(mount.folder.join(place.strip_prefix(&mount.guest).ok()?))
    }

    /// Where an absolute path leads in the guest, whether or not anything is there.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let mut rest = path.to_owned();
        'restart: for _ in 0..MAX_LINKS {
            let (mut place, mut names) = (PathBuf::new(), rest.components());
            while let Some(name) = names.next() {
                if name == Component::ParentDir {
                    place.pop();
                    continue;
                }
                place.push(name);
                let made = self.links.iter().find(|(link, _)| place == Path::new(link));
                let made = made.map(|(_, target)| target.into());
                if let Some(target) = made.or_else(|| self.on_host(&place)?.read_link().ok()) {
                    place.pop();
                    rest = place.join::<PathBuf>(target).join(names.as_path());
                    continue 'restart;
                }
            }
            return Some(place);
        }
        None
    }

    fn file_at(&self, path: &Path) -> Option<PathBuf> {
        self.on_host(&self.resolve(path)?).filter(|it| it.is_file())
    }

    /// Whether `path` leads to the host's file `real`, which has no links in its name.
    pub fn shows(&self, path: &Path, real: &Path) -> bool {
        self.file_at(path).and_then(|it| it.canonicalize().ok()).is_some_and(|it| it == real)
    }

    /// Whether a mount puts some other file than the host's at `path`.
    pub fn has_its_own(&self, path: &Path) -> bool {
        self.file_at(path).is_some() && !path.canonicalize().is_ok_and(|it| self.shows(path, &it))
    }

    /// Whether a mount could put a file at a resolved `place`, and hide nothing.
    pub fn has_room_for(&self, place: &Path) -> bool {
        let is_private = |folder: &Path| {
            folder.starts_with("/proc") || PRIVATE_FOLDERS.iter().any(|it| folder == Path::new(it))
        };
        self.on_host(place).is_none() && !place.parent().is_none_or(is_private)
    }
}
