//! Runs a program quietly, and shows what it said only if it fails.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// How much of a failed program's output is shown.
const TAIL_LINES: usize = 60;

/// The only variables that reach a build. Others, like `CFLAGS`, `CPATH` and `MAKEFLAGS`, would
/// change its result without changing its key.
const INHERITED: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "TMPDIR"];

pub const FIXED: [(&str, &str); 3] = [
    ("LC_ALL", "C"),
    ("SOURCE_DATE_EPOCH", "0"),
    // Upstream scripts ask git for a version, and would find the repository around the cache.
    ("GIT_DIR", "/dev/null"),
];

/// A command that runs in `folder`, and whose result does not depend on the user's environment.
pub fn hermetic(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.current_dir(folder).env_clear().envs(inherited).envs(FIXED);
    command
}

/// Returns standard output and standard error, interleaved.
pub fn run(mut command: Command) -> Result<String> {
    let program = Path::new(command.get_program());
    let name = program.file_name().unwrap_or_default().display().to_string();
    let (mut reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = command.spawn().with_context(|| format!("cannot run `{name}`"))?;
    // It holds the pipe open.
    drop(command);
    let mut output = Vec::new();
    let read = reader.read_to_end(&mut output);
    let status = child.wait()?;
    read?;
    let output = String::from_utf8_lossy(&output);
    ensure!(status.success(), "`{name}` failed ({status}):\n{}", tail(&output));
    Ok(output.into_owned())
}

fn tail(output: &str) -> &str {
    let output = output.trim_end();
    output.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(output, |(at, _)| &output[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Result<String> {
        let mut command = hermetic("sh", Path::new("/"));
        command.args(["-c", script]);
        run(command)
    }

    #[test]
    fn a_failure_shows_the_end_of_both_streams() {
        let message = shell("seq 100000; echo why >&2; exit 3").unwrap_err().to_string();
        assert!(message.starts_with("`sh` failed (exit status: 3):\n"), "{message}");
        assert!(message.ends_with("\n100000\nwhy"), "{message}");
        assert_eq!(message.lines().count(), 1 + TAIL_LINES);
    }

    #[test]
    fn the_users_environment_stays_out() {
        assert!(std::env::var_os("CARGO_PKG_NAME").is_some());
        assert_eq!(shell("echo ${CARGO_PKG_NAME-unset}").unwrap(), "unset\n");
    }
}
