//! Which edges lend, and each refusal beside the nearest profile that is accepted.

use profile::Isolation::{MpkSwitchedStack as SWITCHED, None as NONE};
use profile::{OnFault, Profile};

use super::*;
use crate::plan::tests::{chain, member};

/// `shop` calls `ledger` in the first, which calls `disk-cache` in the second.
const SYSTEM: usize = 1;
const STORE: usize = 2;

fn asking(index: usize) -> Profile {
    let mut profile = chain([SWITCHED; 3]);
    profile.compartments[index].sharing = Sharing::Window;
    profile
}

fn thresholds(profile: &Profile) -> Vec<Option<u64>> {
    Plan::new(profile).unwrap().edges.iter().map(|edge| edge.lend_bytes).collect()
}

#[track_caller]
fn assert_refused(profile: &Profile, cause: &str) {
    let error = Plan::new(profile).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn an_edge_lends_from_the_lower_threshold_of_the_ends_that_ask() {
    let usual = Some(DEFAULT_THRESHOLD_BYTES);
    assert_eq!(thresholds(&chain([SWITCHED; 3])), [None, None]);
    assert_eq!(thresholds(&asking(STORE)), [None, usual]);
    let mut both = asking(SYSTEM);
    both.compartments[STORE].sharing = Sharing::Window;
    both.compartments[STORE].window_threshold_bytes = Some(8192);
    assert_eq!(thresholds(&both), [usual, Some(8192)]);
    both.compartments[STORE].sharing = Sharing::Copy;
    assert_refused(&both, "`window-threshold` needs `sharing = \"window\"`");
}

#[test]
fn an_edge_does_not_lend_what_could_be_taken_away_in_mid_call() {
    let mut restarting = asking(SYSTEM);
    restarting.compartments[SYSTEM].on_fault = OnFault::Restart;
    assert_eq!(thresholds(&restarting), [Some(DEFAULT_THRESHOLD_BYTES), None]);

    let mut looped = asking(STORE);
    member(&mut looped.catalog, "disk-cache").calls.push("clerk".into());
    let clerk = profile::Component { name: "clerk".into(), ..Default::default() };
    looped.catalog.components.insert("clerk".into(), clerk);
    looped.compartments[SYSTEM].components.push("clerk".into());
    assert_refused(&looped, "`store` can call back into `system`");

    // Whoever has the caller's key can act as the caller.
    let mut one_key = asking(SYSTEM);
    [0, STORE].into_iter().for_each(|index| one_key.compartments[index].isolation = NONE);
    assert_refused(&one_key, "`system` can call back into `app`");
}

#[test]
fn the_key_is_refused_with_no_wall_and_between_two_that_share_a_shadow() {
    let mut unwalled = chain([NONE; 3]);
    unwalled.compartments[STORE].sharing = Sharing::Window;
    assert_refused(&unwalled, "none of its calls crosses a wall of protection keys");

    let mut hardened = asking(STORE);
    hardened.compartments[STORE].hardening.insert(Hardening::Asan);
    assert_eq!(thresholds(&hardened), [None, Some(DEFAULT_THRESHOLD_BYTES)]);
    hardened.compartments[SYSTEM].hardening.insert(Hardening::Asan);
    assert_refused(&hardened, "cannot read the shadow");
}
