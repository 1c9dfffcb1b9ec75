//! `bench soak`: Redis and nginx behind their walls, under a long mixed load on a lossy network.
//!
//! A machine's speed drifts over 20 minutes. So each period also starts a fresh image, which takes the
//! same load at the same time, and the old one's rate is judged beside that.

mod dialogues;
mod load;
mod loss;
mod verdict;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use self::dialogues::{FILES, Keeper, MAX_LARGE_BYTES, Reader};
use self::load::{Dialogue, Tally};
use self::verdict::{History, MIN_PERIODS, Period};
use super::memory::MEBIBYTE;
use super::pages::{self, Pages};
use super::server::Server;
use super::subject::Subject;
use super::table::Table;
use super::{Benchmark, Effort, Machine, redis, resp};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

/// A round is a period.
pub const BENCHMARK: Benchmark = Benchmark {
    name: "soak",
    needs: &[Need::Rust, Need::C, Need::RedisClient, Need::Baselines, Need::PacketLoss],
    default_rounds: 40,
    run,
};

const PERIOD: Duration = Duration::from_secs(30);
const QUICK_PERIOD: Duration = Duration::from_secs(5);
/// A fresh image warms up for a period divided by this.
const WARMING_DIVISOR: u32 = 4;
/// Redis holds a connection whose reset was lost until it probes it. With its default of 300 seconds
/// those would still be piling up after the warm-up. nginx gives one up after 75.
const KEEP_ALIVE_SECONDS: u32 = 60;

/// A child that one start forks would hold the other's TAP device until it runs its program.
static STARTING: Mutex<()> = Mutex::new(());

/// One server, and how to start it and talk to it.
struct Soak<'a> {
    machine: &'a Machine,
    subject: Subject,
    start: fn(&Machine, &Subject) -> io::Result<Server>,
    dialogue: &'a (dyn Fn(usize) -> Box<dyn Dialogue + 'a> + Sync),
    periods: usize,
    period: Duration,
}

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let periods = effort.rounds.max(MIN_PERIODS);
    let period = if effort.quick { QUICK_PERIOD } else { PERIOD };
    let noise = pages::noise(&mut fastrand::Rng::new(), 2 * MAX_LARGE_BYTES);
    let pages = Pages::write(&FILES)?;
    let keeper = |number| Box::new(Keeper::new(number, &noise)) as _;
    let reader = |_| Box::new(Reader(&pages)) as _;
    let subject = Subject::shipped("redis-mpk3")?;
    let redis = Soak { machine, subject, start: start_redis, dialogue: &keeper, periods, period };
    let subject = Subject::image("nginx-mpk", "nginx-mpk", &[pages.mounts()])?;
    let nginx = Soak { subject, start: pages::start, dialogue: &reader, ..redis };

    let progress = Progress::new();
    let histories = thread::scope(|scope| {
        let running = [&redis, &nginx].map(|soak| {
            scope.spawn(|| soak.run(&progress).map_err(|cause| soak.subject.failure(cause)))
        });
        running.map(|thread| thread.join().expect("a soak does not panic"))
    });
    let histories = histories.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(verdict::tables(&histories, period * periods as u32))
}

fn start_redis(machine: &Machine, subject: &Subject) -> io::Result<Server> {
    let server = redis::start_empty(machine, subject, &[])?;
    resp::configure(&server, "tcp-keepalive", KEEP_ALIVE_SECONDS).map(|()| server)
}

impl<'a> Soak<'a> {
    fn run(&self, progress: &Progress) -> io::Result<History> {
        let name = self.subject.name.clone();
        let (tally, fresh_tally) = (Tally::default(), Tally::default());
        let (periods, frames) = self.under_load(&tally, |old| {
            let (start, before) = (Instant::now(), loss::count(old)?);
            let measure = |number: usize| {
                let end = start + self.period * (number as u32 + 1);
                let period = self.under_load(&fresh_tally, |fresh| {
                    self.measure([(old, &tally), (fresh, &fresh_tally)], end)
                })?;
                let errors = tally.errors.load(Relaxed) + fresh_tally.errors.load(Relaxed);
                let (number, all) = (number + 1, self.periods);
                progress
                    .step(&format!("{name}, period {number} of {all}: {period}, {errors} errors"));
                Ok(period)
            };
            let periods = (0..self.periods).map(measure).collect::<io::Result<_>>()?;
            let after = loss::count(old)?;
            Ok((periods, [0, 1].map(|way| after[way].since(before[way]))))
        })?;
        tally.errors.fetch_add(fresh_tally.errors.into_inner(), Relaxed);
        Ok(History { name, periods, frames, tally })
    }

    /// Starts an image on a lossy network, and loads it for as long as `watch` runs.
    fn under_load<T>(
        &self,
        tally: &Tally,
        watch: impl FnOnce(&Server) -> io::Result<T>,
    ) -> io::Result<T> {
        let turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut server = (self.start)(self.machine, &self.subject)?;
        loss::begin(&server)?;
        drop(turn);
        let (loaded, cpu) = ((&*self.subject.name, &server, tally), self.machine.client_cpu);
        let dialogue = |number| (self.dialogue)(number) as Box<dyn Dialogue>;
        let watched = load::during(loaded, cpu, dialogue, || watch(&server));
        // A server that has died has no memory to count.
        let checked = watched.and_then(|watched| server.resident_bytes().map(|_| watched));
        checked.map_err(|cause| server.abandon(&cause))
    }

    /// Measures the old image and the fresh one over the same time, which ends at `end` if it can.
    fn measure(&self, servers: [(&Server, &Tally); 2], end: Instant) -> io::Result<Period> {
        let read = || -> io::Result<[_; 2]> {
            let [old, fresh] = servers.map(|(server, tally)| {
                server.cpu_time().map(|time| (time, tally.requests.load(Relaxed)))
            });
            Ok([old?, fresh?])
        };
        let warming = self.period / WARMING_DIVISOR;
        thread::sleep(warming);
        let before = read()?;
        thread::sleep(end.saturating_duration_since(Instant::now()).max(warming));
        let after = read()?;
        let [rate, fresh_rate] = [0, 1].map(|index| {
            let ((time, requests), (earlier, served)) = (after[index], before[index]);
            (requests - served) as f64 / time.saturating_sub(earlier).as_secs_f64()
        });
        let mebibytes = servers[0].0.data_bytes()? as f64 / MEBIBYTE;
        if !(rate.is_normal() && fresh_rate.is_normal()) {
            return Err(io::Error::other("it answered no request for a whole period"));
        }
        Ok(Period { rate, fresh_rate, mebibytes })
    }
}
