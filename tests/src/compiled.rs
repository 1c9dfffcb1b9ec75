//! C programs built by the host's own compiler, to be run unmodified.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::host::{folder, output};

/// A program in a folder of its own, which is removed on drop.
pub struct Compiled {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Compiled {
    /// Builds a file of `programs/` with `cc` and glibc.
    #[track_caller]
    pub fn new(file: &str) -> Self {
        Self::with("cc", file, &[])
    }

    #[track_caller]
    pub fn with(compiler: &str, file: &str, flags: &[&str]) -> Self {
        let scratch = tempfile::Builder::new().prefix("caisson-program-").tempdir().unwrap();
        let path = scratch.path().join(file.trim_end_matches(".c"));
        let mut command = Command::new(compiler);
        command
            .args(["-O1", "-pthread", "-o"])
            .arg(&path)
            .arg(folder().join("programs").join(file));
        output(command.args(flags).arg("-lm"));
        Self { path, _folder: scratch }
    }
}
