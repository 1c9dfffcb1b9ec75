//! A baseline that is written in C, compiled for the host.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::process::Process;
use crate::failure::Failure;

const COMPILING_LIMIT: Duration = Duration::from_secs(60);

/// Removed on drop.
pub struct HostProgram {
    path: PathBuf,
    _folder: TempDir,
}

impl HostProgram {
    /// `source` is relative to the project's root.
    pub fn compile(source: &str) -> Result<Self, Failure> {
        Self::compile_with(source, &["-O2", "-pthread"])
    }

    pub fn compile_with(source: &str, flags: &[&str]) -> Result<Self, Failure> {
        let folder = tempfile::tempdir().map_err(Failure::during("make a temporary folder"))?;
        let path = folder.path().join("baseline");
        let mut compiler = Command::new("cc");
        compiler.args(flags).arg("-o").arg(&path).arg(crate::root().join(source));
        Process::spawn(&mut compiler)
            .and_then(|process| process.output(COMPILING_LIMIT))
            .map_err(Failure::during(format!("compile {source}")))?;
        Ok(Self { path, _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
