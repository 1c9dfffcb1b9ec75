//! Results go to standard output; progress and diagnostics go to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::failure::Failure;

/// How a verb that reports prints its result.
#[derive(clap::Args)]
pub struct Format {
    /// Print the result, or the error, as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn report(&self, result: Result<impl Display + Serialize, Failure>) -> Result<(), Failure> {
        match result {
            Ok(report) if self.json => print(|out| Ok(serde_json::to_writer_pretty(out, &report)?)),
            Ok(report) => print(|out| out.write_all(report.to_string().trim_end().as_bytes())),
            Err(failure) => {
                if self.json {
                    print(|out| write!(out, "{:#}", failure.to_json()))?;
                }
                Err(failure)
            }
        }
    }
}

/// Writes a result and ends its line. A reader that has left, as `head` does, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match write(&mut out).and_then(|()| writeln!(out)) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Failure::during("write the result")),
    }
}

pub fn diagnostic(text: impl Display) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Names the step in hand: beside a spinner on a terminal, and on a line of its own elsewhere.
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        Self((io::stderr().is_terminal() && !spinner.is_hidden()).then_some(spinner))
    }

    pub fn step(&self, description: &str) {
        match &self.0 {
            Some(spinner) => {
                spinner.set_message(description.to_owned());
                spinner.enable_steady_tick(Duration::from_millis(100));
            }
            None => diagnostic(description),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(spinner) = &self.0 {
            spinner.finish_and_clear();
        }
    }
}
