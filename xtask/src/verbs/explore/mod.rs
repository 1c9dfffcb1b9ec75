//! `explore`: measures a profile's configurations, to find the safest that is fast enough.

mod afresh;
mod folder;
mod lab;
mod options;

use explore::{BASELINE, Question, Report, Requirement, Setting, Space};
use profile::Profile;

use self::folder::Folder;
use self::lab::{Bench, Workshop};
pub use self::options::Arguments;
use super::bench::Machine;
use super::build;
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::diagnostic;

const STATUS_NO_ANSWER: u8 = 1;

impl Arguments {
    /// Gives the exit status.
    pub fn execute(self, setup: bool) -> Result<u8, Failure> {
        let answered;
        if let Some(other) = &self.measure {
            let report = afresh::measure(&self, other, setup);
            answered = report.as_ref().is_ok_and(|it| it.within_budget != Some(false));
            self.format.report(report)?;
        } else {
            let report = self.explore(setup);
            let has_answer = |it: &Report| !it.has_question() || !it.recommended.is_empty();
            answered = self.list || report.as_ref().is_ok_and(has_answer);
            self.format.report(report)?;
        }
        Ok(if answered { 0 } else { STATUS_NO_ANSWER })
    }

    fn explore(&self, setup: bool) -> Result<Report, Failure> {
        let (profile, space) = self.space()?;
        let eligible = self.eligible(&profile, &space)?;
        let mut setting = Setting {
            profile: profile.name.clone(),
            budget_percent: self.budget.map(|it| it.percent),
            requirements: self.require.iter().map(ToString::to_string).collect(),
            ..Setting::default()
        };
        if self.list {
            let mut report = Report::new(setting, &space, None);
            let rows = report.configurations.iter_mut().zip(eligible).skip(BASELINE + 1);
            rows.filter(|(_, fits)| !fits).for_each(|(row, _)| row.status = "unfit");
            return Ok(report);
        }
        let bench = self.bench(&profile, setup)?;
        let usual = || crate::home::results().join("explore").join(&profile.name);
        let folder = Folder::open(&self.output.clone().unwrap_or_else(usual), self.fresh)?;
        setting.workload = bench.workload.to_string();
        setting.machine = bench.machine.to_string();
        setting.output = folder.path().display().to_string();

        let mut workshop = Workshop::new(&bench, &profile, &space, folder)?;
        let wants_fastest = !self.require.is_empty();
        let mut question = Question { budget: self.budget, eligible, wants_fastest };
        if question.eligible[BASELINE] {
            question.eligible[BASELINE] = workshop.baseline_holds_assertions()?;
        }
        let outcome = explore::search(&space.configurations, &question, &mut workshop)?;
        let report = Report::new(setting, &space, Some(&outcome));
        workshop.finish().write_report(&report)?;
        Ok(report)
    }

    fn space(&self) -> Result<(Profile, Space), Failure> {
        let mut profile = self.selection.load()?;
        // A profile is searched for infallible gates only where it asks for a VM, and any may get one.
        let names = profile.compartments[1..].iter().map(|it| &it.name);
        let in_vms: Vec<_> =
            names.map(|name| format!("compartment.{name}.isolation=ept")).collect();
        profile.catalog = self.selection.load_with(&in_vms)?.catalog;

        let scope = self.scope(&profile)?;
        if !scope.unvaried.is_empty() {
            let names = scope.unvaried.join(", ");
            diagnostic(format_args!("Left as the profile has them, for want of a --part: {names}"));
        }
        let space = Space::new(&profile, scope)?;
        Ok((profile, space))
    }

    fn eligible(&self, profile: &Profile, space: &Space) -> Result<Vec<bool>, Failure> {
        let mut requirements = self.require.clone();
        requirements.extend(profile.strict.then_some(Requirement::Specifications));
        let is_asked = requirements.contains(&Requirement::Specifications);
        let specs = is_asked.then(|| spec::Specs::of(crate::root(), profile)).transpose()?;
        let hold = |it: &Profile| specs.as_ref().is_none_or(|specs| specs.broken(it).is_empty());
        Ok(space.meeting(&requirements, hold)?)
    }

    fn bench(&self, profile: &Profile, setup: bool) -> Result<Bench, Failure> {
        let workload = self.workload(profile)?;
        let mut needs = build::needs(profile);
        needs.push(Need::Baselines);
        needs.extend((profile.app.component == "redis").then_some(Need::RedisClient));
        host::require(&needs, setup)?;
        let machine = Machine::describe().map_err(Failure::during("describe this machine"))?;
        Ok(Bench { machine, workload })
    }
}
