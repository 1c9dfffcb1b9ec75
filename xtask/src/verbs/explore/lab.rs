//! Builds configurations and measures them beside the baseline, for the search.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use explore::{BASELINE, Lab, Space, Stage, digest, profile_text};
use profile::Profile;

use super::folder::{self, Folder};
use crate::failure::Failure;
use crate::output::{Progress, diagnostic};
use crate::verbs::bench::{Guest, Machine, Trial, Workload, interleaved};

/// Their median sets one disturbed round aside.
const ROUNDS_PER_START: usize = 3;

pub struct Bench {
    pub machine: Machine,
    pub workload: Workload,
}

impl Bench {
    /// Starts them all, and gives each of `guests` its speed as a share of the baseline's in each
    /// round. `turn` rotates who goes first.
    pub fn compare(
        &self,
        baseline: &Guest,
        guests: &[&Guest],
        turn: usize,
    ) -> Result<Vec<io::Result<Vec<f64>>>, Failure> {
        let start = |guest: &&Guest| Ok((self.workload.start(&self.machine, guest)?, Vec::new()));
        let fatal = || Failure::during("measure the baseline");
        let mut trials: Vec<io::Result<(Trial, _)>> = vec![Ok(start(&baseline).map_err(fatal())?)];
        trials.extend(guests.iter().map(start));
        for round in 0..ROUNDS_PER_START {
            for index in interleaved(trials.len(), turn * ROUNDS_PER_START + round) {
                let Ok((trial, times)) = &mut trials[index] else { continue };
                match trial.seconds() {
                    Ok(seconds) => times.push(seconds),
                    Err(cause) if index == 0 => return Err(fatal()(cause)),
                    Err(cause) => trials[index] = Err(cause),
                }
            }
        }
        let (_, base) = trials.remove(0).map_err(fatal())?;
        let ratios =
            |(_, times): (_, Vec<f64>)| base.iter().zip(times).map(|(a, b)| a / b).collect();
        Ok(trials.into_iter().map(|trial| trial.map(ratios)).collect())
    }

    /// All that a measurement depends on besides the images and their profiles.
    fn identity(&self) -> String {
        let command = match &self.workload {
            Workload::Client { command, .. } | Workload::Run { command: Some(command) } => command,
            _ => "",
        };
        // A script or an input that the command names is part of the workload.
        let words = command.split(|it: char| it.is_whitespace() || "\"'<;|&()=".contains(it));
        let files = words.filter(|word| is_input(command, word)).filter_map(|it| fs::read(it).ok());
        let files: String = files.map(digest).collect();
        format!("{}\n{}\n{files}\n", self.machine.identity(), self.workload)
    }
}

/// A file that the command writes its output to differs after every run.
fn is_input(command: &str, word: &str) -> bool {
    let is_written = command
        .split('>')
        .skip(1)
        .any(|rest| rest.trim_start().trim_start_matches(['"', '\'']).starts_with(word));
    !is_written && Path::new(word).is_file()
}

/// The profile of a space's baseline. It is only a yardstick, so it need meet no assertion or
/// specification.
pub fn baseline_text(space: &Space) -> Result<String, profile::Error> {
    let profile = Profile { assertions: Vec::new(), strict: false, ..space.profile(BASELINE) };
    profile.to_toml()
}

struct Built {
    guest: Guest,
    /// Names its stored measurements.
    key: String,
}

impl Built {
    fn new(profile: &Path, context: &str) -> io::Result<Self> {
        let guest = Guest::build_apart(profile.as_os_str())?;
        let files = guest.images().iter().map(AsRef::as_ref).chain([profile]);
        let digests: io::Result<String> = files.map(|file| fs::read(file).map(digest)).collect();
        Ok(Self { key: digest(format!("{context}{}", digests?)), guest })
    }
}

pub struct Workshop<'a> {
    bench: &'a Bench,
    space: &'a Space,
    folder: Folder,
    baseline: Built,
    built: HashMap<usize, Built>,
    progress: Progress,
    settled: usize,
    /// Counts the starts of the baseline.
    turn: usize,
}

impl<'a> Workshop<'a> {
    /// Writes every configuration's profile, and builds the baseline.
    pub fn new(
        bench: &'a Bench,
        original: &Profile,
        space: &'a Space,
        folder: Folder,
    ) -> Result<Self, Failure> {
        for (index, it) in space.configurations.iter().enumerate() {
            let text = profile_text(space.profile(index), &original.compartments)?;
            folder::write(&folder.profile(&it.name), &format!("# {}\n{text}", it.description()))?;
        }
        let (progress, path) = (Progress::new(), folder.profile("baseline"));
        let count = space.configurations.len();
        progress.step(&format!("Building the baseline of {count} configurations"));
        folder::write(&path, &baseline_text(space)?)?;
        let baseline = Built::new(&path, &bench.identity());
        let baseline = baseline.map_err(Failure::during("build the baseline"))?;
        let built = HashMap::new();
        Ok(Self { bench, space, folder, baseline, built, progress, settled: 0, turn: 0 })
    }

    pub fn baseline_holds_assertions(&mut self) -> Result<bool, Failure> {
        Ok(self.space.profile(BASELINE).assertions.is_empty() || self.prepare(BASELINE)?.is_ok())
    }

    pub fn finish(self) -> Folder {
        self.folder
    }

    fn tell(&self, step: &str) {
        self.progress.step(&format!(
            "[{}/{}] {step}",
            self.settled,
            self.space.configurations.len()
        ));
    }
}

impl Lab for Workshop<'_> {
    type Fatal = Failure;

    fn prepare(&mut self, index: usize) -> Result<Result<(), String>, Failure> {
        if self.built.contains_key(&index) {
            return Ok(Ok(()));
        }
        let it = &self.space.configurations[index];
        self.tell(&format!("Building {}: {}", it.name, it.description()));
        let built = match Built::new(&self.folder.profile(&it.name), &self.baseline.key) {
            Ok(built) => built,
            Err(cause) => return Ok(Err(format!("it does not build: {cause}"))),
        };
        let stages = [Stage::Screening, Stage::Confirming];
        let stored: usize = stages.iter().map(|&it| self.folder.starts(&built.key, it).len()).sum();
        if stored > 0 {
            self.tell(&format!("Resuming {} from {stored} stored starts", it.name));
        }
        self.built.insert(index, built);
        Ok(Ok(()))
    }

    fn starts(&self, index: usize, stage: Stage) -> &[Vec<f64>] {
        self.folder.starts(&self.built[&index].key, stage)
    }

    fn measure(&mut self, batch: &[usize], stage: Stage) -> Result<Vec<(usize, String)>, Failure> {
        let name = |index: usize| self.space.configurations[index].name.as_str();
        let names: Vec<_> = batch.iter().map(|&index| name(index)).collect();
        let start = self.starts(batch[0], stage).len() + 1;
        self.tell(&format!("{stage:?} {}: start {start}", names.join(", ")));
        let guests: Vec<_> = batch.iter().map(|index| &self.built[index].guest).collect();
        self.turn += 1;
        let results = self.bench.compare(&self.baseline.guest, &guests, self.turn)?;
        let mut failed = Vec::new();
        for (&index, result) in batch.iter().zip(results) {
            match result {
                Ok(ratios) => self.folder.record(&self.built[&index].key, stage, ratios)?,
                Err(cause) => {
                    diagnostic(format_args!("{} failed, and the rest go on", name(index)));
                    failed.push((index, format!("it does not run: {cause}")));
                }
            }
        }
        Ok(failed)
    }

    fn advance(&mut self, settled: usize) {
        self.settled = settled;
    }
}
