//! Downloads an upstream tarball from the distribution's mirror, without root.
//!
//! Few machines list `deb-src` sources, so apt runs on a converted copy of the machine's list, with
//! state folders of its own. Proxies and keys stay as the machine has them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use crate::command;
use crate::fetch::STALL_SECONDS;

/// What Debian calls its releases besides their code names.
const RELEASE_ALIASES: [&str; 5] = ["oldstable", "stable", "testing", "unstable", "sid"];

/// The machine's hooks act on its own package state, which this run must leave alone.
const NO_HOOKS: &str = "\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
";

/// Fetches the tarballs of source package `name` into `scratch`, and returns the one `file_name`.
pub fn download(name: &str, file_name: &str, scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("apt");
    for folder in ["sources", "lists/partial", "cache/archives/partial"] {
        fs::create_dir_all(root.join(folder))?;
    }
    fs::write(root.join("apt.conf"), NO_HOOKS)?;
    copy_sources(&root.join("sources"))?;

    let apt = |program: &str, arguments: &[&str]| {
        let mut apt = Command::new(program);
        apt.current_dir(&root).args(["-qq", "-c", "apt.conf"]);
        apt.args(["-o", "Dir::Etc::SourceList=/dev/null", "-o", "Acquire::Retries=1"]);
        apt.args(["-o", &format!("Acquire::http::Timeout={STALL_SECONDS}")]);
        for (option, folder) in [
            ("Dir::Etc::SourceParts=", "sources"),
            ("Dir::State::Lists=", "lists"),
            ("Dir::Cache=", "cache"),
        ] {
            apt.arg("-o")
                .arg(OsString::from_iter([option.as_ref(), root.join(folder).as_os_str()]));
        }
        apt.args(arguments);
        command::run(apt)
    };
    // One mirror that is down fails the update, though another may have the package.
    let updated = apt("apt-get", &["update"]);
    let records = apt("apt-cache", &["showsrc", "--only-source", name]).unwrap_or_default();
    let file = root.join(file_name);
    let mut failure = anyhow!("this distribution has another version of {name}, or none");
    // Revisions share the tarball, but not every suite's folder on a mirror holds it.
    for version in versions_with(&records, file_name) {
        let wanted = format!("{name}={version}");
        let fetched =
            apt("apt-get", &["source", "--download-only", "--tar-only", "--only-source", &wanted]);
        if file.is_file() {
            return Ok(file);
        }
        failure = fetched.err().unwrap_or(failure);
    }
    updated.and(Err(failure))
}

/// The versions, among the `records` of a source package, that are made from `file_name`.
fn versions_with<'a>(records: &'a str, file_name: &'a str) -> impl Iterator<Item = &'a str> {
    records
        .split("\n\n")
        .filter(move |record| record.split_whitespace().any(|word| word == file_name))
        .filter_map(|record| record.lines().find_map(|line| line.strip_prefix("Version: ")))
}

fn copy_sources(to: &Path) -> Result<()> {
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let code_names = os_release.lines().filter_map(|line| line.split_once("_CODENAME="));
    let releases: Vec<_> =
        code_names.map(|(_, name)| name.trim_matches('"')).chain(RELEASE_ALIASES).collect();

    let parts = fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten();
    let files = parts.map(|part| part.path()).chain(["/etc/apt/sources.list".into()]);
    let mut found = false;
    for (index, file) in files.enumerate() {
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let (extension, converted) = match file.extension().and_then(OsStr::to_str) {
            Some("list") => ("list", convert_lines(&text, &releases)),
            Some("sources") => ("sources", convert_stanzas(&text, &releases)),
            _ => continue,
        };
        found |= !converted.is_empty();
        fs::write(to.join(format!("{index}.{extension}")), converted)?;
    }
    ensure!(found, "this machine has no apt sources for its distribution");
    Ok(())
}

/// Tells the distribution's suites, like `bookworm-security`, from most vendors', which have no
/// such packages and need not be contacted.
fn is_release(suite: &str, releases: &[&str]) -> bool {
    suite.split(['-', '/']).next().is_some_and(|name| releases.contains(&name))
}

/// Converts the one-line style of sources.list(5): `deb [OPTIONS] URI SUITE COMPONENTS`.
fn convert_lines(text: &str, releases: &[&str]) -> String {
    let convert = |line: &str| {
        let rest = line.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim_start();
        let after_options = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
        let suite = after_options.split_whitespace().nth(1)?;
        is_release(suite, releases).then(|| format!("deb-src {rest}\n"))
    };
    text.lines().filter_map(convert).collect()
}

/// Converts the deb822 style of sources.list(5).
fn convert_stanzas(text: &str, releases: &[&str]) -> String {
    fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
        line.split_once(':')
            .filter(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut converted = String::new();
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let suites = stanza.iter().find_map(|line| field(line, "Suites")).unwrap_or_default();
        if suites.split_whitespace().any(|suite| is_release(suite, releases)) {
            for line in stanza {
                converted += if field(line, "Types").is_some() { "Types: deb-src" } else { line };
                converted.push('\n');
            }
            converted.push('\n');
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_revisions_of_the_pinned_tarball_are_tried() {
        let records = "Version: 1:2-1\nFiles:\n 0a 9 z_2.orig.tar.gz\n\n\
                       Version: 1:3-1\nFiles:\n 0b 9 z_3.orig.tar.gz\n\n\
                       Standards-Version: 4\nVersion: 1:2-2\nFiles:\n 0a 9 z_2.orig.tar.gz\n";
        let versions: Vec<_> = versions_with(records, "z_2.orig.tar.gz").collect();
        assert_eq!(versions, ["1:2-1", "1:2-2"]);
    }

    #[test]
    fn one_line_sources_keep_their_options_and_lose_vendors() {
        let text = "# deb http://old.example bookworm main\n\
                    deb [ arch=amd64 signed-by=/key ] http://a.example bookworm-security main\n\
                    deb-src http://a.example bookworm main\n\
                    deb\thttp://b.example  bookworm main\r\n\
                    deb https://vendor.example sdk-bookworm main\n\
                    deb [\n";
        assert_eq!(
            convert_lines(text, &["bookworm"]),
            "deb-src [ arch=amd64 signed-by=/key ] http://a.example bookworm-security main\n\
             deb-src http://b.example  bookworm main\n"
        );
    }

    #[test]
    fn stanzas_keep_their_keys_and_lose_vendors() {
        let text = "types: deb\n# A comment\nURIs: http://a.example\nSuites: noble noble-updates\n\
                    Signed-By:\n KEY\n .\n MORE\n\n\n\
                    Types: deb\nURIs: https://vendor.example\nSuites: nodistro\n";
        assert_eq!(
            convert_stanzas(text, &["noble"]),
            "Types: deb-src\nURIs: http://a.example\nSuites: noble noble-updates\n\
             Signed-By:\n KEY\n .\n MORE\n\n"
        );
    }
}
