//! `schema`: prints the JSON Schema of profiles.

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments;

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        output::print(|out| write!(out, "{:#}", profile::json_schema(crate::root())))
    }
}
