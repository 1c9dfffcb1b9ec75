//! Watches a guest until it ends: its report, the user's signals and the clock.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Signal};

use crate::network::Connection;
use crate::outcome::{EndedBy, Outcome, STATUS_FAILED, STATUS_KILLED, STATUS_TIMEOUT};
use crate::process::Process;
use crate::report::{Explainer, Report};
use crate::signals::Signals;

/// How long a guest has to exit by itself once its time is up.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);
/// Signals this close together count as one: `timeout` signals a process and then its group.
const SAME_SIGNAL_WINDOW: Duration = Duration::from_millis(50);
/// How much of the report is read before signals and the clock get a look.
const BATCH_BYTES: u64 = 64 << 10;

pub(crate) type Printer = Box<dyn Fn(&str) + Send>;

/// A started image, on whichever platform.
pub(crate) trait Guest {
    fn process(&mut self) -> &mut Process;
    /// Called once, when the monitor reports that it takes requests, and what its clock read then.
    fn ready(&mut self, _uptime: Option<Duration>) -> io::Result<()> {
        Ok(())
    }
    /// Writes a notice, after all that the guest has written to standard error.
    fn printer(&self) -> Printer {
        Box::new(|text| crate::notice(format_args!("{text}")))
    }
    /// Sends the application SIGTERM.
    fn terminate(&mut self);
}

/// How far the launcher has gone to end the run.
#[derive(Default)]
struct Ending {
    first_signal: Option<Instant>,
    timed_out: bool,
    /// The application is to get SIGTERM as soon as the monitor is ready.
    terminate: bool,
    killed: bool,
}

pub(crate) fn supervise(
    guest: &mut dyn Guest,
    mut stream: UnixStream,
    mut explainer: Explainer,
    network: &mut Connection,
    mut signals: Signals,
    timeout: Option<Duration>,
) -> io::Result<Outcome> {
    stream.set_nonblocking(true)?;
    let mut deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut report, mut batch) = (Report::default(), Vec::new());
    let mut ending = Ending::default();
    let (mut ready, mut reporting) = (false, true);
    loop {
        let mut watched = vec![PollFd::new(guest.process(), PollFlags::IN)];
        watched.push(PollFd::new(&signals, PollFlags::IN));
        watched.extend(reporting.then(|| PollFd::new(&stream, PollFlags::IN)));
        let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll(&mut watched, wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ended = !watched[0].revents().is_empty();

        batch.clear();
        let read = (&mut stream).take(BATCH_BYTES).read_to_end(&mut batch);
        let more = batch.len() as u64 == BATCH_BYTES;
        reporting = more || read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        report.extend(&batch, |incident| explainer.survived(incident));
        if ended && more {
            continue;
        } else if ended {
            break;
        }
        if report.overflowed {
            guest.process().signal(Signal::KILL);
        }
        if !ready && report.ready {
            ready = true;
            guest.ready(report.uptime)?;
            network.open()?;
        }

        while let Some(signal) = signals.next() {
            match ending.first_signal {
                _ if signal == libc::SIGTSTP => suspend(guest.process())?,
                None => (ending.first_signal, ending.terminate) = (Some(Instant::now()), true),
                Some(first) => ending.killed |= first.elapsed() > SAME_SIGNAL_WINDOW,
            }
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            ending.killed |= ending.timed_out;
            deadline = (!ending.timed_out).then(|| Instant::now() + TIMEOUT_GRACE);
            (ending.timed_out, ending.terminate) = (true, true);
        }
        if ending.killed {
            guest.process().signal(Signal::KILL);
        } else if ready && std::mem::take(&mut ending.terminate) {
            guest.terminate();
        }
    }
    let status = guest.process().wait()?;
    let (reported, fatal) = report.ending().unzip();
    let mut outcome = conclude(reported, &ending, status);
    explainer.finish(fatal.flatten(), &mut outcome);
    outcome.restarts = report.restarts;
    Ok(outcome)
}

/// Ctrl-Z: the guest is in another session, so the launcher stops and continues it with itself.
fn suspend(guest: &Process) -> io::Result<()> {
    guest.signal(Signal::STOP);
    process::kill_process(process::getpid(), Signal::STOP)?;
    guest.signal(Signal::CONT);
    Ok(())
}

fn conclude(reported: Option<Outcome>, ending: &Ending, status: ExitStatus) -> Outcome {
    let launcher =
        |cause, status, message| Outcome::new(EndedBy::Launcher, cause, status, Some(message));
    match reported {
        // A fault on the way out matters more than the clock.
        Some(outcome) if !ending.timed_out || outcome.ended_by == EndedBy::Monitor => outcome,
        reported if ending.timed_out => {
            let message = Some("the run reached its --timeout".into());
            let mut outcome = Outcome::new(EndedBy::Timeout, "timeout", STATUS_TIMEOUT, message);
            if let Some(reported) = reported {
                (outcome.crossings, outcome.heaps) = (reported.crossings, reported.heaps);
            }
            outcome
        }
        _ if ending.killed => launcher("killed", STATUS_KILLED, "killed at a second signal".into()),
        _ => launcher(
            "no-report",
            STATUS_FAILED,
            format!("the image died with no report ({status})"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn end(report: &str, ending: Ending) -> (u8, EndedBy) {
        let reported = Outcome::from_report(report.as_bytes());
        let outcome = conclude(reported, &ending, ExitStatus::from_raw(0));
        (outcome.status, outcome.ended_by)
    }

    #[test]
    fn a_clean_exit_of_the_process_is_a_failure_without_a_report() {
        assert_eq!(end("cause=exit\0status=0\0", Ending::default()), (0, EndedBy::Application));
        assert_eq!(end("ready=\0", Ending::default()), (125, EndedBy::Launcher));
    }

    #[test]
    fn a_timeout_hides_an_exit_but_not_a_fault() {
        let late = || Ending { timed_out: true, ..Ending::default() };
        assert_eq!(end("cause=exit\0status=0\0", late()), (124, EndedBy::Timeout));
        assert_eq!(end("", Ending { killed: true, ..late() }), (124, EndedBy::Timeout));
        assert_eq!(end("cause=fault\0status=70\0", late()), (70, EndedBy::Monitor));
    }
}
