//! Turns a fault's addresses into the frames that its author would recognise, and those into text.

use std::fmt::{self, Display};

use backend::symbol;
use serde::Serialize;

/// The functions that stand between a trampoline, or a thread's start, and the user's code.
const PLUMBING: [&str; 4] =
    ["gates::wire::serve", "gates::wire::call", symbol::ENTRY, symbol::START];
/// The items that `#[gate]` puts inside the function that it marks.
const BODY: &str = "::gate_body";
const STUB: &str = "::gate_stub";
const ENTRY: &str = "::gate_entry";
/// Where a call from another VM enters a gate, and what leads up to that.
const REMOTE_CALL: &str = "rpc::serve::run";
const REMOTE_PLUMBING: [&str; 3] = ["rpc::", "core::", "caisson.rpc."];

/// One line of a backtrace. Inlined functions share the address of the one that holds them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Frame {
    /// Hexadecimal: the instruction that faulted, or else a return address.
    pub address: String,
    #[serde(flatten)]
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Location {
    Source {
        function: Option<String>,
        file: Option<String>,
        line: Option<u32>,
        inlined: bool,
    },
    /// A trampoline, and the compartments on its two sides.
    Gate {
        gate: String,
        from: String,
        to: String,
    },
}

impl Default for Location {
    /// An address of which nothing is known.
    fn default() -> Self {
        Self::Source { function: None, file: None, line: None, inlined: false }
    }
}

impl Frame {
    fn inlined(&self) -> bool {
        matches!(self.location, Location::Source { inlined: true, .. })
    }

    fn function(&self) -> &str {
        match &self.location {
            Location::Source { function: Some(function), .. } => function,
            _ => "",
        }
    }
}

impl Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            Location::Gate { gate, from, to } => {
                write!(formatter, "-- gate {gate}, from {from} to {to} --")
            }
            Location::Source { function, file, line, inlined } => {
                formatter.write_str(function.as_ref().unwrap_or(&self.address))?;
                file.iter().try_for_each(|file| write!(formatter, " at {file}"))?;
                line.iter().try_for_each(|line| write!(formatter, ":{line}"))?;
                formatter.write_str(if *inlined { " (inlined)" } else { "" })
            }
        }
    }
}

/// Leaves out the machinery of panics and gates, unless the fault itself lies there.
pub(super) fn tidy(mut frames: Vec<Frame>, panicked: bool) -> Vec<Frame> {
    let raises = |frame: &Frame| frame.function().starts_with("core::panicking::");
    if let Some(first) = frames.iter().position(raises).filter(|_| panicked) {
        let count = first + frames[first..].iter().take_while(|frame| raises(frame)).count();
        frames.drain(..count.min(frames.len() - 1));
    }
    let (mut kept, mut wrapper) = (Vec::<Frame>::new(), None);
    let mut serves = false;
    for mut frame in frames {
        let name = frame.function().to_owned();
        serves &= REMOTE_PLUMBING.iter().any(|path| name.starts_with(path));
        // The marked function itself only chooses between its body and its stub.
        let chooses = wrapper.take().is_some_and(|wrapper| wrapper == name);
        wrapper = name.strip_suffix(BODY).or(name.strip_suffix(STUB)).map(String::from);
        let generated = serves
            || [STUB, ENTRY].iter().any(|item| name.contains(item))
            || PLUMBING.iter().any(|path| name.starts_with(path));
        serves |= name == REMOTE_CALL;
        if let Location::Source { function: Some(function), .. } = &mut frame.location {
            *function = name.replace(BODY, "");
        }
        if kept.is_empty() || !(chooses || generated) {
            kept.push(frame);
        } else if !frame.inlined()
            && let Some(Frame { location: Location::Source { inlined, .. }, .. }) = kept.last_mut()
        {
            // What was inlined into a function that is left out takes its place.
            *inlined = false;
        }
    }
    kept
}

/// A line for each frame. A call that recursion repeats is shown once.
pub(super) fn lines(frames: &[Frame]) -> Vec<String> {
    let calls: Vec<_> = frames.split_inclusive(|frame| !frame.inlined()).collect();
    let mut lines = Vec::new();
    for run in calls.chunk_by(PartialEq::eq) {
        lines.extend(run[0].iter().map(Frame::to_string));
        if let Some(last) = lines.last_mut().filter(|_| run.len() > 1) {
            *last += &format!(" ({} times)", run.len());
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(functions: &[&str], panicked: bool) -> Vec<String> {
        let frame = |&function: &&str| {
            let function = Some(function.into());
            let location = Location::Source { function, file: None, line: None, inlined: false };
            Frame { address: "0x10".into(), location }
        };
        lines(&tidy(functions.iter().map(frame).collect(), panicked))
    }

    #[test]
    fn a_gate_shows_as_the_function_that_was_written() {
        let functions = [
            "net::send::gate_body::{{closure}}",
            "net::send::gate_body",
            "net::send::gate_entry::{{closure}}",
            "gates::wire::serve",
            "caisson.gate.net.send",
            "gates::wire::call",
            "net::send::gate_stub",
            "net::send",
            "posix::write",
        ];
        assert_eq!(
            shown(&functions, false),
            ["net::send::{{closure}}", "net::send", "posix::write"]
        );
        assert_eq!(shown(&functions[3..], false), ["gates::wire::serve", "posix::write"]);
    }

    #[test]
    fn a_call_from_another_vm_takes_one_line() {
        let functions = ["net::send", REMOTE_CALL, "core::map", "rpc::serve::answer", "net::poll"];
        assert_eq!(shown(&functions, false), ["net::send", REMOTE_CALL, "net::poll"]);
        assert_eq!(shown(&functions[2..], false), functions[2..]);
    }

    #[test]
    fn a_panic_starts_where_it_was_raised() {
        let functions = ["monitor::panic", "core::panicking::panic_fmt", "net::poll"];
        assert_eq!(shown(&functions, true), ["net::poll"]);
        assert_eq!(shown(&functions[..2], true), ["core::panicking::panic_fmt"]);
        assert_eq!(shown(&functions, false), functions);
    }

    #[test]
    fn recursion_takes_one_line() {
        assert_eq!(shown(&["a", "b", "b", "b", "a"], false), ["a", "b (3 times)", "a"]);
    }
}
