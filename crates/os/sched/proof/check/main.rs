//! Checks the scheduler's source against a table that Table.cs printed: `check TABLE BELLS`.
//!
//! tests/proof builds this beside a copy of src/, with `THREADS` in the environment. It walks every
//! state that the Rust reaches, so the table need not be trusted to be complete.

#![allow(dead_code)]

// The stand-ins below for what the source takes from these two crates.
extern crate self as gates;
extern crate self as monitor;

mod bells;
mod deadlines;
mod run_queue;
mod scheduler;
mod thread_set;

use std::collections::{HashSet, VecDeque};
use std::process::ExitCode;
use std::{env, fs};

use bells::Bells;
pub use core::hash::Hash as Cross;
use scheduler::Scheduler;

pub mod thread {
    pub const MAX_THREADS: usize = match usize::from_str_radix(env!("THREADS"), 10) {
        Ok(threads) => threads,
        Err(_) => panic!("THREADS is not a number"),
    };
}

/// The scheduler treats all bells alike.
pub mod bell {
    pub const CONSOLE_INPUT: u64 = 0;
    pub const NET_DEVICE: u64 = 0;
    pub const TERMINATE: u64 = 0;
    pub const RESTARTED: u64 = 0;
    pub const PEER: u64 = 0;
    pub const CHECKPOINT: u64 = 0;
}

const FOREVER: u64 = u64::MAX;

enum Error {
    NoSuchThread,
    AlreadyAdmitted,
}

#[derive(Debug)]
struct Operation<'a> {
    name: &'a str,
    thread: usize,
    bells: Bells,
    time: u64,
}

impl<'a> Operation<'a> {
    fn parse(text: &'a str) -> Self {
        let [name, thread, bells, time] = text.split(' ').collect::<Vec<_>>()[..] else {
            panic!("not an operation: {text}")
        };
        let bells = Bells::from_bits(bells.parse().unwrap());
        Self { name, thread: thread.parse().unwrap(), bells, time: time.parse().unwrap() }
    }

    /// 0 for a refusal, and otherwise one more than what is returned.
    fn apply(&self, scheduler: &mut Scheduler) -> u64 {
        let &Self { name, thread, bells, time } = self;
        match name {
            "admit" => return scheduler.admit(thread).is_ok().into(),
            "exit" => return scheduler.exit(thread).is_ok().into(),
            "wake" => return scheduler.wake(thread).is_ok().into(),
            "take_news" => return 1 + scheduler.take_news(thread, bells).bits(),
            "choose" => return 1 + number(scheduler.choose()),
            // What `Dispatcher::wait` asks before it blocks.
            "block" if scheduler.check_running(thread).is_err() => return 0,
            "block" if scheduler.has_news(thread, bells) => return 0,
            "block" => scheduler.block(thread, bells, if time == 0 { FOREVER } else { time }),
            "unblock" => scheduler.unblock(thread),
            "ring" => scheduler.ring(bells),
            "expire" => scheduler.expire(|| time),
            "preempt" => scheduler.preempt(),
            _ => panic!("not an operation: {name}"),
        }
        1
    }
}

struct ModelState {
    fields: Vec<u64>,
    /// For each operation, the next state's index and the answer.
    steps: Vec<(usize, u64)>,
}

impl ModelState {
    fn parse(line: &str) -> Self {
        let (fields, steps) = line.split_once('|').unwrap();
        let steps = steps.split_terminator(' ').map(|step| step.split_once(':').unwrap());
        Self {
            fields: fields.bytes().map(|field| (field - b'0').into()).collect(),
            steps: steps
                .map(|(next, answer)| (next.parse().unwrap(), answer.parse().unwrap()))
                .collect(),
        }
    }
}

fn number(option: Option<usize>) -> u64 {
    option.map_or(0, |value| 1 + value as u64)
}

fn main() -> ExitCode {
    let [_, table, bells] = &env::args().collect::<Vec<_>>()[..] else { panic!("wrong arguments") };
    let (table, bells) = (fs::read_to_string(table).unwrap(), bells.parse().unwrap());
    let mut lines = table.lines();
    let operations: Vec<_> =
        lines.next().unwrap().split_terminator(';').map(Operation::parse).collect();
    let model: Vec<_> = lines.map(ModelState::parse).collect();

    let start = Scheduler::new();
    if start.fields(bells) != model[0].fields {
        println!("differs from the model at the start");
        return ExitCode::FAILURE;
    }
    // One state of the model is several of the Rust, which differ in the heap's layout.
    let mut seen = HashSet::from([(0, start.hidden())]);
    let mut unexplored = VecDeque::from([(0, start)]);
    while let Some((index, before)) = unexplored.pop_front() {
        assert_eq!(model[index].steps.len(), operations.len());
        for (operation, &(next, answer)) in operations.iter().zip(&model[index].steps) {
            let mut after = before.copy();
            let found = (operation.apply(&mut after), &after.fields(bells));
            let expected = (answer, &model[next].fields);
            if found != expected {
                println!("differs from the model on {operation:?}");
                println!("from:  {:?}\nmodel: {expected:?}\nRust:  {found:?}", model[index].fields);
                return ExitCode::FAILURE;
            }
            if seen.insert((next, after.hidden())) {
                unexplored.push_back((next, after));
            }
        }
    }
    let reached: HashSet<_> = seen.iter().map(|(index, _)| index).collect();
    assert_eq!(reached.len(), model.len());
    println!("{} {} {}", model.len(), seen.len(), seen.len() * operations.len());
    ExitCode::SUCCESS
}
