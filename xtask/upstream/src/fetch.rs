//! Gets a source tarball from wherever it can be had, and checks it against its pinned hash.

use std::fmt::{self, Write};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::cache::{Cache, Key};
use crate::{Progress, apt, command};

/// Names a folder in which the user has put tarballs.
const SOURCES_VARIABLE: &str = "CAISSON_SOURCES";

const MAX_TARBALL_BYTES: u64 = 256 << 20;

/// A server that sends nothing for this long is given up on.
pub const STALL_SECONDS: u32 = 30;

/// One release of an upstream project.
#[derive(Debug)]
pub struct Package<Text = &'static str> {
    /// Also the name of its Debian source package.
    pub name: Text,
    pub version: Text,
    /// Such as `tar.gz`.
    pub extension: Text,
    pub sha256: Text,
    /// Where its makers publish the file with that hash. Empty if only Debian has it.
    pub url: Text,
}

impl fmt::Display for Package<&str> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.name, self.version)
    }
}

impl Package<&str> {
    fn file_name(&self) -> String {
        format!("{self}.{}", self.extension)
    }

    fn debian_file_name(&self) -> String {
        format!("{}_{}.orig.{}", self.name, self.version, self.extension)
    }
}

/// Somewhere to look for a tarball.
enum Origin {
    Folder(Option<PathBuf>),
    Apt,
    Upstream,
}

impl Origin {
    fn describe<'a>(&self, package: &Package<&'a str>) -> &'a str {
        match self {
            Self::Folder(_) => SOURCES_VARIABLE,
            Self::Apt => "apt",
            Self::Upstream => package.url,
        }
    }

    /// Returns a file that is not yet verified.
    fn get(&self, package: &Package<&str>, scratch: &Path) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                let folder = folder.as_ref().context("it is not set")?;
                let in_url = package.url.rsplit('/').next().unwrap_or_default();
                [&package.file_name(), &package.debian_file_name(), in_url]
                    .iter()
                    .map(|name| folder.join(name))
                    .find(|file| file.is_file())
                    .with_context(|| format!("{} has no {}", folder.display(), package.file_name()))
            }
            Self::Apt => apt::download(package.name, &package.debian_file_name(), scratch),
            Self::Upstream => {
                let mut curl = Command::new("curl");
                curl.current_dir(scratch)
                    .args(["--fail", "--location", "--globoff", "--silent", "--show-error"])
                    .args(["--max-filesize", &MAX_TARBALL_BYTES.to_string()])
                    .args(["--connect-timeout", &STALL_SECONDS.to_string()])
                    .args(["--speed-time", &STALL_SECONDS.to_string()])
                    .args(["--output", &package.file_name(), package.url]);
                command::run(curl)?;
                Ok(scratch.join(package.file_name()))
            }
        }
    }
}

/// The verified tarball, in the cache.
pub fn tarball(cache: &Cache, package: &Package<&str>, progress: Progress) -> Result<PathBuf> {
    let folder = env::var_os(SOURCES_VARIABLE).filter(|name| !name.is_empty()).map(PathBuf::from);
    let mut origins = vec![Origin::Folder(folder), Origin::Apt];
    origins.extend((!package.url.is_empty()).then_some(Origin::Upstream));
    tarball_from(&origins, cache, package, progress)
}

fn tarball_from(
    origins: &[Origin],
    cache: &Cache,
    package: &Package<&str>,
    progress: Progress,
) -> Result<PathBuf> {
    let key = Key::default().with(package.sha256);
    let name = package.file_name();
    let entry = cache.entry(&format!("tarball-{package}"), &key, progress, |scratch, output| {
        let mut reasons = String::new();
        for origin in origins {
            let from = origin.describe(package);
            if !matches!(origin, Origin::Folder(None)) {
                progress(&format!("Fetching {package} from {from}"));
            }
            let file = origin.get(package, scratch);
            match file.and_then(|file| copy_verified(&file, &output.join(&name), package.sha256)) {
                Ok(()) => return Ok(()),
                Err(error) => {
                    writeln!(reasons, "  {from}: {}", format!("{error:#}").replace('\n', "\n    "))?
                }
            }
        }
        let debians = format!("Debian's {}", package.debian_file_name());
        bail!(
            "cannot fetch {package}:\n{reasons}Download {} (SHA-256 {}), save it as {name}, and set \
             {SOURCES_VARIABLE} to the folder that holds it.",
            if package.url.is_empty() { &debians } else { package.url },
            package.sha256,
        )
    })?;
    Ok(entry.file(&name))
}

/// Hashes the copy, which nobody else can change afterwards.
fn copy_verified(from: &Path, to: &Path, sha256: &str) -> Result<()> {
    let mut file = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    ensure!(
        file.metadata()?.len() <= MAX_TARBALL_BYTES,
        "{} is larger than {} MiB",
        from.display(),
        MAX_TARBALL_BYTES >> 20
    );
    io::copy(&mut file, &mut File::create(to)?)?;
    let actual = format!("{:x}", Sha256::digest(fs::read(to)?));
    ensure!(actual == sha256, "{} has the wrong SHA-256, {actual}", from.display());
    Ok(())
}

/// Unpacks the content of the tarball's one top folder into `folder`.
pub fn unpack(tarball: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut tar = command::hermetic("tar", folder);
    tar.args(["--extract", "--no-same-owner", "--strip-components=1", "--file"]).arg(tarball);
    command::run(tar).map(drop).with_context(|| format!("cannot unpack {}", tarball.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash of "abc", from FIPS 180-2, appendix B.1.
    const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    /// Fetches with a user's folder and an upstream that hold these files, if any.
    fn fetch(own: Option<(&str, &str)>, published: Option<&str>) -> Result<String> {
        let root = tempfile::tempdir()?;
        let (folder, upstream) = (root.path().join("my files"), root.path().join("v1.tar.gz"));
        fs::create_dir(&folder)?;
        own.map(|(name, content)| fs::write(folder.join(name), content)).transpose()?;
        published.map(|content| fs::write(&upstream, content)).transpose()?;
        let package = Package {
            name: "demo",
            version: "1",
            extension: "tar.gz",
            sha256: ABC_SHA256,
            url: format!("file://{}", upstream.display()).leak(),
        };
        let origins = [Origin::Folder(Some(folder)), Origin::Upstream];
        let cache = Cache::at(&root.path().join("cache"))?;
        let file = tarball_from(&origins, &cache, &package, &|_| {})?;
        assert_eq!(tarball_from(&[], &cache, &package, &|_| panic!("fetched twice"))?, file);
        Ok(fs::read_to_string(file)?)
    }

    #[test]
    fn the_users_copy_serves_under_any_of_its_names() {
        for name in ["demo-1.tar.gz", "demo_1.orig.tar.gz", "v1.tar.gz"] {
            assert_eq!(fetch(Some((name, "abc")), None).unwrap(), "abc");
        }
    }

    #[test]
    fn a_missing_or_damaged_copy_falls_to_the_next_origin() {
        assert_eq!(fetch(None, Some("abc")).unwrap(), "abc");
        assert_eq!(fetch(Some(("demo-1.tar.gz", "abcd")), Some("abc")).unwrap(), "abc");
    }

    #[test]
    fn when_all_fail_it_says_why_and_what_to_do() {
        let message = fetch(None, Some("abd")).unwrap_err().to_string();
        let advice = "save it as demo-1.tar.gz, and set CAISSON_SOURCES";
        for part in ["has no demo-1.tar.gz", "wrong SHA-256", "Download file:", ABC_SHA256, advice]
        {
            assert!(message.contains(part), "{message}");
        }
    }
}
