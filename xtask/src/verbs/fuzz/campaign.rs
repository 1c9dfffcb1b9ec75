//! One role against one component: runs its image again and again, counts, and judges each ending.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use abi::call::Rights;
use profile::{APP, Component, FuzzLimit, Platform, Profile};
use serde::Serialize;

use super::Role;
use super::life::{Ending, Life, Outcome, Patience, Watcher};
use crate::failure::Failure;

/// After so many calls a component's tables tend to be full, so it gets a fresh start and seed.
const CALLS_PER_RUN: u64 = 50_000;
/// So many runs in a row with no hostile message end the campaign.
const MAX_FRUITLESS_RUNS: u32 = 20;
/// Far longer than any call or boot, even on a busy machine.
const HANG: Duration = Duration::from_secs(30);
/// A caller may rightly wait for ever on a false answer. After this it is asked to stop.
const IDLE: Duration = Duration::from_millis(500);
/// 128 and SIGILL, SIGBUS, SIGFPE or SIGSEGV.
const CRASH_STATUSES: [u8; 4] = [132, 135, 136, 139];

#[derive(Serialize)]
pub struct Campaign {
    pub component: String,
    pub hostile: Role,
    pub runs: u64,
    /// The runs that the application ended with a status of its own, or left stuck.
    pub cut_short: u64,
    pub gates: BTreeMap<String, Tally>,
    pub failure: Option<Finding>,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub sent: u64,
    pub refused: u64,
    pub let_through: u64,
    /// How the fuzzer held back, if it did.
    pub limit: Option<String>,
}

#[derive(Serialize)]
pub struct Finding {
    pub what: String,
    /// The seed of the run, and the last hostile message in it, counted from 1.
    pub seed: u64,
    pub call: u64,
    pub gate: Option<String>,
    pub log: Vec<String>,
}

/// One run, as it goes.
struct Watch<'a> {
    campaign: &'a mut Campaign,
    /// How the guest starts the name of each of the component's gates.
    prefix: String,
    app_is_c: bool,
    /// The component runs the application, which is at its mercy.
    supervises: bool,
    wanted: u64,
    sent: u64,
    started: bool,
    last_gate: String,
    awaits_verdict: bool,
}

impl Campaign {
    pub fn run(
        profile: &Profile,
        component: &Component,
        hostile: Role,
        image: &Path,
        seed: u64,
        calls: u64,
    ) -> Result<Self, Failure> {
        let folder = tempfile::tempdir().map_err(Failure::during("make a temporary folder"))?;
        let limits = if hostile == Role::Caller { &component.fuzz_limits[..] } else { &[] };
        let (app, name) = (&profile.app, component.crate_name());
        let focus = ("CAISSON_FUZZ_COMPONENT".to_owned(), name.clone());
        let mut life = Life {
            image: image.to_owned(),
            on_qemu: profile.machine.platform == Platform::Qemu,
            arguments: [&app.component].into_iter().chain(&app.args).cloned().collect(),
            environment: app.env.clone().into_iter().chain([focus]).collect(),
            memory_bytes: profile.machine.memory_bytes,
            has_network: profile.has_network(),
            scratch: None,
            orders: [String::new()].into_iter().chain(limits.iter().map(order)).collect(),
            result: folder.path().join("result.json"),
        };
        let mut campaign = Self {
            component: component.name.clone(),
            hostile,
            runs: 0,
            cut_short: 0,
            gates: BTreeMap::new(),
            failure: None,
        };

        let (mut left, mut fruitless) = (calls, 0);
        while left > 0 && campaign.failure.is_none() {
            let (seed, wanted) = (seed.wrapping_add(campaign.runs), left.min(CALLS_PER_RUN));
            life.orders[0] = format!("{} {name} {seed} {wanted}", hostile.name());
            campaign.runs += 1;
            // Each run starts with an empty one, so that its seed repeats it.
            let scratch = component.rights.contains(Rights::HOST_FILES).then(tempfile::tempdir);
            let scratch =
                scratch.transpose().map_err(Failure::during("make a temporary folder"))?;
            life.scratch = scratch.as_ref().map(|scratch| scratch.path().into());
            let mut watch = Watch {
                campaign: &mut campaign,
                prefix: format!("{name}."),
                app_is_c: profile.app_is_c(),
                supervises: component.rights.contains(Rights::SUPERVISE),
                wanted,
                sent: 0,
                started: false,
                last_gate: String::new(),
                awaits_verdict: false,
            };
            let Ending { outcome, log } =
                life.run(&mut watch).map_err(Failure::during("run the fuzzed image"))?;
            left = left.saturating_sub(watch.sent);
            fruitless = if watch.sent == 0 { fruitless + 1 } else { 0 };
            let what = watch.judge(outcome)?.or_else(|| {
                (fruitless == MAX_FRUITLESS_RUNS)
                    .then(|| format!("no gate was called in {fruitless} runs"))
            });
            let (call, gate) = (watch.sent, (watch.sent > 0).then_some(watch.last_gate));
            let has_no_gates = watch.started && campaign.gates.is_empty();
            campaign.failure = what.map(|what| Finding { what, seed, call, gate, log });
            if has_no_gates {
                break;
            }
        }
        for limit in limits {
            campaign.gates.entry(limit.gate.clone()).or_default().limit = Some(describe(limit));
        }
        Ok(campaign)
    }
}

/// A limit as the guest reads it.
fn order(FuzzLimit { gate, bound, .. }: &FuzzLimit) -> String {
    let Some(bound) = bound else { return gate.clone() };
    let except: String = bound.except.iter().map(|value| format!(" {value}")).collect();
    format!("{gate} {} {}{except}", bound.parameter, bound.below)
}

fn describe(FuzzLimit { why, bound, .. }: &FuzzLimit) -> String {
    let Some(bound) = bound else { return format!("not called: {why}") };
    let except: Vec<_> = bound.except.iter().map(u64::to_string).collect();
    let except =
        if except.is_empty() { String::new() } else { format!(" but not {}", except.join(", ")) };
    format!("`{}` below {}{except}: {why}", bound.parameter, bound.below)
}

impl Watch<'_> {
    /// What went wrong in a run that ended so, if anything did.
    fn judge(&mut self, outcome: Option<Outcome>) -> Result<Option<String>, Failure> {
        let hostile = self.campaign.hostile;
        // A hostile caller can wreck its own memory through a supervisor, and a hostile one can too.
        let excused = self.supervises && (hostile == Role::Caller || self.sent > 0);
        let Some(Outcome { status, ended_by, cause, message, compartment }) = outcome else {
            let stuck = excused && hostile == Role::Callee;
            self.campaign.cut_short += u64::from(stuck);
            return Ok((!stuck).then(|| format!("it hung for {} s", HANG.as_secs())));
        };
        let message = message.unwrap_or_else(|| format!("the run ended with status {status}"));
        if cause == "launch-failed" || cause == "refused" {
            return Err(launch::Error::Missing(message).into());
        }
        let failed = match &*ended_by {
            "application" => !excused && cause == "signal" && CRASH_STATUSES.contains(&status),
            "monitor" => !excused || cause == "panic" || compartment.as_deref() != Some(APP),
            _ => true,
        };
        self.campaign.cut_short += u64::from(!failed && status != 0 && self.sent < self.wanted);
        Ok(failed.then_some(message))
    }
}

impl Watcher for Watch<'_> {
    fn hear(&mut self, event: &str, gate: &str) {
        self.started |= event == "start";
        let Some(gate) = gate.strip_prefix(&self.prefix) else { return };
        let tally = self.campaign.gates.entry(gate.to_owned()).or_default();
        match event {
            "sent" => {
                (tally.sent, tally.let_through) = (tally.sent + 1, tally.let_through + 1);
                (self.sent, self.awaits_verdict) = (self.sent + 1, true);
                gate.clone_into(&mut self.last_gate);
            }
            "refused" if self.awaits_verdict && self.last_gate == gate => {
                (tally.refused, tally.let_through) = (tally.refused + 1, tally.let_through - 1);
                self.awaits_verdict = false;
            }
            "infallible" if self.campaign.hostile == Role::Callee => {
                tally.limit = Some("only well-formed answers: it is `infallible`".into());
            }
            _ => {}
        }
    }

    fn patience(&self, silence: Duration, terminated: bool) -> Patience {
        let lied_to = self.campaign.hostile == Role::Callee && (self.started || self.sent > 0);
        // SIGTERM ends a C program only if its components still run. Any other it ends regardless.
        let may_stop = lied_to && (self.app_is_c || self.sent >= self.wanted);
        match terminated {
            false if may_stop && silence > IDLE => Patience::Terminate,
            true if self.supervises && silence > IDLE => Patience::Kill,
            _ if silence > HANG => Patience::Kill,
            _ => Patience::Wait,
        }
    }
}
