//! Runs a recipe.
//!
//! make and configure scripts split paths at spaces and pass them through the shell. So they never
//! see the cache's path or a flag: they get the relative path of a script that adds both. That also
//! keeps the cache's path out of the objects.

mod headers;
mod merge;
mod probe;

use std::ffi::{OsStr, OsString};
use std::num::NonZero;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::cache::{Cache, Entry, Key};
use crate::recipes::{MUSL, Recipe, Step};
use crate::{MissingTool, Progress, Toolchain, command, fetch};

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
/// The folder exists only for a recipe that has probes.
const LINUX_HEADERS_WORDS: &str = r#"-idirafter "${0%/*}/linux""#;
/// Through this a recipe's makefile sets one file's level of optimisation. The user's flags follow.
const LEVEL_WORD: &str = "$CAISSON_LEVEL";
const ARCHIVER_SCRIPT: &str = r#"exec "$CAISSON_AR" "$@""#;

pub struct Workshop<'a> {
    pub cache: &'a Cache,
    pub toolchain: Toolchain,
    /// A folder to search after musl's, with `linux/` and `asm/`.
    pub linux_headers: Entry,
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
        Ok(Self { cache, toolchain, linux_headers: headers::linux(cache)?, key })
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
        let mut key = self.key(musl, cflags).with(format!("{recipe:?}"));
        if recipe.has_probes() {
            key = key.with(&self.linux_headers.key).with_all(probe::KEY_FIELDS);
        }
        let merges = recipe.has_merge() && merge::is_wanted(cflags);
        if merges {
            key = key.with_all(merge::KEY_FIELDS.concat());
        }
        self.cache.entry(&package.to_string(), &key, progress, |scratch, output| {
            require_tools(recipe)?;
            let tarball = fetch::tarball(self.cache, package, progress)?;
            let top = scratch.join("source");
            fetch::unpack(&tarball, &top)?;
            prepare(recipe, &top)?;
            if recipe.has_probes() {
                let plain_musl = self.build(&MUSL, None, &[], progress)?;
                symlink(&self.linux_headers.folder, scratch.join("linux"))?;
                probe::install(scratch, &self.toolchain, &plain_musl)?;
            }
            write_scripts(scratch, cflags)?;
            if merges {
                fs::rename(scratch.join("clang"), scratch.join(merge::SCRIPT))?;
                write_scripts(scratch, &[cflags, &merge::DEFER_FLAGS.map(String::from)].concat())?;
            }
            if let Some(musl) = musl {
                symlink(&musl.folder, scratch.join("musl"))?;
            }
            progress(&format!("Compiling {package}"));
            for step in recipe.steps {
                self.run(recipe, step, &top, cflags, progress)
                    .with_context(|| format!("cannot build {package}"))?;
            }
            for made in recipe.outputs.iter().map(Path::new) {
                fs::rename(top.join(made), output.join(made.file_name().unwrap_or_default()))
                    .with_context(|| format!("{package} did not build {}", made.display()))?;
            }
            Ok(())
        })
    }

    fn run(
        &self,
        recipe: &Recipe,
        step: &Step,
        top: &Path,
        cflags: &[String],
        progress: Progress,
    ) -> Result<()> {
        let start = |program: &OsStr, folder: &str| {
            let mut command = command::hermetic(program, &top.join(folder));
            command
                .env("CAISSON_CLANG", &self.toolchain.clang)
                .env("CAISSON_AR", &self.toolchain.ar)
                .env("CAISSON_FOLDER", format!("{}/{folder}", recipe.package));
            command
        };
        let mut command = start("sh".as_ref(), "");
        match step {
            Step::Unpack { package, folder } => {
                let tarball = fetch::tarball(self.cache, package, progress)?;
                return fetch::unpack(&tarball, &top.join(folder));
            }
            Step::Merge { inputs, output } => {
                return merge::run(&self.toolchain, |it| start(it, ""), cflags, inputs, output);
            }
            Step::Host { script, .. } => command.args(["-e", "-c", script]),
            Step::Script { file, arguments } => {
                command.envs(tools("")).arg(format!("./{file}")).args(*arguments)
            }
            Step::Configure { file, arguments } => {
                let mut path = OsString::from(format!("../{}/bin:", probe::FOLDER));
                path.extend(env::var_os("PATH"));
                command.envs(tools("")).env("CC", format!("sh ../{}/clang", probe::FOLDER));
                command.env("PATH", path).arg(format!("./{file}")).args(*arguments)
            }
            // Only its command line overrides what a makefile assigns.
            Step::Make { folder, arguments } => {
                command = start(self.toolchain.make.as_os_str(), folder);
                command
                    .args(["--silent", &format!("--jobs={}", jobs())])
                    .args(tools(folder).map(|(name, value)| format!("{name}={value}")))
                    .args(*arguments)
            }
        };
        command::run(command).map(drop)
    }
}

/// The variables that name the compiler and the archiver to a step that runs in `folder`.
fn tools(folder: &str) -> [(&'static str, String); 4] {
    let up = "../".repeat(1 + Path::new(folder).components().count());
    [
        ("CC", format!("sh {up}clang")),
        ("AR", format!("sh {up}ar")),
        ("ARCHIVER", format!("sh {up}ar")),
        ("RANLIB", format!("sh {up}ar s")),
    ]
}

fn require_tools(recipe: &Recipe) -> Result<(), MissingTool> {
    let mut needs = recipe.steps.iter().flat_map(|step| match step {
        Step::Host { tools, .. } => *tools,
        _ => &[],
    });
    needs.find(|need| Toolchain::locate(need.tool).is_none()).map_or(Ok(()), |need| Err(*need))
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
    let defaults = shlex::try_join(FLAGS.iter().copied())?;
    let own = shlex::try_join(cflags.iter().map(String::as_str))?;
    let script = format!("{COMPILER_SCRIPT} {LINUX_HEADERS_WORDS} {defaults} {LEVEL_WORD} {own}\n");
    fs::write(scratch.join("clang"), script)?;
    Ok(fs::write(scratch.join("ar"), ARCHIVER_SCRIPT)?)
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
