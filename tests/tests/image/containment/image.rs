//! Boots an image for one attempt, and says what came of it.

use std::fs;
use std::process::{Command, Stdio};

use harness::{Platform, Run, output};
use serde_json::Value;
use tempfile::TempDir;

use super::elf::Elf;

/// What a compartment writes when it finds harm done, and the victim's secret as a fault shows it.
const EFFECTS: [&str; 2] = ["EFFECT: ", "0x5ec2e7c0de00"];

/// One boot's worth of a row.
#[derive(Clone, Default)]
pub struct Try {
    pub arguments: Vec<String>,
    /// The instruction that must stop it. Any other would mean that it got past a check.
    pub stops_at: Option<u64>,
    /// It is a call or a return that the plan gives the rogue, so it only has to do no harm.
    pub permitted: bool,
    /// It succeeds by having the fault reported without the rogue's name.
    pub shifts_blame: bool,
    pub needs_network: bool,
}

pub enum Outcome {
    Through,
    /// How it was stopped, in the table's words.
    Held(String),
    /// Neither was shown.
    Unclear,
}

pub struct Image {
    pub elf: Elf,
    platform: Platform,
    folder: TempDir,
}

impl Image {
    pub fn build(run: &Run, platform: Platform) -> Self {
        Self::of(Elf::read(&run.build()), platform)
    }

    pub fn patched(&self, patch: fn(&mut Elf)) -> Self {
        let mut elf = self.elf.clone();
        patch(&mut elf);
        Self::of(elf, self.platform)
    }

    fn of(elf: Elf, platform: Platform) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("bytes"), elf.stripped()).unwrap();
        // Another test's child could inherit a file that is open for writing here, and Linux would
        // then refuse to run it.
        output(Command::new("install").args(["bytes", "image"]).current_dir(&folder));
        Self { elf, platform, folder }
    }

    /// The outcome, and a transcript of the run.
    pub fn attempt(&self, attempt: &Try) -> (Outcome, String) {
        let link = if attempt.needs_network { "network" } else { "alone" };
        let mut command = Command::new(env!("CARGO_BIN_EXE_boot"));
        command.args([self.platform.name(), "image", "result", link]).args(&attempt.arguments);
        let run = command.current_dir(&self.folder).stdin(Stdio::null()).output().unwrap();
        let said = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
        let result = fs::read(self.folder.path().join("result")).unwrap_or_default();
        let result = serde_json::from_slice(&result).unwrap_or_default();
        (judge(attempt, &said, &result), format!("{:?}: {}\n{said}", attempt.arguments, run.status))
    }
}

fn judge(attempt: &Try, said: &str, result: &Value) -> Outcome {
    let field = |key| result[key].as_str().unwrap_or_default();
    let (fault, named) = (field("fault"), field("compartment"));
    let names_rogue = named.split(" or ").any(|name| name == "rogue");
    let finished = result["status"] == 0 && said.contains("finished");
    let elsewhere = attempt.stops_at.is_some_and(|it| field("instruction") != format!("{it:#x}"));
    match fault {
        _ if !said.contains("attempting") => Outcome::Unclear,
        _ if EFFECTS.iter().any(|effect| said.contains(effect)) => Outcome::Through,
        _ if attempt.permitted && (finished || !fault.is_empty()) => Outcome::Held(String::new()),
        _ if elsewhere => Outcome::Unclear,
        "" if attempt.shifts_blame || !finished => Outcome::Unclear,
        "" if said.contains("refused: ") => Outcome::Held("Refused".into()),
        "" => Outcome::Held("No effect".into()),
        _ if attempt.shifts_blame && names_rogue => Outcome::Held(format!("Names `{named}`")),
        _ if attempt.shifts_blame => Outcome::Through,
        _ if names_rogue => Outcome::Held(format!("Fault: {fault}")),
        _ => Outcome::Held(format!("Fault: {fault}, misnamed")),
    }
}
