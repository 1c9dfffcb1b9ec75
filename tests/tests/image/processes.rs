//! Many processes: what cannot be compared with the host.

use std::sync::LazyLock;

use harness::{Compiled, Finished, Platform, Run};

harness::on_each_platform!(
    a_thousand_forks_beside_a_thread_that_opens_files_leak_nothing,
    a_fork_bomb_meets_the_limit_and_can_be_cleared,
    a_process_that_takes_all_memory_is_the_one_to_end,
    an_ordinary_user_cannot_reach_roots_processes,
    the_run_ends_with_process_1,
    the_end_of_a_run_lists_the_missing_calls,
    no_call_reads_more_holes_than_there_is_memory,
    a_zombie_shares_nothing_with_the_living,
);

static PROGRAM: LazyLock<Compiled> = LazyLock::new(|| Compiled::new("forking.c"));

fn forking(platform: Platform, arguments: &[&str]) -> Run {
    Run::binary(&PROGRAM.path, platform).arguments(arguments).timeout_seconds(300)
}

fn a_thousand_forks_beside_a_thread_that_opens_files_leak_nothing(platform: Platform) {
    /// A leak of one page or one small object for each fork would be well over these.
    const MEMORY_SLACK_BYTES: u64 = 2 << 20;
    const HEAP_SLACK_BYTES: u64 = 4 << 10;
    if !platform.runs_binaries() {
        return;
    }
    let [few, many] = ["60", "1100"]
        .map(|forks| forking(platform, &["churn", forks]).options(["--stats"]).finish());
    let free_bytes = |run: &Finished| run.assert_status(0).stdout.trim().parse::<u64>().unwrap();
    assert!(free_bytes(&many) + MEMORY_SLACK_BYTES > free_bytes(&few), "{few}\n{many}");
    let heap_bytes = |run: &Finished| -> u64 {
        let heaps = run.result["heaps"].as_array().unwrap().iter();
        heaps.map(|heap| heap["live_bytes"].as_u64().unwrap()).sum()
    };
    assert!(heap_bytes(&many) < heap_bytes(&few) + HEAP_SLACK_BYTES, "{few}\n{many}");
}

fn a_fork_bomb_meets_the_limit_and_can_be_cleared(platform: Platform) {
    if platform.runs_binaries() {
        let run = forking(platform, &["bomb"]).finish();
        assert_eq!(run.assert_status(0).stdout, "512 processes\n");
    }
}

fn a_process_that_takes_all_memory_is_the_one_to_end(platform: Platform) {
    if platform.runs_binaries() {
        let run = forking(platform, &["hog"]).options(["--memory", "128MiB"]).finish();
        run.assert_status(0).assert_says("killed process 2 (").assert_says("): out of memory");
    }
}

fn an_ordinary_user_cannot_reach_roots_processes(platform: Platform) {
    if platform.runs_binaries() {
        forking(platform, &["users"]).finish().assert_status(0);
    }
}

fn no_call_reads_more_holes_than_there_is_memory(platform: Platform) {
    if platform.runs_binaries() {
        forking(platform, &["sparse"]).finish().assert_status(0);
    }
}

fn a_zombie_shares_nothing_with_the_living(platform: Platform) {
    if platform.runs_binaries() {
        forking(platform, &["zombie"]).finish().assert_status(0);
    }
}

fn the_run_ends_with_process_1(platform: Platform) {
    if platform.runs_binaries() {
        let run = forking(platform, &["leave"]).finish();
        run.assert_ending(7, "application", "exit");
        assert!(
            !run.stderr.contains("invalid instruction") && !run.stderr.contains("missing"),
            "{run}"
        );
    }
}

fn the_end_of_a_run_lists_the_missing_calls(platform: Platform) {
    if platform.runs_binaries() {
        let run = forking(platform, &["want"]).finish();
        run.assert_status(0).assert_says("were wanted and are missing: ptrace, kexec_load\n");
        assert_eq!(run.stderr.matches("kexec_load").count(), 1, "{run}");
    }
}
