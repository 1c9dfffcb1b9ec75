//! What a few noisy starts say about a configuration's speed.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::{Data, Median, Statistics};

/// The chance that the true speed is on the right side of one bound. It is high because a search
/// takes many bounds, and looks at some more than once.
const CONFIDENCE: f64 = 0.995;

/// A speed as a share of the baseline's, and the bounds that noise leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub speed: f64,
    pub lower_bound: f64,
    pub upper_bound: f64,
    /// The standard deviation between starts, as a share of the speed.
    pub noise: f64,
    pub starts: usize,
}

impl Estimate {
    /// The baseline's, against itself.
    pub const UNIT: Self =
        Self { speed: 1.0, lower_bound: 1.0, upper_bound: 1.0, noise: 0.0, starts: 0 };

    /// From each start's ratios to the baseline, one for each round. It takes two starts or more.
    ///
    /// A process keeps its luck in pages and hash seeds, so its rounds count as one observation.
    pub fn of(starts: &[Vec<f64>]) -> Self {
        let logarithm = |rounds: &Vec<f64>| Data::new(rounds.clone()).median().ln();
        let logarithms: Vec<_> = starts.iter().map(logarithm).collect();
        let (mean, noise) = (logarithms.iter().mean(), logarithms.iter().std_dev());
        let margin = margin(noise, starts.len());
        let [speed, lower_bound, upper_bound] = [mean, mean - margin, mean + margin].map(f64::exp);
        Self { speed, lower_bound, upper_bound, noise, starts: starts.len() }
    }

    /// Whether the difference is beyond the noise of both.
    pub fn is_slower_than(&self, other: &Self) -> bool {
        self.upper_bound < other.lower_bound
    }

    /// Whether `starts` in all have a fair chance of putting the lower bound above `speed`.
    pub(crate) fn may_yet_prove(&self, speed: f64, starts: usize) -> bool {
        (self.speed / speed).ln() > margin(self.noise, starts) / 2.0
    }
}

fn margin(noise: f64, starts: usize) -> f64 {
    let count = starts as f64;
    let student = StudentsT::new(0.0, 1.0, count - 1.0).expect("there are two starts or more");
    student.inverse_cdf(CONFIDENCE) * noise / count.sqrt()
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { speed, lower_bound, upper_bound, starts, .. } = self;
        match starts {
            0 => write!(f, "{speed:.2}"),
            _ => write!(f, "{speed:.2} ({lower_bound:.2}-{upper_bound:.2})"),
        }
    }
}
