//! Every kind of gate carries every kind of argument, and leaves its caller as it found it.

use harness::{Finished, Platform, Run};

use crate::layout::{NONE, SHARED, SWITCHED, apart, isolations, walling};

harness::on_each_platform!(
    arguments_arrive_within_a_compartment,
    arguments_arrive_under_each_isolation,
    arguments_arrive_where_isolations_are_mixed,
    arguments_arrive_through_the_monitor_when_keys_run_out,
    a_shared_exchange_replaces_the_relay_and_is_announced,
    a_spinning_application_is_preempted,
    a_component_with_tls_has_a_thread_block_and_its_caller_keeps_its_own,
);

const RELAYED: &str = "copied through the monitor";

#[track_caller]
fn assert_all_arrive(run: Run) -> Finished {
    let run = run.arguments(["cross"]).finish();
    assert_eq!(run.assert_status(0).stdout, "all arrived\n", "{run}");
    run
}

/// The words of `check`'s line for the calls from the client to the server.
fn client_to_server(run: &Run) -> Option<String> {
    let plan = run.check();
    let mut lines = plan.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.find(|line| line.starts_with("client server "))
}

/// So many walls that no key is left for the server's edges.
fn crowded(platform: Platform) -> Run {
    let all = ["app", "system", "client", "server", "outer", "inner", "scheduler"];
    walling(&all, SWITCHED, platform).set("compartment.scheduler.components=sched")
}

fn arguments_arrive_within_a_compartment(platform: Platform) {
    let run =
        walling(&[], NONE, platform).set(r#"compartment.client.components=["client", "server"]"#);
    assert_eq!(client_to_server(&run), None);
    assert_all_arrive(run);
}

fn arguments_arrive_under_each_isolation(platform: Platform) {
    for isolation in isolations(platform) {
        let run = apart(isolation, platform);
        assert_eq!(client_to_server(&run), Some(format!("client server {isolation} server")));
        assert_all_arrive(run);
    }
}

fn arguments_arrive_where_isolations_are_mixed(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for [client, server] in [[SHARED, SWITCHED], [SWITCHED, NONE], [NONE, SHARED]] {
        let run = walling(&["client"], client, platform);
        assert_all_arrive(run.set(&format!("compartment.server.isolation={server}")));
    }
}

fn arguments_arrive_through_the_monitor_when_keys_run_out(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = crowded(platform);
    assert!(client_to_server(&run).unwrap().contains(RELAYED), "{}", run.check());
    let run = assert_all_arrive(run);
    assert!(!run.stderr.contains("insecure-"), "{run}");
}

fn a_shared_exchange_replaces_the_relay_and_is_announced(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = crowded(platform).set("machine.insecure-shared-exchange=true");
    assert!(!run.check().contains(RELAYED), "{}", run.check());
    assert_all_arrive(run)
        .assert_says("warning: this image was built with insecure-shared-exchange");
}

fn a_spinning_application_is_preempted(platform: Platform) {
    for isolation in isolations(platform) {
        let run = apart(isolation, platform).arguments(["spin"]).timeout_seconds(60).finish();
        assert_eq!(run.assert_status(0).stdout, "the other thread ran\n", "{run}");
    }
}

fn a_component_with_tls_has_a_thread_block_and_its_caller_keeps_its_own(platform: Platform) {
    for &isolation in isolations(platform) {
        for walled in ["outer", "inner"] {
            let run = walling(&[walled], isolation, platform).arguments(["tls"]).finish();
            let words = run.assert_status(0).stdout.split_whitespace();
            let bases: Vec<u64> = words.map(|word| word.parse().unwrap()).collect();
            let [before, during, after, called_directly] = bases[..] else { panic!("{run}") };
            assert_eq!((after, called_directly), (before, during), "{run}");
            // The block is at the top of a stack, so those who share the stack share the block.
            assert_eq!(before != during, isolation == SWITCHED, "{run}");
        }
    }
}
