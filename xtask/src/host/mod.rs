//! What the verbs need of the machine that they run on.

mod features;
mod install;
mod tools;

use std::process::Command;

pub use features::{Feature, features, obstacle_to};
pub use install::install_lines;
pub use tools::{Need, TOOLS, find, find_with_system, search_path};

use crate::failure::Failure;
use tools::Tool;

/// Passes if every tool for `needs` is there, first installing the missing ones if `setup`.
pub fn require(needs: &[Need], setup: bool) -> Result<(), Failure> {
    let missing = || -> Vec<&Tool> {
        TOOLS.iter().filter(|tool| needs.contains(&tool.need) && !tool.is_present()).collect()
    };
    let tools = missing();
    if tools.is_empty() {
        return Ok(());
    }
    if !setup {
        let lines: Vec<_> =
            install_lines(&tools).iter().map(|line| format!("    {line}")).collect();
        return Err(Failure::Missing { tools: names(&tools), commands: lines.join("\n") });
    }
    install::install(&tools)?;
    match &missing()[..] {
        [] => Ok(()),
        tools => Err(Failure::Setup(format!("PATH still lacks {}", names(tools)))),
    }
}

fn names(tools: &[&Tool]) -> String {
    tools.iter().map(|tool| format!("`{}`", tool.name)).collect::<Vec<_>>().join(", ")
}

/// The Cargo that started this program, or else the one on PATH.
pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}
