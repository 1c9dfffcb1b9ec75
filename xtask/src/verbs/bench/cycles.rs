//! Turns lines of `CASE CALLS CYCLES`, from programs that time themselves, into rows.

use std::collections::BTreeMap;
use std::io;

use super::table::{Row, Target};
use super::unexpected;

pub const UNIT: &str = "TSC cycles";

/// What the program calls a case, and what the table does.
pub type Case = (&'static str, &'static str);

/// A case, with its baseline and its target.
pub type Comparison = (Case, Option<Case>, Option<Target>);

pub fn rows(cases: &[Comparison], output: &str, rounds: usize) -> io::Result<Vec<Row>> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for line in output.lines() {
        let (key, cycles) = sample(line).ok_or_else(|| unexpected("CASE CALLS CYCLES", line))?;
        samples.entry(key).or_default().push(cycles);
    }
    let named = |(key, name): Case| match samples.get(key) {
        Some(samples) if samples.len() == rounds => Ok((name, &samples[..])),
        _ => Err(io::Error::other(format!("`{key}` was not timed once in each round"))),
    };
    let row = |&(case, baseline, target)| match (named(case)?, baseline) {
        (case, Some(baseline)) => Ok(Row::compared(case, named(baseline)?, target)),
        ((name, samples), None) => Ok(Row::new(name, samples)),
    };
    cases.iter().map(row).collect()
}

/// A line's case, and its cycles for each call.
pub fn sample(line: &str) -> Option<(&str, f64)> {
    let [key, calls, cycles] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let count = |text: &str| text.parse::<u64>().ok().filter(|&count| count > 0);
    Some((key, count(cycles)? as f64 / count(calls)? as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_cycles_for_each_call() {
        assert_eq!(sample("bare 2000 141000"), Some(("bare", 70.5)));
        for line in ["", "bare 2000", "bare 0 5", "bare 5 0", "bare 5 NaN", "bare 1 2 3"] {
            assert_eq!(sample(line), None, "{line}");
        }
    }
}
