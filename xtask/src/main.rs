//! The `caisson` command, which `cargo xtask` runs.
#![forbid(unsafe_code)]

mod binary;
mod failure;
mod host;
mod output;
mod selection;
mod verbs;

use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Builds and runs Caisson images.
#[derive(Parser)]
#[command(version)]
struct CommandLine {
    #[command(subcommand)]
    verb: Verb,
    /// Install the system packages that the verb lacks
    #[arg(long, global = true)]
    setup: bool,
}

#[derive(Subcommand)]
enum Verb {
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
    /// Write the C headers of the gates that a profile's C may call, for an editor
    Headers(verbs::headers::Arguments),
    /// Print the Cargo configuration with which your own crates find Caisson's
    Crates(verbs::crates::Arguments),
    /// Run the format check, the lints, the unit tests and the whole-image tests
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
}

/// The checkout that this program was built from, which holds the sources of every image.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package lies inside the checkout")
}

fn main() -> ExitCode {
    let CommandLine { verb, setup } = CommandLine::parse();
    let status = match verb {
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
    };
    ExitCode::from(status.unwrap_or_else(|failure| {
        output::diagnostic(failure.rendered());
        failure.status()
    }))
}
