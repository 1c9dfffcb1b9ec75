//! The source does what the compiled model does, and a copy with a fault in it does not.

use std::fs;

use crate::{Planted, THEOREMS_FILE, Workshop, has_dafny, in_package, printed, succeed};

const SOURCE_FILES: [&str; 5] =
    ["bells.rs", "deadlines.rs", "run_queue.rs", "scheduler.rs", "thread_set.rs"];
const PROBED_MODULES: [&str; 3] = ["deadlines", "run_queue", "scheduler"];

#[derive(Clone, Copy, Debug)]
struct Bound {
    threads: u8,
    bells: u8,
    /// How many each thread has to choose from.
    deadlines: u8,
    wakes: bool,
}

const fn bound(threads: u8, bells: u8, deadlines: u8, wakes: bool) -> Bound {
    Bound { threads, bells, deadlines, wakes }
}

const EVERY_FEATURE: Bound = bound(2, 2, 1, true);
const DEADLINES: Bound = bound(3, 0, 2, false);
const BOUNDS: [Bound; 5] =
    [bound(1, 2, 2, true), EVERY_FEATURE, bound(3, 1, 0, true), DEADLINES, bound(4, 0, 0, false)];

const FAULTS: [(&str, Bound, Planted); 9] = [
    (
        "a ready thread is queued again",
        DEADLINES,
        ("run_queue.rs", "== Some(State::Blocked)", "!= Some(State::Absent)"),
    ),
    ("the head stands still", DEADLINES, ("run_queue.rs", "(self.head + 1) % N", "self.head % N")),
    (
        "a blocked thread is lost",
        DEADLINES,
        (
            "run_queue.rs",
            "self.states[thread] = State::Blocked",
            "self.states[thread] = State::Absent",
        ),
    ),
    (
        "a thread is chosen while another runs",
        DEADLINES,
        ("run_queue.rs", "self.running.is_none() && ", ""),
    ),
    ("a wake is forgotten", EVERY_FEATURE, ("scheduler.rs", "self.woken.insert(thread);", "")),
    (
        "a wait blocks though its bell has rung",
        EVERY_FEATURE,
        ("scheduler.rs", "bells.indices().any(", "bells.indices().skip(1).any("),
    ),
    (
        "bells that were not asked for are returned",
        EVERY_FEATURE,
        ("scheduler.rs", "rung.fold(0, |bits, bell| bits | 1 << bell)", "rung.fold(0, |_, _| 3)"),
    ),
    ("a deadline is met late", DEADLINES, ("scheduler.rs", "<= now_ns", "< now_ns")),
    ("the heap is out of order", DEADLINES, ("deadlines.rs", "while hole > 0", "while hole > 1")),
];

/// The compiled model.
struct Model(Workshop);

impl Model {
    fn compile() -> Self {
        let model = Workshop::with_model();
        let options = ["/noVerify", "/compile:2", "/out:model.dll", THEOREMS_FILE];
        succeed(model.command("dafny").args(options));
        let options = ["-optimize", "-r:model.dll", "-r:System.Numerics", "-out:table.exe"];
        succeed(model.command("mcs").args(options).arg(in_package("proof/check/Table.cs")));
        Self(model)
    }

    /// Gives the counts of the model's states, the source's and the steps, or the first difference.
    fn check(&self, source: &Workshop, bound: Bound) -> Result<String, String> {
        let limits = [bound.threads, bound.bells, bound.deadlines, bound.wakes.into()];
        let limits = limits.map(|limit| limit.to_string());
        let table = limits.join("-");
        if !self.0.path(&table).exists() {
            self.0.write(&table, succeed(self.0.command("mono").arg("table.exe").args(&limits)));
        }
        let mut rustc = source.command("rustc");
        rustc.args(["--edition=2024", "-Copt-level=1", "-Cdebug-assertions", "--out-dir"]);
        // From the package, as rustup chooses a compiler by the folder.
        rustc.args([source.path("."), source.path("main.rs")]).current_dir(in_package("."));
        succeed(rustc.env("THREADS", &limits[0]));
        printed(source.command("./main").arg(self.0.path(&table)).arg(&limits[1]))
    }
}

/// The shipped source, with a line added to each module whose fields are compared.
fn source() -> Workshop {
    let source = Workshop::with("src", &SOURCE_FILES);
    let copy = |file: &str| fs::copy(in_package("proof/check").join(file), source.path(file));
    copy("main.rs").unwrap();
    for module in PROBED_MODULES {
        let probe = format!("{module}_probe.rs");
        copy(&probe).unwrap();
        source.append(&format!("{module}.rs"), &format!("#[path = \"{probe}\"] mod probe;\n"));
    }
    source
}

#[test]
fn the_source_agrees_with_the_model_in_every_state_within_the_bounds() {
    if !has_dafny() {
        return;
    }
    let manual = fs::read_to_string(in_package("../../../docs/scheduler.md")).unwrap();
    let (model, mut rows) = (Model::compile(), String::new());
    for bound @ Bound { threads, bells, deadlines, wakes } in BOUNDS {
        let counts = model.check(&source(), bound).unwrap_or_else(|it| panic!("{bound:?}: {it}"));
        let (counts, wakes) = (counts.trim().replace(' ', " | "), if wakes { "yes" } else { "no" });
        rows += &format!("| {threads} | {bells} | {deadlines} | {wakes} | {counts} |\n");
    }
    // A check that has come to cover less fails here too.
    assert!(manual.replace(',', "").contains(&rows), "docs/scheduler.md must say:\n{rows}");
}

#[test]
fn each_fault_in_the_source_fails_the_check() {
    if !has_dafny() {
        return;
    }
    let model = Model::compile();
    for (fault, bound, planted) in FAULTS {
        let verdict = model.check(&source().plant(planted), bound);
        let differs = verdict.as_ref().is_err_and(|it| it.starts_with("differs from the model"));
        assert!(differs, "{fault}: {verdict:?}");
    }
}
