//! How far the launcher has gone to end a run, and what the run's outcome then is.

use std::time::{Duration, Instant};

use crate::outcome::{EndedBy, Outcome, STATUS_FAILED, STATUS_KILLED, STATUS_TIMEOUT};

/// How long the application has to exit by itself once its time is up.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);
/// Signals this close together count as one: `timeout` signals a process and then its group.
const SAME_SIGNAL_WINDOW: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Ending {
    pub deadline: Option<Instant>,
    first_signal: Option<Instant>,
    timed_out: bool,
    /// The application is to get SIGTERM as soon as its monitor is ready.
    pub terminate: bool,
    pub killed: bool,
}

impl Ending {
    pub fn new(timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { deadline, ..Self::default() }
    }

    pub fn note_signal(&mut self) {
        match self.first_signal {
            None => (self.first_signal, self.terminate) = (Some(Instant::now()), true),
            Some(first) => self.killed |= first.elapsed() > SAME_SIGNAL_WINDOW,
        }
    }

    pub fn note_time(&mut self) {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.killed |= self.timed_out;
            self.deadline = (!self.timed_out).then(|| Instant::now() + TIMEOUT_GRACE);
            (self.timed_out, self.terminate) = (true, true);
        }
    }

    /// `last_word` is that of the VM that ended the run. It is `None` if that never started.
    pub fn conclude(&self, last_word: Option<Outcome>) -> Outcome {
        let ended_by = last_word.as_ref().map_or(EndedBy::Launcher, |it| it.ended_by);
        match last_word {
            // A fault on the way out matters more than the clock.
            Some(outcome) if ended_by == EndedBy::Monitor => outcome,
            _ if self.timed_out => {
                let message = Some("the run reached its --timeout".into());
                Outcome::new(EndedBy::Timeout, "timeout", STATUS_TIMEOUT, message)
            }
            Some(outcome) if ended_by == EndedBy::Application || !self.killed => outcome,
            _ => {
                let message = Some("killed at a second signal".into());
                Outcome::new(EndedBy::Launcher, "killed", STATUS_KILLED, message)
            }
        }
    }
}

/// The outcome of a run whose image could not be started, or was lost.
pub(super) fn no_report(what: &str, how: &str) -> Outcome {
    let message = format!("{what} died with no report ({how})");
    Outcome::new(EndedBy::Launcher, "no-report", STATUS_FAILED, Some(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(report: &str, ending: Ending) -> (u8, EndedBy) {
        let reported = Outcome::from_report(report.as_bytes());
        let outcome = ending.conclude(reported.or_else(|| Some(no_report("it", "status 0"))));
        (outcome.status, outcome.ended_by)
    }

    #[test]
    fn a_clean_exit_of_the_process_is_a_failure_without_a_report() {
        assert_eq!(end("cause=exit\0status=0\0", Ending::default()), (0, EndedBy::Application));
        assert_eq!(end("ready=\0", Ending::default()), (125, EndedBy::Launcher));
        assert_eq!(end("", Ending { killed: true, ..Ending::default() }), (137, EndedBy::Launcher));
    }

    #[test]
    fn a_timeout_hides_an_exit_but_not_a_fault() {
        let late = || Ending { timed_out: true, ..Ending::default() };
        assert_eq!(end("cause=exit\0status=0\0", late()), (124, EndedBy::Timeout));
        assert_eq!(end("", Ending { killed: true, ..late() }), (124, EndedBy::Timeout));
        assert_eq!(end("cause=fault\0status=70\0", late()), (70, EndedBy::Monitor));
    }
}
