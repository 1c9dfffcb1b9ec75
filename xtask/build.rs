//! Puts Caisson's sources inside the tool, unless it is built to use the checkout in place.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs, io};

use walkdir::WalkDir;

const CHECKOUT_VARIABLE: &str = "CAISSON_CHECKOUT";

/// Named one by one, so that nothing else that lies in a checkout is carried off.
const PARTS: &[&str] = &[
    ".cargo",
    ".ci",
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "README.md",
    "backends",
    "benches",
    "crates",
    "docs",
    "examples",
    "gates",
    "kernel",
    "profiles",
    "rustfmt.toml",
    "templates",
    "tests",
    "xtask",
];

fn main() -> io::Result<()> {
    let package =
        Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("Cargo sets it")).canonicalize()?;
    let root = package.parent().expect("the package lies inside the checkout");
    println!("cargo::rerun-if-env-changed={CHECKOUT_VARIABLE}");
    let named = env::var_os(CHECKOUT_VARIABLE).and_then(|it| fs::canonicalize(it).ok());
    let code = match named.as_deref() == Some(root) {
        true => format!("Sources::Checkout({root:?})"),
        false => embedded(root)?,
    };
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join("sources.rs"), code)
}

fn embedded(root: &Path) -> io::Result<String> {
    let (mut files, mut hasher) = (String::new(), DefaultHasher::new());
    for part in PARTS.iter().map(|part| root.join(part)) {
        println!("cargo::rerun-if-changed={}", part.display());
        let entries = WalkDir::new(part).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|it| it.file_name() != "target") {
            let path = entry?.into_path();
            if !path.is_file() {
                continue;
            }
            let name = path.strip_prefix(root).expect("the walk began there");
            let is_program = path.metadata()?.permissions().mode() & 0o100 != 0;
            (name, is_program, fs::read(&path)?).hash(&mut hasher);
            files += &format!("({name:?}, {is_program}, include_bytes!({path:?})),\n");
        }
    }
    Ok(format!("Sources::Embedded {{ digest: {:#x}, files: &[\n{files}] }}", hasher.finish()))
}
