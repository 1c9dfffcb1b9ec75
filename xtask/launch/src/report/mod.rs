//! Reads the monitor's report as it arrives, and explains each fault in it.

mod backtrace;
mod explainer;
mod sources;
mod symbols;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use abi::boot::{records, report};
use abi::layout::{MAX_COMPARTMENTS, MAX_VMS};

pub use self::backtrace::{Frame, Location};
pub(crate) use self::explainer::Explainer;
pub(crate) use self::sources::Sources;
use crate::outcome::Outcome;

/// The most that a guest may report with no restart in between.
const MAX_PENDING_BYTES: usize = 4 << 20;
/// Above the monitor's own limit.
const MAX_FRAMES: usize = 256;

/// A fault or a panic, as far as the monitor can describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Incident {
    compartment: String,
    /// A panic is a call to the monitor, so even its first frame is a return address.
    panicked: bool,
    /// The memory that could not be reached.
    address: Option<u64>,
    frames: Vec<u64>,
}

impl Incident {
    fn read(stream: &[u8]) -> Option<Self> {
        let (mut incident, mut instruction) = (Self::default(), None);
        for (key, value) in records(stream) {
            let value = String::from_utf8_lossy(value);
            match str::from_utf8(key).unwrap_or_default() {
                report::COMPARTMENT => incident.compartment = value.into(),
                report::CAUSE => incident.panicked = value == "panic",
                report::ADDRESS => incident.address = value.parse().ok(),
                report::INSTRUCTION => instruction = value.parse::<u64>().ok(),
                report::FRAME if incident.frames.len() < MAX_FRAMES => {
                    incident.frames.extend(value.parse::<u64>().ok());
                }
                _ => {}
            }
        }
        if incident.frames.is_empty() {
            incident.frames.push(instruction?);
        }
        Some(incident)
    }
}

/// Keeps only the records since the last restart, and a count of the restarts.
#[derive(Default)]
pub(crate) struct Report {
    pending: Vec<u8>,
    /// Where the unfinished record at the end of `pending` starts.
    whole_bytes: usize,
    pub ready: bool,
    /// What the guest's clock read when it became ready.
    pub uptime: Option<Duration>,
    /// The guest has passed a limit, and nothing more is taken.
    pub overflowed: bool,
    pub restarts: BTreeMap<String, u64>,
    /// The numbers of the VMs that it says are stuck.
    pub overruns: BTreeSet<usize>,
    /// The entries of its event log that nobody has taken from here yet.
    pub events: Vec<String>,
    /// It has begun to tell of a fault or of its end.
    pub has_news: bool,
    /// Its last record has come.
    pub is_whole: bool,
}

impl Report {
    /// Takes the next bytes, and hands over each fault that they show to have been survived.
    pub fn extend(&mut self, bytes: &[u8], mut survived: impl FnMut(Incident)) {
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            self.overflowed |= self.pending.len() + piece.len() > MAX_PENDING_BYTES
                || self.restarts.len() > MAX_COMPARTMENTS;
            if self.overflowed {
                return;
            }
            self.pending.extend_from_slice(piece);
            if !piece.ends_with(&[0]) {
                return;
            }
            let (key, value) =
                records(&self.pending[self.whole_bytes..]).next().unwrap_or_default();
            if key == abi::protected::record::ENTRY.as_bytes() {
                self.events.push(String::from_utf8_lossy(value).into());
                self.pending.truncate(self.whole_bytes);
                continue;
            }
            if key == report::READY.as_bytes() {
                let uptime_ns = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
                (self.ready, self.uptime) = (true, uptime_ns.map(Duration::from_nanos));
            }
            self.has_news |= ![report::READY, report::OVERRUN].map(str::as_bytes).contains(&key);
            self.is_whole |= key == report::STATUS.as_bytes();
            if key == report::OVERRUN.as_bytes() {
                let number = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
                self.overruns.extend(number.filter(|number: &usize| *number < MAX_VMS));
                self.pending.truncate(self.whole_bytes);
            } else if key == report::RESTARTED.as_bytes() {
                *self.restarts.entry(String::from_utf8_lossy(value).into()).or_default() += 1;
                Incident::read(&self.pending).map(&mut survived);
                self.pending.clear();
            } else if key == report::PROCESS_ENDED.as_bytes() {
                Incident::read(&self.pending).map(&mut survived);
                self.pending.clear();
            }
            self.whole_bytes = self.pending.len();
        }
    }

    /// How the monitor says that the run ended, and the fault that ended it, if one did.
    pub fn ending(&self) -> Option<(Outcome, Option<Incident>)> {
        Some((Outcome::from_report(&self.pending)?, Incident::read(&self.pending)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SURVIVED: &[u8] = b"fault=key\0thread=2\0instruction=16\0address=4096\0owner=net\0\
        frame=16\0frame=32\0message=oops\0cause=fault\0compartment=a\0restarted=a\0";

    #[test]
    fn a_survived_fault_is_handed_over_and_leaves_nothing_in_the_outcome() {
        let stream = [b"ready=\0", SURVIVED, b"restarted=b\0cause=exit\0status=0\0"].concat();
        for chunk_bytes in [1, 7, stream.len()] {
            let (mut report, mut survived) = (Report::default(), Vec::new());
            for chunk in stream.chunks(chunk_bytes) {
                report.extend(chunk, |incident| survived.push(incident));
            }
            let (compartment, frames) = ("a".into(), vec![16, 32]);
            let incident = Incident { compartment, panicked: false, address: Some(4096), frames };
            assert_eq!(survived, [incident]);
            assert!(report.ready);
            assert_eq!(report.restarts, [("a".into(), 1), ("b".into(), 1)].into());
            let plain = Outcome::from_report(b"cause=exit\0status=0\0").unwrap();
            assert_eq!(report.ending(), Some((plain, None)));
        }
    }

    #[test]
    fn only_a_report_with_no_restart_in_it_can_overflow() {
        let mut report = Report::default();
        let count = 2 * MAX_PENDING_BYTES / SURVIVED.len();
        (0..count).for_each(|_| report.extend(SURVIVED, drop));
        assert_eq!((report.overflowed, report.restarts["a"]), (false, count as u64));
        assert!(report.pending.capacity() < 4 * SURVIVED.len());

        report.extend(&vec![b'x'; MAX_PENDING_BYTES + 1], drop);
        assert!(report.overflowed);
    }

    #[test]
    fn a_fault_with_no_frames_is_placed_by_its_instruction() {
        assert_eq!(Incident::read(b"fault=memory\0instruction=7\0").unwrap().frames, [7]);
        assert_eq!(Incident::read(b"fault=injected\0cause=fault\0"), None);
    }
}
