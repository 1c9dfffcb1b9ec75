//! A folder of results, each named by a hash of what it was made from.
//!
//! An entry is made in a scratch folder under a lock, and then renamed into place. So an entry that
//! exists is whole, and reading one takes no lock.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::Progress;

const KEY_DIGITS: usize = 32;

/// A hash of a sequence of fields, in which the boundaries between fields count.
#[derive(Clone, Default)]
pub struct Key(Sha256);

impl Key {
    pub fn with(mut self, field: impl AsRef<[u8]>) -> Self {
        self.0.update(field.as_ref().len().to_le_bytes());
        self.0.update(field);
        self
    }

    pub fn with_all(self, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.with(fields.into_iter().fold(Self::default(), Self::with).finish())
    }

    pub fn finish(&self) -> String {
        format!("{:x}", self.0.clone().finalize())[..KEY_DIGITS].to_owned()
    }
}

/// A finished result.
pub struct Entry {
    pub folder: PathBuf,
    pub key: String,
}

impl Entry {
    /// Where the entry keeps a file that was made at `path`.
    pub fn file(&self, path: &str) -> PathBuf {
        self.folder.join(path.rsplit_once('/').map_or(path, |(_, name)| name))
    }
}

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn at(root: &Path) -> Result<Self> {
        let root = fs::create_dir_all(root.join("scratch"))
            .and_then(|()| root.canonicalize())
            .with_context(|| format!("cannot create the cache folder {}", root.display()))?;
        Ok(Self { root })
    }

    pub fn find(&self, label: &str, key: &Key) -> Option<Entry> {
        Some(self.locate(label, key)).filter(|entry| entry.folder.is_dir())
    }

    /// Finds an entry, or has `make` fill it. `make` gets a scratch folder, and the empty folder
    /// that becomes the entry.
    pub fn entry(
        &self,
        label: &str,
        key: &Key,
        progress: Progress,
        make: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<Entry> {
        if let Some(entry) = self.find(label, key) {
            return Ok(entry);
        }
        let entry = self.locate(label, key);
        let attempts = self.root.join(format!("scratch/{label}-{}", entry.key));
        let _lock = lock(&attempts.with_added_extension("lock"), label, progress)?;
        if entry.folder.is_dir() {
            return Ok(entry);
        }

        // The compilers of a killed build may still be writing there, which can make this fail, and
        // is why each attempt has a folder of its own.
        let _ = fs::remove_dir_all(&attempts);
        fs::create_dir_all(&attempts)?;
        let made = tempfile::tempdir_in(&attempts).map_err(Into::into).and_then(|scratch| {
            let output = scratch.path().join("output");
            fs::create_dir(&output)?;
            make(scratch.path(), &output)?;
            fs::rename(&output, &entry.folder)
                .with_context(|| format!("cannot create {}", entry.folder.display()))
        });
        let _ = fs::remove_dir(&attempts);
        made.map(|()| entry)
    }

    /// A small value that, unlike an entry, may be replaced.
    pub fn note(&self, key: &Key) -> Option<Vec<u8>> {
        fs::read(self.root.join("notes").join(key.finish())).ok()
    }

    pub fn set_note(&self, key: &Key, value: &[u8]) -> Result<()> {
        let notes = self.root.join("notes");
        fs::create_dir_all(&notes)?;
        let draft = tempfile::NamedTempFile::new_in(&notes)?;
        fs::write(&draft, value)?;
        draft.persist(notes.join(key.finish()))?;
        Ok(())
    }

    fn locate(&self, label: &str, key: &Key) -> Entry {
        let key = key.finish();
        Entry { folder: self.root.join(format!("{label}-{key}")), key }
    }
}

/// The kernel releases the lock when its holder ends, however that happens.
fn lock(path: &Path, label: &str, progress: Progress) -> Result<File> {
    let context = || format!("cannot lock {}", path.display());
    let file = File::create(path).with_context(context)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            progress(&format!("Waiting for another build of {label}"));
            file.lock().with_context(context)?;
        }
        result => result.with_context(context)?,
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn boundaries_between_fields_count() {
        let key = Key::default;
        assert_ne!(key().with("ab").with("c").finish(), key().with("a").with("bc").finish());
        assert_ne!(
            key().with_all(["a", "b"]).with_all(["c"]).finish(),
            key().with_all(["a"]).with_all(["b", "c"]).finish()
        );
    }

    #[test]
    fn a_second_maker_waits_and_takes_the_first_ones_result() {
        let root = tempfile::tempdir().unwrap();
        let (cache, key) = (&Cache::at(root.path()).unwrap(), &Key::default());
        let (waiting, is_waiting) = mpsc::channel();
        std::thread::scope(|scope| {
            let first = cache.entry("thing", key, &|_| {}, |_, output| {
                scope.spawn(move || {
                    let report = |_: &str| waiting.send(()).unwrap();
                    let entry = cache.entry("thing", key, &report, |_, _| panic!("made twice"));
                    assert_eq!(fs::read(entry.unwrap().file("made")).unwrap(), b"first");
                });
                is_waiting.recv()?;
                Ok(fs::write(output.join("made"), "first")?)
            });
            first.unwrap();
        });
    }

    #[test]
    fn making_an_entry_may_make_another_with_the_same_key() {
        let root = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::at(root.path()).unwrap(), Key::default());
        let never_waits = &|step: &str| panic!("{step}");
        let inner =
            |_: &Path, _: &Path| cache.entry("a-1.2", &key, never_waits, |_, _| Ok(())).map(drop);
        cache.entry("a-1.3", &key, never_waits, inner).unwrap();
        assert!(cache.find("a-1.2", &key).is_some() && cache.find("a-1.3", &key).is_some());
    }

    #[test]
    fn failed_and_killed_attempts_leave_nothing() {
        let root = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::at(root.path()).unwrap(), Key::default());
        let attempts = root.path().join(format!("scratch/thing-{}", key.finish()));
        fs::create_dir_all(attempts.join("killed/output/half")).unwrap();
        let failed = cache.entry("thing", &key, &|_| {}, |_, output| {
            fs::write(output.join("half"), "")?;
            anyhow::bail!("it broke")
        });
        assert!(failed.is_err() && cache.find("thing", &key).is_none() && !attempts.exists());

        let entry = cache.entry("thing", &key, &|_| {}, |_, _| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry.folder).unwrap().count(), 0);
    }
}
