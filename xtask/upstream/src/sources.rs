//! Compiles a user's C files, each into a cache entry of its own.
//!
//! An object's key covers its file and the headers that it includes. Which headers those are is
//! remembered from the last compilation: the list can change only if a file on it does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::cache::{Entry, Key};
use crate::workshop::{self, Workshop};
use crate::{Progress, command};

/// The one file in each entry.
pub const OBJECT: &str = "program.o";

const LABEL: &str = "object";
const MAX_SOURCES: usize = 10_000;
const EXTENSIONS: [&str; 3] = ["c", "s", "S"];

/// The first errors are the ones to read, and these fit in what a failure shows.
const ERROR_LIMIT_FLAG: &str = "-ferror-limit=8";

pub fn check(sources: &[PathBuf]) -> Result<()> {
    ensure!(!sources.is_empty(), "a C program needs at least one file in `sources`");
    ensure!(
        sources.len() <= MAX_SOURCES,
        "a C program or library may have at most {MAX_SOURCES} sources"
    );
    let mut seen = std::collections::HashSet::new();
    for source in sources {
        let shown = source.display();
        let real = source.canonicalize().with_context(|| format!("cannot read {shown}"))?;
        ensure!(real.is_file(), "{shown} is not a file");
        ensure!(
            EXTENSIONS.iter().any(|&known| source.extension() == Some(known.as_ref())),
            "{shown} is not a .c, .s or .S file; headers need not be listed"
        );
        ensure!(seen.insert(real), "{shown} is listed twice");
    }
    Ok(())
}

/// Returns an entry for each of `sources`, which have passed [`check`].
pub fn compile(
    workshop: &Workshop,
    musl: &Entry,
    sources: &[PathBuf],
    cflags: &[String],
    progress: Progress,
) -> Result<Vec<Entry>> {
    let (folder, files) = split_common_folder(sources)?;
    let compiler = Compiler { workshop, musl, cflags, folder };
    let mut entries: Vec<_> = files.iter().map(|file| compiler.find(file)).collect();
    let missing: Vec<_> = (0..files.len()).filter(|&index| entries[index].is_none()).collect();
    match missing[..] {
        [] => {}
        [only] => progress(&format!("Compiling {}", sources[only].display())),
        _ => progress(&format!("Compiling {} C files", missing.len())),
    }

    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<_>> {
        std::iter::from_fn(|| missing.get(next.fetch_add(1, Relaxed)))
            .map(|&index| Ok((index, compiler.compile(&files[index])?)))
            .collect::<Result<_>>()
            .inspect_err(|_| next.store(missing.len(), Relaxed))
    };
    thread::scope(|scope| {
        let count = workshop::jobs().min(missing.len());
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        for worker in workers {
            for (index, entry) in worker.join().expect("a worker does not panic")? {
                entries[index] = Some(entry);
            }
        }
        Ok(entries.into_iter().flatten().collect())
    })
}

/// The deepest folder that holds all of `sources`, and their paths from there. The compiler sees
/// only those, so a project gives the same objects wherever it is.
fn split_common_folder(sources: &[PathBuf]) -> Result<(PathBuf, Vec<PathBuf>)> {
    let sources = sources.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
    let mut folder = sources[0].clone();
    folder.pop();
    for source in &sources {
        while !source.starts_with(&folder) && folder.pop() {}
    }
    // The dot keeps a name that starts with `-` or `@` from being read as an option.
    let relative = |source: &PathBuf| Ok(Path::new(".").join(source.strip_prefix(&folder)?));
    let files = sources.iter().map(relative).collect::<Result<_>>()?;
    Ok((folder, files))
}

struct Compiler<'a> {
    workshop: &'a Workshop<'a>,
    musl: &'a Entry,
    cflags: &'a [String],
    folder: PathBuf,
}

impl Compiler<'_> {
    fn find(&self, file: &Path) -> Option<Entry> {
        let rule = self.workshop.cache.note(&self.rule_key(file))?;
        self.workshop.cache.find(LABEL, &self.object_key(file, &rule).ok()?)
    }

    fn compile(&self, file: &Path) -> Result<Entry> {
        let cache = self.workshop.cache;
        let rule = tempfile::NamedTempFile::new()?;
        let mut scan = self.clang(file);
        scan.args(["-MM", "-MT", "object", "-MF"]).arg(rule.path());
        command::run(scan)?;
        let rule = fs::read(rule)?;

        let key = self.object_key(file, &rule)?;
        let entry = cache.entry(LABEL, &key, &|_| {}, |_, output| {
            let mut clang = self.clang(file);
            clang.args(["-c", "-o"]).arg(output.join(OBJECT));
            command::run(clang)?;
            ensure!(
                self.object_key(file, &rule)?.finish() == key.finish(),
                "{} or one of its headers changed while it was being compiled; build again",
                self.folder.join(file).display()
            );
            Ok(())
        })?;
        cache.set_note(&self.rule_key(file), &rule)?;
        Ok(entry)
    }

    fn clang(&self, file: &Path) -> Command {
        let mut prefix_map = OsStr::new("-ffile-prefix-map=").to_owned();
        prefix_map.extend([self.musl.folder.as_os_str(), "=musl".as_ref()]);
        let linux_headers = &self.workshop.linux_headers.folder;
        let mut linux_map = OsStr::new("-ffile-prefix-map=").to_owned();
        linux_map.extend([linux_headers.as_os_str(), "=linux".as_ref()]);
        let mut clang = command::hermetic(&self.workshop.toolchain.clang, &self.folder);
        clang
            .args(workshop::FLAGS)
            .args(["-ffile-compilation-dir=.", "-fdiagnostics-absolute-paths", ERROR_LIMIT_FLAG])
            .arg(prefix_map)
            .arg("-isystem")
            .arg(self.musl.file("include"))
            .args([linux_map.as_os_str(), "-idirafter".as_ref(), linux_headers.as_os_str()])
            .args(self.cflags)
            .arg(file);
        clang
    }

    fn file_key(&self, file: &Path) -> Key {
        self.workshop
            .key(Some(self.musl), self.cflags)
            .with(&self.workshop.linux_headers.key)
            .with(file.as_os_str().as_bytes())
    }

    fn rule_key(&self, file: &Path) -> Key {
        self.file_key(file).with(self.folder.as_os_str().as_bytes())
    }

    fn object_key(&self, file: &Path, rule: &[u8]) -> Result<Key> {
        // Plain assembly is not preprocessed, and so has no rule to name it.
        let inputs = std::iter::once(file.to_owned()).chain(prerequisites(rule));
        inputs.map(|input| self.folder.join(input)).try_fold(
            self.file_key(file).with(rule),
            |key, input| {
                let content =
                    fs::read(&input).with_context(|| format!("cannot read {}", input.display()))?;
                Ok(key.with(content))
            },
        )
    }
}

/// The files that a make rule from clang lists after its target.
fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let mut words = vec![Vec::new()];
    let mut rest = rule;
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => break,
            [b'\\', b'\n', rest @ ..] | [b' ' | b'\n', rest @ ..] => (None, rest),
            [b'\\', byte @ (b' ' | b'#'), rest @ ..]
            | [b'$', byte @ b'$', rest @ ..]
            | [byte, rest @ ..] => (Some(*byte), rest),
        };
        match (byte, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
    }
    let names = words.iter().skip(1).filter(|word| !word.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_and_continued_lines() {
        let rule = b"object: main.c my\\ lib/a\\#1.h \\\n  ../cost$$.h a:b,c.h\n";
        let expected = ["main.c", "my lib/a#1.h", "../cost$.h", "a:b,c.h"].map(PathBuf::from);
        assert_eq!(prerequisites(rule), expected);
        assert!(prerequisites(b"").is_empty());
    }

    #[test]
    fn names_files_from_their_common_folder() {
        let sources = ["/p/src/-a.c", "/p/srcs/lib/b.c"].map(PathBuf::from);
        let (folder, files) = split_common_folder(&sources).unwrap();
        assert_eq!(folder, Path::new("/p"));
        assert_eq!(files, ["./src/-a.c", "./srcs/lib/b.c"].map(PathBuf::from));
    }
}
