//! One module for each verb.

pub mod audit;
pub mod bench;
pub mod build;
pub mod check;
pub mod doctor;
pub mod fuzz;
pub mod run;
pub mod test;
