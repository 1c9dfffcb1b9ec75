//! A Redis client that knows each reply beforehand, and takes no other.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::server::Server;
use super::unexpected;

pub const PORT: u16 = 6379;
pub const OK: &[u8] = b"+OK\r\n";
pub const NIL: &[u8] = b"$-1\r\n";

const PATIENCE: Duration = Duration::from_secs(60);
const FILLING_PIPELINE: usize = 500;
/// How much of a wrong reply an error repeats.
const QUOTED_BYTES: usize = 40;

/// Commands to send together, and the bytes that must come back.
#[derive(Default)]
pub struct Pipeline {
    pub requests: Vec<u8>,
    replies: Vec<u8>,
    pub commands: u64,
}

impl Pipeline {
    pub fn of(words: &[&[u8]], reply: &[u8]) -> Self {
        let mut pipeline = Self::default();
        pipeline.push(words, reply);
        pipeline
    }

    pub fn push(&mut self, words: &[&[u8]], reply: &[u8]) {
        self.requests.extend_from_slice(format!("*{}\r\n", words.len()).as_bytes());
        words.iter().for_each(|word| self.requests.extend_from_slice(&bulk(word)));
        self.replies.extend_from_slice(reply);
        self.commands += 1;
    }

    pub fn exchange(&self, mut stream: impl Read + Write) -> io::Result<()> {
        stream.write_all(&self.requests)?;
        expect(stream, &self.replies)
    }
}

pub fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

/// Reads `expected`. It stops at the first wrong byte, since a wrong reply may be a shorter one.
pub fn expect(mut stream: impl Read, expected: &[u8]) -> io::Result<()> {
    let mut buffer = vec![0; expected.len()];
    let mut done = 0;
    while done < expected.len() {
        let count = stream.read(&mut buffer[done..])?;
        let (got, wanted) = (&buffer[done..done + count], &expected[done..]);
        if count == 0 || !wanted.starts_with(got) {
            let same = got.iter().zip(wanted).take_while(|(one, other)| one == other).count();
            let quoted = |bytes: &[u8]| {
                bytes[same..bytes.len().min(same + QUOTED_BYTES)].escape_ascii().to_string()
            };
            let (place, all) = (done + same, expected.len());
            let what = format!("\"{}\" at byte {place} of {all}", quoted(wanted));
            return Err(unexpected(&what, &quoted(got)));
        }
        done += count;
    }
    Ok(())
}

pub fn connect(server: &Server) -> io::Result<TcpStream> {
    server.connect(PORT, PATIENCE)
}

pub fn configure(server: &Server, setting: &str, value: u32) -> io::Result<()> {
    let value = value.to_string();
    Pipeline::of(&[b"CONFIG", b"SET", setting.as_bytes(), value.as_bytes()], OK)
        .exchange(connect(server)?)
}

/// Leaves Redis with exactly the keys that `redis-benchmark -r KEYS` uses, if it had no others.
pub fn fill(server: &Server, keys: u32, value_bytes: usize) -> io::Result<()> {
    let (stream, value) = (connect(server)?, vec![b'x'; value_bytes]);
    for first in (0..keys).step_by(FILLING_PIPELINE) {
        let mut pipeline = Pipeline::default();
        for key in (first..keys).take(FILLING_PIPELINE) {
            pipeline.push(&[b"SET", format!("key:{key:012}").as_bytes(), &value], OK);
        }
        pipeline.exchange(&stream)?;
    }
    Pipeline::of(&[b"DBSIZE"], format!(":{keys}\r\n").as_bytes()).exchange(&stream)
}

/// That many connections, each of which Redis has answered once.
pub fn crowd(server: &Server, connections: u32) -> io::Result<Vec<TcpStream>> {
    let ping = Pipeline::of(&[b"PING"], b"+PONG\r\n");
    let join = |_| connect(server).and_then(|stream| ping.exchange(&stream).map(|()| stream));
    (0..connections).map(join).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_arrays_of_bulk_strings() {
        assert_eq!(Pipeline::of(&[b"GET", b""], NIL).requests, b"*2\r\n$3\r\nGET\r\n$0\r\n\r\n");
    }

    #[test]
    fn only_the_expected_bytes_pass_however_they_are_cut() {
        let check = |first: &[u8], second: &[u8]| {
            expect(first.chain(second), b"+OK\r\n:12\r\n").map_err(|error| error.to_string())
        };
        assert_eq!(check(b"+OK\r\n:", b"12\r\n"), Ok(()));
        let wrong = check(b"+OK\r\n:", b"13").unwrap_err();
        assert_eq!(wrong, r#"expected "2\r\n" at byte 7 of 10, and got "3""#);
        assert!(check(b"+OK\r\n", b"").is_err());
    }
}
