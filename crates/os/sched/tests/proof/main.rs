//! Proves the model in proof/, and checks the source against it. See docs/scheduler.md.

mod agreement;
mod theorems;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

const MODEL_FILES: [&str; 3] = ["run_queue.dfy", "scheduler.dfy", THEOREMS_FILE];
const THEOREMS_FILE: &str = "theorems.dfy";
/// Only against a hang. The solver has no time limit, so that load cannot change its verdict.
const PROGRAM_LIMIT: &str = "20m";

/// A file, some text that is in it once, and what replaces that.
type Planted = (&'static str, &'static str, &'static str);

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says aloud if it is missing. A full `cargo xtask test` does not start without it.
fn has_dafny() -> bool {
    let is_missing = Command::new("dafny").arg("/version").output().is_err();
    if is_missing {
        // The test runner hides what `eprintln!` writes in a test that passes.
        let test = std::thread::current();
        let line = format!("NOT RUN: {}: there is no `dafny`\n", test.name().unwrap_or("a test"));
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    !is_missing
}

/// A temporary folder of copies.
struct Workshop(TempDir);

impl Workshop {
    fn with_model() -> Self {
        Self::with("proof", &MODEL_FILES)
    }

    fn with(folder: &str, files: &[&str]) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        for file in files {
            fs::copy(in_package(folder).join(file), workshop.path(file)).unwrap();
        }
        workshop
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    fn append(&self, file: &str, text: &str) {
        self.write(file, self.read(file) + text);
    }

    fn plant(self, (file, right, wrong): Planted) -> Self {
        let text = self.read(file);
        assert_eq!(text.matches(right).count(), 1, "{file} must have `{right}` once");
        self.write(file, text.replace(right, wrong));
        self
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args([PROGRAM_LIMIT, program]).current_dir(self.0.path());
        command
    }
}

/// What a command printed: `Err` if it failed.
fn printed(command: &mut Command) -> Result<String, String> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8_lossy(&stdout).into_owned();
    if status.success() {
        Ok(text)
    } else {
        Err(format!("{text}{}{status}", String::from_utf8_lossy(&stderr)))
    }
}

fn succeed(command: &mut Command) -> String {
    printed(command).unwrap_or_else(|text| panic!("{command:?} failed:\n{text}"))
}
