//! What is generated for one small layout. `INSTA_UPDATE=always` rewrites the snapshots.

use std::path::Path;

use profile::Isolation::{MpkSharedStack, MpkSwitchedStack};
use profile::{Allocator, Profile};

use super::*;
use crate::plan::tests::{chain, member};

fn mixed() -> Plan {
    let mut profile = chain([Isolation::None, MpkSharedStack, MpkSwitchedStack]);
    member(&mut profile.catalog, "shop").tls = true;
    Plan::new(&profile).unwrap()
}

/// Only the application computes floats.
const FLOATS: [bool; 1] = [true];

fn calls() -> [Call; 2] {
    [(0, "ledger.add"), (1, "disk_cache.write")].map(|(edge, gate)| Call::new(edge, gate))
}

fn unit_names(profile: &Profile) -> [String; 3] {
    let plan = Plan::new(profile).unwrap();
    [0, 1, 2].map(|index| {
        unit::compartment(Path::new("/"), &plan, &plan.compartments[index], None).name()
    })
}

#[test]
fn linker_script() {
    insta::assert_snapshot!(script::script(&mixed(), &[]));
}

#[test]
fn trampolines_and_tables() {
    insta::assert_snapshot!(bindings(&mixed(), &Agreement::default(), &calls(), &FLOATS, false));
}

#[test]
fn registers_are_kept_and_crossings_counted_only_on_request() {
    let mut plan = mixed();
    let marks = ["clear=0", "insecure-keep-registers", "counter="];
    let found = |text: String| marks.map(|mark| text.contains(mark));
    assert_eq!(
        found(bindings(&plan, &Agreement::default(), &calls(), &FLOATS, false)),
        [false, false, false]
    );
    assert_eq!(
        found(bindings(&plan, &Agreement::default(), &calls(), &FLOATS, true)),
        [false, false, true]
    );
    plan.profile.insecure.keep_registers = true;
    assert_eq!(
        found(bindings(&plan, &Agreement::default(), &calls(), &FLOATS, false)),
        [true, true, false]
    );
}

#[test]
fn a_units_name_changes_with_its_allocator_and_not_with_its_isolation() {
    let names = unit_names(&chain([Isolation::None; 3]));
    let mut profile = chain([MpkSwitchedStack, MpkSharedStack, MpkSwitchedStack]);
    profile.machine.platform = Platform::Qemu;
    let store = &mut profile.compartments[2];
    (store.name, store.heap_bytes, store.stack_bytes) =
        ("other".into(), Some(1 << 20), Some(1 << 20));
    assert_eq!(unit_names(&profile), names);

    let [linked_list, buddy] = [Allocator::LinkedList, Allocator::Buddy].map(|allocator| {
        profile.compartments[2].allocator = allocator;
        unit_names(&profile)
    });
    assert_eq!(buddy[..2], names[..2]);
    assert!(buddy[2] != names[2] && linked_list[2] != names[2] && buddy[2] != linked_list[2]);
}
