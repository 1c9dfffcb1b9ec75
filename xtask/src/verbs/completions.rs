//! `completions`: prints the script with which a shell completes the command.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    shell: Shell,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        output::print(|out| out.write_all(&script(self.shell)))
    }
}

pub fn script(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::CommandLine::command(), "caisson", &mut script);
    script
}
