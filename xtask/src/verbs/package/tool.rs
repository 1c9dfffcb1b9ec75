//! `package --tool`: an archive with a `caisson` command that needs no checkout.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cargo_metadata::Message;
use clap_complete::Shell;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::archive::Archive;
use super::licenses;
use crate::draft::Draft;
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::verbs::completions;

/// Where each shell looks, below a prefix such as `/usr/local`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/caisson"),
    (Shell::Fish, "share/fish/vendor_completions.d/caisson.fish"),
    (Shell::Zsh, "share/zsh/site-functions/_caisson"),
];
const DOCUMENTS: &str = "share/doc/caisson";

/// Gives the archive's path in `folder`.
pub fn write(folder: &Path, setup: bool) -> Result<PathBuf, Failure> {
    host::require(&[Need::Rust], setup)?;
    let name = format!("caisson-{}-x86_64-linux", env!("CARGO_PKG_VERSION"));
    let path = folder.join(format!("{name}.tar.gz"));
    let failure = || Failure::during(format!("write {}", path.display()));
    fs::create_dir_all(folder).map_err(failure())?;
    let scratch = tempfile::tempdir_in(folder).map_err(failure())?;
    let documents = Draft::new(&scratch.path().join("documents"))?;
    ["README.md", "docs"].iter().try_for_each(|it| documents.copy(it, &crate::root().join(it)))?;
    licenses::write_for_tool(&documents)?;
    let program = build().map_err(Failure::during("build the tool"))?;

    let pack = || {
        let (top, draft) = (Path::new(&name), scratch.path().join("archive"));
        let mut archive =
            Archive::new(GzEncoder::new(File::create(&draft)?, Compression::default()));
        archive.add_file(&top.join("bin/caisson"), &program)?;
        for (shell, place) in COMPLETIONS {
            archive.add_bytes(&top.join(place), &completions::script(shell))?;
        }
        archive.add_tree(&top.join(DOCUMENTS), documents.path(), |_| false)?;
        archive.finish()?.finish()?;
        fs::rename(draft, &path)
    };
    pack().map_err(failure())?;
    Ok(path)
}

/// With the variable empty, the build script puts the sources inside the program.
fn build() -> io::Result<PathBuf> {
    let mut cargo = host::cargo();
    cargo.current_dir(crate::root()).env("CAISSON_CHECKOUT", "").stdin(Stdio::null());
    cargo.args(["build", "--release", "--locked", "--package", env!("CARGO_PKG_NAME")]);
    let mut cargo =
        cargo.arg("--message-format=json-render-diagnostics").stdout(Stdio::piped()).spawn()?;
    let messages = Message::parse_stream(BufReader::new(cargo.stdout.take().expect("it is piped")));
    let programs = messages.filter_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => artifact.executable,
        _ => None,
    });
    let (program, status) = (programs.last(), cargo.wait()?);
    let program = program.filter(|_| status.success());
    Ok(program.ok_or_else(|| io::Error::other(format!("cargo: {status}")))?.into())
}
