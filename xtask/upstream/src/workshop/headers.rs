//! Linux's headers for user space, which musl does not have and many programs include.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};

use crate::MissingTool;
use crate::cache::{Cache, Entry, Key};

const INCLUDE: &str = "/usr/include";
/// Where Debian keeps `asm`. Other distributions keep it beside `linux`.
const MULTIARCH_INCLUDE: &str = "/usr/include/x86_64-linux-gnu";
const FOLDERS: [&str; 3] = ["linux", "asm", "asm-generic"];

/// A folder that shows the machine's kernel headers, and none of its C library's.
pub fn linux(cache: &Cache) -> Result<Entry> {
    let version = fs::read(Path::new(INCLUDE).join("linux/version.h"))
        .map_err(|_| MissingTool { tool: "linux/version.h", package: "linux-libc-dev" })?;
    cache.entry("linux-headers", &Key::default().with(version), &|_| {}, |_, output| {
        FOLDERS.iter().try_for_each(|name| {
            let mut places = [MULTIARCH_INCLUDE, INCLUDE].iter().map(|at| Path::new(at).join(name));
            let found = places.find(|folder| folder.is_dir());
            let folder = found.with_context(|| format!("{INCLUDE} has no `{name}` for x86-64"))?;
            Ok(symlink(folder, output.join(name))?)
        })
    })
}
