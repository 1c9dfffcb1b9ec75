//! A rogue component tries each guard. What comes of it is the tables of docs/security.md, which
//! `UPDATE_DOCS=1` rewrites.

mod binary;
pub mod elf;
pub mod image;
mod invariants;
mod ring;
mod rows;
mod vms;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{env, fs};

use harness::{Platform, Run, root};

use self::image::{CALL_TIMEOUT_SECONDS, Image, Outcome};
use self::rows::{Control, InVm, Row};
use crate::layout::{EPT, NONE, SHARED, SWITCHED};

harness::on_each_platform!(
    each_guard_holds_as_the_manual_says,
    a_call_back_stays_open_when_a_third_compartment_restarts
);

const ISOLATIONS: [&str; 3] = [NONE, SHARED, SWITCHED];
const THROUGH: &str = "**Gets through**";

const WALLED_IN_RUST: [&str; 4] = ["app", "rogue", "victim", "stranger"];
const WALLED_IN_C: [&str; 2] = ["app", "system"];

const IN_RUST: &str = r#"
    app.path = "{tests}/components/examiner"
    compartment.rogue.components = ["rogue", "accomplice"]
    compartment.victim.components = ["victim", "careless"]
    compartment.stranger.components = ["stranger"]
"#;

struct Suite {
    /// For each of [`ISOLATIONS`].
    in_rust: [Image; 3],
    in_c: [Image; 3],
    keeping_registers: Image,
    /// The rogue is alone in a VM, and no other wall stands.
    in_vm: Image,
    /// Every row is run before the test fails, so that one failure does not hide another.
    problems: Problems,
}

type Problems = RefCell<Vec<String>>;

fn complain(problems: &Problems, row: &Row, problem: String) {
    problems.borrow_mut().push(format!("{}: {problem}", row.what));
}

fn walled(run: Run, names: &[&str], isolation: &str) -> Run {
    let wall = |run: Run, name| run.set(&format!("compartment.{name}.isolation={isolation}"));
    names.iter().fold(run, wall)
}

/// Makes the row's tries under one isolation, until one gets through.
fn cell(row: &Row, image: &Image, isolation: &str, problems: &Problems) -> String {
    if row.needs_walls && [NONE, EPT].contains(&isolation) {
        return "Nothing to aim at".into();
    }
    let granted = row.granted.map(|grant| image.patched(grant));
    let image = granted.as_ref().unwrap_or(image);
    let must_hold =
        isolation == SWITCHED || isolation == EPT && !matches!(row.in_vm, InVm::OwnMonitor);
    let mut ways = BTreeSet::new();
    for attempt in (row.tries)(&image.elf) {
        match image.attempt(&attempt) {
            (Outcome::Held(way), _) if !(must_hold && way.ends_with("misnamed")) => {
                ways.extend((!way.is_empty()).then_some(way));
            }
            (Outcome::Through, _) if !must_hold => return THROUGH.into(),
            (_, transcript) => {
                complain(
                    problems,
                    row,
                    format!("not shown to hold under {isolation}: {transcript}"),
                );
                return THROUGH.into();
            }
        }
    }
    assert!(!ways.is_empty(), "{}: nothing was tried", row.what);
    Vec::from_iter(ways).join("; ")
}

impl Suite {
    fn build(platform: Platform) -> Self {
        let rust = |isolation| walled(Run::profile(IN_RUST, platform), &WALLED_IN_RUST, isolation);
        let c =
            |isolation| walled(Run::program("containment.c", platform), &WALLED_IN_C, isolation);
        let build = |run: Run| Image::build(&run, platform);
        Self {
            in_rust: ISOLATIONS.map(rust).map(build),
            in_c: ISOLATIONS.map(c).map(build),
            keeping_registers: build(rust(SWITCHED).set("machine.insecure-keep-registers=true")),
            in_vm: build(
                walled(Run::profile(IN_RUST, platform), &["rogue"], EPT)
                    .set(&format!("compartment.rogue.call-timeout={CALL_TIMEOUT_SECONDS}s")),
            ),
            problems: RefCell::default(),
        }
    }

    fn cell_in_vm(&self, row: &Row) -> String {
        let tried = || cell(row, &self.in_vm, EPT, &self.problems);
        match row.in_vm {
            _ if row.in_c => "`check` refuses it".into(),
            InVm::Same => tried(),
            InVm::Misses if tried() == THROUGH => THROUGH.into(),
            InVm::Misses => "Not in its VM".into(),
            InVm::Lacks(symbol) => {
                assert!(self.in_vm.only_the_other_vm_has(symbol), "{}: {symbol}", row.what);
                "Not in its image".into()
            }
            InVm::OwnMonitor => tried().replace(THROUGH, "Only its own VM's"),
        }
    }

    /// Shows that the row's tries can succeed, and says how.
    fn control(&self, row: &Row, [none, shared, switched]: &[Image; 3]) -> &'static str {
        let (words, image, patch) = match row.control {
            Control::NoWall => ("`none`", none, None),
            Control::SharedStack => ("`mpk-shared-stack`", shared, None),
            Control::KeepRegisters => ("`insecure-keep-registers`", &self.keeping_registers, None),
            Control::UncheckedField => ("The same byte as a `u8`", switched, None),
            Control::Unwalled(words, patch) => (words, none, Some(patch)),
            Control::Switched(words, patch) => (words, switched, Some(patch)),
        };
        let granted = row.granted.map(|grant| image.patched(grant));
        let image = granted.as_ref().unwrap_or(image);
        let patched = patch.map(|patch| image.patched(patch));
        let mut failures = Vec::new();
        for mut attempt in (row.tries)(&image.elf) {
            attempt
                .arguments
                .extend(matches!(row.control, Control::UncheckedField).then(|| "1".into()));
            match patched.as_ref().unwrap_or(image).attempt(&attempt) {
                (Outcome::Through, _) if row.searches => return words,
                (Outcome::Through, _) => {}
                (_, transcript) => failures.push(transcript),
            }
        }
        if let Some(transcript) = failures.first() {
            complain(
                &self.problems,
                row,
                format!("it fails even with the control {words}: {transcript}"),
            );
        }
        words
    }

    fn line(&self, row: &Row) -> String {
        let images = if row.in_c { &self.in_c } else { &self.in_rust };
        let cells = match row.absent {
            Some(why) => format!("n/a | n/a | n/a | n/a | {why}"),
            None => {
                let cells = [0, 1, 2]
                    .map(|index| cell(row, &images[index], ISOLATIONS[index], &self.problems));
                format!(
                    "{} | {} | {}",
                    cells.join(" | "),
                    self.cell_in_vm(row),
                    self.control(row, images)
                )
            }
        };
        format!("| {} | {cells} |\n", row.what)
    }
}

fn each_guard_holds_as_the_manual_says(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let suite = Suite::build(platform);
    let mut table =
        format!("| Attempt | `{NONE}` | `{SHARED}` | `{SWITCHED}` | `{EPT}` | Control |\n");
    table += "| --- | --- | --- | --- | --- | --- |\n";
    table.extend(rows::rows(platform).iter().map(|row| suite.line(row)));
    let problems = suite.problems.into_inner();
    assert!(problems.is_empty(), "{table}\n{}", problems.join("\n"));
    compare_with_manual(platform.name(), &table);
}

/// The rows' controls are those of the other test. The application's own attempts are in ring 3.
#[test]
fn under_the_nested_monitor_only_what_ring_0_keeps_gets_through() {
    let platform = Platform::Qemu;
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let build = |run: Run, names: &[&str]| {
        Image::build(&walled(run, names, SWITCHED).set("machine.monitor=nested"), platform)
    };
    let in_rust = build(Run::profile(IN_RUST, platform), &WALLED_IN_RUST);
    let in_c = build(Run::program("containment.c", platform), &WALLED_IN_C);
    let problems = RefCell::default();
    let through = rows::rows(platform).into_iter().filter(|row| {
        let image = if row.in_c { &in_c } else { &in_rust };
        row.absent.is_none() && cell(row, image, SWITCHED, &problems) == THROUGH
    });
    // It can read the page tables, though not write them. The load of CR3 is planted after the scan.
    let through = Vec::from_iter(through.map(|row| row.what));
    let expected = [rows::PAGE_TABLES, rows::PRIVILEGED, rows::PORT];
    assert_eq!(through, expected, "{}", problems.into_inner().join("\n"));
}

fn a_call_back_stays_open_when_a_third_compartment_restarts(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let names = ["app", "rogue", "victim", "stranger", "careless"];
    let run = walled(Run::profile(IN_RUST, platform), &names, SWITCHED);
    let run = run.set("compartment.careless.components=careless");
    let run = run
        .set("compartment.careless.on-fault=restart")
        .arguments(["ReturnAfterRestart", "0"])
        .finish();
    run.assert_ending(70, "monitor", "fault").assert_says("restarting careless");
    assert!(run.result["fault"] == "gate" && !run.stderr.contains("EFFECT"), "{run}");
}

fn compare_with_manual(marker: &str, table: &str) {
    compare_with("docs/security.md", marker, table);
}

fn compare_with(page: &str, marker: &str, table: &str) {
    static EDITING: Mutex<()> = Mutex::new(());
    let editing = EDITING.lock().unwrap();
    let path = root().join(page);
    let manual = fs::read_to_string(&path).unwrap();
    let [begin, end] = ["begin", "end"].map(|edge| format!("<!-- {edge} {marker} -->\n"));
    let (before, rest) = manual.split_once(&begin).expect("the manual has the first marker");
    let (written, after) = rest.split_once(&end).expect("the manual has the second marker");
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(&path, [before, &begin, table, &end, after].concat()).unwrap();
    }
    drop(editing);
    let changed: Vec<_> = table.lines().filter(|line| !written.contains(line)).collect();
    assert!(
        written == table,
        "{page} is out of date; UPDATE_DOCS=1 rewrites it. It lacks:\n{}",
        changed.join("\n")
    );
}
