//! `checkpoint`: writes a running system to a file.

use std::fmt;
use std::path::PathBuf;

use launch::{Choice, Stored};
use serde::Serialize;

use crate::failure::Failure;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write. One that exists is replaced once the new one is whole
    file: PathBuf,
    /// End the run once the file is stored, with nothing done in between
    #[arg(long)]
    stop: bool,
    /// The run that was given this `--name` [default: your only run]
    #[arg(long)]
    name: Option<String>,
    /// The run with this process id
    #[arg(long, conflicts_with = "name")]
    pid: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report(Stored);

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.path.display().fmt(f)
    }
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        let choice = Choice { process: self.pid, name: self.name };
        let stored = launch::store_checkpoint(&choice, &self.file, self.stop);
        self.format.report(stored.map(Report).map_err(Failure::from))
    }
}
