//! Prints backtraces from a thread of its own, so that no guest waits for symbols to be looked up.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use super::backtrace::{self, Frame};
use super::symbols::Symbols;
use super::{Incident, Sources};
use crate::outcome::Outcome;

/// Survived faults that arrive while this many wait are counted, and not explained.
const MAX_WAITING: usize = 1024;
/// How many different backtraces are remembered, so that a repeat can take one line.
const MAX_REMEMBERED: usize = 1024;

enum Request {
    Survived(Incident),
    Fatal(Incident),
}

struct Explanation {
    symbol: Option<String>,
    frames: Vec<Frame>,
}

pub(crate) struct Explainer {
    requests: SyncSender<Request>,
    /// Gives the explanation of the fatal fault.
    worker: JoinHandle<Option<Explanation>>,
    skipped: u64,
}

impl Explainer {
    /// `image` is read at the first fault. `print` puts a notice after what the guest has written.
    pub fn start(
        image: File,
        sources: Sources,
        print: impl Fn(&str) + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, received) = sync_channel(MAX_WAITING);
        let worker =
            thread::Builder::new().spawn(move || work(image, sources, &received, print))?;
        Ok(Self { requests, worker, skipped: 0 })
    }

    /// Never blocks.
    pub fn survived(&mut self, incident: Incident) {
        self.skipped += u64::from(self.requests.try_send(Request::Survived(incident)).is_err());
    }

    /// Prints all that is waiting, and adds what is known of the `fatal` fault to `outcome`.
    pub fn finish(self, fatal: Option<Incident>, outcome: &mut Outcome) {
        // If the worker has gone, the outcome stands without its help.
        let _ = fatal.map(|incident| self.requests.send(Request::Fatal(incident)));
        drop(self.requests);
        if let Ok(Some(Explanation { symbol, frames })) = self.worker.join() {
            outcome.backtrace = frames;
            if let Some(fault) = &mut outcome.fault {
                fault.symbol = symbol;
            }
        }
        if self.skipped != 0 {
            let count = self.skipped;
            crate::notice(format_args!("{count} faults came too quickly to be given a backtrace"));
        }
    }
}

fn work(
    mut image: File,
    sources: Sources,
    requests: &Receiver<Request>,
    print: impl Fn(&str),
) -> Option<Explanation> {
    let first = requests.recv().ok()?;
    let mut bytes = Vec::new();
    let symbols = image.read_to_end(&mut bytes).map_err(Into::into);
    let symbols = symbols
        .and_then(|_| Symbols::parse(&bytes, sources))
        .inspect_err(|error| print(&format!("cannot read the image's symbols: {error}")))
        .ok();

    let (mut numbers, mut count) = (HashMap::new(), 0_u64);
    for request in [first].into_iter().chain(requests) {
        let (Request::Survived(incident) | Request::Fatal(incident)) = &request;
        let (compartment, fatal) = (&incident.compartment, matches!(request, Request::Fatal(_)));
        if let Some(number) = numbers.get(incident).filter(|_| !fatal) {
            print(&format!("backtrace {number} again, in {compartment}"));
            continue;
        }
        count += 1;
        let explanation = explain(symbols.as_ref(), incident);
        let address = incident.address.zip(explanation.symbol.as_ref());
        let lines =
            (address.map(|(address, symbol)| format!("{address:#x} is {symbol}")).into_iter())
                .chain(backtrace::lines(&explanation.frames));
        // Names and paths come from the image, and must not steer a terminal.
        let lines = lines.map(|line| format!("\n    {}", line.replace(char::is_control, " ")));
        print(&format!("backtrace {count}, in {compartment}:{}", String::from_iter(lines)));
        if fatal {
            return Some(explanation);
        }
        if numbers.len() == MAX_REMEMBERED {
            numbers.clear();
        }
        numbers.insert(incident.clone(), count);
    }
    None
}

fn explain(symbols: Option<&Symbols>, incident: &Incident) -> Explanation {
    let mut frames = Vec::new();
    for (depth, &address) in incident.frames.iter().enumerate() {
        // A return address may already belong to the line after the call.
        let within = address.saturating_sub((depth != 0 || incident.panicked).into());
        let locations = symbols.map_or(vec![Default::default()], |symbols| symbols.locate(within));
        let address = format!("{address:#x}");
        frames.extend(
            locations.into_iter().map(|location| Frame { address: address.clone(), location }),
        );
    }
    Explanation {
        symbol: incident.address.and_then(|address| symbols?.name(address)),
        frames: backtrace::tidy(frames, incident.panicked),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    fn incident(address: u64) -> Incident {
        Incident { compartment: "net".into(), frames: vec![address], ..Incident::default() }
    }

    fn start(print: impl Fn(&str) + Send + 'static) -> Explainer {
        Explainer::start(File::open("/dev/null").unwrap(), Sources::default(), print).unwrap()
    }

    #[test]
    fn a_repeat_takes_one_line_unless_it_is_fatal_and_addresses_stand_in_for_symbols() {
        let (sender, printed) = channel();
        let mut explainer = start(move |text| sender.send(text.to_owned()).unwrap());
        [16, 32, 16].into_iter().for_each(|address| explainer.survived(incident(address)));
        let mut outcome = Outcome::not_launched(70, "");
        explainer.finish(Some(incident(16)), &mut outcome);

        assert!(printed.recv().unwrap().starts_with("cannot read the image's symbols"));
        assert_eq!(
            Vec::from_iter(printed),
            [
                "backtrace 1, in net:\n    0x10",
                "backtrace 2, in net:\n    0x20",
                "backtrace 1 again, in net",
                "backtrace 3, in net:\n    0x10",
            ]
        );
        assert_eq!(outcome.backtrace[0].address, "0x10");
    }

    #[test]
    fn a_stuck_reader_of_standard_error_holds_up_nobody() {
        let (release, stuck) = channel::<()>();
        let mut explainer = start(move |_| _ = stuck.recv());
        (0..2 * MAX_WAITING).for_each(|_| explainer.survived(incident(16)));
        assert!(explainer.skipped >= MAX_WAITING as u64 - 1);
        drop(release);
    }
}
