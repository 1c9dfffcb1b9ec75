//! The real binary, as a user meets it. Nothing here builds an image.

mod explore;
mod mounts;
mod new;
mod plan;
mod profiles;
mod run;
mod schema;
mod tools;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder to work in. Its `bin` is the whole PATH, so the tool can start only the fakes there.
struct Desk(TempDir);

struct Ending {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::create_dir(desk.path("bin")).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Puts a program on PATH that logs its name and arguments to `log` and then runs `script`.
    fn fake(&self, name: &str, script: &str) {
        assert!(!name.contains('/'), "a stand-in for `{name}` could replace the host's own");
        let log = self.path("log");
        let script = format!("#!/bin/sh\necho \"${{0##*/}} $*\" >> '{}'\n{script}", log.display());
        self.write("script", script);
        fs::set_permissions(self.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
        // A file that this process wrote may still be open in another test's forked child, and
        // could then not be executed.
        let mut copy = Command::new("cp");
        assert!(
            copy.args([self.path("script"), self.path("bin").join(name)])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Runs the tool with `arguments`, which are separated by spaces.
    fn caisson(&self, arguments: &str) -> Ending {
        let output = Command::new(env!("CARGO_BIN_EXE_caisson"))
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", self.path("bin"))
            .output()
            .unwrap();
        Ending {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ending {
    #[track_caller]
    fn expect(&self, status: i32, in_stderr: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        for part in in_stderr {
            assert!(self.stderr.contains(part), "expected {part:?} in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stdout)
    }
}
