//! Keeps an answer for as long as the files that it came from stay as they are.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The files that an answer came from, each with its stamp, or with none if it was looked for in vain.
#[derive(Default, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<PathBuf, Option<[i64; 3]>>);

impl Inputs {
    /// To be called before the file is read, so that a change in between is seen next time.
    pub fn note(&mut self, file: &Path) {
        self.0.entry(file.to_owned()).or_insert_with(|| stamp(file));
    }
}

fn stamp(file: &Path) -> Option<[i64; 3]> {
    file.metadata().ok().map(|it| [it.size() as i64, it.ctime(), it.ctime_nsec()])
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    question: String,
    inputs: Inputs,
    answer: T,
}

/// The answer to `question` that `file` holds if that is still good, and otherwise that of `work`.
pub fn remembered<T: Serialize + DeserializeOwned>(
    file: &Path,
    question: &str,
    work: impl FnOnce(&mut Inputs) -> Result<T>,
) -> Result<T> {
    let old = fs::read(file).ok().and_then(|it| serde_json::from_slice::<Record<T>>(&it).ok());
    let is_fresh = |inputs: &Inputs| inputs.0.iter().all(|(file, then)| stamp(file) == *then);
    if let Some(record) = old.filter(|it| it.question == question && is_fresh(&it.inputs)) {
        return Ok(record.answer);
    }
    let mut inputs = Inputs::default();
    // The program holds the rules, the trusted crates and the format of the record.
    inputs.note(Path::new("/proc/self/exe"));
    let answer = work(&mut inputs)?;
    let record = Record { question: question.to_owned(), inputs, answer };
    fs::write(file, serde_json::to_vec(&record)?)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(record.answer)
}
