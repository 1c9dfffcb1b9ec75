//! The C that a profile or a component's manifest lists.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::Error;
use crate::document::Node;
use crate::words::quoted;

const C_EXTENSIONS: [&str; 3] = ["c", "s", "S"];
const TARBALL_EXTENSIONS: [&str; 3] = ["tar.gz", "tar.xz", "tar.bz2"];
const URL_SCHEMES: [&str; 2] = ["https://", "http://"];
const SHA256_DIGITS: usize = 64;

/// Compiler options whose argument is a path, which may be joined to them or follow them.
pub const INCLUDE_OPTIONS: [&str; 4] = ["-I", "-iquote", "-isystem", "-idirafter"];

/// The C that a Rust crate calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CLibrary {
    pub sources: Vec<PathBuf>,
    /// For `sources` and for the tarball's.
    pub cflags: Vec<String>,
    pub tarball: Option<Tarball>,
}

/// One release of an upstream library.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tarball {
    /// That of its Debian source package, if it has one.
    pub name: String,
    pub version: String,
    pub extension: &'static str,
    pub sha256: String,
    pub url: String,
    /// Files to compile and folders to search for headers, from the tarball's top folder.
    pub sources: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
}

/// Reads the keys of `[package.metadata.caisson]` that are about C.
pub(crate) fn library(metadata: &Node) -> Result<Option<CLibrary>, Error> {
    let (sources, tarball) = (metadata.read("sources", files)?, metadata.read("tarball", tarball)?);
    if sources.is_none() && tarball.is_none() {
        let stray = |key: &Node| Err(key.key_at.error("`cflags` needs `sources` or a `tarball`"));
        return metadata.get("cflags").map_or(Ok(None), stray);
    }
    let cflags = metadata.read("cflags", compiler_flags)?.unwrap_or_default();
    Ok(Some(CLibrary { sources: sources.unwrap_or_default(), cflags, tarball }))
}

fn tarball(table: &Node) -> Result<Tarball, Error> {
    table.only_keys(&["name", "version", "sha256", "url", "sources", "include"])?;
    let required =
        |key| table.get(key).ok_or_else(|| table.error(format!("a tarball needs `{key}`")));
    let (url, extension) = required("url")?.parsed("address", |url| {
        let extension = TARBALL_EXTENSIONS.into_iter().find(|known| url.ends_with(known));
        let extension = extension.filter(|_| URL_SCHEMES.iter().any(|it| url.starts_with(it)));
        let expected = "expected an https address that ends in .tar.gz, .tar.xz or .tar.bz2";
        Ok((url.to_owned(), extension.ok_or(expected)?))
    })?;
    let sha256 = required("sha256")?.parsed("SHA-256", |digits| {
        let is_valid =
            digits.len() == SHA256_DIGITS && digits.chars().all(|c| c.is_ascii_hexdigit());
        let expected = format!("expected {SHA256_DIGITS} hexadecimal digits");
        is_valid.then(|| digits.to_ascii_lowercase()).ok_or(expected)
    })?;
    let sources = |list: &Node| distinct_files(list, inside_tarball, |_| true);
    let folders = |list: &Node| list.items()?.iter().map(inside_tarball).collect();
    Ok(Tarball {
        name: required("name")?.parsed("name", file_name_part)?,
        version: required("version")?.parsed("version", file_name_part)?,
        extension,
        sha256,
        url,
        sources: table.read("sources", sources)?.unwrap_or_default(),
        include: table.read("include", folders)?.unwrap_or_else(|| vec![".".into()]),
    })
}

/// Names and versions go into file names and onto apt's command line.
fn file_name_part(text: &str) -> Result<String, String> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".+~_-".contains(c));
    let expected = "expected a letter or digit, and then only those and `.+~_-`";
    is_valid.then(|| text.to_owned()).ok_or(expected.into())
}

fn inside_tarball(item: &Node) -> Result<PathBuf, Error> {
    let path = Path::new(item.text()?);
    if path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(path.to_owned());
    }
    let error = item.error(format!("{} is not inside the tarball", quoted(item.text()?)));
    Err(error.help("a path here starts from the tarball's top folder"))
}

/// The existing files that a `sources` key lists.
pub(crate) fn files(list: &Node) -> Result<Vec<PathBuf>, Error> {
    distinct_files(list, Node::path, Path::is_file)
}

fn distinct_files(
    list: &Node,
    locate: fn(&Node) -> Result<PathBuf, Error>,
    is_file: fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, Error> {
    if list.items()?.is_empty() {
        return Err(list.error("`sources` lists no files"));
    }
    let mut seen = BTreeSet::new();
    let file = |item: &Node| match locate(item)? {
        path if !is_file(&path)
            || !C_EXTENSIONS.iter().any(|known| path.extension() == Some(known.as_ref())) =>
        {
            Err(item.error(format!("{} is not a .c, .s or .S file", quoted(item.text()?))))
        }
        path if !seen.insert(path.clone()) => {
            Err(item.error(format!("{} is listed twice", quoted(item.text()?))))
        }
        path => Ok(path),
    };
    list.items()?.iter().map(file).collect()
}

/// The flags, with their include folders made relative to the file that wrote them.
pub(crate) fn compiler_flags(list: &Node) -> Result<Vec<String>, Error> {
    let absolute = |path: &str| list.at.source.folder.join(path).display().to_string();
    let mut flags: Vec<String> = Vec::new();
    for item in list.items()? {
        let flag = item.text()?;
        let follows_option =
            flags.last().is_some_and(|last| INCLUDE_OPTIONS.contains(&last.as_str()));
        let joined = INCLUDE_OPTIONS.iter().find_map(|&option| {
            Some((option, flag.strip_prefix(option).filter(|path| !path.is_empty())?))
        });
        flags.push(match joined {
            _ if follows_option => absolute(flag),
            Some((option, path)) => format!("{option}{}", absolute(path)),
            None => flag.to_owned(),
        });
    }
    Ok(flags)
}
