//! Runs a recipe.
//!
//! make and configure scripts split paths at spaces and pass them through the shell. So they never
//! see the cache's path or a flag: they get the relative path of a script that adds both. That also
//! keeps the cache's path out of the objects.

use std::ffi::OsStr;
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{Cache, Entry, Key};
use crate::recipes::{Recipe, Step};
use crate::{Progress, Toolchain, command, fetch};

/// Flags for all C. They follow a makefile's own, and so override them.
pub const FLAGS: &[&str] = &[
    "--target=x86_64-linux-musl",
    "-nostdlibinc",
    "-Qunused-arguments",
    "-O2",
    "-g",
    // The monitor follows frame pointers for a fault's backtrace.
    "-fno-omit-frame-pointer",
    // An image is linked too high for absolute addresses in code.
    "-fPIE",
    "-ffunction-sections",
    "-fdata-sections",
    // Some distributions' compilers turn these on by default.
    "-fno-stack-protector",
    "-fcf-protection=none",
];

const COMPILER_SCRIPT: &str = r#"exec "$CAISSON_CLANG" "$@" -ffile-compilation-dir="$CAISSON_FOLDER" -isystem "${0%/*}/musl/include""#;
const ARCHIVER_SCRIPT: &str = r#"exec "$CAISSON_AR" "$@""#;

pub struct Workshop<'a> {
    pub cache: &'a Cache,
    pub toolchain: Toolchain,
    /// Covers what every result depends on.
    key: Key,
}

impl<'a> Workshop<'a> {
    pub fn new(cache: &'a Cache, toolchain: Toolchain) -> Result<Self> {
        let key = Key::default()
            .with(toolchain.version(cache)?)
            .with_all(FLAGS)
            .with_all([COMPILER_SCRIPT, ARCHIVER_SCRIPT])
            .with(format!("{:?}", command::FIXED));
        Ok(Self { cache, toolchain, key })
    }

    /// The start of the key of anything that is compiled against `musl` with `cflags`.
    pub fn key(&self, musl: Option<&Entry>, cflags: &[String]) -> Key {
        self.key.clone().with_all(musl.map(|musl| &musl.key)).with_all(cflags)
    }

    pub fn build(
        &self,
        recipe: &Recipe,
        musl: Option<&Entry>,
        cflags: &[String],
        progress: Progress,
    ) -> Result<Entry> {
        let package = &recipe.package;
        let key = self.key(musl, cflags).with(format!("{recipe:?}"));
        self.cache.entry(&package.to_string(), &key, progress, |scratch, output| {
            let tarball = fetch::tarball(self.cache, package, progress)?;
            progress(&format!("Compiling {package}"));
            let top = scratch.join("source");
            fetch::unpack(&tarball, &top)?;
            prepare(recipe, &top)?;
            write_scripts(scratch, cflags)?;
            if let Some(musl) = musl {
                symlink(&musl.folder, scratch.join("musl"))?;
            }
            for step in recipe.steps {
                command::run(self.command(recipe, step, &top))
                    .with_context(|| format!("cannot build {package}"))?;
            }
            for made in recipe.outputs.iter().map(Path::new) {
                fs::rename(top.join(made), output.join(made.file_name().unwrap_or_default()))
                    .with_context(|| format!("{package} did not build {}", made.display()))?;
            }
            Ok(())
        })
    }

    fn command(&self, recipe: &Recipe, step: &Step, top: &Path) -> Command {
        let (program, folder) = match step {
            Step::Script { .. } => (OsStr::new("sh"), ""),
            Step::Make { folder, .. } => (self.toolchain.make.as_os_str(), *folder),
        };
        let up = "../".repeat(1 + Path::new(folder).components().count());
        let tools = [
            ("CC", format!("sh {up}clang")),
            ("AR", format!("sh {up}ar")),
            ("ARCHIVER", format!("sh {up}ar")),
            ("RANLIB", format!("sh {up}ar s")),
        ];
        let mut command = command::hermetic(program, &top.join(folder));
        command
            .env("CAISSON_CLANG", &self.toolchain.clang)
            .env("CAISSON_AR", &self.toolchain.ar)
            .env("CAISSON_FOLDER", format!("{}/{folder}", recipe.package));
        match step {
            Step::Script { file, arguments } => {
                command.envs(tools).arg(format!("./{file}")).args(*arguments)
            }
            // Only its command line overrides what a makefile assigns.
            Step::Make { arguments, .. } => command
                .args(["--silent", &format!("--jobs={}", jobs())])
                .args(tools.map(|(name, value)| format!("{name}={value}")))
                .args(*arguments),
        };
        command
    }
}

/// How many compilers run at once.
pub fn jobs() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn prepare(recipe: &Recipe, top: &Path) -> Result<()> {
    for (path, content) in recipe.overlay {
        fs::write(top.join(path), content).with_context(|| format!("cannot write {path}"))?;
    }
    for path in recipe.omitted {
        fs::remove_file(top.join(path)).with_context(|| format!("cannot remove {path}"))?;
    }
    Ok(())
}

fn write_scripts(scratch: &Path, cflags: &[String]) -> Result<()> {
    let flags = FLAGS.iter().copied().chain(cflags.iter().map(String::as_str));
    let flags: Vec<_> = flags.map(quote).collect();
    fs::write(scratch.join("clang"), format!("{COMPILER_SCRIPT} {}\n", flags.join(" ")))?;
    Ok(fs::write(scratch.join("ar"), ARCHIVER_SCRIPT)?)
}

/// One word for the shell, whatever it holds.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_reach_the_compiler_as_typed() {
        let scratch = tempfile::tempdir().unwrap();
        let cflags = ["-DA='b  c'".to_owned(), "-DB=\"$HOME\" `id` *\n\\".to_owned()];
        write_scripts(scratch.path(), &cflags).unwrap();
        let mut shell = command::hermetic("sh", scratch.path());
        shell.env("CAISSON_CLANG", "printf").args(["./clang", "<%s>"]);
        let output = command::run(shell).unwrap();
        assert!(output.ends_with(&format!("<{}><{}>", cflags[0], cflags[1])), "{output}");
    }
}
