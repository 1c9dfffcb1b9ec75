//! Keeps the names of folders out of an image, so that the same sources give the same bytes anywhere.
//!
//! An image calls a crate's folder `/crate/NAME`. [`crate::debugging`] records where that really is.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use profile::INCLUDE_OPTIONS;

use crate::store::{Store, digest, update};
use crate::tools::Tools;

pub const CRATES: &str = "/crate";
const WRAPPER: &str = include_str!("reproducible.sh");

/// Changes with the way in which crates are compiled, of which Cargo would notice nothing.
pub fn edition() -> String {
    digest(WRAPPER)
}

/// Has `cargo` run the compiler through the wrapper.
pub fn wrap(cargo: &mut Command, store: &Store, tools: &Tools) -> Result<()> {
    let wrapper = store.folder("tools")?.join("rustc-wrapper");
    update(&wrapper, WRAPPER)?;
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
    cargo.env("RUSTC_WRAPPER", wrapper).env("CAISSON_CRATES", CRATES).env_remove("OUT_DIR");
    cargo.env("CAISSON_LIBRARY_MAP", tools.library_map().unwrap_or_default());
    Ok(())
}

/// The same for a run of rustc on the crate that was generated in `folder`.
pub fn hide(rustc: &mut Command, folder: &Path, tools: &Tools) {
    let own = OsString::from_iter([folder.as_os_str(), format!("={CRATES}/unit").as_ref()]);
    for map in tools.library_map().into_iter().chain([own.as_os_str()]) {
        rustc.arg("--remap-path-prefix").arg(map);
    }
}

/// `cflags`, and then those that give every folder of headers among them one name.
pub fn with_hidden_includes(mut cflags: Vec<String>) -> Vec<String> {
    let mut words = cflags.iter();
    let mut maps = Vec::new();
    while let Some(word) = words.next() {
        let folder = match INCLUDE_OPTIONS.iter().find_map(|option| word.strip_prefix(option)) {
            Some("") => words.next().map(String::as_str),
            joined => joined,
        };
        maps.extend(folder.map(upstream::hidden_include));
    }
    cflags.extend(maps);
    cflags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_headers_is_hidden_however_it_is_given() {
        let given = ["-O1", "-I/a b", "-isystem", "/c", "-DI"].map(String::from);
        assert_eq!(
            with_hidden_includes(given.to_vec())[given.len()..],
            ["-ffile-prefix-map=/a b=include", "-ffile-prefix-map=/c=include"]
        );
    }
}
