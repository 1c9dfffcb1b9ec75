//! What a space holds, and the laws of its orders.

use explore::{BASELINE, Requirement, Scope, Space};
use itertools::{Itertools, iproduct};
use profile::{Isolation, OnFault};

use crate::{REDIS, load, redis, root, space, strings};

#[test]
fn redis_has_80_configurations_with_every_mechanism() {
    let all = &REDIS.configurations;
    assert!(all.len() >= 80, "{}", all.len());
    assert!(all.iter().map(|it| &it.name).all_unique());
    assert_eq!(all[BASELINE].description(), "no walls and no hardening");
    let mechanisms = all.iter().flat_map(|it| &it.compartments).map(|it| it.isolation);
    assert_eq!(mechanisms.unique().count(), 4);
    assert!(REDIS.refused.keys().any(|it| it.contains("cannot guard a shared stack")));
}

#[test]
fn both_orders_are_strict_and_transitive() {
    let all = &REDIS.configurations;
    let safer = |a: usize, b: usize| all[a].safety.exceeds(&all[b].safety);
    let dearer = |a: usize, b: usize| all[a].costs_more_than(&all[b]);
    for above in [&safer as &dyn Fn(_, _) -> bool, &dearer] {
        for (a, b) in iproduct!(0..all.len(), 0..all.len()).filter(|&(a, b)| above(a, b)) {
            assert!(!above(b, a));
            assert!((0..all.len()).all(|c| !above(b, c) || above(a, c)));
        }
    }
    assert!((1..all.len()).all(|it| safer(it, BASELINE)));
}

#[test]
fn stronger_walls_and_more_hardening_are_safer_and_neither_stands_for_the_other() {
    let safer = |a, b| redis(a).safety.exceeds(&redis(b).safety);
    let switched = "network: mpk-switched-stack";
    assert!(safer(switched, "network: mpk-shared-stack"));
    assert!(safer("network: mpk-switched-stack, H", switched));
    assert!(safer("network: mpk-switched-stack; scheduler: mpk-switched-stack", switched));
    for other in ["network: H", "network-scheduler: mpk-switched-stack"] {
        assert!(!safer(switched, other) && !safer(other, switched), "{other}");
    }
}

#[test]
fn a_vm_is_not_walled_from_its_own_scheduler_and_the_supervisor_reaches_the_application() {
    let safety = &redis("network: ept").safety;
    assert_eq!(safety.wall_between("net", "redis"), Isolation::Ept);
    assert_eq!(safety.wall_between("net", "sched"), Isolation::None);
    let walled = space(&load("redis", &[]), &["app"]);
    let safety = &walled.configurations.last().unwrap().safety;
    assert!(walled.configurations.iter().any(|it| it.compartments[0].isolation > Isolation::None));
    assert_eq!(safety.wall_between("posix", "redis"), Isolation::None);
}

#[test]
fn safety_implies_cost_only_where_work_is_added() {
    let plain = "no walls and no hardening";
    assert!(redis("network: mpk-switched-stack, H").costs_more_than(redis("network: H")));
    assert!(redis("network: ept, H").costs_more_than(redis("network: ept")));
    // One has a second CPU, and the other saves a gate.
    for (safer, other) in [("network: ept", plain), ("system: H", "network: H")] {
        assert!(redis(safer).safety.exceeds(&redis(other).safety));
        assert!(!redis(safer).costs_more_than(redis(other)));
    }
}

#[test]
fn a_users_component_is_a_part_and_a_restart_is_never_given_up() {
    let example = root().join("examples/04-restart");
    let space = space(&load(example.to_str().unwrap(), &[]), &[]);
    assert_eq!(space.scope.parts[0].components, ["parser"]);
    let meets = space.meeting(&[], |_| true).unwrap();
    for (it, meets) in space.configurations.iter().zip(&meets) {
        assert_eq!(it.compartments.iter().any(|it| it.on_fault == OnFault::Restart), *meets);
    }
    assert!(!meets[BASELINE] && meets[1]);
}

#[test]
fn a_requirement_brings_its_parts_and_its_hardening_into_the_space() {
    let profile = load("redis", &[]);
    let requirements: Vec<Requirement> =
        ["separate=net,netdev", "hardening=net:cfi"].map(|it| it.parse().unwrap()).into();
    let mut scope = Scope::new(root(), &profile, &[], &[], &requirements).unwrap();
    scope.mechanisms = [Isolation::MpkSharedStack, Isolation::MpkSwitchedStack].into();
    scope.harden_only(&profile, &strings(&["net"])).unwrap();
    let space = Space::new(&profile, scope).unwrap();
    let meets = space.meeting(&requirements, |_| true).unwrap();
    assert!(meets.contains(&false));
    for (it, _) in space.configurations.iter().zip(meets).filter(|(_, meets)| *meets) {
        let home = |name: &str| {
            it.compartments.iter().find(|it| it.components.contains(&name.into())).unwrap()
        };
        let (net, netdev) = (home("net"), home("netdev"));
        assert_ne!(net.name, netdev.name);
        assert_eq!(net.isolation.max(netdev.isolation), Isolation::MpkSwitchedStack);
        assert_eq!(net.hardening.iter().join(","), "cfi");
    }
}

#[test]
fn specifications_choose_among_the_configurations() {
    let specs = [Requirement::Specifications];
    let meets = REDIS.meeting(&specs, |it| it.compartments.len() == 4).unwrap();
    assert!(REDIS.configurations.iter().map(|it| it.compartments.len() == 4).eq(meets));
    assert!(REDIS.meeting(&specs, |_| false).unwrap_err().message().contains("meets `specs`"));
}
