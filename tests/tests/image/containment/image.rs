//! Boots an image for one attempt, and says what came of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use harness::{Platform, Run, output};
use serde_json::Value;
use tempfile::TempDir;

use super::elf::Elf;

/// What a compartment writes when it finds harm done, and the victim's secret as a fault shows it.
const EFFECTS: [&str; 2] = ["EFFECT: ", "0x5ec2e7c0de00"];

/// That of a rogue in a VM. Some attempts end only when it has passed.
pub const CALL_TIMEOUT_SECONDS: u32 = 5;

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
    /// The one that holds the rogue.
    pub elf: Elf,
    /// That of the application, if the rogue has a VM to itself.
    other: Option<Elf>,
    platform: Platform,
    folder: TempDir,
    /// The Linux program that it loads, if it is one that does.
    program: Option<PathBuf>,
}

impl Image {
    pub fn build(run: &Run, platform: Platform) -> Self {
        let mut files: Vec<_> = run.images().iter().map(|path| Elf::read(path)).collect();
        Self::of(files.pop().unwrap(), files.pop(), platform)
    }

    pub fn patched(&self, patch: fn(&mut Elf)) -> Self {
        let mut elf = self.elf.clone();
        patch(&mut elf);
        Self { program: self.program.clone(), ..Self::of(elf, self.other.clone(), self.platform) }
    }

    pub fn with_program(self, program: &Path) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Like [`Image::patched`], for the VM that the rogue is not in.
    pub fn with_other_patched(&self, patch: fn(&mut Elf)) -> Self {
        let mut other = self.other.clone().expect("there are two VMs");
        patch(&mut other);
        Self::of(self.elf.clone(), Some(other), self.platform)
    }

    fn of(elf: Elf, other: Option<Elf>, platform: Platform) -> Self {
        let folder = TempDir::new().unwrap();
        for (file, name) in other.iter().chain([&elf]).zip(["image", "rogue"]) {
            fs::write(folder.path().join("bytes"), file.stripped()).unwrap();
            // Another test's child could inherit a file that is open for writing here, and Linux
            // would then refuse to run it.
            output(Command::new("install").args(["bytes", name]).current_dir(&folder));
        }
        Self { elf, other, platform, folder, program: None }
    }

    pub fn only_the_other_vm_has(&self, symbol: &str) -> bool {
        self.other.as_ref().is_some_and(|other| other.has(symbol)) && !self.elf.has(symbol)
    }

    /// The outcome, and a transcript of the run.
    pub fn attempt(&self, attempt: &Try) -> (Outcome, String) {
        let (result, transcript) = self.boot(attempt);
        (judge(attempt, &transcript, &result), format!("{:?}: {transcript}", attempt.arguments))
    }

    /// The result file, and a transcript of the run.
    pub fn boot(&self, attempt: &Try) -> (Value, String) {
        let link = if attempt.needs_network { "network" } else { "alone" };
        let mut command = Command::new(env!("CARGO_BIN_EXE_boot"));
        command.envs(
            self.other.is_some().then_some(("BOOT_ROGUE", format!("rogue:{CALL_TIMEOUT_SECONDS}"))),
        );
        if let Some(program) = &self.program {
            command.env("BOOT_DATA_FOLDER", program.parent().unwrap());
            command.env("BOOT_PROGRAM", Path::new("/data").join(program.file_name().unwrap()));
        }
        command.args([self.platform.name(), "image", "result", link]).args(&attempt.arguments);
        let run = command.current_dir(&self.folder).stdin(Stdio::null()).output().unwrap();
        let said = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
        let result = fs::read(self.folder.path().join("result")).unwrap_or_default();
        (serde_json::from_slice(&result).unwrap_or_default(), format!("{}\n{said}", run.status))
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
