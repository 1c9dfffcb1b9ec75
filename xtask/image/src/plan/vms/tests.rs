//! Tests of how a profile is split into VMs.

use abi::plan::RegionKind;
use profile::Isolation::{Ept as EPT, MpkSwitchedStack as SWITCHED, None as NONE};
use profile::{Component, OnFault};

use super::*;
use crate::plan::tests::{chain, member};

/// The chain, with a scheduler that nothing calls yet.
pub fn system(isolations: [Isolation; 3]) -> Profile {
    let mut profile = chain(isolations);
    let scheduler = Component {
        name: SCHEDULER.into(),
        rights: Rights::SCHEDULE,
        start: Some("start".into()),
        trap: Some("on_trap".into()),
        per_vm: true,
        ..Component::default()
    };
    profile.catalog.components.insert(SCHEDULER.into(), scheduler);
    profile
}

fn names(plan: &Plan) -> Vec<Vec<&str>> {
    let vms = plan.images().iter();
    vms.map(|vm| vm.compartments.iter().map(|it| it.name.as_str()).collect()).collect()
}

fn refusal(profile: &Profile) -> String {
    Plan::new(profile).unwrap_err().message().to_owned()
}

#[test]
fn each_ept_compartment_gets_a_vm_with_a_scheduler_and_needs_no_keys() {
    let plan = Plan::new(&system([NONE, NONE, EPT])).unwrap();
    assert_eq!(names(&plan), [vec!["app", "system", "app-base"], vec!["store", "store-base"]]);
    assert_eq!(plan.keys, 0);
    let remote = plan.edges.iter().filter(|edge| edge.mechanism == EPT);
    assert_eq!(Vec::from_iter(remote.map(|edge| (edge.caller, edge.callee))), [(1, 2)]);

    let plan = Plan::new(&system([EPT, SWITCHED, NONE])).unwrap();
    assert_eq!(names(&plan), [vec!["app", "app-base"], vec!["system", "store", "system-base"]]);
    assert_eq!(Vec::from_iter(plan.images().iter().map(|vm| vm.keys != 0)), [false, true]);
}

#[test]
fn each_pair_shares_memory_of_its_own_at_one_address() {
    let plan = Plan::new(&system([EPT; 3])).unwrap();
    let shared = |vm: &Plan| -> BTreeSet<_> {
        let regions = vm.regions.iter().filter(|it| it.kind == RegionKind::Shared);
        regions.map(|it| (it.range.start, it.range.end)).collect()
    };
    let [first, second, third] = [0, 1, 2].map(|vm| shared(&plan.images()[vm]));
    // Doors, and a channel where one calls the other.
    assert_eq!([&first & &second, &second & &third, &first & &third].map(|it| it.len()), [2, 2, 1]);
    assert!((&(&first & &second) & &third).is_empty());
}

#[test]
fn behind_keys_a_channel_is_open_to_its_own_compartment_alone() {
    let plan = Plan::new(&system([NONE, SWITCHED, EPT])).unwrap();
    let vm = &plan.images()[0];
    let rings = vm.regions.iter().find(|it| it.range.start == vm.ties.channels[0].memory).unwrap();
    let reaches = vm.compartments.iter().map(|it| it.pkru >> (2 * rings.key) & 0b11 == 0);
    assert_eq!(Vec::from_iter(reaches), [false, true, false]);
}

#[test]
fn a_waiting_compartment_lets_its_neighbour_serve_a_call_back() {
    let plan = Plan::new(&system([NONE, EPT, SWITCHED])).unwrap();
    let ties = &plan.images()[0].ties;
    assert_eq!([0, 1].map(|home| ties.neighbours(home)), [[1].into(), [].into()]);
    let [outward, back] = [0, 1].map(|index| &ties.channels[index]);
    assert!(back.rank < outward.rank);
    assert_eq!((outward.stranger, back.stranger), (3, 3));
}

#[test]
fn what_cannot_work_across_vms_is_refused_with_its_cause() {
    let mut profile = system([NONE, NONE, EPT]);
    member(&mut profile.catalog, "disk-cache").infallible_gates = vec!["flush".into()];
    assert!(refusal(&profile).contains("`disk-cache::flush` is `infallible`"));

    let mut profile = system([NONE, NONE, EPT]);
    member(&mut profile.catalog, "disk-cache").per_vm = true;
    assert!(refusal(&profile).contains("every VM has its own `disk-cache`"));

    for isolations in [[EPT, NONE, NONE], [NONE, EPT, NONE]] {
        let mut profile = system(isolations);
        member(&mut profile.catalog, "ledger").rights = Rights::SUPERVISE;
        assert!(refusal(&profile).contains("must share a VM"));
    }

    let mut profile = system([NONE, SWITCHED, EPT]);
    profile.compartments[2].on_fault = OnFault::Restart;
    assert!(Plan::new(&profile).is_ok());
    profile.compartments[1].on_fault = OnFault::Restart;
    assert!(refusal(&profile).contains("calls pass between it and another VM"));
}
