//! Dafny proves the model, and neither a wrong one nor one that takes something for granted.

use std::fs;

use crate::{MODEL_FILES, Planted, THEOREMS_FILE, Workshop, has_dafny, in_package, printed};

/// Each must be among what a run verifies, and in docs/scheduler.md.
const THEOREMS: [&str; 10] = [
    "NoThreadIsQueuedTwice",
    "NoThreadIsLost",
    "NoThreadRunsWhileBlocked",
    "EveryReadyThreadRunsWithinOneRound",
    "AFreeCpuIsGivenToAReadyThread",
    "NoWakeOrRingIsMissed",
    "AWakeIsNews",
    "ARingIsNewsToEveryThread",
    "NoThreadSleepsPastItsDeadline",
    "OnlyBellsThatWereAskedForAreReturned",
];

/// Words with which Dafny can be made to skip a proof.
const FORBIDDEN_WORDS: [&str; 5] = ["assume", "free", "abstract", "refines", "while"];
/// Others, such as `axiom`, `extern` and `verify`, can do the same.
const ALLOWED_ATTRIBUTES: [&str; 2] = ["opaque", "trigger"];

#[derive(Debug, PartialEq)]
enum Refusal {
    Forbidden(String),
    /// Dafny's compiler refuses whatever has no body, where its verifier would believe it.
    NotCompiled(String),
    Disproved(String),
    NotProved(&'static str),
}

/// `scope` is a pattern for the definitions to verify.
fn prove(model: &Workshop, scope: &str) -> Result<(), Refusal> {
    MODEL_FILES.into_iter().try_for_each(|file| screen(&model.read(file)))?;
    let mut dafny = model.command("dafny");
    dafny.args(["/verifyAllModules", "/trace", "/errorLimit:1", "/compile:2", "/out:model.dll"]);
    let outcome = printed(dafny.arg(format!("/proc:{scope}")).arg(THEOREMS_FILE));
    let (Ok(report) | Err(report)) = &outcome;
    // Debian's Dafny passes Z3 options that it no longer has, and Z3 lists all that it does have.
    let errors = report.lines().filter(|line| line.contains("Error") || line.contains("finished"));
    let errors = errors.collect::<Vec<_>>().join("\n");
    if report.lines().any(|line| line.ends_with("]  error") || line.ends_with("]  errors")) {
        return Err(Refusal::Disproved(errors));
    }
    if outcome.is_err()
        || !report.contains(" verified, 0 errors\n")
        || !model.path("model.dll").exists()
    {
        return Err(Refusal::NotCompiled(errors));
    }
    let is_verified = |theorem: &str| {
        let mut sections = report.split("Verifying Impl$$").skip(1);
        sections.any(|section| {
            let section = section.split("Verifying ").next().unwrap();
            section.contains(&format!("Theorems.__default.{theorem} ..."))
                && section.contains("]  verified")
        })
    };
    THEOREMS
        .into_iter()
        .find(|theorem| !is_verified(theorem))
        .map_or(Ok(()), |it| Err(Refusal::NotProved(it)))
}

fn screen(source: &str) -> Result<(), Refusal> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let is_boundary = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let mut words = code.split(is_boundary).filter(|word| FORBIDDEN_WORDS.contains(word));
    let packed = code.split('{').map(str::trim_start).collect::<Vec<_>>().join("{");
    let attributes = packed.split("{:").skip(1).filter_map(|rest| rest.split(is_boundary).next());
    let mut attributes = attributes.filter(|name| !ALLOWED_ATTRIBUTES.contains(name));
    // These could hide code from the filter above, or from this function altogether.
    let includes = code.split("include").skip(1).map(|rest| rest.split('"').nth(1).unwrap_or(rest));
    let mut includes = includes.filter(|file| !MODEL_FILES.contains(file));
    let comment = source.contains("/*").then_some("/*");
    let found = words.next().or(attributes.next()).or(includes.next()).or(comment);
    found.map_or(Ok(()), |text| Err(Refusal::Forbidden(text.into())))
}

#[test]
fn the_model_is_proved() {
    if has_dafny() {
        assert_eq!(prove(&Workshop::with_model(), "*"), Ok(()));
    }
}

#[test]
fn each_fault_in_the_model_fails_the_proof() {
    const QUEUE: &str = "run_queue.dfy";
    const SCHEDULER: &str = "scheduler.dfy";
    if !has_dafny() {
        return;
    }
    // To save time, each run verifies only the definition that is to notice.
    let faults: [(&str, &str, Planted); 6] = [
        (
            "a ready thread is queued again",
            "*.Unblock",
            (
                QUEUE,
                "Blocked) then EnqueueAppends",
                "Blocked) || Is(q, thread, Ready) then EnqueueAppends",
            ),
        ),
        (
            "a thread is lost",
            "*.EnqueueAppends",
            (QUEUE, "length := q.length + 1", "length := q.length"),
        ),
        (
            "a blocked thread keeps the CPU",
            "*.Leave",
            (QUEUE, ":= state], running := None)", ":= state])"),
        ),
        (
            "a thread jumps the queue",
            "*.EnqueueAppends",
            (
                QUEUE,
                "q.(ring := q.ring[Wrap(q.head + q.length, |q.ring|) := thread],",
                "var front := Wrap(q.head + |q.ring| - 1, |q.ring|); q.(head := front, ring := q.ring[front := thread],",
            ),
        ),
        (
            "a ring readies no one",
            "*.RingOne",
            (SCHEDULER, "RouseAll(rung, s.listeners[bell],", "RouseAll(rung, {},"),
        ),
        ("a deadline is met late", "*.Expire", (SCHEDULER, ".value <= now\n", ".value < now\n")),
    ];
    for (fault, scope, planted) in faults {
        let verdict = prove(&Workshop::with_model().plant(planted), scope);
        assert!(matches!(verdict, Err(Refusal::Disproved(_))), "{fault}: {verdict:?}");
    }
}

#[test]
fn a_false_lemma_is_refused_though_dafny_alone_believes_it() {
    if !has_dafny() {
        return;
    }
    for (lemma, is_screened) in [
        ("lemma Cheat() ensures false { assume false; }", true),
        ("lemma {:verify false} Cheat() ensures false {}", true),
        ("lemma {:axiom} Cheat() ensures false", true),
        ("lemma Cheat() ensures false", false),
        ("function Cheat(): nat ensures false", false),
        ("lemma Cheat() ensures false { forall ensures false }", false),
    ] {
        let model = Workshop::with_model();
        model.write(THEOREMS_FILE, lemma);
        let alone = printed(model.command("dafny").args(["/compile:0", THEOREMS_FILE]));
        assert!(alone.is_ok(), "{lemma}: {alone:?}");
        match prove(&model, "*") {
            Err(Refusal::Forbidden(_)) if is_screened => {}
            Err(Refusal::NotCompiled(errors)) if errors.contains("body") => {}
            verdict => panic!("{lemma}: {verdict:?}"),
        }
    }
}

#[test]
fn a_run_that_verifies_nothing_is_refused() {
    if has_dafny() {
        assert_eq!(prove(&Workshop::with_model(), "none"), Err(Refusal::NotProved(THEOREMS[0])));
    }
}

#[test]
fn the_manual_lists_every_theorem() {
    let manual = fs::read_to_string(in_package("../../../docs/scheduler.md")).unwrap();
    for theorem in THEOREMS {
        assert!(manual.contains(&format!("`{theorem}`")), "{theorem}");
    }
}
