//! The command line. Options that iperf's own server has are spelled as it spells them.

use core::fmt;
use core::ops::RangeInclusive;

use net::Reader;

pub const USAGE: &str = "\
Usage: iperf [-s] [OPTION]...
Serves `iperf -c` (iperf 2) over TCP, until SIGTERM.

  -p, --port PORT        The port to listen on [default: 5001]
  -l, --len SIZE         The buffer that each read fills [default: 128K]
  -w, --window SIZE      The sockets' receive buffer (SO_RCVBUF)
      --read-ahead SIZE  What a smaller read fetches from the network stack;
                         with 0, each read is a call to it [default: 16K]
  -h, --help             Prints this

A SIZE is a number of bytes, or of K or M, which are powers of 1024.";

const MAX_BUFFER_BYTES: usize = 16 << 20;
/// Each connection has a buffer of this size.
const MAX_READ_AHEAD_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Serve(Options),
    Help,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Options {
    pub port: u16,
    pub buffer_bytes: usize,
    pub window_bytes: Option<usize>,
    pub read_ahead_bytes: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Error<'a> {
    Unknown(&'a str),
    /// An option that would make it something other than a TCP server.
    Unsupported(&'a str),
    NoValue(&'a str),
    NotAPort(&'a str),
    NotASize {
        option: &'a str,
        value: &'a str,
        bytes: RangeInclusive<usize>,
    },
}

impl Options {
    const DEFAULT: Self = Self {
        port: 5001,
        buffer_bytes: 128 << 10,
        window_bytes: None,
        read_ahead_bytes: Reader::DEFAULT_READ_AHEAD_BYTES,
    };
}

impl Request {
    pub fn parse<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Result<Self, Error<'a>> {
        let mut options = Options::DEFAULT;
        while let Some(argument) = arguments.next() {
            let (option, attached) = split(argument);
            let mut value = || attached.or_else(|| arguments.next()).ok_or(Error::NoValue(option));
            let mut size = |bytes: RangeInclusive<usize>| {
                let value = value()?;
                let size = parse_size(value).filter(|size| bytes.contains(size));
                size.ok_or(Error::NotASize { option, value, bytes })
            };
            match option {
                "-s" | "--server" if attached.is_none() => {}
                "-h" | "--help" => return Ok(Self::Help),
                "-l" | "--len" => options.buffer_bytes = size(1..=MAX_BUFFER_BYTES)?,
                "-w" | "--window" => options.window_bytes = Some(size(1..=MAX_BUFFER_BYTES)?),
                "--read-ahead" => options.read_ahead_bytes = size(0..=MAX_READ_AHEAD_BYTES)?,
                "-p" | "--port" => {
                    let value = value()?;
                    let port = value.trim().parse().ok().filter(|&port| port > 0);
                    options.port = port.ok_or(Error::NotAPort(value))?;
                }
                "-c" | "--client" | "-u" | "--udp" => return Err(Error::Unsupported(option)),
                _ => return Err(Error::Unknown(argument)),
            }
        }
        Ok(Self::Serve(options))
    }
}

/// Parts `--len=8K` or `-l8K` into the option and its value.
fn split(argument: &str) -> (&str, Option<&str>) {
    let parts = match argument.starts_with("--") {
        true => argument.split_once('='),
        false => argument.split_at_checked("-l".len()).filter(|(_, value)| !value.is_empty()),
    };
    parts.map_or((argument, None), |(option, value)| (option, Some(value)))
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit_bytes = match unit.trim_start().to_ascii_uppercase().as_str() {
        "" | "B" => 1,
        "K" | "KB" | "KIB" => 1 << 10,
        "M" | "MB" | "MIB" => 1 << 20,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(unit_bytes)
}

impl fmt::Display for Error<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unknown(argument) => write!(f, "`{argument}` is not an option of this server"),
            Self::Unsupported(option) => {
                write!(f, "`{option}` is not supported: this is a TCP server only")
            }
            Self::NoValue(option) => write!(f, "`{option}` needs a value"),
            Self::NotAPort(value) => write!(f, "`{value}` is not a port from 1 to 65535"),
            Self::NotASize { option, value, bytes } => write!(
                f,
                "`{option}` takes a whole size from {} to {}M, and `{value}` is not one",
                bytes.start(),
                bytes.end() >> 20
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    fn parse(line: &str) -> Result<Request, Error<'_>> {
        Request::parse(line.split_terminator(' '))
    }

    #[test]
    fn each_spelling_gives_the_same_options() {
        assert_eq!(parse(""), Ok(Request::Serve(Options::DEFAULT)));
        for line in [
            "-s -p 80 -l 2048 -w 1M --read-ahead 0",
            "-p80 -l2k -w1024K --read-ahead=0B",
            "--server --port=80 --len 2KiB --window 1mb --read-ahead 0K",
        ] {
            let (buffer_bytes, window_bytes) = (2048, Some(1 << 20));
            let options = Options { port: 80, buffer_bytes, window_bytes, read_ahead_bytes: 0 };
            assert_eq!(parse(line), Ok(Request::Serve(options)), "{line}");
        }
        assert_eq!(parse("-p 80 --help"), Ok(Request::Help));
    }

    #[test]
    fn an_error_names_its_cause() {
        for (line, message) in [
            ("-l", "`-l` needs a value"),
            ("-l 0", "`-l` takes a whole size from 1 to 16M, and `0` is not one"),
            ("--len=17M", "`--len` takes a whole size from 1 to 16M, and `17M` is not one"),
            ("-p 65536", "`65536` is not a port from 1 to 65535"),
            ("-p 0", "`0` is not a port from 1 to 65535"),
            ("-u", "`-u` is not supported: this is a TCP server only"),
            ("-su", "`-su` is not an option of this server"),
            ("-é", "`-é` is not an option of this server"),
            ("256", "`256` is not an option of this server"),
        ] {
            assert_eq!(parse(line).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn only_a_whole_number_and_a_unit_are_a_size() {
        for text in ["", "K", "-1", "1.5K", "1X", "99999999999999999999", "9999999999999999M"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
