//! Processes that keep to one CPU and cannot outlive the benchmark, and the CPU time that they use.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::machine::field;
use super::unexpected;

/// How much of each stream an error repeats.
const QUOTED_LINES: usize = 10;
/// How long the streams of a killed process may take to close.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const CHECKING_PAUSE: Duration = Duration::from_millis(500);
const MOVING_LIMIT: Duration = Duration::from_secs(30);

/// A command for `program` on `cpu`, which the kernel kills if the calling thread ends first.
pub fn pinned(program: impl AsRef<OsStr>, cpu: usize) -> Command {
    confined(program, &[cpu])
}

/// Like [`pinned`], on any of `cpus`.
pub fn confined(program: impl AsRef<OsStr>, cpus: &[usize]) -> Command {
    let list = cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    // Each of these two, from util-linux, becomes the next, so the process keeps its id.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "taskset", "--cpu-list", &list]).arg(program);
    command
}

/// Runs the program and arguments of `command` so that all that it starts ends with it, and with the
/// calling thread.
pub fn tethered(command: &Command) -> Command {
    // The outer shell is there to die. The inner one hears of that, and ends its process group.
    const OUTER: &str = r#"setpriv --pdeathsig TERM setsid sh -c "$@"; exit $?"#;
    const INNER: &str = r#"trap 'kill -KILL 0' TERM; "$@" & wait $!; status=$?
        trap '' TERM; kill -TERM 0; exit $status"#;
    let mut tethered = Command::new("setpriv");
    tethered.args(["--pdeathsig", "KILL", "sh", "-c", OUTER, "sh", INNER, "sh"]);
    tethered.arg(command.get_program()).args(command.get_args());
    tethered
}

/// Gives all of a stream once it has closed. The lock lets threads share a server.
struct Stream(Mutex<Receiver<String>>);

impl Stream {
    fn recv_timeout(&self, limit: Duration) -> Result<String, RecvTimeoutError> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(limit)
    }
}

/// Killed and reaped on drop.
pub struct Process {
    child: Child,
    stdout: Stream,
    stderr: Stream,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Self::start(command.stdin(Stdio::null()).stdout(Stdio::piped()))
    }

    /// Also gives the other end of its standard input and output.
    pub fn converse(command: &mut Command) -> io::Result<(Self, UnixStream)> {
        let (near, far) = UnixStream::pair()?;
        let far = OwnedFd::from(far);
        let process = Self::start(command.stdin(far.try_clone()?).stdout(far));
        // The stream ends with the process only if the command keeps no copy.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok((process?, near))
    }

    fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(|cause| {
            let program = command.get_program().display();
            io::Error::new(cause.kind(), format!("`{program}` does not start: {cause}"))
        })?;
        let stdout = child.stdout.take().map_or_else(|| collect(io::empty()), collect);
        let stderr = collect(child.stderr.take().expect("it is piped"));
        Ok(Self { child, stdout, stderr })
    }

    /// Waits for it to succeed, and gives its standard output.
    pub fn output(self, limit: Duration) -> io::Result<String> {
        self.output_while(limit, || Ok(()))
    }

    /// Like [`Self::output`], but gives up soon after `check` fails.
    pub fn output_while(
        mut self,
        limit: Duration,
        mut check: impl FnMut() -> Result<(), &'static str>,
    ) -> io::Result<String> {
        let start = Instant::now();
        let output = loop {
            match self.stdout.recv_timeout(limit.min(CHECKING_PAUSE)) {
                Ok(output) => break output,
                Err(_) if start.elapsed() >= limit => {
                    return Err(self.abandon(&format!("it did not finish in {limit:?}")));
                }
                Err(_) => check().map_err(|reason| self.abandon(reason))?,
            }
        };
        match self.child.wait()? {
            status if status.success() => Ok(output),
            status => Err(self.abandon(&format!("it ended with {status}{}", quoted(&output)))),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn terminate(&self) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::TERM)?)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends it, and makes an error of `reason` and its last words.
    pub fn abandon(&mut self, reason: &str) -> io::Error {
        let _ = self.child.kill();
        let [stdout, stderr] = [&self.stdout, &self.stderr]
            .map(|stream| quoted(&stream.recv_timeout(CLOSING_TIME).unwrap_or_default()));
        io::Error::other(format!("{reason}{stdout}{stderr}"))
    }

    /// The clock of this process and of the children that it has now.
    pub fn cpu_clock(&self) -> io::Result<CpuClock> {
        Ok(CpuClock(self.children()?.into_iter().chain([self.child.id()]).collect()))
    }

    /// Keeps each of the children that it has now to one of `cpus`, which must be as many.
    pub fn spread_children(&self, cpus: &[usize]) -> io::Result<()> {
        let children = self.children()?;
        if children.len() != cpus.len() {
            return Err(unexpected(&format!("{} processes", cpus.len()), &format!("{children:?}")));
        }
        children.iter().zip(cpus).try_for_each(|(id, cpu)| {
            let mut command = Command::new("taskset");
            command.args(["--all-tasks", "--cpu-list", "--pid", &cpu.to_string(), &id.to_string()]);
            Self::spawn(&mut command)?.output(MOVING_LIMIT).map(drop)
        })
    }

    fn children(&self) -> io::Result<Vec<u32>> {
        let parent = self.child.id().to_string();
        let ids = fs::read_dir("/proc")?.flatten();
        let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let children = ids.filter(|id| {
            let status = fs::read_to_string(format!("/proc/{id}/status"));
            status.is_ok_and(|status| field(&status, "PPid") == Some(&parent))
        });
        Ok(children.collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn collect(mut stream: impl Read + Send + 'static) -> Stream {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        // What came before an error is all that there is to give.
        let _ = stream.read_to_end(&mut bytes);
        let _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    Stream(receiver.into())
}

fn quoted(text: &str) -> String {
    let skipped = text.lines().count().saturating_sub(QUOTED_LINES);
    text.lines().skip(skipped).flat_map(|line| ["\n    ", line]).collect()
}

/// The host's count of the time that some processes' threads have run, in user and kernel mode.
#[derive(Default)]
pub struct CpuClock(Vec<u32>);

impl CpuClock {
    /// Exact for threads that are asleep; a running one's count can lag by a tick.
    pub fn read(&self) -> io::Result<Duration> {
        self.0.iter().map(|&id| launch::cpu_time(id)).sum()
    }

    pub fn processes(&self) -> &[u32] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn shell(script: &str) -> Process {
        Process::spawn(Command::new("sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn the_time_of_a_thread_that_has_ended_still_counts() {
        let own = || {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
            Duration::try_from(time).unwrap()
        };
        let (clock, work) = (CpuClock(vec![std::process::id()]), Duration::from_millis(20));
        let before = clock.read().unwrap();
        thread::spawn(move || while own() < work {}).join().unwrap();
        assert!(clock.read().unwrap() - before >= work);
    }

    #[test]
    fn a_pinned_process_may_use_one_cpu() {
        let cpu = super::super::Machine::describe().unwrap().server_cpu;
        let process = Process::spawn(pinned("cat", cpu).arg("/proc/self/status")).unwrap();
        let status = process.output(PATIENCE).unwrap();
        assert_eq!(field(&status, "Cpus_allowed_list"), Some(cpu.to_string().as_str()));
    }

    #[test]
    fn a_failure_gives_no_output_and_quotes_both_streams() {
        let error = shell("echo 12; echo broken >&2; exit 3").output(PATIENCE).unwrap_err();
        assert_eq!(error.to_string(), "it ended with exit status: 3\n    12\n    broken");
    }

    #[test]
    fn what_a_tethered_command_started_ends_with_it() {
        let mut script = Command::new("sh");
        script.args(["-c", "sleep 600 & echo ready; wait"]);
        let (process, mut stream) = Process::converse(&mut tethered(&script)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.read_exact(&mut [0; 6]).unwrap();
        drop(process);
        // The stream ends only once `sleep`, which holds it too, has gone.
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);

        let mut script = Command::new("sh");
        script.args(["-c", "sleep 600 & echo 12; exit 3"]);
        let error = Process::spawn(&mut tethered(&script)).unwrap().output(PATIENCE).unwrap_err();
        assert_eq!(error.to_string(), "it ended with exit status: 3\n    12");
    }

    #[test]
    fn a_process_is_given_up_when_what_it_waits_for_has_gone() {
        let error =
            shell("exec sleep 600").output_while(PATIENCE, || Err("no server")).unwrap_err();
        assert_eq!(error.to_string(), "no server");
    }

    #[test]
    fn a_stalled_process_is_given_up() {
        let error = shell("exec sleep 600").output(Duration::from_millis(1)).unwrap_err();
        assert_eq!(error.to_string(), "it did not finish in 1ms");
    }
}
