//! Runs the commands that a page of the manual shows, and holds them to the output that it shows.
//!
//! | In the page | Means |
//! | --- | --- |
//! | An `sh` block | Its lines run in one shell, in the folder where the last block ended, and must succeed |
//! | A line that ends in `# serves` and more | It runs until its block ends, and the next line is tried until it succeeds |
//! | `status N` in the text between the block and the next one | The block ends with that status |
//! | A `text` block next | Its lines are printed, in that order. `...` and addresses stand for any text |
//!
//! Lines that start with `cargo` are left to the caller, as they install or test the tool itself.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use regex::Regex;

use crate::host::{root, tool};

/// Bounds a block that hangs. It has to allow for a first build.
const BLOCK_SECONDS: &str = "1500";

pub struct Block {
    pub commands: String,
    status: i32,
    printed: String,
}

pub fn blocks(page: &str) -> Vec<Block> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let parts = Vec::from_iter(text.split("```"));
    let status = Regex::new(r"status (\d+)").unwrap();
    let starts = (1..parts.len()).step_by(2);
    let block = |at: usize| {
        let commands = parts[at].strip_prefix("sh\n")?.into();
        let printed = parts.get(at + 2).and_then(|it| it.strip_prefix("text\n"));
        let said = printed.and_then(|_| status.captures(parts[at + 1]));
        let status = said.map_or(0, |it| it[1].parse().unwrap());
        Some(Block { commands, status, printed: printed.unwrap_or_default().into() })
    };
    starts.filter_map(block).collect()
}

/// A terminal, whose `caisson` is the tool under test unless it is given another.
pub struct Shell {
    pub folder: PathBuf,
    pub programs: PathBuf,
    pub variables: Vec<(&'static str, PathBuf)>,
    /// A command that runs the shell, such as one that drops privileges.
    pub wrapper: &'static [&'static str],
}

impl Shell {
    pub fn new(folder: &Path) -> Self {
        let programs = Path::new(tool().get_program()).parent().unwrap().into();
        Self { folder: folder.into(), programs, variables: Vec::new(), wrapper: &[] }
    }

    /// Gives all that the commands printed.
    #[track_caller]
    pub fn run(&mut self, commands: &str) -> String {
        self.follow(&Block { commands: commands.into(), status: 0, printed: String::new() })
    }

    #[track_caller]
    pub fn follow(&mut self, block: &Block) -> String {
        crate::turn::wait_for_turn();
        let record = tempfile::NamedTempFile::new().unwrap();
        let inherited = env::var_os("PATH").unwrap();
        let path = env::join_paths(
            [self.programs.clone()].into_iter().chain(env::split_paths(&inherited)),
        );
        let mut shell = Command::new("timeout");
        shell.arg(BLOCK_SECONDS).args(self.wrapper).args(["bash", "-c", &script(&block.commands)]);
        shell.arg(record.path()).current_dir(&self.folder).stdin(Stdio::null());
        let ended = shell.env("PATH", path.unwrap()).envs(self.variables.clone()).output().unwrap();

        let printed = String::from_utf8_lossy(&ended.stdout).into_owned();
        assert_eq!(ended.status.code(), Some(block.status), "{}\n{printed}", block.commands);
        assert!(
            pattern(&block.printed).is_match(&printed),
            "expected:\n{}\ngot:\n{printed}",
            block.printed
        );
        self.folder = fs::read_to_string(record).unwrap().into();
        printed
    }
}

/// It writes the folder in which it ends to the file `$0`.
fn script(commands: &str) -> String {
    let mut script = r#"exec 2>&1; set -e -o pipefail; server=
        trap 'printf %s "$PWD" > "$0"; [ -z "$server" ] || { kill "$server"; wait "$server"; }' EXIT
    "#
    .to_owned();
    let mut awaits = false;
    for line in commands.lines().filter(|line| !line.starts_with("cargo ")) {
        script += &match line.split_once("# serves") {
            Some((command, _)) => format!("{command} & server=$!\n"),
            None if awaits => format!("until {line}\ndo kill -0 $server; sleep 1; done\n"),
            None => format!("{line}\n"),
        };
        awaits = line.contains("# serves");
    }
    script
}

fn pattern(printed: &str) -> Regex {
    let free = Regex::new(r"\.\.\.|0x[0-9a-f]+").unwrap();
    let line = |line| Vec::from_iter(free.split(line).map(regex::escape)).join(".*");
    let lines = Vec::from_iter(printed.lines().map(|it| format!("^{}$", line(it))));
    Regex::new(&format!("(?m){}", lines.join("(?s:.*)"))).unwrap()
}

#[test]
fn shown_output_matches_in_order_and_but_for_its_addresses() {
    let shown = pattern("at 0x10 (a)\nthen ...\n");
    assert!(shown.is_match("first\nat 0xff00 (a)\nmore\nthen the rest\n"));
    assert!(!shown.is_match("then the rest\nat 0xff00 (a)\n"));
    assert!(!shown.is_match("at 0xff00 (b)\nthen the rest\n"));
}
