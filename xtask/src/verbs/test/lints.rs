//! The format check, and the lints of every language in the project.

use std::io;
use std::process::Command;

use cargo_metadata::MetadataCommand;

use super::{Stage, cargo};
use crate::failure::Failure;

const KERNEL: &str = "caisson-kernel";
/// The kernel's features, of which a build turns on exactly one, or else `nested`.
const PLATFORMS: [&str; 3] = ["linux", "qemu", "xen"];
const IMAGE_FOLDERS: [&str; 7] = [
    "benches",
    "crates",
    "examples",
    "gates/Cargo.toml",
    "kernel/abi",
    "templates",
    "tests/components",
];
const GDB_SCRIPT: &str = "backends/common/src/caisson_gdb.py";

pub fn stages() -> Result<Vec<Stage>, Failure> {
    let mut shellcheck = Command::new("shellcheck");
    shellcheck.args([".ci/run", "examples/06-c-library/documents.sh"]);
    shellcheck.args(["xtask/launch/src/debian/init.sh", "xtask/image/src/reproducible.sh"]);
    shellcheck.arg("xtask/src/verbs/package/run.sh");
    let xen_scripts = ["domain.sh", "links.sh", "nested/init.sh"];
    shellcheck.args(xen_scripts.map(|name| format!("xtask/launch/src/xen/{name}")));
    let mut luacheck = Command::new("luacheck");
    luacheck.arg("benches/site/random-file.lua");
    let (mut flake8, mut mypy) = (Command::new("flake8"), Command::new("mypy"));
    flake8.args(["--max-line-length=100", GDB_SCRIPT]);
    // GDB's own module exists only inside GDB.
    mypy.args(["--strict", "--ignore-missing-imports", "--cache-dir=target/mypy", GDB_SCRIPT]);
    let packages = image_packages().map_err(Failure::during("list the workspace's packages"))?;
    let packages: Vec<_> = packages.iter().flat_map(|name| ["--package", name]).collect();
    // rustfmt does not follow the modules that `cfg_select!` declares.
    let mut rustfmt = cargo("rustfmt", &["fmt", "--all", "--check", "--"]);
    let platforms = PLATFORMS.into_iter().chain(["x86"]);
    rustfmt.command.args(platforms.map(|name| format!("kernel/src/platform/{name}/mod.rs")));
    let mut stages = vec![
        rustfmt,
        Stage { name: "shellcheck".into(), command: shellcheck },
        Stage { name: "luacheck".into(), command: luacheck },
        Stage { name: "flake8".into(), command: flake8 },
        Stage { name: "mypy".into(), command: mypy },
        cargo("clippy", &["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]),
        clippy_in_image("components", &packages),
        clippy_in_image("the gate fuzzer", &["--package", "caisson-gates", "--features", "fuzz"]),
        clippy_in_image("the sanitizer", &["--package", "caisson-sanitizer", "--all-features"]),
    ];
    for platform in PLATFORMS.into_iter().chain(["nested"]) {
        let selection = ["--package", KERNEL, "--features", platform];
        stages.push(clippy_in_image(&format!("the kernel on {platform}"), &selection));
    }
    Ok(stages)
}

/// Lints the code that only `--cfg caisson` reveals.
fn clippy_in_image(subject: &str, selection: &[&str]) -> Stage {
    // Naming the target keeps the flags from macros and build scripts, and a folder of its own
    // keeps them from invalidating the host's build.
    let place = ["--target", "x86_64-unknown-linux-gnu", "--target-dir", "target/clippy-image"];
    let arguments = [&["clippy"], selection, &place, &["--", "-D", "warnings"]].concat();
    let mut stage = cargo(format!("clippy on {subject}, as built into an image"), &arguments);
    stage.command.env("CARGO_ENCODED_RUSTFLAGS", "--cfg=caisson\x1f-Cpanic=abort");
    stage
}

/// The packages that go into compartments.
fn image_packages() -> io::Result<Vec<String>> {
    let mut command = MetadataCommand::new();
    let workspace =
        command.no_deps().current_dir(crate::root()).exec().map_err(io::Error::other)?;
    let places = IMAGE_FOLDERS.map(|place| workspace.workspace_root.join(place));
    let packages = workspace.packages.into_iter();
    let inside =
        packages.filter(|it| places.iter().any(|place| it.manifest_path.starts_with(place)));
    Ok(inside.map(|package| package.name.to_string()).collect())
}
