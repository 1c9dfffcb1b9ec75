//! Just enough of a Redis client (RESP2) to check a server's answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::{Guest, Run, connect, free_port};

/// The port that Redis listens on in the guest.
pub const PORT: u16 = 6379;
/// What Redis logs once it listens.
pub const READY: &str = "Ready to accept connections";

/// Starts a Redis image, and gives it with its port on the host once it listens.
#[track_caller]
pub fn start(run: Run) -> (Guest, u16) {
    let port = free_port();
    let mut guest = run.port(port, PORT).start();
    guest.wait_for(READY);
    (guest, port)
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Nil,
    Integer(i64),
    /// A simple or a bulk string.
    Text(Vec<u8>),
    Error(String),
    List(Vec<Reply>),
}

impl Reply {
    pub fn text(text: impl Into<Vec<u8>>) -> Self {
        Self::Text(text.into())
    }
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self(BufReader::new(connect(port).unwrap()))
    }

    /// Sends the words of `command` and waits for the reply.
    #[track_caller]
    pub fn call(&mut self, command: &str) -> Reply {
        self.send([command.split(' ')]);
        self.receive()
    }

    /// Sends commands, each a list of words, in one write.
    #[track_caller]
    pub fn send<W: AsRef<[u8]>>(
        &mut self,
        commands: impl IntoIterator<Item = impl IntoIterator<Item = W>>,
    ) {
        let mut request = Vec::new();
        for command in commands {
            let words: Vec<W> = command.into_iter().collect();
            write!(request, "*{}\r\n", words.len()).unwrap();
            for word in words.iter().map(AsRef::as_ref) {
                write!(request, "${}\r\n", word.len()).unwrap();
                request.extend_from_slice(word);
                request.extend_from_slice(b"\r\n");
            }
        }
        self.0.get_mut().write_all(&request).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let (kind, rest) = line.trim_end().split_at_checked(1).expect("Redis stays connected");
        match kind {
            "+" => Reply::text(rest),
            "-" => Reply::Error(rest.into()),
            ":" => Reply::Integer(rest.parse().unwrap()),
            "$" | "*" if rest == "-1" => Reply::Nil,
            "*" => Reply::List((0..rest.parse().unwrap()).map(|_: usize| self.receive()).collect()),
            "$" => {
                let mut bytes = vec![0; rest.parse().unwrap()];
                self.0.read_exact(&mut bytes).unwrap();
                self.0.read_exact(&mut [0; 2]).unwrap();
                Reply::Text(bytes)
            }
            _ => panic!("{line:?} is not a reply"),
        }
    }

    /// A number that `INFO` reports.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> u64 {
        let Reply::Text(info) = self.call("INFO") else { panic!("INFO gives text") };
        let info = String::from_utf8(info).unwrap();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().parse().unwrap()
    }
}
