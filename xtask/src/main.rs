//! The `caisson` command, which `cargo xtask` runs.
#![forbid(unsafe_code)]

mod binary;
mod draft;
mod failure;
mod home;
mod host;
mod output;
mod selection;
mod verbs;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;
use crate::home::root;

/// Builds and runs Caisson images.
#[derive(Parser)]
#[command(name = "caisson", version)]
struct CommandLine {
    #[command(subcommand)]
    verb: Verb,
    /// Install the system packages that the verb lacks
    #[arg(long, global = true)]
    setup: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Start a project: an application, a walled component and a profile
    New(verbs::new::Arguments),
    /// Build an image and print its path
    Build(verbs::build::Arguments),
    /// Build an image if needed, and run it
    Run(Box<verbs::run::Arguments>),
    /// Write a running system to a file
    Checkpoint(verbs::checkpoint::Arguments),
    /// Resume the system in a checkpoint
    Restore(Box<verbs::restore::Arguments>),
    /// Validate a profile and print its layout, without compiling
    Check(verbs::check::Arguments),
    /// Derive compartments from specifications, and print them as a profile
    Plan(verbs::plan::Arguments),
    /// Show what a linked image really allows, and what it trusts
    Audit(verbs::audit::Arguments),
    /// Write a folder that runs with no Rust toolchain, or a container image
    Package(Box<verbs::package::Arguments>),
    /// Write the C headers of the gates that a profile's C may call, for an editor
    Headers(verbs::headers::Arguments),
    /// Print the Cargo configuration with which your own crates find Caisson's
    Crates(verbs::crates::Arguments),
    /// Run a project's unit tests, or Caisson's own lints and tests
    Test(verbs::test::Arguments),
    /// Measure gates and applications beside their baselines
    Bench(verbs::bench::Arguments),
    /// Measure a profile's configurations, to find the safest that is fast enough
    Explore(Box<verbs::explore::Arguments>),
    /// Play a hostile caller and a hostile callee at each gate
    #[command(mut_arg("profile", |profile| {
        profile.help("A shipped profile's name, or a path [default: a workload for every component]")
    }))]
    Fuzz(Box<verbs::fuzz::Arguments>),
    /// Show what this machine has and lacks
    Doctor(verbs::doctor::Arguments),
    /// Print the JSON Schema of profiles, for an editor
    Schema(verbs::schema::Arguments),
    /// Print the script with which a shell completes this command
    Completions(verbs::completions::Arguments),
}

impl Verb {
    /// The others work on a machine that has only a package, and nowhere to write.
    fn needs_sources(&self) -> bool {
        match self {
            Self::Run(arguments) => arguments.builds(),
            Self::Audit(arguments) => arguments.builds(),
            Self::Checkpoint(_) | Self::Restore(_) | Self::Completions(_) | Self::Doctor(_) => {
                false
            }
            _ => true,
        }
    }
}

fn main() -> ExitCode {
    ExitCode::from(execute(CommandLine::parse()).unwrap_or_else(|failure| {
        output::diagnostic(failure.rendered());
        failure.status()
    }))
}

fn execute(CommandLine { verb, setup }: CommandLine) -> Result<u8, Failure> {
    if verb.needs_sources() {
        home::unpack()?;
    }
    match verb {
        Verb::New(arguments) => arguments.execute().map(|()| 0),
        Verb::Package(arguments) => arguments.execute(setup).map(|()| 0),
        Verb::Schema(arguments) => arguments.execute().map(|()| 0),
        Verb::Completions(arguments) => arguments.execute().map(|()| 0),
        Verb::Build(arguments) => arguments.execute(setup).map(|()| 0),
        Verb::Run(arguments) => arguments.execute(setup),
        Verb::Checkpoint(arguments) => arguments.execute().map(|()| 0),
        Verb::Restore(arguments) => arguments.execute(setup),
        Verb::Check(arguments) => arguments.execute().map(|()| 0),
        Verb::Plan(arguments) => arguments.execute().map(|()| 0),
        Verb::Audit(arguments) => arguments.execute(setup).map(|()| 0),
        Verb::Headers(arguments) => arguments.execute().map(|()| 0),
        Verb::Crates(arguments) => arguments.execute().map(|()| 0),
        Verb::Test(arguments) => arguments.execute(setup).map(|()| 0),
        Verb::Bench(arguments) => arguments.execute(setup),
        Verb::Explore(arguments) => arguments.execute(setup),
        Verb::Fuzz(arguments) => arguments.execute(setup),
        Verb::Doctor(arguments) => arguments.execute(setup).map(|()| 0),
    }
}
