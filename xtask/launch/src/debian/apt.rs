//! Downloads and unpacks Debian's packages, through the machine's own sources and without root.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The machine's hooks act on its own package state, which this must leave alone.
const NO_HOOKS: &str = "\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
";

/// Runs a program for its standard output.
pub(crate) fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").output();
    let output = output.map_err(|cause| io::Error::other(format!("cannot run {name}: {cause}")))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{name} failed: {}", message.trim())));
    }
    Ok(output.stdout)
}

/// The packages to fetch. Their libraries come with them.
pub(crate) struct Wanted {
    /// These depend on the packages of the release's own versions, and are not fetched themselves.
    pub pointers: &'static [&'static str],
    /// How the name of each package that they must lead to starts.
    pub versioned: &'static [&'static str],
    pub plain: &'static [&'static str],
}

/// Returns the folder, under `scratch`, that holds the files of them all.
pub(super) fn unpack(scratch: &Path, wanted: &Wanted) -> io::Result<PathBuf> {
    let (packages, root) = (scratch.join("packages"), scratch.join("root"));
    fs::create_dir_all(&packages)?;
    let mut apt = Apt { folder: &packages, options: Vec::new() };
    // The machine's lists may be absent, or name versions that the mirror no longer has.
    if apt.download(wanted).is_err() {
        fs::create_dir_all(scratch.join("lists/partial"))?;
        fs::write(scratch.join("apt.conf"), NO_HOOKS)?;
        let path = |prefix: &str, name| {
            OsString::from_iter([prefix.into(), scratch.join(name).into_os_string()])
        };
        apt.options = vec![
            "-c".into(),
            path("", "apt.conf"),
            "-o".into(),
            path("Dir::State::Lists=", "lists"),
            "-o".into(),
            path("Dir::Cache=", "."),
        ];
        // One mirror that is down fails the update, though another may have the packages.
        let updated = apt.run("apt-get", ["update"]);
        fs::remove_dir_all(&packages).and_then(|()| fs::create_dir(&packages))?;
        apt.download(wanted).map_err(|cause| updated.err().unwrap_or(cause))?;
    }
    for package in fs::read_dir(&packages)? {
        output(Command::new("dpkg-deb").arg("-x").args([&package?.path(), &root]))?;
    }
    Ok(root)
}

struct Apt<'a> {
    folder: &'a Path,
    options: Vec<OsString>,
}

impl Apt<'_> {
    fn run<'a>(
        &self,
        program: &str,
        words: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<String> {
        let mut command = Command::new(program);
        command.current_dir(self.folder).stdin(Stdio::null()).args(&self.options).args(words);
        Ok(String::from_utf8_lossy(&output(&mut command)?).into())
    }

    fn dependencies<'a>(
        &self,
        of: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<BTreeSet<String>> {
        let listing = self.run("apt-cache", ["depends", "--important"].into_iter().chain(of))?;
        Ok(listing.lines().filter_map(|it| Some(it.split_once("Depends: ")?.1.into())).collect())
    }

    fn download(&self, Wanted { pointers, versioned, plain }: &Wanted) -> io::Result<()> {
        let mut wanted = self.dependencies(pointers.iter().copied())?;
        wanted.retain(|name| !name.ends_with("-common"));
        if !versioned.iter().all(|start| wanted.iter().any(|it| it.starts_with(start))) {
            let names = pointers.join(" or no ");
            return Err(io::Error::other(format!("apt has no {names}, which are Debian's")));
        }
        wanted.extend(plain.iter().copied().map(String::from));
        // A guest needs their libraries, and none of the interpreters and services that they ask for.
        loop {
            let mut more = self.dependencies(wanted.iter().map(String::as_str))?;
            more.retain(|it| {
                (it.starts_with("lib") || it.starts_with("zlib")) && !wanted.contains(it)
            });
            if more.is_empty() {
                break;
            }
            wanted.append(&mut more);
        }
        self.run("apt-get", ["download"].into_iter().chain(wanted.iter().map(String::as_str)))
            .map(drop)
    }
}
