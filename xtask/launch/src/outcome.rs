//! Who ended a run and why, read from the monitor's report.

use std::collections::BTreeMap;
use std::path::Path;

use abi::boot::{records, report};
use serde::Serialize;

use crate::error::{During, Error};
use crate::report::Frame;
use crate::statistics::{Copied, Crossings, Heap};

pub(crate) const STATUS_USAGE: u8 = 2;
pub(crate) const STATUS_TIMEOUT: u8 = 124;
pub(crate) const STATUS_FAILED: u8 = 125;
/// What a shell shows for a process that SIGKILL ended.
pub(crate) const STATUS_KILLED: u8 = 128 + 9;

/// Raised when a field of the JSON changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;

/// How a run ended. `--result` writes this as one JSON object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Outcome {
    version: u32,
    /// The exit status that the tool should end with.
    pub status: u8,
    pub ended_by: EndedBy,
    /// One of [`report::CAUSE`], or `checkpoint`, `timeout`, `killed`, `no-report` or `launch-failed`.
    pub cause: String,
    /// One line for people. It has been written to standard error if it needed to be.
    pub message: Option<String>,
    /// The compartment that ended the run.
    pub compartment: Option<String>,
    pub thread: Option<u64>,
    #[serde(flatten)]
    pub fault: Option<Fault>,
    /// Of the fault or panic that ended the run, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backtrace: Vec<Frame>,
    /// How often each compartment was restarted, for those that were.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub restarts: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crossings: Vec<Crossings>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heaps: Vec<Heap>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copied: Vec<Copied>,
    /// How many entries of the event log were dropped when it was full, as the run had no `--event-log`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events_dropped: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EndedBy {
    /// It exited, or a signal ended it.
    Application,
    /// The monitor halted the image or refused to start it.
    Monitor,
    Timeout,
    /// The launch failed, the image died with no report, or the user had it killed or stopped.
    Launcher,
}

/// The fields mean what those of [`report`] do. Addresses are hexadecimal text, since many readers
/// of JSON round large numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fault {
    #[serde(rename = "fault")]
    pub kind: String,
    pub access: Option<String>,
    pub address: Option<String>,
    /// The static or function that holds `address`, and the offset there.
    pub symbol: Option<String>,
    pub owner: Option<String>,
    pub region: Option<String>,
    pub instruction: Option<String>,
}

impl Outcome {
    pub(crate) fn new(ended_by: EndedBy, cause: &str, status: u8, message: Option<String>) -> Self {
        Self {
            version: FORMAT_VERSION,
            status,
            ended_by,
            cause: cause.into(),
            message,
            compartment: None,
            thread: None,
            fault: None,
            backtrace: Vec::new(),
            restarts: BTreeMap::new(),
            crossings: Vec::new(),
            heaps: Vec::new(),
            copied: Vec::new(),
            events_dropped: None,
        }
    }

    /// The outcome of a run that never began, as when its build failed.
    pub fn not_launched(status: u8, message: impl Into<String>) -> Self {
        Self::new(EndedBy::Launcher, "launch-failed", status, Some(message.into()))
    }

    /// `None` unless the report is whole.
    pub(crate) fn from_report(stream: &[u8]) -> Option<Self> {
        let all = |key: &'static str| {
            let found = records(stream).filter(move |(each, _)| *each == key.as_bytes());
            found.map(|(_, value)| String::from_utf8_lossy(value).into_owned())
        };
        let text = |key| all(key).last();
        let number = |key| text(key)?.parse::<u64>().ok();
        let address = |key| number(key).map(|address| format!("{address:#x}"));

        let status = text(report::STATUS)?.parse().ok()?;
        let cause = text(report::CAUSE)?;
        let ended_by = match cause.as_str() {
            "exit" | "signal" => EndedBy::Application,
            abi::checkpoint::CAUSE => EndedBy::Launcher,
            _ => EndedBy::Monitor,
        };
        let counters = all(report::CROSSINGS).filter_map(|line| Crossings::parse(&line));
        let (copies, crossings): (Vec<_>, _) = counters.partition(|it| it.gate == report::COPIED);
        Some(Self {
            compartment: text(report::COMPARTMENT),
            thread: number(report::THREAD),
            fault: text(report::FAULT).map(|kind| Fault {
                kind,
                access: text(report::ACCESS),
                address: address(report::ADDRESS),
                symbol: None,
                owner: text(report::OWNER),
                region: text(report::REGION),
                instruction: address(report::INSTRUCTION),
            }),
            crossings,
            copied: copies.into_iter().map(Copied::from).collect(),
            heaps: all(report::HEAP).filter_map(|line| Heap::parse(&line)).collect(),
            events_dropped: number(abi::protected::record::DROPPED),
            ..Self::new(ended_by, &cause, status, text(report::MESSAGE))
        })
    }

    /// Writes the JSON of `--result`.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let action = || format!("write the result to {}", path.display());
        let json = serde_json::to_string_pretty(self).during(action())?;
        std::fs::write(path, json + "\n").during(action())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_that_exits_70_is_told_from_a_fault() {
        let exit = Outcome::from_report(b"ready=\0cause=exit\0status=70\0").unwrap();
        assert_eq!((exit.status, exit.ended_by), (70, EndedBy::Application));

        let fault =
            b"cause=fault\0compartment=app\0fault=key\0address=4096\0owner=net\0status=70\0";
        let json = serde_json::to_value(Outcome::from_report(fault).unwrap()).unwrap();
        assert_eq!(json["version"], 1);
        assert_eq!(json["ended_by"], "monitor");
        assert_eq!((&json["fault"], &json["address"]), (&"key".into(), &"0x1000".into()));
    }

    #[test]
    fn a_report_that_is_cut_short_or_malformed_gives_no_outcome() {
        for report in ["", "cause=exit\0", "cause=exit\0status=0", "cause=exit\0status=256\0"] {
            assert_eq!(Outcome::from_report(report.as_bytes()), None, "{report:?}");
        }
    }
}
