//! A component needs nothing special to be called from C.

#![no_std]

use gates::{Cross, Fault, gate};

#[derive(Cross)]
pub struct Summary {
    pub mean: f64,
    pub largest: f64,
}

/// There is no summary of no samples.
#[gate]
pub fn summarize(samples: &[f64]) -> Result<Option<Summary>, Fault> {
    let mean = samples.iter().sum::<f64>() / samples.len() as f64;
    Ok(samples.iter().copied().reduce(f64::max).map(|largest| Summary { mean, largest }))
}
