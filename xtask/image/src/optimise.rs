//! Optimises each link unit as a whole, several at once.
//!
//! Cargo locks its folder for as long as it runs, so it only compiles a unit's crates to bitcode. The
//! slow step, fat LTO on one thread, is a run of rustc beside it.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread;

use anyhow::{Context, Result};

use crate::store::{is_fresh, refresh, stamp};
use crate::tools::{TARGET, run};

/// The static library in a unit's folder.
pub const ARCHIVE: &str = "unit.a";

/// The same as `unit.toml` asks for.
const FLAGS: [&str; 7] = [
    "--edition=2024",
    "--crate-type=staticlib",
    "-Copt-level=3",
    "-Clto=fat",
    "-Ccodegen-units=1",
    "-Cpanic=abort",
    "-Cdebuginfo=1",
];

/// In code that is optimised for size, LLVM would copy a small struct with `rep movs`, which is slow
/// to start on a CPU and slower still under TCG. These are its limits for all other code.
const STORES: &str = "-Cllvm-args=-max-store-memcpy=8 -max-store-memmove=8 -max-store-memset=16";

/// What makes one unit's static library.
pub struct Job {
    label: String,
    rustc: Command,
    inputs: String,
    archive: PathBuf,
}

impl Job {
    /// For the unit in `folder`, whose `package` Cargo has built in `target`. `rustc` has its flags.
    pub fn new(
        label: &str,
        mut rustc: Command,
        package: &str,
        folder: &Path,
        target: &Path,
    ) -> Result<Self> {
        let built = target.join(TARGET).join("release");
        let library = built.join(format!("lib{package}.rlib"));
        fs::write(folder.join("whole.rs"), "#![no_std]\n\nuse unit as _;\n")?;
        rustc.current_dir(folder).args(FLAGS).args([STORES, "--target", TARGET, "whole.rs"]);
        rustc.arg("--extern").arg(option("unit=", &library));
        // The second has the procedural macros.
        for crates in [built.join("deps"), target.join("release/deps")] {
            rustc.arg("-L").arg(option("dependency=", &crates));
        }
        // Cargo writes the library anew when anything that it depends on has changed.
        let inputs = format!("{}{FLAGS:?}{STORES}", stamp(&library)?);
        Ok(Self { label: label.into(), rustc, inputs, archive: folder.join(ARCHIVE) })
    }

    fn run(mut self) -> Result<()> {
        refresh(&self.archive, &self.inputs, |it| run(self.rustc.arg("-o").arg(it)).map(drop))
            .with_context(|| format!("cannot compile {}", self.label))
    }
}

fn option(name: &str, path: &Path) -> std::ffi::OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Runs the jobs that are out of date, one on each CPU, while `jobs` yields the next.
pub fn all(jobs: impl Iterator<Item = Result<Job>>, progress: &dyn Fn(&str)) -> Result<()> {
    let (queue, waiting) = channel::<Job>();
    let waiting = Mutex::new(waiting);
    let next = || waiting.lock().expect("no worker panics with it").recv().ok();
    let work = || std::iter::from_fn(next).try_for_each(Job::run);
    thread::scope(|scope| {
        let (cpus, mut workers) = (thread::available_parallelism().map_or(1, NonZero::get), vec![]);
        for job in jobs {
            let job = job?;
            if !is_fresh(&job.archive, &job.inputs)? {
                progress(&format!("Optimising {}", job.label));
                queue.send(job).expect("the receiver outlives the scope");
                workers.extend((workers.len() < cpus).then(|| scope.spawn(work)));
            }
        }
        drop(queue);
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}
