//! One module for each verb.

pub mod audit;
pub mod bench;
pub mod build;
pub mod check;
pub mod checkpoint;
pub mod completions;
pub mod crates;
pub mod doctor;
pub mod explore;
pub mod fuzz;
pub mod headers;
pub mod new;
pub mod package;
pub mod plan;
pub mod restore;
pub mod run;
pub mod schema;
pub mod test;
