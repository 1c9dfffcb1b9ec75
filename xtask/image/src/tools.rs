//! The compiler, linker and object editor. All come with Rust.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The one target that every Rust installation on the host has. Units are `no_std` and use no libc.
pub const TARGET: &str = "x86_64-unknown-linux-gnu";

pub struct Tools {
    sysroot: PathBuf,
    library_map: Option<OsString>,
}

impl Tools {
    pub fn find() -> Result<Self> {
        let sysroot = run(Command::new("rustc").args(["--print", "sysroot"]))
            .context("building an image needs Rust: see https://rustup.rs")?;
        let mut tools = Self { sysroot: sysroot.trim_end().into(), library_map: None };
        let library = tools.sysroot.join("lib/rustlib/src/rust");
        if library.is_dir() {
            let version = run(tools.rustc().arg("-vV"))?;
            let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "));
            let mut map = library.into_os_string();
            map.push(format!("=/rustc/{}", commit.unwrap_or_default()));
            tools.library_map = Some(map);
        }
        Ok(tools)
    }

    /// Where the standard library's source is installed, rustc names its files by that place. This
    /// gives them the names that they have elsewhere, as a value of `--remap-path-prefix`.
    pub fn library_map(&self) -> Option<&OsStr> {
        self.library_map.as_deref()
    }

    pub fn rustc(&self) -> Command {
        Command::new(self.sysroot.join("bin/rustc"))
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.env("RUSTC", self.sysroot.join("bin/rustc"));
        cargo
    }

    fn bundled(&self, name: &str) -> Command {
        let mut tool =
            Command::new(self.sysroot.join("lib/rustlib").join(TARGET).join("bin").join(name));
        tool.env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        tool
    }

    pub fn linker(&self) -> Command {
        let mut linker = self.bundled("rust-lld");
        linker.args(["-flavor", "gnu"]);
        linker
    }

    pub fn objcopy(&self) -> Command {
        self.bundled("rust-objcopy")
    }
}

/// Runs a tool and returns its output. A failure carries what the tool said.
pub fn run(command: &mut Command) -> Result<String> {
    let name = PathBuf::from(command.get_program());
    let name = name.file_name().unwrap_or_default().display();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
