//! Writes the monitor's event log to a file, as a line of JSON for each entry.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use abi::protected::record;
use serde::Serialize;

use crate::error::{During, Error};

/// Raised when a field of the JSON changes its meaning or goes away.
const FORMAT_VERSION: u32 = 1;

/// The file of `--event-log`, which every VM's entries go to.
pub(crate) struct EventLog(File);

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    /// From the launcher, so that no VM can speak as another.
    vm: &'a str,
    #[serde(flatten)]
    entry: Option<Entry<'a>>,
    /// What a monitor that has been taken over sent in place of an entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    malformed: Option<&'a str>,
}

#[derive(Serialize)]
struct Entry<'a> {
    sequence: u64,
    time_ns: u64,
    thread: u64,
    by: &'a str,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event<'a> {
    Crossing { caller: &'a str, callee: &'a str, gate: &'a str, confirmed: Option<bool> },
    SystemCall { process: u64, number: u64, name: Option<&'a str>, arguments: Vec<String> },
    Result { process: u64, number: u64, name: Option<&'a str>, result: i64 },
    Write { region: &'a str, offset: u64, bytes: &'a str },
    Allocate { region: &'a str, size: u64 },
    Free { region: &'a str },
}

impl<'a> Entry<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let words = Vec::from_iter(text.split(' '));
        let (&[sequence, time_ns, thread, by, kind], fields) = words.split_first_chunk()?;
        let count = |word: &str| word.parse::<u64>().ok();
        let name = |word: &str| abi::system_calls::name_of(count(word)?);
        let event = match (kind, fields) {
            (record::CROSSING, &[caller, gate, confirmed]) => {
                let confirmed = count(confirmed).map(|it| it != 0);
                Event::Crossing { caller, callee: by, gate, confirmed }
            }
            (record::SYSTEM_CALL, &[process, number, ref arguments @ ..]) => Event::SystemCall {
                process: count(process)?,
                number: count(number)?,
                name: name(number),
                arguments: arguments.iter().map(|digits| format!("0x{digits}")).collect(),
            },
            (record::RESULT, &[process, number, result]) => Event::Result {
                process: count(process)?,
                number: count(number)?,
                name: name(number),
                result: result.parse().ok()?,
            },
            (record::WRITE, &[region, offset, bytes]) => {
                Event::Write { region, offset: count(offset)?, bytes }
            }
            (record::ALLOCATE, &[region, size]) => Event::Allocate { region, size: count(size)? },
            (record::FREE, &[region]) => Event::Free { region },
            _ => return None,
        };
        let (sequence, time_ns, thread) = (count(sequence)?, count(time_ns)?, count(thread)?);
        Some(Self { sequence, time_ns, thread, by, event })
    }
}

fn line(vm: &str, text: &str) -> String {
    let entry = Entry::parse(text);
    let malformed = entry.is_none().then_some(text);
    let line = Line { version: FORMAT_VERSION, vm, entry, malformed };
    serde_json::to_string(&line).expect("it holds only text and numbers") + "\n"
}

impl EventLog {
    pub fn create(path: &Path) -> Result<Self, Error> {
        File::create(path).map(Self).during(format!("write the event log to {}", path.display()))
    }

    /// Adds the values of the records that VM `vm` has sent.
    pub fn append(&mut self, vm: &str, entries: &[String]) -> io::Result<()> {
        let lines: String = entries.iter().map(|text| line(vm, text)).collect();
        let written = self.0.write_all(lines.as_bytes());
        written.map_err(|error| io::Error::new(error.kind(), format!("its event log: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::line;

    #[test]
    fn an_entry_gets_names_and_anything_else_is_kept_as_text() {
        assert_eq!(
            line("app", "7 1200 2 system result 1 257 -2"),
            "{\"version\":1,\"vm\":\"app\",\"sequence\":7,\"time_ns\":1200,\"thread\":2,\
             \"by\":\"system\",\"event\":\"result\",\"process\":1,\"number\":257,\
             \"name\":\"openat\",\"result\":-2}\n"
        );
        assert_eq!(
            line("network", "7 \"}\n{"),
            "{\"version\":1,\"vm\":\"network\",\"malformed\":\"7 \\\"}\\n{\"}\n"
        );
    }
}
