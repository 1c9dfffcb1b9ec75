//! Where Caisson's sources are, and where the tool keeps what it makes.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use etcetera::base_strategy::{BaseStrategy, Xdg};

use crate::failure::Failure;

/// The build script chooses one.
#[expect(dead_code)]
enum Sources {
    Checkout(&'static str),
    /// Each file's path, whether it is a program, and its content.
    Embedded {
        digest: u64,
        files: &'static [(&'static str, bool, &'static [u8])],
    },
}

static SOURCES: Sources = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

pub fn is_checkout() -> bool {
    matches!(SOURCES, Sources::Checkout(_))
}

/// The user's own cache, which outlasts any one version of the tool.
pub fn user_cache() -> PathBuf {
    Xdg::new().map_or_else(|_| ".cache".into(), |it| it.cache_dir()).join("caisson")
}

/// The sources of every image. They are there once [`unpack`] has run.
pub fn root() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| match SOURCES {
        Sources::Checkout(folder) => folder.into(),
        Sources::Embedded { digest, .. } => {
            let cache = user_cache();
            let cache = cache.canonicalize().unwrap_or(cache);
            cache.join(format!("{}-{digest:016x}", env!("CARGO_PKG_VERSION")))
        }
    });
    &ROOT
}

/// All that is fetched and built.
pub fn cache() -> PathBuf {
    image::cache(root())
}

/// What was measured, which a later version of the tool must find again.
pub fn results() -> PathBuf {
    if is_checkout() { cache() } else { user_cache() }
}

/// Writes out the sources that the tool carries, unless an earlier run has.
pub fn unpack() -> Result<(), Failure> {
    let Sources::Embedded { files, .. } = SOURCES else { return Ok(()) };
    let cache = user_cache();
    let write = || {
        fs::create_dir_all(&cache)?;
        if root().is_dir() {
            return Ok(());
        }
        let draft = tempfile::tempdir_in(&cache)?;
        for &(name, is_program, content) in files {
            let (path, mode) = (draft.path().join(name), if is_program { 0o777 } else { 0o666 });
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(path)?
                .write_all(content)?;
        }
        // Another run may have got there first.
        fs::rename(&draft, root())
            .or_else(|error| if root().is_dir() { Ok(()) } else { Err(error) })
    };
    write().map_err(Failure::during(format!(
        "keep a cache in {} (XDG_CACHE_HOME chooses another place)",
        cache.display()
    )))
}
