//! `test`: the format check, the lints and the tests, up to the first failure.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::Deserialize;

use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::diagnostic;

const IMAGE_TESTS: &str = "caisson-tests";
const KERNEL: &str = "caisson-kernel";
/// The kernel's features, of which a build turns on exactly one, or else `nested`.
const PLATFORMS: [&str; 3] = ["linux", "qemu", "xen"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only the unit tests
    #[arg(long)]
    unit: bool,
    /// Run only the whole-image tests
    #[arg(long)]
    image: bool,
    /// Run only the tests whose names contain this, and no lints
    filter: Option<String>,
}

struct Stage {
    name: String,
    command: Command,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        let (unit, image) = (self.unit || !self.image, self.image || !self.unit);
        let lint = !self.unit && !self.image && self.filter.is_none();
        let mut needs = vec![Need::Rust, Need::C];
        if lint {
            // The proof is among the unit tests, which in a partial run say if they lack Dafny.
            needs.extend([Need::Lint, Need::Proof]);
        }
        if image {
            needs.extend([Need::Tcl, Need::Qemu, Need::NestedXen, Need::RedisClient]);
            needs.extend([Need::Baselines, Need::Nginx, Need::ImageTests]);
        }
        host::require(&needs, setup)?;

        let mut stages = if lint { lints()? } else { Vec::new() };
        if unit {
            let mut stage = cargo("unit tests", &["test", "--workspace", "--exclude", IMAGE_TESTS]);
            stage.command.arg("--").args(&self.filter);
            stages.push(stage);
        }
        if image {
            let tool = std::env::current_exe().map_err(Failure::during("find this program"))?;
            let mut stage = cargo("whole-image tests", &["test", "--package", IMAGE_TESTS]);
            stage.command.env("CAISSON", tool).env("PATH", host::search_path());
            stage.command.arg("--").args(&self.filter);
            stages.push(stage);
        }
        stages.into_iter().try_for_each(Stage::run)
    }
}

impl Stage {
    fn run(self) -> Result<(), Failure> {
        let Self { name, mut command } = self;
        diagnostic(format_args!("==> {name}"));
        let start = Instant::now();
        let status = command.current_dir(crate::root()).stdin(Stdio::null()).status();
        let status = status.map_err(Failure::during(format!("start {name}")))?;
        if !status.success() {
            return Err(Failure::Stage { stage: name, status });
        }
        diagnostic(format_args!("==> {name}: passed in {} s", start.elapsed().as_secs()));
        Ok(())
    }
}

fn cargo(name: impl Into<String>, arguments: &[&str]) -> Stage {
    let mut command = host::cargo();
    command.args(arguments);
    Stage { name: name.into(), command }
}

fn lints() -> Result<Vec<Stage>, Failure> {
    let mut shellcheck = Command::new("shellcheck");
    shellcheck.args([".ci/run", "examples/06-c-library/documents.sh"]);
    shellcheck.arg("xtask/launch/src/debian/init.sh");
    let xen_scripts = ["domain.sh", "links.sh", "nested/init.sh"];
    shellcheck.args(xen_scripts.map(|name| format!("xtask/launch/src/xen/{name}")));
    let mut luacheck = Command::new("luacheck");
    luacheck.arg("benches/site/random-file.lua");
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
    #[derive(Deserialize)]
    struct Workspace {
        workspace_root: PathBuf,
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        name: String,
        manifest_path: PathBuf,
    }

    let output = host::cargo()
        .args(["metadata", "--no-deps", "--format-version=1"])
        .current_dir(crate::root())
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    let Workspace { workspace_root, mut packages } = serde_json::from_slice(&output.stdout)?;
    let places =
        ["benches", "crates", "examples", "gates/Cargo.toml", "kernel/abi", "tests/components"]
            .map(|p| workspace_root.join(p));
    packages.retain(|package| places.iter().any(|place| package.manifest_path.starts_with(place)));
    Ok(packages.into_iter().map(|package| package.name).collect())
}
