//! Installs missing tools, or says how to.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use super::tools::{Source, Tool, find};
use crate::failure::Failure;
use crate::output::diagnostic;

/// The LLVM that this workspace's `rustc` is built on.
const LLVM_VERSION: u32 = 22;

/// Asks no questions and starts no service: a packaged Redis would take the guest's port. The first
/// of the last two holds back `systemctl`, and the second `invoke-rc.d`.
const APT_ENVIRONMENT: [&str; 4] =
    ["DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "SYSTEMD_OFFLINE=1", "RUNLEVEL=1"];

/// Waits for another installation, as a fresh machine often has one running.
const APT_OPTIONS: [&str; 2] = ["-o", "DPkg::Lock::Timeout=600"];

/// The commands with which a person installs `tools`.
pub fn install_lines(tools: &[&Tool]) -> Vec<String> {
    let sudo = if is_root() { "" } else { "sudo " };
    let apt = format!("{sudo}apt-get install --no-install-recommends");
    [(apt.as_str(), packages(tools)), ("rustup component add", components(tools))]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(command, names)| format!("{command} {}", names.join(" ")))
        .collect()
}

pub fn install(tools: &[&Tool]) -> Result<(), Failure> {
    let components = components(tools);
    if components.len() < tools.len() {
        let names = super::names(tools);
        if find("apt-get").is_none() {
            let cause = format!("there is no apt-get; install {names} with this system's packages");
            return Err(Failure::Setup(cause));
        }
        if !is_root() && find("sudo").is_none() {
            let lines = install_lines(tools).join("; ").replace("sudo ", "");
            return Err(Failure::Setup(format!("there is no sudo; as root, run: {lines}")));
        }
        diagnostic(format_args!("Installing {names}"));
        // One broken source fails the update, yet leaves the lists of all the others fresh.
        if let Err(cause) = run("apt-get update", apt_get().arg("update")) {
            diagnostic(format_args!("warning: {cause}; going on with the lists that it has"));
        }
        let options = ["install", "--yes", "--no-install-recommends"];
        run("apt-get install", apt_get().args(options).args(packages(tools)))
            .map_err(Failure::Setup)?;
    }
    if !components.is_empty() {
        let mut rustup = Command::new("rustup");
        run("rustup", rustup.args(["component", "add"]).args(components))
            .map_err(Failure::Setup)?;
    }
    Ok(())
}

/// The Debian packages among the sources of `tools`.
fn packages(tools: &[&Tool]) -> Vec<String> {
    let of_tool = |tool: &&Tool| match tool.source {
        Source::Packages(names) => names.iter().map(|&name| name.to_owned()).collect(),
        Source::Llvm => llvm_packages().into(),
        Source::Rustup { package, .. } if find("rustup").is_none() => vec![package.to_owned()],
        Source::Rustup { .. } => Vec::new(),
    };
    let packages: BTreeSet<String> = tools.iter().flat_map(of_tool).collect();
    packages.into_iter().collect()
}

fn llvm_packages() -> [String; 2] {
    let plain = ["clang", "llvm"].map(String::from);
    let versioned = plain.each_ref().map(|name| format!("{name}-{LLVM_VERSION}"));
    if versioned.iter().all(|package| is_available(package)) { versioned } else { plain }
}

/// The rustup components among the sources of `tools`.
fn components(tools: &[&Tool]) -> Vec<String> {
    let from_rustup = |tool: &&&Tool| matches!(tool.source, Source::Rustup { .. });
    let tools = tools.iter().filter(from_rustup).filter(|_| find("rustup").is_some());
    tools.map(|tool| tool.name.to_owned()).collect()
}

fn is_available(package: &str) -> bool {
    let policy = Command::new("apt-cache").env("LC_ALL", "C").args(["policy", package]).output();
    let policy = String::from_utf8(policy.map(|output| output.stdout).unwrap_or_default());
    // Where no package has the very name, apt-cache lists those that contain it.
    policy.is_ok_and(|text| {
        text.starts_with(&format!("{package}:")) && !text.contains("Candidate: (none)")
    })
}

fn is_root() -> bool {
    // A process's folder belongs to its effective user (proc(5)).
    std::fs::metadata("/proc/self").is_ok_and(|folder| folder.uid() == 0)
}

fn apt_get() -> Command {
    // The variables are arguments of `env`, since sudo would drop them from the environment.
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args((!is_root()).then_some("env")).args(APT_ENVIRONMENT);
    command.arg("apt-get").args(APT_OPTIONS);
    command
}

/// Runs an installer, leaving standard input and output to the guest.
fn run(name: &str, command: &mut Command) -> Result<(), String> {
    match command.stdin(Stdio::null()).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{name} ended with {status}")),
        Err(cause) => Err(format!("cannot start {name}: {cause}")),
    }
}
