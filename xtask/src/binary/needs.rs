//! Finds every file that a program needs to start, in the order of ld.so(8).

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::file::{self, Elf, Kind};

/// How many scripts Linux lets stand between a command and a program.
const MAX_SCRIPTS: usize = 5;
const MAX_INCLUDE_DEPTH: usize = 8;

/// Where glibc's dynamic linker looks last, on Debian and elsewhere. It needs no cache for these.
const GLIBC_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib",
    "/usr/lib",
    "/lib64",
    "/usr/lib64",
];
const GLIBC_CONFIGURATION: &str = "/etc/ld.so.conf";
const MUSL_FOLDERS: [&str; 3] = ["/lib", "/usr/local/lib", "/usr/lib"];
const MUSL_CONFIGURATION: &str = "/etc/ld-musl-x86_64.path";

/// What the dynamic linkers read to find libraries in other folders than their own.
pub const LINKER_FILES: [&str; 2] = ["/etc/ld.so.cache", MUSL_CONFIGURATION];

/// A file by the path at which the guest will ask for it, which is also the host's.
#[derive(Debug)]
pub struct Need {
    pub path: PathBuf,
    /// Only the path of the first program leads to it, so it can move with that.
    pub follows_program: bool,
    /// It is executed, so its `$ORIGIN` is where its links lead.
    pub is_program: bool,
}

#[derive(Debug, Default)]
pub struct Needs {
    /// The program is first.
    pub files: Vec<Need>,
    /// Some library is found only by one of [`LINKER_FILES`].
    pub uses_configuration: bool,
}

/// A folder to search, and whether it comes of the first program's `$ORIGIN`.
type Folder = (PathBuf, bool);

impl Needs {
    /// `variable` reads the guest's environment. `is_the_guests` says of a path that the guest has
    /// a file of its own there, which is not the host's.
    pub fn of(
        program: &Path,
        variable: &dyn Fn(&str) -> Option<OsString>,
        is_the_guests: &dyn Fn(&Path) -> bool,
    ) -> Result<Self, String> {
        let mut search = Search { needs: Self::default(), variable, is_the_guests };
        search.program(program, 0, "it")?;
        Ok(search.needs)
    }
}

struct Search<'a> {
    needs: Needs,
    variable: &'a dyn Fn(&str) -> Option<OsString>,
    is_the_guests: &'a dyn Fn(&Path) -> bool,
}

impl Search<'_> {
    /// `depth` is how many scripts led here, and errors call the file `subject`.
    fn program(&mut self, path: &Path, depth: usize, subject: &str) -> Result<(), String> {
        let kind = file::read(path).map_err(|cause| format!("{subject} {cause}"))?;
        if path.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 == 0) {
            return Err(format!("{subject} is not executable; `chmod +x` would make it so"));
        }
        let follows_program = depth == 0;
        self.needs.files.push(Need { path: path.into(), follows_program, is_program: true });
        match kind {
            Kind::Elf(elf) => self.libraries(path, elf, follows_program),
            Kind::Script { .. } if depth >= MAX_SCRIPTS => {
                Err(format!("more than {MAX_SCRIPTS} scripts are each other's interpreters"))
            }
            Kind::Script { interpreter, argument } => {
                self.interpreter(&interpreter, depth + 1)?;
                // `#!/usr/bin/env NAME` runs the first such program on the guest's PATH.
                let name = argument.filter(|_| interpreter.ends_with("env"));
                let folders = (self.variable)("PATH").unwrap_or("/bin:/usr/bin".into());
                let found = name.and_then(|name| {
                    env::split_paths(&folders).map(|it| it.join(&name)).find(|it| it.is_file())
                });
                found.map_or(Ok(()), |it| self.interpreter(&it, depth + 1))
            }
        }
    }

    fn interpreter(&mut self, path: &Path, depth: usize) -> Result<(), String> {
        let subject = format!("its interpreter {path:?}");
        match path {
            _ if path.is_relative() => Err(format!("{subject} is not an absolute path")),
            _ if (self.is_the_guests)(path) => Ok(()),
            _ => self.program(path, depth, &subject),
        }
    }

    fn libraries(&mut self, program: &Path, elf: Elf, follows_program: bool) -> Result<(), String> {
        let Some(linker) = elf.interpreter.clone() else { return Ok(()) };
        if (self.is_the_guests)(&linker) {
            return Ok(());
        }
        let subject = format!("its interpreter {linker:?}");
        let Kind::Elf(own) = file::read(&linker).map_err(|cause| format!("{subject} {cause}"))?
        else {
            return Err(format!("{subject} is a script"));
        };
        let is_musl = linker.file_name().is_some_and(|it| it.as_bytes().starts_with(b"ld-musl"));
        self.needs.files.push(Need { path: linker, follows_program: false, is_program: false });
        let (standard, configured) = match is_musl {
            true => (&MUSL_FOLDERS[..], musl_folders()),
            false => (&GLIBC_FOLDERS[..], glibc_folders(GLIBC_CONFIGURATION.as_ref(), 0)),
        };
        let standard = Vec::from_iter(standard.iter().map(PathBuf::from));
        let chosen = (self.variable)("LD_LIBRARY_PATH").unwrap_or_default();

        let mut seen = BTreeSet::from_iter(own.soname);
        let real = program.canonicalize().map_err(|cause| cause.to_string())?;
        let mut pending = VecDeque::from([((real, follows_program), elf, Vec::new())]);
        while let Some((user, elf, inherited)) = pending.pop_front() {
            let listed =
                |list: &Option<OsString>| expand(list.as_deref().unwrap_or_default(), &user);
            // musl treats the two lists alike.
            let (rpath, runpath) = match (&elf.runpath, is_musl) {
                (None, _) => ([listed(&elf.rpath), inherited].concat(), Vec::new()),
                (own, true) => ([listed(own), inherited].concat(), Vec::new()),
                (own, false) => (inherited, listed(own)),
            };
            let first = if elf.runpath.is_none() || is_musl { &rpath[..] } else { &[] };
            let own_folders = [first, &expand(&chosen, &user), &runpath].concat();
            let last = configured.iter().chain(&standard).map(|it| (it.clone(), false));
            let folders = Vec::from_iter(own_folders.iter().cloned().chain(last));
            for name in elf.needed.iter().filter(|it| !(is_musl && is_part_of_musl(it))) {
                if !seen.insert(name.clone()) {
                    continue;
                }
                let candidates = match name.as_bytes().contains(&b'/') {
                    true => expand(name, &user),
                    false => {
                        folders.iter().map(|(it, follows)| (it.join(name), *follows)).collect()
                    }
                };
                let found = candidates.into_iter().find_map(|place| match file::read(&place.0) {
                    _ if (self.is_the_guests)(&place.0) => Some(None),
                    Ok(Kind::Elf(library)) => Some(Some((place, library))),
                    _ => None,
                });
                let missing = || {
                    format!(
                        "`{}` needs the library {name:?}, which was not found",
                        user.0.display()
                    )
                };
                let Some((place, library)) = found.ok_or_else(missing)? else { continue };
                let is_in = |folder: &PathBuf| place.0.parent() == Some(folder);
                self.needs.uses_configuration |= configured.iter().any(is_in)
                    && !standard.iter().chain(own_folders.iter().map(|it| &it.0)).any(is_in);
                seen.extend(library.soname.clone());
                let (path, follows_program) = place.clone();
                self.needs.files.push(Need { path, follows_program, is_program: false });
                pending.push_back((place, library, rpath.clone()));
            }
        }
        Ok(())
    }
}

/// musl's dynamic linker is itself each of these libraries.
fn is_part_of_musl(name: &OsStr) -> bool {
    let stem = name.to_str().and_then(|it| it.strip_prefix("lib")?.split('.').next());
    stem.is_some_and(|it| ["c", "pthread", "rt", "m", "dl", "util", "xnet"].contains(&it))
}

/// The absolute paths in a list that the file `user` holds.
fn expand(list: &OsStr, user: &Folder) -> Vec<Folder> {
    let origin = user.0.parent().unwrap_or(Path::new("/")).as_os_str().as_bytes();
    let entries = list.as_bytes().split(|&byte| byte == b':').map(|entry| {
        let rest = entry.strip_prefix(b"$ORIGIN").or(entry.strip_prefix(b"${ORIGIN}"));
        let path = rest.map_or(entry.to_vec(), |rest| [origin, rest].concat());
        (PathBuf::from(OsString::from_vec(path)), rest.is_some() && user.1)
    });
    entries.filter(|(path, _)| path.is_absolute()).collect()
}

fn musl_folders() -> Vec<PathBuf> {
    let text = fs::read_to_string(MUSL_CONFIGURATION).unwrap_or_default();
    text.split([':', '\n']).filter(|it| it.starts_with('/')).map(Into::into).collect()
}

fn glibc_folders(file: &Path, depth: usize) -> Vec<PathBuf> {
    let (text, mut folders) = (fs::read_to_string(file).unwrap_or_default(), Vec::new());
    for line in text.lines().map(|it| it.split('#').next().unwrap_or_default().trim()) {
        match line.strip_prefix("include ") {
            Some(pattern) if depth < MAX_INCLUDE_DEPTH => {
                let pattern = file.with_file_name("").join(pattern.trim());
                let files = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
                folders.extend(files.flat_map(|it| glibc_folders(&it, depth + 1)));
            }
            _ => folders.extend(line.starts_with('/').then(|| line.into())),
        }
    }
    folders
}
