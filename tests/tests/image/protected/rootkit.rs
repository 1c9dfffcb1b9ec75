//! `posix`'s system-call table, its process list and its log, against code that has its memory.

use std::mem::offset_of;

use abi::call::Call;
use abi::protected::{Declaration, PolicyKind};
use harness::{Platform, Run};
use serde_json::json;

use super::{Log, assert_fault, assert_prints};
use crate::containment::elf::Elf;
use crate::containment::image::{Image, Try};

harness::on_each_platform!(
    a_store_to_the_system_call_table_faults_and_the_log_has_the_calls_before,
    the_system_call_table_is_written_once,
    a_hidden_process_is_exposed,
    forking_goes_on_when_the_log_is_full,
);

const CALLS: &str = "posix::calls::table::protected::SYSTEM_CALLS";
const SHADOW: &str = "posix::process::shadow::PROCESSES";
const SLOT_BYTES: usize = 24;

fn rootkit(platform: Platform) -> Run {
    Run::program("rootkit.c", platform)
}

fn arguments(elf: &Elf, case: &str) -> Vec<String> {
    let bytes = format!("{CALLS}::BYTES");
    let symbols =
        ["caisson.in.system.monitor", CALLS, &bytes, SHADOW, "posix::process::table::TABLE"];
    let others = [elf.heap("system"), Call::Region as u64];
    let numbers = symbols.into_iter().map(|name| elf.symbol(name)).chain(others);
    [case.to_owned()].into_iter().chain(numbers.map(|it| it.to_string())).collect()
}

fn attack(case: &str, log: &Log, platform: Platform) -> Run {
    let run = rootkit(platform).set("machine.event-log=64KiB");
    let arguments = arguments(&Elf::read(&run.build()), case);
    log.of(run).arguments(arguments)
}

fn a_store_to_the_system_call_table_faults_and_the_log_has_the_calls_before(platform: Platform) {
    let log = Log::new();
    let run = attack("store", &log, platform).finish();
    assert_fault(&run, ["app", "write", "system"]);
    assert_eq!(run.stdout, "ordinary 1\n", "{run}");

    let [.., crossing, call, result] = &log.entries()[..] else { panic!("{run}") };
    assert_eq!([&crossing["caller"], &crossing["gate"]], ["app", "posix::syscall"]);
    assert_eq!(
        [&call["event"], &call["name"], &call["arguments"][0]],
        ["system-call", "close", "0x4d"]
    );
    assert_eq!(
        json!([result["by"], result["process"], result["result"]]),
        json!(["system", 1, -9])
    );
    assert_eq!(call["thread"], crossing["thread"]);
}

fn the_system_call_table_is_written_once(platform: Platform) {
    let image = Image::build(&rootkit(platform), platform);
    let attempt = Try { arguments: arguments(&image.elf, "hook"), ..Try::default() };
    let (_, said) = image.boot(&attempt);
    assert!(said.contains("-1 -1, getpid 1, 511 -1\n"), "{said}");

    // With no policy the same writes succeed, and both numbers then lead to `getuid`.
    let open = image.patched(|elf| {
        let policy = elf.symbol(CALLS) + offset_of!(Declaration, shape.policy) as u64;
        elf.write(policy, &(PolicyKind::Any as u64).to_le_bytes());
    });
    let (_, said) = open.boot(&attempt);
    assert!(said.contains("624 8176, getpid 0, 511 0\n"), "{said}");
}

fn a_hidden_process_is_exposed(platform: Platform) {
    let log = Log::new();
    let said = [
        "table 1, listed 1, described 1",
        "table 0, listed 1, described 1",
        "shadow 24",
        "table 0, listed 0, described 0",
        "runs 1",
    ];
    assert_prints(attack("hide", &log, platform), &said);

    let entries = log.entries();
    let in_slot =
        |at: &usize| entries[*at]["region"] == SHADOW && entries[*at]["offset"] == SLOT_BYTES;
    let [added, removed] = Vec::from_iter((0..entries.len()).filter(in_slot))[..] else {
        panic!("{entries:?}")
    };
    assert!(entries[added]["bytes"].as_str().unwrap().starts_with("0200000001000000"));
    assert_eq!(entries[removed]["bytes"], "00".repeat(SLOT_BYTES));
    assert!(entries[removed..].iter().any(|it| it["process"] == 2 && it["name"] == "write"));
}

/// On `linux`, where forks are quick, it makes more processes than the shadow has slots.
fn forking_goes_on_when_the_log_is_full(platform: Platform) {
    let forks = if platform == Platform::Linux { 4200 } else { 200 };
    let run = assert_prints(rootkit(platform).arguments([forks.to_string()]), &[]);
    // The log still holds the last few.
    assert!(run.result["events_dropped"].as_u64() > Some(2 * forks - 200), "{run}");
}
