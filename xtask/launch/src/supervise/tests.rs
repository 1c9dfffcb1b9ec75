//! The supervisor against VMs that say what a script tells them to, true or not.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::thread;

use abi::call::Rights;
use profile::{Profile, Vm};

use self::Step::{End, Say, Until};
use super::*;
use crate::guest::Guest;
use crate::settings::Settings;

const READY: Step = Say("ready=0\0");
const EXIT: Step = Say("cause=exit\0status=0\0");
const PANIC: Step = Say("cause=panic\0compartment=b\0status=70\0");
const STATISTICS: Step = Say("crossings=b app get 2\0heap=b 1 5 9\0");

#[derive(Clone, Copy)]
enum Step {
    Say(&'static str),
    /// Waits until this is in the log, so many times.
    Until(&'static str, usize),
    End,
}

/// What the supervisor has done, such as `start 1`.
static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// One run at a time has the signals and the log.
static TURN: Mutex<()> = Mutex::new(());

fn log(action: &str, number: usize) {
    LOG.lock().unwrap().push(format!("{action} {number}"));
}

fn count(entry: &str) -> usize {
    LOG.lock().unwrap().iter().filter(|each| *each == entry).count()
}

/// For each VM, a script for each life. The last is repeated.
struct Scripts<'a>([&'a [&'a [Step]]; 3]);

struct Actor {
    number: usize,
    /// Readable once it has been shut down.
    ended: UnixStream,
    _other_end: UnixStream,
    report: UnixStream,
}

impl Host for Scripts<'_> {
    fn start(&mut self, number: usize, _: Settings) -> Result<(Box<dyn Guest>, UnixStream), Error> {
        let lives = self.0[number];
        let script = lives[count(&format!("start {number}")).min(lives.len() - 1)].to_vec();
        log("start", number);
        let [(ended, _other_end), (report, stream)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        let [ending, mut reporter] = [&ended, &report].map(|it| it.try_clone().unwrap());
        thread::spawn(move || {
            for step in script {
                match step {
                    Say(text) => drop(reporter.write_all(text.as_bytes())),
                    Until(entry, times) => {
                        while count(entry) < times {
                            thread::sleep(Duration::from_millis(1));
                        }
                    }
                    End => ending.shutdown(Shutdown::Read).unwrap(),
                }
            }
        });
        Ok((Box::new(Actor { number, ended, _other_end, report }), stream))
    }

    fn report_lag(&self) -> Duration {
        Duration::ZERO
    }
}

impl AsFd for Actor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

impl Guest for Actor {
    fn ready(&mut self, _: Option<Duration>) -> io::Result<()> {
        log("ready", self.number);
        Ok(())
    }

    fn printer(&self) -> crate::guest::Printer {
        Box::new(|_| {})
    }

    fn terminate(&mut self) {
        log("terminate", self.number);
    }

    fn kill(&mut self) {
        log("kill", self.number);
        self.report.shutdown(Shutdown::Write).unwrap();
        self.ended.shutdown(Shutdown::Read).unwrap();
    }

    fn set_suspended(&mut self, _: bool) {}

    fn wait(&mut self) -> io::Result<String> {
        Ok("as scripted".into())
    }
}

/// The script of VM 2 when it has no part to play.
const BYSTANDER: &[&[Step]] = &[&[READY, Until("terminate 2", 1), EXIT, End]];

/// Runs `app`, `b` and `c`, with `b` as `change` leaves it. Gives the outcome and the log.
fn run(order: Order, change: fn(&mut Vm), scripts: [&[&[Step]]; 3]) -> (Outcome, Vec<String>) {
    let _turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    LOG.lock().unwrap().clear();
    let mut vms = ["app", "b", "c"].map(|name| Vm {
        name: name.into(),
        compartments: vec![name.into()],
        rights: Rights::empty(),
        max_restarts: 0,
        call_timeout: None,
        strangers: Vec::new(),
    });
    change(&mut vms[1]);
    let options = Options {
        images: vec!["/dev/null".into(); vms.len()],
        vms: vms.into(),
        timeout: Some(Duration::from_secs(60)),
        ..Options::from_profile(&Profile::default())
    };
    let (mut network, mut signals) = (Connection::default(), Signals::catch().unwrap());
    let outcome = supervise(&options, &mut Scripts(scripts), order, &mut network, &mut signals);
    (outcome.unwrap(), LOG.lock().unwrap().clone())
}

fn verdict(outcome: &Outcome) -> (u8, Option<&str>, Option<&str>) {
    let kind = outcome.fault.as_ref().map(|fault| fault.kind.as_str());
    (outcome.status, outcome.compartment.as_deref(), kind)
}

#[test]
fn in_reverse_order_each_vm_waits_for_the_next_and_all_end_with_the_application() {
    let b = [READY, Until("terminate 1", 1), STATISTICS, EXIT, End];
    let app = [READY, Until("ready 0", 1), Say("heap=app 1 1 1\0cause=exit\0status=7\0"), End];
    let (outcome, log) = run(Order::Reverse, |_| {}, [&[&app], &[&b], BYSTANDER]);
    assert_eq!(log[..6], ["start 2", "ready 2", "start 1", "ready 1", "start 0", "ready 0"]);
    assert_eq!((outcome.status, outcome.heaps.len(), outcome.crossings.len()), (7, 2, 1));
}

#[test]
fn another_vm_s_exit_or_silence_is_its_fault_and_never_the_application_s_exit() {
    for last_word in [EXIT, Say("")] {
        let b = [READY, Until("ready 0", 1), last_word, End];
        let (outcome, log) = run(Order::Together, |_| {}, [&[&[READY]], &[&b], BYSTANDER]);
        assert_eq!(verdict(&outcome), (70, Some("b"), Some("lost")));
        assert!(log.contains(&"kill 0".into()), "{log:?}");
    }
}

#[test]
fn a_fault_wins_over_the_application_s_exit_even_if_it_is_heard_of_later() {
    let app = [READY, Until("ready 1", 1), EXIT, End];
    let b = [READY, Until("terminate 1", 1), PANIC, End];
    let scripts = [&[&app[..]][..], &[&b], BYSTANDER];
    assert_eq!(verdict(&run(Order::Together, |_| {}, scripts).0), (70, Some("b"), None));

    let (outcome, _) = run(Order::Together, |b| b.max_restarts = 1, scripts);
    assert_eq!((outcome.status, outcome.restarts.len()), (0, 0));
}

#[test]
fn reboots_are_counted_and_the_statistics_of_all_lives_add_up() {
    let app = [READY, Until("ready 1", 2), EXIT, End];
    let first =
        [READY, Until("ready 1", 1), STATISTICS, Say("restarted=app\0"), STATISTICS, PANIC, End];
    let second = [READY, Until("terminate 1", 1), STATISTICS, EXIT, End];
    let scripts = [&[&app[..]][..], &[&first, &second], BYSTANDER];
    let (outcome, _) = run(Order::Together, |b| b.max_restarts = 1, scripts);
    assert_eq!((outcome.status, outcome.crossings[0].count, outcome.heaps.len()), (0, 4, 1));
    assert_eq!(outcome.restarts, [("b".into(), 1)].into());
}

#[test]
fn a_vm_that_no_longer_boots_runs_out_of_restarts_and_one_that_never_did_is_not_tried_again() {
    let restartable = |b: &mut Vm| b.max_restarts = 3;
    let lives: &[&[Step]] = &[&[READY, PANIC, End], &[End]];
    let (outcome, _) = run(Order::Together, restartable, [&[&[READY]], lives, BYSTANDER]);
    assert_eq!((outcome.status, outcome.restarts["b"]), (70, 3));
    assert!(outcome.message.unwrap().ends_with("; b is past max-restarts = 3"));

    let (outcome, _) = run(Order::Together, restartable, [&[&[READY]], &[&[End]], BYSTANDER]);
    assert_eq!((outcome.status, outcome.restarts.len()), (125, 0));
}

#[test]
fn an_overrun_is_believed_only_of_a_callers_or_callees_vm_that_has_a_timeout() {
    let timed = |b: &mut Vm| b.call_timeout = Some(Duration::from_nanos(1));
    let accusations = Say("overrun=0\0overrun=1\0overrun=2\0overrun=7\0overrun=x\0");
    let b: &[&[Step]] = &[&[READY, Until("terminate 1", 1), EXIT, End]];
    let app = [READY, Until("ready 1", 1), accusations, EXIT, End];
    assert_eq!(run(Order::Together, |_| {}, [&[&app], b, BYSTANDER]).0.status, 0);
    let stranger =
        |b: &mut Vm| (b.call_timeout, b.strangers) = (Some(Duration::from_nanos(1)), vec![0]);
    assert_eq!(run(Order::Together, stranger, [&[&app], b, BYSTANDER]).0.status, 0);
    let (outcome, _) = run(Order::Together, timed, [&[&app], b, BYSTANDER]);
    assert_eq!(verdict(&outcome), (70, Some("b"), Some("timeout")));
}

#[test]
fn a_second_caller_s_word_of_the_same_overrun_spares_the_new_life() {
    let change = |b: &mut Vm| (b.call_timeout, b.max_restarts) = (Some(Duration::from_nanos(1)), 5);
    let overrun = Say("overrun=1\0");
    let app = [READY, Until("ready 1", 1), overrun, Until("ready 1", 2), EXIT, End];
    // Once `c` is seen to be ready, what it said before has been judged.
    let c = [Until("start 1", 2), overrun, READY, Until("terminate 2", 1), EXIT, End];
    let second = [Until("ready 2", 1), READY, Until("terminate 1", 1), EXIT, End];
    let (outcome, _) = run(Order::Together, change, [&[&app], &[&[READY], &second], &[&c]]);
    assert_eq!((outcome.status, outcome.restarts["b"]), (0, 1));
}
