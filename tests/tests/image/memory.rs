//! A guest can use the memory that it is given, and is told when it asks for more.

use harness::redis::{self, Client, Reply};
use harness::{Compiled, Platform, Run};

harness::on_each_platform!(
    two_hundred_thousand_keys_fit_in_64_mebibytes,
    three_quarters_of_4_gibibytes_can_be_touched_and_too_much_is_enomem,
    malloc_fills_the_machine_in_any_size_survives_threads_and_refuses_misuse,
);

fn malloc_fills_the_machine_in_any_size_survives_threads_and_refuses_misuse(platform: Platform) {
    let run = Run::program("malloc.c", platform).options(["--memory", "64MiB"]).finish();
    run.assert_status(0).assert_says("is not from malloc, or is already freed");
}

fn two_hundred_thousand_keys_fit_in_64_mebibytes(platform: Platform) {
    const KEYS: usize = 200_000;
    const BATCH: usize = 1000;
    if !platform.has_network() {
        return;
    }
    let (_guest, port) =
        redis::start(Run::shipped("redis", platform).options(["--memory", "64MiB"]));
    let mut client = Client::connect(port);
    for first in (0..KEYS).step_by(BATCH) {
        client.send(
            (first..first + BATCH).map(|n| ["SET".into(), format!("key:{n}"), format!("v{n}")]),
        );
        (0..BATCH).for_each(|_| assert_eq!(client.receive(), Reply::text("OK")));
    }
    assert_eq!(client.call("DBSIZE"), Reply::Integer(KEYS as i64));
    assert_eq!(client.call("GET key:123456"), Reply::text("v123456"));
}

fn three_quarters_of_4_gibibytes_can_be_touched_and_too_much_is_enomem(platform: Platform) {
    harness::alone();
    let host = std::fs::read_to_string("/proc/meminfo").unwrap();
    let available = host.split_once("MemAvailable:").unwrap().1.split_whitespace().next();
    if available.unwrap().parse::<u64>().unwrap() < 4 << 20 {
        return harness::not_run("the host has less than 4 GiB to spare");
    }
    let run = Run::program("process.c", platform).options(["--memory", "4GiB"]);
    let run = run.arguments(["memory", "3072", "5000"]).finish();
    assert_eq!(run.assert_status(0).stdout, "touched\nrefused\ntouched\n");
}

/// On `linux`, the frames are the host's to count and to copy.
#[test]
fn on_qemu_forks_leak_nothing_and_a_child_that_runs_out_of_memory_ends_alone() {
    let program = Compiled::new("linux-pages.c");
    let run = Run::binary(&program.path, Platform::Qemu).options(["--memory", "96MiB"]);
    let run = run.arguments(["machine"]).timeout_seconds(120).finish();
    assert!(run.assert_status(0).stderr.contains("out of memory"), "{run}");
}
