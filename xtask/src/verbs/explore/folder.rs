//! The output folder: stored measurements, profiles and reports.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use explore::journal::Journal;
use explore::{Report, Stage};
use profile::Error;

use crate::failure::Failure;
use crate::output::diagnostic;

const JOURNAL: &str = "measurements.jsonl";
const RECOMMENDED: &str = "recommended.toml";
const MAX_JOURNAL_BYTES: u64 = 64 << 20;

/// Held by one exploration at a time.
pub struct Folder {
    path: PathBuf,
    journal: Journal,
    file: File,
    _lock: File,
}

impl Folder {
    /// With `fresh`, first moves the stored measurements to another name.
    pub fn open(path: &Path, fresh: bool) -> Result<Self, Failure> {
        let unusable = |cause: io::Error| {
            Error::new(format!("cannot keep results in {}: {cause}", path.display()))
        };
        fs::create_dir_all(path.join("profiles")).map_err(unusable)?;
        let path = path.canonicalize().map_err(unusable)?;
        let lock = File::open(&path).map_err(unusable)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => unusable(io::Error::other("another `explore` is using it")),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let stored = path.join(JOURNAL);
        if fresh && stored.exists() {
            let mut names = (1..).map(|number| stored.with_added_extension(number.to_string()));
            let aside = names.find(|it| !it.exists()).expect("there is no last number");
            fs::rename(&stored, &aside).map_err(unusable)?;
            diagnostic(format_args!("The earlier measurements are now in {}", aside.display()));
        }
        let file = File::options().read(true).append(true).create(true).open(&stored);
        let (mut file, mut bytes) = (file.map_err(unusable)?, Vec::new());
        (&file).take(MAX_JOURNAL_BYTES + 1).read_to_end(&mut bytes).map_err(unusable)?;
        let parsed = match bytes.len() as u64 {
            ..=MAX_JOURNAL_BYTES => Journal::parse(&bytes),
            _ => Err(format!("it is over {}", profile::format_size(MAX_JOURNAL_BYTES))),
        };
        let (journal, length) = parsed.map_err(|cause| {
            Error::new(format!("cannot resume from {}: {cause}", stored.display()))
                .help("the file is untouched; --fresh sets it aside and starts again")
        })?;
        if length < bytes.len() {
            diagnostic("The last stored measurement was cut short, and will be taken again");
            file.set_len(length as u64).map_err(unusable)?;
        }
        if length == 0 {
            file.write_all(Journal::header().as_bytes()).map_err(unusable)?;
        }
        Ok(Self { path, journal, file, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn starts(&self, key: &str, stage: Stage) -> &[Vec<f64>] {
        self.journal.starts(key, stage)
    }

    pub fn record(&mut self, key: &str, stage: Stage, ratios: Vec<f64>) -> Result<(), Failure> {
        let line = self.journal.add(key, stage, ratios);
        self.file.write_all(line.as_bytes()).map_err(Failure::during("store a measurement"))
    }

    pub fn profile(&self, name: &str) -> PathBuf {
        self.path.join(format!("profiles/{name}.toml"))
    }

    pub fn write_report(&self, report: &Report) -> Result<(), Failure> {
        let json = serde_json::to_string_pretty(report).expect("it is plain data");
        write(&self.path.join("report.json"), &json)?;
        write(&self.path.join("report.html"), &report.html())?;
        write(&self.path.join("plot.svg"), &report.svg())?;
        let recommended = self.path.join(RECOMMENDED);
        let written = match report.recommended.first() {
            Some(name) => fs::copy(self.profile(name), &recommended).map(drop),
            // The answer to an earlier question must not pass for this one's.
            None if recommended.exists() => fs::remove_file(&recommended),
            None => Ok(()),
        };
        written.map_err(Failure::during(format!("replace {}", recommended.display())))
    }
}

pub fn write(path: &Path, text: &str) -> Result<(), Failure> {
    fs::write(path, text).map_err(Failure::during(format!("write {}", path.display())))
}
