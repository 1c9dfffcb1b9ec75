//! Medians, their spread, and ratios between samples of the same round.

use serde::{Deserialize, Serialize};

/// The middle of some samples, and the quartiles between which half of them lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub median: f64,
    pub lower_quartile: f64,
    pub upper_quartile: f64,
}

impl Summary {
    /// There must be a sample.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let [lower_quartile, median, upper_quartile] =
            [0.25, 0.5, 0.75].map(|fraction| quantile(&sorted, fraction));
        Self { median, lower_quartile, upper_quartile }
    }

    /// Divides round by round, so that whatever slows a whole round cancels out.
    pub fn of_ratios(samples: &[f64], baseline: &[f64]) -> Self {
        assert_eq!(samples.len(), baseline.len(), "each round measures both");
        let ratios: Vec<_> = samples.iter().zip(baseline).map(|(one, base)| one / base).collect();
        Self::of(&ratios)
    }
}

/// The figure that `percent` of the samples do not exceed. There must be a sample.
pub fn percentile(samples: &[f64], percent: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    quantile(&sorted, percent / 100.0)
}

/// Interpolates between the two nearest samples.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let place = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// The order of `count` subjects in a round. Each round starts one later than the last.
pub fn interleaved(count: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |turn| (round + turn) % count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quartiles(samples: &[f64]) -> [f64; 3] {
        let summary = Summary::of(samples);
        [summary.lower_quartile, summary.median, summary.upper_quartile]
    }

    #[test]
    fn quartiles_fall_on_samples_or_between_them() {
        assert_eq!(quartiles(&[7.0]), [7.0, 7.0, 7.0]);
        assert_eq!(quartiles(&[5.0, 1.0, 4.0, 2.0, 3.0]), [2.0, 3.0, 4.0]);
        assert_eq!(quartiles(&[4.0, 1.0, 3.0, 2.0]), [1.75, 2.5, 3.25]);
    }

    #[test]
    fn the_hundredth_percentile_is_the_worst() {
        let samples: Vec<_> = (0..=100).rev().map(f64::from).collect();
        assert_eq!([99.0, 100.0].map(|percent| percentile(&samples, percent)), [99.0, 100.0]);
    }

    #[test]
    fn one_interrupted_round_moves_nothing() {
        assert_eq!(quartiles(&[1.0, 2.0, 1e9, 3.0, 4.0]), quartiles(&[1.0, 2.0, 5.0, 3.0, 4.0]));
    }

    #[test]
    fn ratios_pair_the_samples_of_one_round() {
        // The ratio of the two medians would be 3.
        let ratio = Summary::of_ratios(&[2.0, 30.0, 200.0], &[1.0, 10.0, 100.0]);
        assert_eq!(ratio, Summary { median: 2.0, lower_quartile: 2.0, upper_quartile: 2.5 });
    }

    #[test]
    fn each_subject_takes_each_place_in_turn() {
        let rounds: Vec<Vec<_>> = (0..4).map(|round| interleaved(3, round).collect()).collect();
        assert_eq!(rounds, [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 1, 2]]);
    }
}
