//! A run in progress, and what it leaves when it ends.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// How much of the end of each stream a failure shows.
const SHOWN_BYTES: usize = 4 << 10;

/// A stream that is read as fast as it is written.
struct Capture {
    chunks: Receiver<Vec<u8>>,
    bytes: Vec<u8>,
    /// How far [`Capture::through`] has got.
    consumed: usize,
}

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = mpsc::channel();
        thread::spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(length @ 1..) = stream.read(&mut chunk) {
                // With no receiver, the stream is still drained.
                let _ = sender.send(chunk[..length].to_vec());
            }
        });
        Self { chunks, bytes: Vec::new(), consumed: 0 }
    }

    /// What comes before the next `text`, or `None` if the stream ends without it.
    fn through(&mut self, text: &str) -> Option<String> {
        let mut from = self.consumed;
        loop {
            let mut windows = self.bytes[from..].windows(text.len());
            if let Some(at) = windows.position(|window| window == text.as_bytes()) {
                let start = std::mem::replace(&mut self.consumed, from + at + text.len());
                return Some(String::from_utf8_lossy(&self.bytes[start..from + at]).into_owned());
            }
            from = from.max(self.bytes.len().saturating_sub(text.len()));
            self.bytes.extend(self.chunks.recv().ok()?);
        }
    }

    fn whole(&mut self) -> String {
        self.chunks.iter().for_each(|chunk| self.bytes.extend(chunk));
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// Killed on drop. If the test is failing, what it wrote is shown then.
pub struct Guest {
    description: String,
    tool: Child,
    stdout: Capture,
    stderr: Capture,
    scratch: TempDir,
    result: PathBuf,
}

impl Guest {
    /// `result` is where the command writes the JSON of `--result`.
    pub fn start(mut command: Command, scratch: TempDir, result: PathBuf) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tool = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stdout = Capture::of(tool.stdout.take().unwrap());
        let stderr = Capture::of(tool.stderr.take().unwrap());
        Self { description: format!("{command:?}"), tool, stdout, stderr, scratch, result }
    }

    /// Waits for `text` on standard output, and gives what came between the last such text and it.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.stdout
            .through(text)
            .unwrap_or_else(|| panic!("the run ended without writing {text:?}"))
    }

    /// Like [`Guest::wait_for`], on standard error.
    #[track_caller]
    pub fn wait_for_diagnostic(&mut self, text: &str) -> String {
        self.stderr.through(text).unwrap_or_else(|| panic!("the run ended without saying {text:?}"))
    }

    #[track_caller]
    pub fn write_input(&mut self, bytes: &[u8]) {
        self.tool.stdin.as_mut().expect("standard input is open").write_all(bytes).unwrap();
    }

    pub fn close_input(&mut self) {
        self.tool.stdin = None;
    }

    /// Signals the tool.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.tool), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.tool.try_wait().unwrap().is_some()
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// The ids of the tool, first, and of the processes that it has started.
    pub fn processes(&self) -> Vec<u32> {
        let tool = self.tool.id();
        let ids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok());
        let children = ids.filter(|&id| stat(id, PARENT_FIELD) == Some(tool.to_string()));
        [tool].into_iter().chain(children).collect()
    }

    /// The state of a process as `ps` shows it, such as `T` or `Z`, if it exists.
    pub fn state_of(process: u32) -> Option<String> {
        stat(process, STATE_FIELD)
    }

    /// The CPU time that the tool and its processes have used.
    pub fn cpu_time(&self) -> Duration {
        let of = |id| CPU_TIME_FIELDS.map(|field| stat(id, field).unwrap().parse::<u32>().unwrap());
        let ticks: u32 = self.processes().into_iter().flat_map(of).sum();
        Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32
    }

    /// Closes standard input and waits for the end.
    pub fn finish(mut self) -> Finished {
        self.close_input();
        self.collect()
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(self) -> Finished {
        self.signal(Signal::TERM);
        self.finish()
    }

    fn collect(&mut self) -> Finished {
        let status = self.tool.wait().unwrap();
        let result = fs::read(&self.result).map(|json| serde_json::from_slice(&json).unwrap());
        Finished {
            description: self.description.clone(),
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout.whole(),
            stderr: self.stderr.whole(),
            result: result.unwrap_or_default(),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.tool.kill();
        if thread::panicking() {
            eprintln!("{}", self.collect());
        }
        let _ = self.tool.wait();
    }
}

/// Fields of /proc/PID/stat, numbered as in proc(5).
const STATE_FIELD: usize = 3;
const PARENT_FIELD: usize = 4;
const CPU_TIME_FIELDS: [usize; 2] = [14, 15];

fn stat(process: u32, field: usize) -> Option<String> {
    let line = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    line.rsplit_once(") ")?.1.split(' ').nth(field - STATE_FIELD).map(Into::into)
}

/// Displays as all that a failure needs to show.
pub struct Finished {
    description: String,
    /// The tool's exit status, or minus the signal that killed it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// The JSON of `--result`, or null if none was written.
    pub result: Value,
}

impl Finished {
    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    /// Checks the status, and who the result says ended the run and why.
    #[track_caller]
    pub fn assert_ending(&self, status: i32, ended_by: &str, cause: &str) -> &Self {
        let result = &self.result;
        let found =
            (result["status"].as_i64(), result["ended_by"].as_str(), result["cause"].as_str());
        assert_eq!(found, (Some(status.into()), Some(ended_by), Some(cause)), "{self}");
        self.assert_status(status)
    }

    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "standard error lacks {text:?}\n{self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\nstatus {}, result {}", self.description, self.status, self.result)?;
        for (name, text) in [("output", &self.stdout), ("error", &self.stderr)] {
            let start = text.floor_char_boundary(text.len().saturating_sub(SHOWN_BYTES));
            writeln!(f, "--- standard {name} ---\n{}", &text[start..])?;
        }
        Ok(())
    }
}
