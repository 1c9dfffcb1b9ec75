//! Each refusal, beside the nearest profile that is accepted.

use std::time::Duration;

use profile::Isolation::{MpkSharedStack as SHARED, MpkSwitchedStack as SWITCHED, None as NONE};
use profile::Profile;

use super::*;
use crate::plan::tests::{chain, member};

/// Where `ledger` is: `shop` calls it, and it calls `disk-cache`.
const SYSTEM: usize = 1;

fn restarting() -> Profile {
    let mut profile = chain([SWITCHED; 3]);
    profile.compartments[SYSTEM].on_fault = OnFault::Restart;
    profile
}

fn timed() -> Profile {
    let mut profile = chain([SWITCHED; 3]);
    profile.compartments[SYSTEM].call_timeout = Some(Duration::from_millis(250));
    profile
}

fn changed(mut profile: Profile, name: &str, change: impl FnOnce(&mut Component)) -> Profile {
    change(member(&mut profile.catalog, name));
    profile
}

/// Moves `disk-cache` in beside `ledger`.
fn merged(mut profile: Profile) -> Profile {
    let store = profile.compartments.pop().unwrap();
    profile.compartments[SYSTEM].components.extend(store.components);
    profile
}

#[track_caller]
fn assert_accepted(profile: &Profile) {
    Plan::new(profile).unwrap_or_else(|error| panic!("{error}"));
}

/// Also shows that the keys of recovery are all that is wrong.
#[track_caller]
fn assert_refused(profile: &Profile, cause: &str) {
    let error = Plan::new(profile).expect_err(cause);
    assert!(error.message().contains(cause), "{error}");
    let mut plain = profile.clone();
    for each in &mut plain.compartments {
        (each.on_fault, each.max_restarts, each.call_timeout) = (OnFault::Halt, None, None);
    }
    assert_accepted(&plain);
}

#[test]
fn the_plan_carries_the_limits() {
    let limits = |profile: &Profile| {
        let system = &Plan::new(profile).unwrap().compartments[SYSTEM];
        (system.max_restarts, system.call_timeout_ms)
    };
    let mut profile = restarting();
    assert_eq!([limits(&profile), limits(&timed())], [(10, None), (0, Some(250))]);
    profile.compartments[SYSTEM].max_restarts = Some(3);
    assert_eq!(limits(&profile), (3, None));
    profile.compartments[SYSTEM].on_fault = OnFault::Halt;
    assert_refused(&profile, "`max-restarts` needs `on-fault = \"restart\"`");
}

#[test]
fn the_application_is_neither_restarted_nor_timed() {
    let (mut restarting, mut timed) = (restarting(), timed());
    restarting.compartments[0].on_fault = OnFault::Restart;
    assert_refused(&restarting, "`app` cannot be restarted: the application has no caller");
    timed.compartments[0].call_timeout = Some(Duration::from_secs(1));
    assert_refused(&timed, "calls to `app` cannot be timed: nothing calls the application");
}

#[test]
fn both_need_switched_stacks_of_the_compartments_own() {
    for isolation in [NONE, SHARED] {
        for (mut profile, cause) in [
            (restarting(), "`system` cannot be restarted: only `mpk-switched-stack`"),
            (timed(), "cannot be timed: only `mpk-switched-stack`"),
        ] {
            [0, 2].into_iter().for_each(|other| profile.compartments[other].isolation = isolation);
            assert_accepted(&profile);
            profile.compartments[SYSTEM].isolation = isolation;
            assert_refused(&profile, cause);
        }
    }
}

#[test]
fn what_runs_others_threads_is_neither_restarted_nor_timed() {
    for rights in [Rights::SCHEDULE, Rights::SUPERVISE] {
        let entitled = |profile| changed(profile, "ledger", |ledger| ledger.rights = rights);
        assert_refused(&entitled(restarting()), "`ledger` runs other compartments' threads");
        assert_refused(&entitled(timed()), "those to `ledger` wait for as long as");
    }
}

#[test]
fn any_member_can_rule_out_a_restart() {
    let keeps =
        changed(restarting(), "disk-cache", |it| it.no_restart = Some("it has files".into()));
    assert_accepted(&keeps);
    assert_refused(&merged(keeps), "`disk-cache` cannot start afresh, since it has files");

    let sure = changed(restarting(), "disk-cache", |it| it.infallible_gates = vec!["size".into()]);
    assert_accepted(&sure);
    assert_refused(&merged(sure), "`disk-cache::size` is `infallible`");
}

#[test]
fn handles_may_not_be_left_outside() {
    let profile = changed(restarting(), "disk-cache", |cache| cache.handles = true);
    assert_refused(&profile, "`ledger` would leave its handles in `disk-cache` behind");
    assert_accepted(&merged(profile));
}

#[test]
fn no_call_may_leave_and_come_back() {
    let mut profile = changed(restarting(), "disk-cache", |it| it.calls = vec!["journal".into()]);
    let journal = Component { name: "journal".into(), ..Component::default() };
    profile.catalog.components.insert("journal".into(), journal);
    profile.compartments[SYSTEM].components.push("journal".into());
    assert_refused(
        &profile,
        "calls `disk-cache`, which is outside it and calls back into `journal`",
    );
    assert_accepted(&merged(profile));
}

#[test]
fn the_packet_pool_may_not_be_shared() {
    let profile = changed(restarting(), "disk-cache", |cache| cache.rights = Rights::PACKETS);
    assert_accepted(&profile);
    let profile = changed(profile, "ledger", |ledger| ledger.rights = Rights::PACKETS);
    assert_refused(&profile, "it shares the packet pool with `disk-cache`");
    assert_accepted(&merged(profile));
}
