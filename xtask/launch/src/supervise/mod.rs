//! Watches a system's VMs until the run ends: their reports, the user's signals and the clock.

mod ending;
mod member;
mod policy;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Signal};

use self::ending::Ending;
use self::member::Member;
pub(crate) use self::policy::Order;
use crate::error::{During, Error};
use crate::event_log::EventLog;
use crate::guest::Host;
use crate::network::Connection;
use crate::options::Options;
use crate::outcome::Outcome;
use crate::signals::Signals;

const WATCHING: &str = "watch the guest";

struct System<'a> {
    options: &'a Options,
    host: &'a mut dyn Host,
    order: Order,
    /// In the order of their numbers. The first holds the application.
    members: Vec<Member>,
    ending: Ending,
    log: Option<EventLog>,
    /// The VM, other than the first, whose fault ends the run.
    culprit: Option<usize>,
}

/// Starts every VM, and returns once all have ended.
pub(crate) fn supervise(
    options: &Options,
    host: &mut dyn Host,
    order: Order,
    network: &mut Connection,
    signals: &mut Signals,
) -> Result<Outcome, Error> {
    let members = (0..options.images.len()).map(|number| Member::new(options, number));
    let members = members.collect::<Result<_, _>>()?;
    let ending = Ending::new(options.timeout);
    let log = options.event_log.as_deref().map(EventLog::create).transpose()?;
    let mut system = System { options, host, order, members, ending, log, culprit: None };
    loop {
        system.start_those_due()?;
        if system.is_over() && !system.members.iter().any(Member::is_running) {
            return Ok(system.conclude());
        }
        system.listen(signals).during(WATCHING)?;
        if system.members.iter().all(|member| member.has_been_ready) {
            network.open().during(WATCHING)?;
        }
        while let Some(signal) = signals.next() {
            match signal {
                libc::SIGTSTP => system.suspend().during(WATCHING)?,
                _ => system.ending.note_signal(),
            }
        }
        system.ending.note_time();
        system.judge().during(WATCHING)?;
        system.give_orders();
    }
}

impl System<'_> {
    /// Whether all that is left is to stop the VMs that still run.
    fn is_over(&self) -> bool {
        self.members[0].has_finished() || self.culprit.is_some() || self.ending.killed
    }

    fn start_those_due(&mut self) -> Result<(), Error> {
        for number in 0..self.members.len() {
            if self.start_time(number).is_some_and(|time| time <= Instant::now()) {
                self.members[number].start(self.options, self.host)?;
            }
        }
        Ok(())
    }

    fn start_time(&self, number: usize) -> Option<Instant> {
        let is_held = self.order == Order::Reverse
            && self.members.get(number + 1).is_some_and(|next| !next.has_been_ready);
        self.members[number].start_time().filter(|_| !is_held && !self.is_over())
    }

    /// Waits for anything to happen, and then takes in what every VM has reported.
    fn listen(&mut self, signals: &Signals) -> io::Result<()> {
        let starts = (0..self.members.len()).filter_map(|number| self.start_time(number));
        let deadlines = self.members.iter().filter_map(Member::deadline);
        let deadline = starts.chain(deadlines).chain(self.ending.deadline).min();
        let wait = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));

        let descriptors = self.members.iter().flat_map(Member::watched).chain([signals.as_fd()]);
        let mut watched =
            Vec::from_iter(descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        match poll(&mut watched, wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        // VM 0 is read last, so that it is known to have halted when another's end follows from that.
        self.members.iter_mut().rev().try_for_each(|it| it.listen(self.log.as_mut()))
    }

    /// Applies `on-fault` to each VM that has ended or is stuck.
    fn judge(&mut self) -> io::Result<()> {
        for reporter in 0..self.members.len() {
            for number in self.members[reporter].take_overruns() {
                if let Some(accused) = self.members.get_mut(number).filter(|_| number != reporter) {
                    accused.accuse(reporter);
                }
            }
        }
        for number in 0..self.members.len() {
            let (is_over, lag) = (self.is_over(), self.host.report_lag());
            if self.members[number].settle(is_over, lag)? {
                self.culprit.get_or_insert(number);
            }
        }
        Ok(())
    }

    fn give_orders(&mut self) {
        let is_over = self.is_over();
        let (application, others) = self.members.split_first_mut().expect("there is an image");
        if self.ending.killed || self.culprit.is_some() && !application.has_finished() {
            application.kill();
        } else if self.ending.terminate {
            self.ending.terminate = !application.terminate();
        }
        match (self.ending.killed, is_over) {
            (true, _) => others.iter_mut().for_each(Member::kill),
            (false, true) => others.iter_mut().for_each(Member::wind_down),
            (false, false) => {}
        }
    }

    /// Ctrl-Z: guests are in other sessions, so the launcher stops and continues them with itself.
    fn suspend(&mut self) -> io::Result<()> {
        let stopped = Instant::now();
        self.members.iter_mut().for_each(Member::suspend);
        process::kill_process(process::getpid(), Signal::STOP)?;
        let pause: Duration = stopped.elapsed();
        self.members.iter_mut().for_each(|member| member.resume(pause));
        Ok(())
    }

    fn conclude(mut self) -> Outcome {
        let decisive = self.culprit.unwrap_or(0);
        let mut outcome = self.ending.conclude(self.members[decisive].take_last_word());
        for (number, member) in self.members.into_iter().enumerate() {
            member.finish(number == decisive, &mut outcome);
        }
        outcome
    }
}
