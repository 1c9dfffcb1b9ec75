//! One VM of a system, through all its lives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use profile::Vm;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::WATCHING;
use super::ending::no_report;
use super::policy::{self, Streak};
use crate::error::{During, Error};
use crate::event_log::EventLog;
use crate::guest::{Guest, Host};
use crate::options::Options;
use crate::outcome::{EndedBy, Outcome};
use crate::report::Sources;
use crate::report::{Explainer, Incident, Report};
use crate::settings::Settings;
use crate::statistics::Statistics;

/// How much of a report is read before the other VMs, signals and the clock get a look.
const BATCH_BYTES: u64 = 64 << 10;
/// How long a VM without the application has to end, once it has said or been told that it will.
const HALT_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Member {
    number: usize,
    vm: Vm,
    has_peers: bool,
    state: State,
    pub has_been_ready: bool,
    streak: Streak,
    restarts: BTreeMap<String, u64>,
    statistics: Statistics,
    /// For its symbols, until the first life's printer is there to start the explainer with.
    image: Option<File>,
    explainer: Option<Explainer>,
    /// How its last life ended, if that could be how the run does.
    last_word: Option<Outcome>,
    /// The fault that ended its last life.
    incident: Option<Incident>,
}

enum State {
    Due(Instant),
    Running(Box<Life>),
    /// It has exited as if VM 0 had halted. Unless VM 0 says so by `deadline`, that is a fault.
    Leaving {
        deadline: Instant,
        healthy_for: Duration,
    },
    Gone,
}

struct Life {
    guest: Box<dyn Guest>,
    stream: UnixStream,
    reporting: bool,
    report: Report,
    started: Instant,
    ready: Option<Instant>,
    /// When it stopped working, as far as the launcher can tell. A report takes a while to write.
    failed: Option<Instant>,
    /// It has said all that it will, or is being killed for an overrun.
    finished: bool,
    /// It has ended, and all of its report has been read.
    ended: bool,
    kill_time: Option<Instant>,
    /// The launcher has asked it to end, or made it.
    dismissed: bool,
    overran: bool,
}

impl Member {
    pub fn new(options: &Options, number: usize) -> Result<Self, Error> {
        Ok(Self {
            number,
            vm: options.vm(number),
            has_peers: options.images.len() > 1,
            state: State::Due(Instant::now()),
            has_been_ready: false,
            streak: Streak::default(),
            restarts: BTreeMap::new(),
            statistics: Statistics::default(),
            // A build may put another image at the path before this one faults.
            image: Some(options.open_image(number)?),
            explainer: None,
            last_word: None,
            incident: None,
        })
    }

    fn life(&self) -> Option<&Life> {
        if let State::Running(life) = &self.state { Some(life) } else { None }
    }

    fn life_mut(&mut self) -> Option<&mut Life> {
        if let State::Running(life) = &mut self.state { Some(life) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.life().is_some()
    }

    /// Whether it has said all that it will.
    pub fn has_finished(&self) -> bool {
        matches!(self.state, State::Gone) || self.life().is_some_and(|life| life.finished)
    }

    pub fn start_time(&self) -> Option<Instant> {
        if let State::Due(time) = self.state { Some(time) } else { None }
    }

    /// When [`Self::settle`] next has something to do, with no word from the guest.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Running(life) => life.kill_time,
            State::Leaving { deadline, .. } => Some(*deadline),
            State::Due(_) | State::Gone => None,
        }
    }

    pub fn start(&mut self, options: &Options, host: &mut dyn Host) -> Result<(), Error> {
        let started = Instant::now();
        let (guest, stream) = host.start(self.number, Settings::new(options, self.number)?)?;
        stream.set_nonblocking(true).during(WATCHING)?;
        if let Some(image) = self.image.take() {
            let sources = Sources::of(&options.images[self.number]);
            let explainer = Explainer::start(image, sources, guest.printer());
            self.explainer = Some(explainer.during(WATCHING)?);
        }
        self.state = State::Running(Box::new(Life {
            guest,
            stream,
            reporting: true,
            report: Report::default(),
            started,
            ready: None,
            failed: None,
            finished: false,
            ended: false,
            kill_time: None,
            dismissed: false,
            overran: false,
        }));
        Ok(())
    }

    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let life = self.life();
        let stream = life.filter(|life| life.reporting).map(|life| life.stream.as_fd());
        life.map(|life| life.guest.as_fd()).into_iter().chain(stream)
    }

    /// Takes in what the guest has reported, and whether it has ended.
    pub fn listen(&mut self, log: Option<&mut EventLog>) -> io::Result<()> {
        let (State::Running(life), Some(explainer)) = (&mut self.state, &mut self.explainer) else {
            return Ok(());
        };
        let mut watched = [PollFd::from_borrowed_fd(life.guest.as_fd(), PollFlags::IN)];
        let ended = poll(&mut watched, Some(&Timespec::default())) == Ok(1);

        let mut batch = Vec::new();
        let read = (&mut life.stream).take(BATCH_BYTES).read_to_end(&mut batch);
        let more = batch.len() as u64 == BATCH_BYTES;
        life.reporting = more || read.is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        life.report.extend(&batch, |incident| explainer.survived(incident));
        life.ended = ended && !more;
        let events = mem::take(&mut life.report.events);
        log.map_or(Ok(()), |log| log.append(&self.vm.name, &events))?;

        let now = Instant::now();
        if life.report.overflowed {
            life.guest.kill();
        }
        if life.ready.is_none() && life.report.ready {
            (life.ready, self.has_been_ready) = (Some(now), true);
            if !ended {
                life.guest.ready(life.report.uptime)?;
            }
        }
        if life.ended || life.report.has_news {
            life.failed.get_or_insert(now);
        }
        if !life.finished && (life.ended || life.report.is_whole) {
            life.finished = true;
            if self.number != 0 {
                life.kill_time.get_or_insert(now + HALT_GRACE);
            }
        }
        Ok(())
    }

    /// The VMs that it has newly said are stuck.
    pub fn take_overruns(&mut self) -> BTreeSet<usize> {
        self.life_mut().map(|life| mem::take(&mut life.report.overruns)).unwrap_or_default()
    }

    /// Kills it for overrunning its `call-timeout`, unless that was about an earlier life, or the VM
    /// that says so has no call to wait for.
    pub fn accuse(&mut self, reporter: usize) {
        let State::Running(life) = &mut self.state else { return };
        if life.ready.is_some()
            && !life.finished
            && !self.vm.strangers.contains(&reporter)
            && let Some(began) = policy::overrun_began(&self.vm, life.started, Instant::now())
        {
            (life.failed, life.finished, life.overran) = (Some(began), true, true);
            life.guest.kill();
        }
    }

    /// Deals with the end of a life. Returns whether that is a fault which ends the run.
    pub fn settle(&mut self, is_over: bool, report_lag: Duration) -> io::Result<bool> {
        let now = Instant::now();
        match mem::replace(&mut self.state, State::Gone) {
            State::Running(life) if life.ended => return self.bury(*life, is_over, report_lag),
            State::Running(mut life) => {
                if life.kill_time.take_if(|time| *time <= now).is_some() {
                    life.guest.kill();
                }
                self.state = State::Running(life);
            }
            State::Leaving { .. } if is_over => {}
            State::Leaving { deadline, healthy_for } if deadline <= now => {
                let fault = self.observe("lost", "ended while the application was running");
                return Ok(self.crash(fault, healthy_for, is_over));
            }
            waiting => self.state = waiting,
        }
        Ok(false)
    }

    fn bury(&mut self, life: Life, is_over: bool, report_lag: Duration) -> io::Result<bool> {
        let Life { mut guest, report, ready, failed, dismissed, overran, .. } = life;
        let how = guest.wait()?;
        drop(guest);
        let (mut reported, incident) = report.ending().unzip();
        self.incident = incident.flatten();
        if let Some(outcome) = &mut reported {
            if self.has_peers {
                policy::confine(&self.vm, outcome);
            }
            self.statistics.take_from(outcome);
        }
        let is_own = |(name, _): &(String, u64)| !self.has_peers || policy::holds(&self.vm, name);
        for (name, count) in report.restarts.into_iter().filter(is_own) {
            *self.restarts.entry(name).or_default() += count;
        }
        if self.number == 0 {
            self.last_word = reported.or_else(|| Some(no_report("the image", &how)));
            return Ok(false);
        }

        let healthy_for = ready.zip(failed).map_or(Duration::ZERO, |(from, to)| to - from);
        let fault = match reported {
            Some(outcome) if outcome.ended_by == EndedBy::Monitor => {
                policy::as_fault(outcome, self.has_been_ready)
            }
            _ if overran => self.observe("timeout", "overran its `call-timeout`"),
            Some(_) => {
                if !is_over {
                    let deadline = Instant::now() + report_lag;
                    self.state = State::Leaving { deadline, healthy_for };
                }
                return Ok(false);
            }
            None if dismissed => return Ok(false),
            None if self.has_been_ready => {
                self.observe("lost", &format!("died with no report ({how})"))
            }
            None => no_report(&format!("the VM of {}", self.vm.name), &how),
        };
        Ok(self.crash(fault, healthy_for, is_over))
    }

    /// Tells of a fault that no monitor has.
    fn observe(&self, kind: &str, what: &str) -> Outcome {
        let name = &self.vm.name;
        let heading = if kind == "timeout" { "call timeout" } else { "fault" };
        let message = format!("{heading} in {name}: its VM {what}");
        crate::notice(format_args!("{message}"));
        policy::observed_fault(&self.vm, kind, message)
    }

    /// Applies `on-fault`. Returns whether the run ends.
    fn crash(&mut self, mut fault: Outcome, healthy_for: Duration, is_over: bool) -> bool {
        let Vm { name, max_restarts, .. } = &self.vm;
        // What could not start once will not start again.
        let may_restart = *max_restarts != 0 && fault.status == abi::boot::STATUS_FAULT;
        let pause = self.streak.crash(&self.vm, healthy_for).filter(|_| may_restart);
        let Some(pause) = pause else {
            if may_restart {
                let reason = format!("{name} is past max-restarts = {max_restarts}");
                crate::notice(format_args!("{reason}"));
                fault.message = fault.message.map(|message| format!("{message}; {reason}"));
            }
            self.last_word = Some(fault);
            return true;
        };
        if let (Some(explainer), Some(incident)) = (&mut self.explainer, self.incident.take()) {
            explainer.survived(incident);
        }
        if !is_over {
            crate::notice(format_args!("restarting {name}"));
            *self.restarts.entry(name.clone()).or_default() += 1;
            self.state = State::Due(Instant::now() + pause);
        }
        false
    }

    /// Returns whether the guest was ready to be asked.
    pub fn terminate(&mut self) -> bool {
        let life = self.life_mut().filter(|life| life.ready.is_some());
        life.map(|life| life.guest.terminate()).is_some()
    }

    pub fn kill(&mut self) {
        if let Some(life) = self.life_mut() {
            life.dismissed = true;
            life.guest.kill();
        }
    }

    /// Has it end, with time to give its statistics or to finish telling of a fault.
    pub fn wind_down(&mut self) {
        let Some(life) = self.life_mut().filter(|life| !life.dismissed) else { return };
        life.dismissed = true;
        life.kill_time.get_or_insert(Instant::now() + HALT_GRACE);
        if !self.terminate() {
            self.kill();
        }
    }

    pub fn suspend(&mut self) {
        if let Some(life) = self.life_mut() {
            life.guest.set_suspended(true);
        }
    }

    pub fn resume(&mut self, pause: Duration) {
        match &mut self.state {
            State::Running(life) => {
                life.kill_time = life.kill_time.map(|time| time + pause);
                life.guest.set_suspended(false);
            }
            State::Leaving { deadline, .. } => *deadline += pause,
            State::Due(_) | State::Gone => {}
        }
    }

    pub fn take_last_word(&mut self) -> Option<Outcome> {
        self.last_word.take()
    }

    /// Prints the backtraces that are waiting, and adds its part to the run's `outcome`.
    pub fn finish(mut self, ended_the_run: bool, outcome: &mut Outcome) {
        if let Some(mut explainer) = self.explainer {
            if let Some(incident) = self.incident.take_if(|_| !ended_the_run) {
                explainer.survived(incident);
            }
            explainer.finish(self.incident, outcome);
        }
        outcome.restarts.append(&mut self.restarts);
        self.statistics.add_to(outcome);
    }
}
