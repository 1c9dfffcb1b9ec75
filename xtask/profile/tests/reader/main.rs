//! The reader, driven through `load` on a small checkout of its own.

mod assertions;
mod binary;
mod catalog;
mod destinations;
mod extends;
mod fuzz;
mod keys;
mod mounts;
mod own_code;
mod recovery;
mod writer;

use std::fs;
use std::path::PathBuf;

use profile::{Error, Profile};
use tempfile::TempDir;

const BASE: &str = r#"[app]
component = "server"
args = ["--base"]
env = { TZ = "UTC", LANG = "C" }

[machine]
memory = "64MiB"
ports = ["80:80"]

[compartment.network]
components = ["net", "netdev"]
isolation = "mpk-switched-stack"
"#;

const WORKSPACE: &str = r#"[workspace.dependencies]
console = { path = "crates/os/console" }
libc = { path = "crates/lib/libc" }
net = { path = "crates/os/net" }
netdev = { path = "crates/os/netdev" }
posix = { path = "crates/os/posix" }
sched = { path = "crates/os/sched" }
spin = "0.10"
"#;

struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        let checkout = Self(TempDir::new().unwrap());
        checkout.write("Cargo.toml", WORKSPACE);
        checkout.write("profiles/base.toml", BASE);
        for (folder, metadata, dependencies) in [
            ("os/sched", "kind = 'os'\nrights = ['schedule']\nstart = 'run'\ntraffic = 90", ""),
            ("os/console", "kind = 'os'", "sched"),
            ("os/netdev", "kind = 'os'\nrights = ['net-device', 'packets']", ""),
            ("os/net", "kind = 'os'", "netdev sched spin"),
            ("os/posix", "kind = 'os'", "console net"),
            ("lib/libc", "", "posix"),
            ("apps/hello", "kind = 'app'", "console"),
            ("apps/server", "kind = 'app'\nupstream = 'server'", "libc"),
            ("apps/c-program", "kind = 'app'\nupstream = 'sources'", "libc"),
        ] {
            let entry = |name| format!("{name}.workspace = true\n");
            let dependencies: String = dependencies.split_whitespace().map(entry).collect();
            checkout.add_crate(&format!("crates/{folder}"), metadata, &dependencies);
        }
        checkout
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Writes a crate that is named after its folder.
    fn add_crate(&self, folder: &str, metadata: &str, dependencies: &str) {
        let name = folder.rsplit('/').next().unwrap();
        let header = if metadata.is_empty() { "" } else { "[package.metadata.caisson]" };
        let manifest = format!(
            "[package]\nname = '{name}'\n{header}\n{metadata}\n[dependencies]\n{dependencies}"
        );
        self.write(&format!("{folder}/Cargo.toml"), manifest);
        self.write(&format!("{folder}/src/lib.rs"), "");
    }

    /// Loads `text` as the file `user/mine.toml`.
    fn load_with(&self, text: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Profile, Error> {
        self.write("user/mine.toml", text);
        let overrides: Vec<_> = overrides.iter().map(|&each| each.to_owned()).collect();
        profile::load(self.0.path(), self.path("user/mine.toml").to_str(), &overrides)
    }

    #[track_caller]
    fn load(&self, text: impl AsRef<[u8]>) -> Profile {
        self.load_with(text, &[]).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Asserts that `text` is refused at `line` of some file, with `cause` in the diagnostic.
    #[track_caller]
    fn refuses(&self, text: &str, line: usize, cause: &str) -> Error {
        let error = self.load_with(text, &[]).expect_err(text);
        assert!(error.to_string().contains(cause), "expected {cause:?} in:\n{error}");
        assert_eq!(error.place().map(|(_, line)| line), Some(line), "{error}");
        error
    }
}

/// Such as `app: hello | system: console sched`.
fn layout(profile: &Profile) -> String {
    let compartments = profile.compartments.iter();
    let each = compartments.map(|each| format!("{}: {}", each.name, each.components.join(" ")));
    each.collect::<Vec<_>>().join(" | ")
}
