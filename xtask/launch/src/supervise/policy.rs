//! In what order VMs start, when one is rebooted, and how much of its report is believed.

use std::env;
use std::time::{Duration, Instant};

use abi::backoff::{HEALTHY_NS, pause_ns};
use abi::boot::{STATUS_FAULT, STATUS_REFUSED};
use profile::Vm;

use crate::error::Error;
use crate::outcome::{EndedBy, Fault, Outcome};

const ORDER_VARIABLE: &str = "CAISSON_VM_ORDER";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Together,
    /// The last first, and each of the others once the one after it is ready.
    Reverse,
}

impl Order {
    pub fn from_environment() -> Result<Self, Error> {
        match env::var_os(ORDER_VARIABLE).filter(|value| !value.is_empty()) {
            None => Ok(Self::Together),
            Some(value) if value == "reverse" => Ok(Self::Reverse),
            Some(value) => Err(Error::Usage(format!(
                "{ORDER_VARIABLE} is {value:?}, and its only value is `reverse`"
            ))),
        }
    }
}

/// A VM's reboots in a row with no healthy run between them.
#[derive(Default)]
pub(super) struct Streak(u64);

impl Streak {
    /// Counts a crash after `healthy_for`, and gives the pause before the reboot, if there is to be one.
    pub fn crash(&mut self, vm: &Vm, healthy_for: Duration) -> Option<Duration> {
        self.0 = if healthy_for >= Duration::from_nanos(HEALTHY_NS) { 1 } else { self.0 + 1 };
        (self.0 <= vm.max_restarts.into()).then(|| Duration::from_nanos(pause_ns(self.0)))
    }
}

/// When the call that another VM says has overrun began, unless it cannot have gone to the life that
/// began at `started`.
pub(super) fn overrun_began(vm: &Vm, started: Instant, now: Instant) -> Option<Instant> {
    now.checked_sub(vm.call_timeout?).filter(|began| *began >= started)
}

/// Whether `vm` may speak for the compartment of this name.
pub(super) fn holds(vm: &Vm, name: &str) -> bool {
    name.strip_suffix("-base") == Some(&vm.name) || vm.compartments.iter().any(|it| it == name)
}

/// Takes out what one VM of several says about the others.
pub(super) fn confine(vm: &Vm, outcome: &mut Outcome) {
    outcome.crossings.retain(|row| holds(vm, &row.caller));
    // Each end of an edge between VMs counts what it has copied.
    outcome.copied.retain(|row| holds(vm, &row.caller) || holds(vm, &row.callee));
    outcome.heaps.retain(|row| holds(vm, &row.compartment));
    let is_own = |names: &String| names.split(" or ").all(|it| it == "monitor" || holds(vm, it));
    outcome.compartment =
        Some(outcome.compartment.take().filter(is_own).unwrap_or(vm.name.clone()));
}

/// What a monitor's report of a crash or a refusal comes to, in a VM without the application.
pub(super) fn as_fault(mut reported: Outcome, was_ready: bool) -> Outcome {
    reported.status = STATUS_FAULT;
    match reported.cause.as_str() {
        "refused" if !was_ready => reported.status = STATUS_REFUSED,
        "panic" | "out-of-memory" => {}
        _ => reported.cause = "fault".into(),
    }
    reported
}

/// A fault that the launcher has seen, and the VM's own monitor has not.
pub(super) fn observed_fault(vm: &Vm, kind: &str, message: String) -> Outcome {
    let mut outcome = Outcome::new(EndedBy::Monitor, "fault", STATUS_FAULT, Some(message));
    outcome.compartment = Some(vm.name.clone());
    outcome.fault = Some(Fault { kind: kind.into(), ..Fault::default() });
    outcome
}

#[cfg(test)]
mod tests {
    use abi::call::Rights;

    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn vm() -> Vm {
        Vm {
            name: "network".into(),
            compartments: vec!["network".into()],
            rights: Rights::empty(),
            max_restarts: 10,
            call_timeout: Some(500 * MILLISECOND),
            strangers: Vec::new(),
        }
    }

    #[test]
    fn a_crash_loop_backs_off_and_ends_and_a_healthy_run_clears_it() {
        let mut streak = Streak::default();
        let mut crash =
            |after_ms: u32| Some(streak.crash(&vm(), after_ms * MILLISECOND)?.as_millis());
        let pauses = Vec::from_iter(std::iter::from_fn(|| crash(49)));
        assert_eq!(pauses, [0, 10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        assert_eq!([crash(50), crash(50), crash(0)], [Some(0), Some(0), Some(10)]);
        assert_eq!(streak.crash(&Vm { max_restarts: 0, ..vm() }, Duration::MAX), None);
    }

    #[test]
    fn an_overrun_needs_a_timeout_and_a_life_that_is_older_than_it() {
        let started = Instant::now();
        let began = |vm, age_ms: u32| overrun_began(&vm, started, started + age_ms * MILLISECOND);
        assert_eq!(began(vm(), 600), Some(started + 100 * MILLISECOND));
        assert_eq!(began(vm(), 499), None);
        assert_eq!(began(Vm { call_timeout: None, ..vm() }, 600), None);
    }

    #[test]
    fn a_vm_speaks_only_of_its_own_compartments() {
        let confined = |names: &str| {
            let report = format!(
                "cause=fault\0compartment={names}\0crossings=app system write 1\0\
                 crossings=network network-base now 2\0heap=app 1 1 1\0heap=network-base 2 2 2\0\
                 crossings=app system (bytes) 1\0crossings=app network (bytes) 2\0status=70\0"
            );
            let mut outcome = Outcome::from_report(report.as_bytes()).unwrap();
            confine(&vm(), &mut outcome);
            assert_eq!(Vec::from_iter(outcome.crossings.iter().map(|it| it.count)), [2]);
            assert_eq!(Vec::from_iter(outcome.copied.iter().map(|it| it.bytes)), [2]);
            assert_eq!(Vec::from_iter(outcome.heaps.iter().map(|it| it.live_bytes)), [2]);
            outcome.compartment.unwrap()
        };
        for own in ["monitor", "network or network-base"] {
            assert_eq!(confined(own), own);
        }
        assert_eq!(["app", "network or app"].map(confined), ["network"; 2]);
    }

    #[test]
    fn a_vm_chooses_neither_the_status_nor_a_cause_of_the_launcher_s() {
        let judged = |cause: &str, was_ready| {
            let report = format!("cause={cause}\0status=0\0");
            let outcome = as_fault(Outcome::from_report(report.as_bytes()).unwrap(), was_ready);
            (outcome.cause, outcome.status)
        };
        assert_eq!(judged("panic", true), ("panic".into(), 70));
        assert_eq!(judged("timeout", true), ("fault".into(), 70));
        assert_eq!(judged("refused", true), ("fault".into(), 70));
        assert_eq!(judged("refused", false), ("refused".into(), 125));
    }
}
