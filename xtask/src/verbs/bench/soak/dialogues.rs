//! What the soak's clients ask of Redis and of nginx.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::super::pages::{self, Next, Pages};
use super::super::resp::{self, NIL, OK, Pipeline, bulk};
use super::load::Dialogue;

/// Numbers of files, and their sizes. The first kind is the small one.
pub const FILES: [(usize, usize); 3] = [(500, 1 << 10), (20, 50 << 10), (4, 512 << 10)];
pub const MAX_LARGE_BYTES: usize = 256 << 10;
const MAX_SMALL_BYTES: usize = 200;
/// Each client has this many keys of its own. The first holds large values.
const KEYS: usize = 256;
const MAX_PIPELINE: usize = 16;
/// One exchange in this many is of a large value or file.
const LARGE_ONE_IN: u32 = 50;
const LIFE_MS: &[u8] = b"100";
/// Long after that, by any clock.
const SURELY_EXPIRED: Duration = Duration::from_secs(1);

/// What a client knows of one of its keys.
#[derive(Clone, Copy)]
enum Known<'a> {
    Nothing,
    Absent,
    Holds(&'a [u8]),
    /// It was given a short life before this time.
    Expiring(Instant),
}

pub struct Keeper<'a> {
    number: usize,
    /// Values are random parts of this.
    noise: &'a [u8],
    keys: [Known<'a>; KEYS],
}

impl<'a> Keeper<'a> {
    pub fn new(number: usize, noise: &'a [u8]) -> Self {
        Self { number, noise, keys: [Known::Nothing; KEYS] }
    }

    fn name(&self, key: usize) -> Vec<u8> {
        format!("soak:{}:{key}", self.number).into_bytes()
    }

    /// Adds a command on `key`, and gives what is known after it.
    fn command(&self, key: usize, pipeline: &mut Pipeline, dice: &mut Rng) -> Known<'a> {
        let (name, is_large) = (&self.name(key), key == 0);
        let length = dice.usize(1..=if is_large { MAX_LARGE_BYTES } else { MAX_SMALL_BYTES });
        let value = &self.noise[dice.usize(..=self.noise.len() - length)..][..length];
        let known = match self.keys[key] {
            Known::Expiring(since) if since.elapsed() > SURELY_EXPIRED => Known::Absent,
            known => known,
        };
        match (known, dice.u8(..10)) {
            (Known::Holds(held), 0..=4) => pipeline.push(&[b"GET", name], &bulk(held)),
            (Known::Absent, 0..=4) => pipeline.push(&[b"GET", name], NIL),
            (Known::Holds(_), 5) if !is_large => {
                pipeline.push(&[b"DEL", name], b":1\r\n");
                return Known::Absent;
            }
            (_, 6) if !is_large => {
                pipeline.push(&[b"SET", name, value, b"PX", LIFE_MS], OK);
                return Known::Expiring(Instant::now());
            }
            _ => {
                pipeline.push(&[b"SET", name, value], OK);
                return Known::Holds(value);
            }
        }
        known
    }
}

impl Dialogue for Keeper<'_> {
    fn port(&self) -> u16 {
        resp::PORT
    }

    fn exchange(&mut self, stream: &TcpStream, dice: &mut Rng) -> io::Result<(u64, Next)> {
        let keys = match dice.u32(..LARGE_ONE_IN) {
            0 => 0..1,
            _ => {
                let first = dice.usize(1..KEYS);
                first..KEYS.min(first + dice.usize(1..=MAX_PIPELINE))
            }
        };
        let mut pipeline = Pipeline::default();
        for key in keys.clone() {
            self.keys[key] = self.command(key, &mut pipeline, dice);
        }
        let exchanged = pipeline.exchange(stream);
        for known in &mut self.keys[keys] {
            match known {
                _ if exchanged.is_err() => *known = Known::Nothing,
                // The command may have been held up, so a life is counted from its reply.
                Known::Expiring(since) => *since = Instant::now(),
                _ => {}
            }
        }
        exchanged.map(|()| (pipeline.commands, Next::KeepOpen))
    }

    fn take_leave(&mut self, stream: &TcpStream) -> io::Result<()> {
        Pipeline::of(&[b"QUIT"], OK).exchange(stream)
    }

    fn long_request(&self) -> Vec<u8> {
        Pipeline::of(&[b"GET", &self.name(0)], b"").requests
    }
}

pub struct Reader<'a>(pub &'a Pages);

impl Dialogue for Reader<'_> {
    fn port(&self) -> u16 {
        pages::PORT
    }

    fn exchange(&mut self, stream: &TcpStream, dice: &mut Rng) -> io::Result<(u64, Next)> {
        let (small, all) = (FILES[0].0, self.0.count());
        let files = if dice.u32(..LARGE_ONE_IN) == 0 { small..all } else { 0..small };
        Ok((1, self.0.fetch(stream, dice.usize(files), "keep-alive")?))
    }

    fn take_leave(&mut self, stream: &TcpStream) -> io::Result<()> {
        self.0.fetch(stream, 0, "close").map(drop)
    }

    fn long_request(&self) -> Vec<u8> {
        Pages::request(self.0.count() - 1, "keep-alive").into_bytes()
    }
}
