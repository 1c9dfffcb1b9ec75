//! The stored measurements from which an exploration resumes: a header, then a line for each start.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Stage;

const FORMAT: &str = "caisson-explore";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// A digest of all that the figures depend on: machine, workload, profiles and images.
    key: String,
    stage: Stage,
    ratios: Vec<f64>,
}

#[derive(Debug, Default)]
pub struct Journal(HashMap<(String, Stage), Vec<Vec<f64>>>);

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data") + "\n"
}

impl Journal {
    /// The first line of a new file.
    pub fn header() -> String {
        line(&Header { format: FORMAT.into(), version: VERSION })
    }

    /// Also gives the length of the whole lines. What follows them was cut short as it was written.
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize), String> {
        let mut journal = Self::default();
        if Self::header().as_bytes().strip_suffix(b"\n").is_some_and(|it| it.starts_with(bytes)) {
            return Ok((journal, 0));
        }
        let mut lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n"));
        let first = lines.next().unwrap_or_default();
        match serde_json::from_slice::<Header>(first).ok().filter(|it| it.format == FORMAT) {
            Some(Header { version: VERSION, .. }) => {}
            Some(Header { version, .. }) => {
                return Err(format!("it has version {version}, and this Caisson reads {VERSION}"));
            }
            None => return Err("line 1 is not the header of stored results".into()),
        }
        let mut length = first.len();
        for (line, number) in lines.zip(2..) {
            let record = serde_json::from_slice::<Record>(line).ok();
            let record = record
                .filter(|it| !it.ratios.is_empty() && it.ratios.iter().all(|&ratio| ratio > 0.0));
            let record = record.ok_or_else(|| format!("line {number} is damaged"))?;
            journal.0.entry((record.key, record.stage)).or_default().push(record.ratios);
            length += line.len();
        }
        Ok((journal, length))
    }

    pub fn starts(&self, key: &str, stage: Stage) -> &[Vec<f64>] {
        self.0.get(&(key.to_owned(), stage)).map_or(&[], Vec::as_slice)
    }

    /// Adds one start's ratios, and gives the line to append to the file.
    pub fn add(&mut self, key: &str, stage: Stage, ratios: Vec<f64>) -> String {
        self.0.entry((key.into(), stage)).or_default().push(ratios.clone());
        line(&Record { key: key.into(), stage, ratios })
    }
}
