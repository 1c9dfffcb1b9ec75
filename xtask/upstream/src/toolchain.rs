//! Finds the programs that build C.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::cache::{Cache, Key};
use crate::command;

/// The clang that has the same LLVM as rustc, which matters once both are instrumented.
const PREFERRED_CLANG: &str = "clang-22";

/// A program that the build needs and cannot find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{tool}` is not on PATH; the package `{package}` provides it")]
pub struct MissingTool {
    pub tool: &'static str,
    /// The Debian package that provides it.
    pub package: &'static str,
}

/// The programs that build C, by absolute path.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub clang: PathBuf,
    pub ar: PathBuf,
    pub make: PathBuf,
}

impl Toolchain {
    /// Looks on `PATH` for `clang-22`, then `clang`, then the newest `clang-N`. Runs nothing.
    pub fn find() -> Result<Self, MissingTool> {
        SearchPath::of_process().toolchain()
    }

    /// Where [`find`](Self::find) finds `clang`, `llvm-ar` or `make`, even if another is missing.
    pub fn locate(tool: &str) -> Option<PathBuf> {
        SearchPath::of_process().locate(tool)
    }

    /// The compiler's version line. It is asked only when the compiler's file has changed.
    pub(crate) fn version(&self, cache: &Cache) -> Result<Vec<u8>> {
        let file = fs::metadata(&self.clang)?;
        let key = Key::default()
            .with(self.clang.as_os_str().as_encoded_bytes())
            .with(format!("{:?}", (file.ino(), file.len(), file.mtime(), file.mtime_nsec())));
        if let Some(version) = cache.note(&key) {
            return Ok(version);
        }
        let mut clang = command::hermetic(&self.clang, Path::new("/"));
        clang.arg("--version");
        let output = command::run(clang)?;
        let version = output
            .lines()
            .find(|line| line.contains("clang version"))
            .with_context(|| format!("{} is not clang", self.clang.display()))?;
        cache.set_note(&key, version.as_bytes())?;
        Ok(version.into())
    }
}

/// Absolute folders, as builds run elsewhere than the current one.
struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    fn of_process() -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        Self(env::split_paths(&path).flat_map(std::path::absolute).collect())
    }

    fn toolchain(&self) -> Result<Toolchain, MissingTool> {
        let need = |tool, package| self.locate(tool).ok_or(MissingTool { tool, package });
        Ok(Toolchain {
            clang: need("clang", PREFERRED_CLANG)?,
            ar: need("llvm-ar", "llvm-22")?,
            make: need("make", "make")?,
        })
    }

    fn locate(&self, tool: &str) -> Option<PathBuf> {
        match tool {
            "clang" => self
                .which(PREFERRED_CLANG)
                .or_else(|| self.which(tool))
                .or_else(|| self.newest_clang()),
            "llvm-ar" => self.matching_archiver().or_else(|| self.which(tool)),
            _ => self.which(tool),
        }
    }

    fn which(&self, name: &str) -> Option<PathBuf> {
        which::which_in_global(name, Some(env::join_paths(&self.0).ok()?)).ok()?.next()
    }

    fn newest_clang(&self) -> Option<PathBuf> {
        let files = self.0.iter().flat_map(fs::read_dir).flatten().flatten();
        let version = files
            .map(|file| file.path())
            .filter(|file| is_program(file))
            .filter_map(|file| version_of(&file))
            .max()?;
        self.which(&format!("clang-{version}"))
    }

    fn matching_archiver(&self) -> Option<PathBuf> {
        let clang = self.locate("clang")?;
        let beside = clang.canonicalize().ok()?.with_file_name("llvm-ar");
        version_of(&clang)
            .and_then(|version| self.which(&format!("llvm-ar-{version}")))
            .or_else(|| is_program(&beside).then_some(beside))
    }
}

fn is_program(file: &Path) -> bool {
    fs::metadata(file).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

fn version_of(clang: &Path) -> Option<u32> {
    clang.file_name()?.to_str()?.strip_prefix("clang-")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// The clang and archiver chosen from a folder of these programs, or the tool that is missing.
    fn choice(programs: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        for name in programs.split_whitespace() {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            file.set_permissions(fs::Permissions::from_mode(0o755)).unwrap();
        }
        let name = |file: &Path| file.file_name().unwrap().display().to_string();
        match SearchPath(vec![folder.path().into()]).toolchain() {
            Ok(found) => format!("{} {}", name(&found.clang), name(&found.ar)),
            Err(missing) => format!("no {}", missing.tool),
        }
    }

    #[test]
    fn picks_a_clang_and_its_archiver() {
        assert_eq!(
            choice("clang clang-22 clang-23 llvm-ar llvm-ar-22 make"),
            "clang-22 llvm-ar-22"
        );
        assert_eq!(choice("clang clang-19 llvm-ar make"), "clang llvm-ar");
        assert_eq!(choice("clang-9 clang-19 clang-cl-20 llvm-ar-19 make"), "clang-19 llvm-ar-19");
    }

    #[test]
    fn names_the_tool_that_is_missing() {
        assert_eq!(choice("clang-format llvm-ar make"), "no clang");
        assert_eq!(choice("clang make"), "no llvm-ar");
        assert_eq!(choice("clang llvm-ar"), "no make");
    }
}
