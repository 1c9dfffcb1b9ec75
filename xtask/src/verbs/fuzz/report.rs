//! What the fuzzer counted and found, as Markdown.

use std::fmt;

use serde::Serialize;

use super::campaign::{Campaign, Finding, Tally};

#[derive(Serialize)]
pub struct Report {
    pub seed: u64,
    pub campaigns: Vec<Campaign>,
    /// Those of `packets` and `profiles` that ran.
    pub passed: Vec<&'static str>,
}

impl Report {
    pub fn has_failure(&self) -> bool {
        self.campaigns.iter().any(|campaign| campaign.failure.is_some())
    }

    fn gates(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Gate | Hostile | Sent | Refused | Let through | Limit |")?;
        writeln!(f, "| --- | --- | --: | --: | --: | --- |")?;
        for Campaign { component, hostile, gates, .. } in &self.campaigns {
            for (gate, Tally { sent, refused, let_through, limit }) in gates {
                let unused = if *sent == 0 { "nothing called it" } else { "" };
                let (role, limit) = (hostile.name(), limit.as_deref().unwrap_or(unused));
                let counts = format!("{sent} | {refused} | {let_through}");
                writeln!(f, "| `{component}::{gate}` | {role} | {counts} | {limit} |")?;
            }
        }
        writeln!(f)
    }

    fn components(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = "Sent | Refused | Let through | Runs | Cut short";
        writeln!(f, "| Component | Hostile | {counts} | Other side |")?;
        writeln!(f, "| --- | --- | --: | --: | --: | --: | --: | --- |")?;
        for Campaign { component, hostile, runs, cut_short, gates, failure } in &self.campaigns {
            let sent: u64 = gates.values().map(|tally| tally.sent).sum();
            let refused: u64 = gates.values().map(|tally| tally.refused).sum();
            let counts = format!("{sent} | {refused} | {} | {runs} | {cut_short}", sent - refused);
            let verdict = match failure {
                Some(_) => "FAILED",
                None if gates.is_empty() => "no gates",
                None => "running",
            };
            writeln!(f, "| `{component}` | {} | {counts} | {verdict} |", hostile.name())?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.campaigns.is_empty() {
            self.gates(f)?;
            self.components(f)?;
        }
        for Campaign { component, hostile, failure, .. } in &self.campaigns {
            let Some(Finding { what, seed, call, gate, log }) = failure else { continue };
            let (role, gate) = (hostile.name(), gate.as_deref().unwrap_or("none yet"));
            writeln!(f, "FAILED: `{component}`, hostile {role}: {what}")?;
            writeln!(f, "  at seed {seed}, call {call}, gate {gate}")?;
            let calls = call.max(&1);
            writeln!(f, "  repeat with --role {role} --seed {seed} --calls {calls} {component}")?;
            log.iter().try_for_each(|line| writeln!(f, "  | {line}"))?;
        }
        self.passed.iter().try_for_each(|name| writeln!(f, "`{name}` passed."))?;
        writeln!(f, "Seed {}.", self.seed)
    }
}
