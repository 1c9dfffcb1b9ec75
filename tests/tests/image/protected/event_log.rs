//! The log of gate crossings, against those who would go round it or write in it.

use harness::{Platform, Run, wait_until};
use iced_x86::Mnemonic;
use serde_json::{Value, json};

use super::{Log, assert_fault, assert_prints, scribe};
use crate::containment::elf::{Elf, SWITCH_BYTES};
use crate::layout::{EPT, NONE, SHARED, SWITCHED};

harness::on_each_platform!(
    each_crossing_is_logged_and_outlasts_a_fault,
    a_caller_that_skips_its_trampoline_is_logged,
    nobody_writes_an_entry_as_another,
    a_guest_that_never_ends_has_handed_over_its_log,
);

fn logging(isolation: &str, platform: Platform) -> Run {
    scribe(isolation, platform).set("machine.event-log=4KiB")
}

/// The crossings into `archive`.
fn entered(log: &Log) -> Vec<Value> {
    let mut crossings = log.select("crossing", &["callee", "caller", "gate", "confirmed"]);
    crossings.retain(|crossing| crossing[0] == "archive");
    crossings
}

fn by_app(gate: &str, confirmed: Option<bool>) -> Value {
    json!(["archive", "app", format!("archive::{gate}"), confirmed])
}

fn each_crossing_is_logged_and_outlasts_a_fault(platform: Platform) {
    let keyed: &[_] = if platform.has_keys() { &[SHARED, SWITCHED] } else { &[] };
    // Their entries are more than the log holds.
    let cases = || ["address"; 100].into_iter().chain(["probe", "store-declared"]);
    for &isolation in [NONE, EPT].iter().chain(keyed) {
        let log = Log::new();
        let run = log.of(logging(isolation, platform)).arguments(cases()).finish();
        assert_fault(&run, ["archive", "write", "archive"]);
        let gates = ["attempt"; 100].into_iter().chain(["probe", "probe", "attempt"]);
        let expected = gates.map(|gate| by_app(gate, (isolation == SWITCHED).then_some(true)));
        assert_eq!(entered(&log), Vec::from_iter(expected), "{isolation}");

        let audit = logging(isolation, platform).verb("audit", &[]);
        let text = String::from_utf8_lossy(&audit.stdout);
        assert!(audit.status.success() && text.contains("probe"), "{audit:?}");
    }
    let log = Log::new();
    log.of(scribe(NONE, platform)).arguments(cases()).finish().assert_status(70);
    assert_eq!(log.entries(), [] as [Value; 0]);
}

fn a_caller_that_skips_its_trampoline_is_logged(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let (log, run) = (Log::new(), logging(SWITCHED, platform));
    let elf = Elf::read(&run.build());
    let switch = elf.next(elf.symbol("caisson.in.app.call.archive.probe"), Mnemonic::Wrpkru);
    log.of(run).arguments([(switch - SWITCH_BYTES).to_string()]).finish().assert_status(70);
    assert_eq!(entered(&log), [by_app("probe", Some(false))]);
}

fn nobody_writes_an_entry_as_another(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let log = Log::new();
    // A callee can claim to have been entered by its own two gates, and by no other.
    let run = log.of(logging(SWITCHED, platform)).arguments(["forge-here", "forge"]);
    assert_prints(run, &["0", "Ok(2)"]);
    let real = by_app("attempt", Some(true));
    assert_eq!(entered(&log), [real.clone(), real, by_app("probe", Some(false))]);
    assert!(log.entries().iter().all(|entry| entry["event"] == "crossing"));

    let run = logging(SWITCHED, platform).arguments(["store-log"]).finish();
    assert_fault(&run, ["app", "write", "monitor"]);
}

fn a_guest_that_never_ends_has_handed_over_its_log(platform: Platform) {
    let log = Log::new();
    let mut guest = log.of(logging(NONE, platform)).arguments(["store-ordinary", "spin"]).start();
    guest.wait_for("Ok(0)");
    wait_until(|| (entered(&log) == [by_app("attempt", None)]).then_some(()).ok_or("it is held"));
}
