//! The search, on a machine whose true speeds are known.

use explore::journal::Journal;
use explore::{BASELINE, Budget, Configuration, Lab, Outcome, Question, Stage, Verdict, search};
use itertools::Itertools;
use profile::Isolation;

use crate::REDIS;

const BUDGET: Budget = Budget { percent: 10.0 };

struct Synthetic {
    speeds: Vec<f64>,
    /// The deviation of a round, and half that of a whole start.
    noise: f64,
    seed: u64,
    journal: Journal,
    file: String,
    /// How many more batches it measures before it is interrupted.
    batches_left: usize,
    unbuildable: Vec<usize>,
    crashing: Vec<(usize, Stage)>,
}

impl Synthetic {
    /// Gives each wall and each hardened component a random cost. A VM may be a gain.
    fn new(seed: u64, noise: f64) -> Self {
        let chance = |what: &str| {
            let salt = u64::from_str_radix(&explore::digest(what)[..15], 16).unwrap();
            fastrand::Rng::with_seed(seed ^ salt).f64()
        };
        let speed = |it: &Configuration| {
            let mut cost = 0.0;
            for name in ["redis", "posix", "net", "sched"] {
                let hardened = !it.safety.hardening_of(name).is_empty();
                cost += f64::from(hardened) * 0.3 * chance(name).powi(2);
                cost += match it.safety.wall_between("redis", name) {
                    Isolation::Ept => 0.4 * chance("ept") - 0.1,
                    wall => f64::from(wall as u8) * 0.04 * chance(&name[1..]),
                };
            }
            (-cost).exp()
        };
        Self {
            speeds: REDIS.configurations.iter().map(speed).collect(),
            noise,
            seed,
            journal: Journal::default(),
            file: Journal::header(),
            batches_left: usize::MAX,
            unbuildable: Vec::new(),
            crashing: Vec::new(),
        }
    }

    fn within_budget(&mut self) -> Result<Outcome, ()> {
        let eligible = vec![true; self.speeds.len()];
        let question = Question { budget: Some(BUDGET), eligible, wants_fastest: false };
        search(&REDIS.configurations, &question, self)
    }

    fn fastest(&mut self) -> (Outcome, Vec<usize>) {
        let requirement = ["separate=app,net".parse().unwrap()];
        let eligible = REDIS.meeting(&requirement, |_| true).unwrap();
        let fit = eligible.iter().positions(|&it| it).collect();
        let question = Question { budget: None, eligible, wants_fastest: true };
        (search(&REDIS.configurations, &question, self).unwrap(), fit)
    }

    /// The true answer, by trying everything.
    fn safest(&self) -> Vec<usize> {
        let all = &REDIS.configurations;
        let fast = self.speeds.iter().positions(|&it| it >= BUDGET.least_speed()).collect_vec();
        let is_safest =
            |&it: &usize| !fast.iter().any(|&up| all[up].safety.exceeds(&all[it].safety));
        fast.iter().copied().filter(is_safest).collect()
    }
}

impl Lab for Synthetic {
    type Fatal = ();

    fn prepare(&mut self, index: usize) -> Result<Result<(), String>, ()> {
        Ok(if self.unbuildable.contains(&index) { Err("no build".into()) } else { Ok(()) })
    }

    fn starts(&self, index: usize, stage: Stage) -> &[Vec<f64>] {
        self.journal.starts(&index.to_string(), stage)
    }

    fn measure(&mut self, batch: &[usize], stage: Stage) -> Result<Vec<(usize, String)>, ()> {
        self.batches_left = self.batches_left.checked_sub(1).ok_or(())?;
        let (crashed, running): (Vec<_>, Vec<_>) =
            batch.iter().partition(|&&it| self.crashing.contains(&(it, stage)));
        for index in running {
            let occasion =
                format!("{} {index} {stage:?} {}", self.seed, self.starts(index, stage).len());
            let seed = u64::from_str_radix(&explore::digest(occasion)[..15], 16).unwrap();
            let mut random = fastrand::Rng::with_seed(seed);
            let mut stray = || self.noise * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0);
            let luck = stray() / 2.0;
            let ratios = (0..3).map(|_| self.speeds[index] * (luck + stray()).exp()).collect();
            self.file += &self.journal.add(&index.to_string(), stage, ratios);
        }
        Ok(crashed.into_iter().map(|it| (it, "a crash".into())).collect())
    }

    fn advance(&mut self, _: usize) {}
}

fn skipped(outcome: &Outcome) -> Vec<usize> {
    outcome.findings.iter().positions(|it| matches!(it.verdict, Verdict::Skipped(_))).collect()
}

#[test]
fn with_no_noise_skipping_loses_no_answer() {
    let mut skips = 0;
    for seed in 0..40 {
        let mut lab = Synthetic::new(seed, 0.0);
        let outcome = lab.within_budget().unwrap();
        assert_eq!(outcome.answers.iter().copied().sorted().collect_vec(), lab.safest(), "{seed}");
        assert!(skipped(&outcome).iter().all(|&it| lab.starts(it, Stage::Screening).is_empty()));
        skips += skipped(&outcome).len();
    }
    assert!(skips > 40 * 30, "{skips}");
}

#[test]
fn under_noise_what_is_recommended_is_truly_within_the_budget() {
    let (mut answers, mut wrong, mut lost, mut lucky, mut fast) = (0, 0, 0, 0, 0);
    for seed in 0..40 {
        let mut lab = Synthetic::new(seed, 0.1);
        let outcome = lab.within_budget().unwrap();
        let is_slow = |it: &&usize| lab.speeds[**it] < BUDGET.least_speed();
        answers += outcome.answers.iter().filter(|&&it| it != BASELINE).count();
        fast += (0..lab.speeds.len()).filter(|it| !is_slow(&it)).count();
        wrong += outcome.answers.iter().filter(is_slow).count();
        lost += skipped(&outcome).iter().filter(|it| !is_slow(it)).count();
        let tried =
            (0..lab.speeds.len()).filter(|&it| !lab.starts(it, Stage::Confirming).is_empty());
        lucky += tried.filter(|it| is_slow(&it)).count();
    }
    // Screening alone would have recommended each of the lucky ones.
    assert!(answers >= 40 && lucky >= 40, "{answers} answers, {lucky} lucky");
    // A 99% interval is wrong now and then, and no more often than that.
    assert!(wrong * 100 <= answers + lucky, "{wrong} wrong of {}", answers + lucky);
    assert!(lost * 100 <= fast, "{lost} lost of {fast}");
}

#[test]
fn the_fastest_is_found_and_a_difference_within_the_noise_is_not_ranked() {
    for seed in 0..20 {
        let mut lab = Synthetic::new(seed, 0.0);
        let (outcome, fit) = lab.fastest();
        let best = fit.iter().map(|&it| lab.speeds[it]).fold(0.0, f64::max);
        assert!(outcome.answers.iter().all(|&it| fit.contains(&it) && lab.speeds[it] == best));
        assert!(!outcome.answers.is_empty() && !skipped(&outcome).is_empty());
    }
    let answers = |noise| {
        let mut lab = Synthetic::new(0, noise);
        lab.speeds = (0..lab.speeds.len()).map(|it| 1.0 - it as f64 * 1e-4).collect();
        lab.fastest().0.answers.len()
    };
    assert_eq!(answers(0.0), 1);
    assert!(answers(0.1) > 2);
}

#[test]
fn a_failure_is_reported_and_bars_nothing() {
    for stage in [Stage::Screening, Stage::Confirming] {
        let first = Synthetic::new(1, 0.0).fastest().0.answers;
        let mut lab = Synthetic::new(1, 0.0);
        lab.crashing = first.iter().map(|&it| (it, stage)).collect();
        let (outcome, fit) = lab.fastest();
        assert_eq!(outcome.findings[first[0]].verdict, Verdict::Failed("a crash".into()));
        let rest = fit.iter().filter(|it| !first.contains(it)).map(|&it| lab.speeds[it]);
        assert_eq!(lab.speeds[outcome.answers[0]], rest.fold(0.0, f64::max));
    }
    let mut lab = Synthetic::new(0, 0.0);
    lab.speeds.fill(1.0);
    lab.unbuildable = vec![1];
    let outcome = lab.within_budget().unwrap();
    assert_eq!(outcome.findings[1].verdict, Verdict::Failed("no build".into()));
    assert_eq!(outcome.answers.into_iter().sorted().collect_vec(), lab.safest());
}

#[test]
fn a_resumed_search_repeats_no_measurement_and_ends_alike() {
    let mut whole = Synthetic::new(7, 0.1);
    let expected = whole.within_budget().unwrap();
    let (mut file, mut interruptions) = (Journal::header(), 0);
    let outcome = loop {
        let journal = Journal::parse(file.as_bytes()).unwrap().0;
        let mut lab = Synthetic { journal, file, batches_left: 17, ..Synthetic::new(7, 0.1) };
        let outcome = lab.within_budget();
        file = lab.file;
        match outcome {
            Ok(outcome) => break outcome,
            Err(()) => interruptions += 1,
        }
    };
    assert!(interruptions > 2);
    assert_eq!(file.lines().count(), whole.file.lines().count());
    assert_eq!(outcome.answers, expected.answers);
}
