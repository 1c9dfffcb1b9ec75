//! Decides what to measure next, and what the measurements allow one to say.
//!
//! Screening takes a few starts of each configuration. Whatever looks best there has been chosen
//! partly for its luck, so an answer rests only on starts that were taken after it was chosen.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{BASELINE, Budget, Configuration, Estimate};

/// The more that share a round, the longer the machine has to drift between one and the baseline.
const BATCH: usize = 4;
/// After how many starts the figures are looked at. A clear case stops early.
const SCREENING_STARTS: [usize; 3] = [3, 5, 8];
pub const CONFIRMING_STARTS: [usize; 4] = [8, 16, 24, 40];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Screening,
    Confirming,
}

/// Builds and measures configurations, given by index, and remembers what it has measured.
pub trait Lab {
    /// What ends the whole search, as the baseline's failure does.
    type Fatal;

    /// Builds it, or says why that failed.
    fn prepare(&mut self, index: usize) -> Result<Result<(), String>, Self::Fatal>;
    /// The ratios of each start so far, of one that has been prepared.
    fn starts(&self, index: usize, stage: Stage) -> &[Vec<f64>];
    /// Adds one start of each, taken beside a start of the baseline. Gives those that failed.
    fn measure(
        &mut self,
        batch: &[usize],
        stage: Stage,
    ) -> Result<Vec<(usize, String)>, Self::Fatal>;
    /// How many configurations screening has dealt with.
    fn advance(&mut self, settled: usize);
}

pub struct Question {
    pub budget: Option<Budget>,
    /// Whether each configuration meets the requirements.
    pub eligible: Vec<bool>,
    /// With no budget: find the fastest that is eligible, and do not just measure all.
    pub wants_fastest: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It does not meet the requirements, and was not measured.
    Unfit,
    /// It was not measured, since it must be slower than this one.
    Skipped(usize),
    Failed(String),
    /// It was screened, and nothing more was needed.
    Measured,
    TooSlow,
    /// Noise hides on which side of the budget it lies.
    TooClose,
    /// Fresh starts bore it out.
    Confirmed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub verdict: Verdict,
    /// From the confirming starts, if it has any.
    pub estimate: Option<Estimate>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// None is safer than another under a budget, and otherwise none is measurably faster.
    pub answers: Vec<usize>,
}

struct Search<'a, L> {
    all: &'a [Configuration],
    lab: &'a mut L,
    findings: Vec<Option<Finding>>,
}

pub fn search<L: Lab>(
    all: &[Configuration],
    question: &Question,
    lab: &mut L,
) -> Result<Outcome, L::Fatal> {
    let unfit = Finding { verdict: Verdict::Unfit, estimate: None };
    let findings = question.eligible.iter().map(|&fit| (!fit).then(|| unfit.clone())).collect();
    let mut search = Search { all, lab, findings };
    let verdict = if question.eligible[BASELINE] { Verdict::Confirmed } else { Verdict::Unfit };
    search.findings[BASELINE] = Some(Finding { verdict, estimate: Some(Estimate::UNIT) });

    let mut answers = match question.budget {
        Some(budget) => search.safest_within(budget.least_speed())?,
        None if question.wants_fastest => search.fastest()?,
        None => search.screen(|_| false, |_| Some(Verdict::Measured)).map(|()| Vec::new())?,
    };
    let outdone =
        |it: usize| all.iter().filter(|other| all[it].safety.exceeds(&other.safety)).count();
    answers.sort_by_cached_key(|&it| std::cmp::Reverse(outdone(it)));
    Ok(Outcome { findings: search.findings.into_iter().flatten().collect(), answers })
}

impl<L: Lab> Search<'_, L> {
    fn safest_within(&mut self, least: f64) -> Result<Vec<usize>, L::Fatal> {
        self.screen(
            |verdict| *verdict == Verdict::TooSlow,
            |it| match it {
                _ if it.upper_bound < least => Some(Verdict::TooSlow),
                _ if it.speed >= least => Some(Verdict::Measured),
                _ => None,
            },
        )?;
        let most = CONFIRMING_STARTS[CONFIRMING_STARTS.len() - 1];
        loop {
            let hopeful = self.with(&[Verdict::Measured, Verdict::Confirmed]);
            let safer =
                |one: usize, other: usize| self.all[one].safety.exceeds(&self.all[other].safety);
            let safest =
                hopeful.iter().filter(|&&it| !hopeful.iter().any(|&other| safer(other, it)));
            let (safest, untried) =
                (safest.copied().collect_vec(), self.with(&[Verdict::Measured]));
            let untried = safest.iter().copied().filter(|it| untried.contains(it)).collect_vec();
            if untried.is_empty() {
                return Ok(safest);
            }
            self.settle(&untried, Stage::Confirming, &CONFIRMING_STARTS, |it| match it {
                _ if it.lower_bound >= least => Some(Verdict::Confirmed),
                _ if it.upper_bound < least => Some(Verdict::TooSlow),
                _ if !it.may_yet_prove(least, most) => Some(Verdict::TooClose),
                _ => None,
            })?;
        }
    }

    fn fastest(&mut self) -> Result<Vec<usize>, L::Fatal> {
        let runs = [Verdict::Measured, Verdict::Confirmed];
        loop {
            self.screen(|verdict| runs.contains(verdict), |_| Some(Verdict::Measured))?;
            let (leaders, screened) = (self.unbeaten(&self.with(&runs)), self.with(&runs[..1]));
            let untried = leaders.iter().copied().filter(|it| screened.contains(it)).collect_vec();
            if untried.is_empty() {
                return Ok(leaders);
            }
            let starts = &CONFIRMING_STARTS[1..2];
            self.settle(&untried, Stage::Confirming, starts, |_| Some(Verdict::Confirmed))?;
            // One that has now failed no longer stands for those above it.
            for index in 0..self.all.len() {
                if let Some(Verdict::Skipped(_)) = self.verdict(index) {
                    self.findings[index] = None;
                }
            }
        }
    }

    /// Works upwards from the cheapest, and skips all that cost more than one whose verdict `bars`.
    fn screen(
        &mut self,
        bars: impl Fn(&Verdict) -> bool,
        judge: impl Fn(&Estimate) -> Option<Verdict>,
    ) -> Result<(), L::Fatal> {
        let all = self.all;
        let mut barring = self.with_any(&bars);
        loop {
            for index in self.open() {
                if let Some(&cause) =
                    barring.iter().find(|&&it| all[index].costs_more_than(&all[it]))
                {
                    let verdict = Verdict::Skipped(cause);
                    self.findings[index] = Some(Finding { verdict, estimate: None });
                }
            }
            let open = self.open();
            self.lab.advance(all.len() - open.len());
            let is_lowest =
                |&it: &usize| !open.iter().any(|&low| all[it].costs_more_than(&all[low]));
            let batch = open.iter().copied().filter(is_lowest).take(BATCH).collect_vec();
            if batch.is_empty() {
                return Ok(());
            }
            self.settle(&batch, Stage::Screening, &SCREENING_STARTS, &judge)?;
            barring = batch.into_iter().filter(|&it| self.verdict(it).is_some_and(&bars)).collect();
        }
    }

    /// Measures each until `judge` has a verdict at one of `looks`.
    fn settle(
        &mut self,
        indices: &[usize],
        stage: Stage,
        looks: &[usize],
        judge: impl Fn(&Estimate) -> Option<Verdict>,
    ) -> Result<(), L::Fatal> {
        let mut open = Vec::new();
        for &index in indices {
            match self.lab.prepare(index)? {
                Ok(()) => open.push(index),
                Err(cause) => self.fail(index, cause),
            }
        }
        for &starts in looks {
            loop {
                let taken = |it: &usize| self.lab.starts(*it, stage).len();
                let short = open.iter().copied().filter(|it| taken(it) < starts);
                let batch = short.sorted_by_key(taken).take(BATCH).collect_vec();
                if batch.is_empty() {
                    break;
                }
                for (index, cause) in self.lab.measure(&batch, stage)? {
                    open.retain(|&it| it != index);
                    self.fail(index, cause);
                }
            }
            open.retain(|&index| {
                // Later starts may be on record. Leaving them out makes a resumed search decide alike.
                let estimate = Estimate::of(&self.lab.starts(index, stage)[..starts]);
                let decided = judge(&estimate);
                let verdict = decided.clone().unwrap_or(Verdict::TooClose);
                self.findings[index] = Some(Finding { verdict, estimate: Some(estimate) });
                decided.is_none()
            });
        }
        Ok(())
    }

    fn fail(&mut self, index: usize, cause: String) {
        self.findings[index] = Some(Finding { verdict: Verdict::Failed(cause), estimate: None });
    }

    /// Those that no other is faster than beyond noise.
    fn unbeaten(&self, among: &[usize]) -> Vec<usize> {
        let estimate = |&it: &usize| Some((it, self.findings[it].as_ref()?.estimate?));
        let estimates = among.iter().filter_map(estimate).collect_vec();
        let is_beaten = |it: &Estimate| estimates.iter().any(|(_, other)| it.is_slower_than(other));
        estimates.iter().filter(|(_, it)| !is_beaten(it)).map(|&(index, _)| index).collect()
    }

    fn verdict(&self, index: usize) -> Option<&Verdict> {
        self.findings[index].as_ref().map(|it| &it.verdict)
    }

    fn open(&self) -> Vec<usize> {
        self.findings.iter().positions(Option::is_none).collect()
    }

    fn with(&self, verdicts: &[Verdict]) -> Vec<usize> {
        self.with_any(|verdict| verdicts.contains(verdict))
    }

    fn with_any(&self, test: impl Fn(&Verdict) -> bool) -> Vec<usize> {
        (0..self.all.len()).filter(|&it| self.verdict(it).is_some_and(&test)).collect()
    }
}
