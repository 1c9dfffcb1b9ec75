//! The folder of built things, which one process at a time may change.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// A short name for some text, the same on every machine.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    format!("{:.16x}", Sha256::digest(text))
}

/// Changes whenever the file is written.
pub fn stamp(path: &Path) -> Result<String> {
    let metadata = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{} {:?}\n", metadata.len(), metadata.modified()?))
}

/// Writes a file only if it would change, so that Cargo does not rebuild what uses it. Says if it did.
pub fn update(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    if fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(false);
    }
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

/// The file that records what `output` was made from, and what it says for these `inputs`.
fn provenance(output: &Path, inputs: &str) -> Result<(PathBuf, String)> {
    Ok((output.with_added_extension("inputs"), digest(stamp(output)? + inputs)))
}

/// Whether [`refresh`] last made `output` from the same `inputs`.
pub fn is_fresh(output: &Path, inputs: &str) -> Result<bool> {
    let recorded = |(record, expected)| fs::read_to_string(record).ok() == Some(expected);
    Ok(output.exists() && recorded(provenance(output, inputs)?))
}

/// Makes `output` with `make`, unless it was last made from the same `inputs`. It is replaced in one
/// step, so a reader never sees half of it, and an interrupted build leaves nothing that looks done.
pub fn refresh(output: &Path, inputs: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if is_fresh(output, inputs)? {
        return Ok(());
    }
    let draft = output.with_added_extension("draft");
    if let Err(error) = make(&draft) {
        // Neither what was refused nor what is out of date is left to be run. Either may not exist.
        let _ = [&draft, output].map(fs::remove_file);
        return Err(error);
    }
    fs::rename(&draft, output)?;
    let (record, expected) = provenance(output, inputs)?;
    update(&record, expected).map(drop)
}

pub struct Store {
    folder: PathBuf,
    _lock: File,
}

impl Store {
    pub fn lock(folder: PathBuf, progress: &dyn Fn(&str)) -> Result<Self> {
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::create(folder.join("lock"))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                progress("Waiting for another build");
                lock.lock()?;
            }
            other => other?,
        }
        Ok(Self { folder, _lock: lock })
    }

    /// A folder in the store, created if need be.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }
}
