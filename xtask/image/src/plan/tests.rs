//! Tests of the plan, over a catalog made by hand.

use std::fs;

use abi::layout::{ARENA_BASE, ARENA_END, MAX_THREADS, REGION_ALIGN_BYTES, STACK_GUARD_BYTES};
use profile::Isolation::{MpkSharedStack as SHARED, MpkSwitchedStack as SWITCHED, None as NONE};
use profile::{Catalog, Kind, Platform};

use super::compartment::{DEFAULT_APP_STACK_BYTES, DEFAULT_STACK_BYTES};
use super::*;

const ISOLATIONS: [Isolation; 3] = [NONE, SHARED, SWITCHED];

/// `app` (`shop`) calls `system` (`ledger`), which calls `store` (`disk-cache`).
pub fn chain(isolations: [Isolation; 3]) -> Profile {
    let mut profile = Profile { name: "chain".into(), ..Profile::default() };
    profile.machine.platform = Platform::Linux;
    profile.app.component = "shop".into();
    let places = [("app", "shop"), ("system", "ledger"), ("store", "disk-cache")];
    for (index, ((home, name), isolation)) in places.into_iter().zip(isolations).enumerate() {
        let component = Component {
            name: name.into(),
            package: name.into(),
            folder: format!("/crates/{name}").into(),
            kind: if index == 0 { Kind::App } else { Kind::Os },
            main: (index == 0).then(|| "main".into()),
            calls: places.get(index + 1).map(|next| next.1.into()).into_iter().collect(),
            ..Component::default()
        };
        profile.catalog.components.insert(name.into(), component);
        profile.compartments.push(profile::Compartment {
            name: home.into(),
            components: vec![name.into()],
            isolation,
            ..Default::default()
        });
    }
    profile
}

pub fn member<'a>(catalog: &'a mut Catalog, name: &str) -> &'a mut Component {
    catalog.components.get_mut(name).unwrap()
}

fn every_layout() -> impl Iterator<Item = [Isolation; 3]> {
    (0..27).map(|number| [1, 3, 9].map(|place| ISOLATIONS[number / place % 3]))
}

fn plan(isolations: [Isolation; 3]) -> Plan {
    Plan::new(&chain(isolations)).unwrap()
}

/// The chain with `count` more compartments, all switched, that the application calls.
fn crowd(count: usize) -> Profile {
    let mut profile = chain([SWITCHED; 3]);
    for name in (0..count).map(|index| format!("part{index}")) {
        member(&mut profile.catalog, "shop").calls.push(name.clone());
        let component = Component { name: name.clone(), ..Component::default() };
        profile.catalog.components.insert(name.clone(), component);
        let (components, isolation) = (vec![name.clone()], SWITCHED);
        profile.compartments.push(profile::Compartment {
            name,
            components,
            isolation,
            ..Default::default()
        });
    }
    profile
}

fn region_at(plan: &Plan, address: u64) -> &Region {
    plan.regions.iter().find(|region| region.range.contains(&address)).unwrap()
}

fn can_reach(plan: &Plan, compartment: usize, address: u64) -> bool {
    plan.compartments[compartment].pkru >> (2 * region_at(plan, address).key) & 0b11 == 0
}

#[test]
fn an_edge_uses_the_stronger_of_its_ends() {
    for (isolations, mechanisms) in [
        ([NONE, NONE, NONE], [NONE, NONE]),
        ([NONE, NONE, SHARED], [NONE, SHARED]),
        ([SHARED, NONE, SWITCHED], [SHARED, SWITCHED]),
        ([SWITCHED, SHARED, SHARED], [SWITCHED, SHARED]),
        ([SHARED, SWITCHED, NONE], [SWITCHED, SWITCHED]),
    ] {
        let plan = plan(isolations);
        let edges: Vec<_> =
            plan.edges.iter().map(|it| (it.caller, it.callee, it.mechanism)).collect();
        assert_eq!(edges, [(0, 1, mechanisms[0]), (1, 2, mechanisms[1])]);
        assert_eq!(plan.keys == 0, isolations == [NONE; 3]);
    }
}

#[test]
fn calls_within_a_compartment_make_no_edge() {
    let mut profile = chain([NONE, SWITCHED, NONE]);
    let store = profile.compartments.pop().unwrap();
    profile.compartments[1].components.extend(store.components);
    let edges = Plan::new(&profile).unwrap().edges;
    assert_eq!(edges.iter().map(|edge| &edge.components).collect::<Vec<_>>(), [&["ledger"]]);
}

#[test]
fn a_switched_compartment_has_its_own_stacks_and_the_rest_add_theirs_up() {
    let plan = plan([NONE, SWITCHED, SHARED]);
    let of = |index: usize| {
        let stacks = &plan.stacks[plan.compartments[index].stacks];
        (&*stacks.owner, stacks.stride - STACK_GUARD_BYTES)
    };
    let shared = ("app and store", DEFAULT_APP_STACK_BYTES + DEFAULT_STACK_BYTES);
    assert_eq!([0, 1, 2].map(of), [shared, ("system", DEFAULT_STACK_BYTES), shared]);
}

#[test]
fn a_c_application_has_stacks_of_its_own_even_with_no_wall() {
    let mut profile = chain([NONE; 3]);
    let shop = member(&mut profile.catalog, "shop");
    (shop.main, shop.upstream) = (None, Some("shop".into()));
    let plan = Plan::new(&profile).unwrap();
    let stacks: Vec<_> = plan.stacks.iter().map(|stacks| (&*stacks.owner, stacks.tls)).collect();
    assert_eq!(stacks, [("app", false), ("system and store", false)]);
    assert!(plan.compartments[0].needs_tls);
}

#[test]
fn the_duty_to_keep_tls_passes_along_calls_until_a_switched_gate() {
    for (isolations, expected) in [
        ([NONE, NONE, SHARED], [true, true, true]),
        ([NONE, SHARED, SWITCHED], [true, true, false]),
        ([SWITCHED, NONE, NONE], [true, false, false]),
    ] {
        let mut profile = chain(isolations);
        member(&mut profile.catalog, "shop").tls = true;
        let plan = Plan::new(&profile).unwrap();
        assert_eq!([0, 1, 2].map(|index| plan.compartments[index].holds_tls), expected);
        assert_eq!([0, 1, 2].map(|index| plan.compartments[index].needs_tls), [true, false, false]);
        assert!(plan.stacks.iter().all(|stacks| stacks.tls == stacks.owner.starts_with("app")));
    }
}

#[test]
fn a_compartment_reaches_the_heaps_and_stacks_that_no_wall_keeps_from_it() {
    for isolations in every_layout() {
        let plan = plan(isolations);
        for (from, to) in (0..9).map(|pair| (pair / 3, pair % 3)) {
            let wall = if from == to { NONE } else { isolations[from].max(isolations[to]) };
            let Compartment { heap, stacks, .. } = &plan.compartments[to];
            assert_eq!(can_reach(&plan, from, heap.start), wall == NONE, "{plan}");
            assert_eq!(
                can_reach(&plan, from, plan.stacks[*stacks].base),
                wall != SWITCHED,
                "{plan}"
            );
        }
    }
}

#[test]
fn regions_are_aligned_and_never_touch() {
    for mut profile in every_layout().map(chain).chain([crowd(11)]) {
        member(&mut profile.catalog, "disk-cache").rights = Rights::PACKETS;
        profile.compartments[1].heap_bytes = Some((64 << 30) - 4096);
        profile.compartments[2].stack_bytes = Some((1 << 30) - 4096);
        let plan = Plan::new(&profile).unwrap();
        let mut ranges: Vec<_> = plan.regions.iter().map(|region| &region.range).collect();
        ranges.sort_by_key(|range| range.start);
        assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
        assert!(ranges.iter().all(|it| !it.is_empty() && it.start % REGION_ALIGN_BYTES == 0));
        assert!(ranges[0].start >= ARENA_BASE && ranges.last().unwrap().end <= ARENA_END);
        for Stacks { base, stride, .. } in &plan.stacks {
            assert_eq!(region_at(&plan, *base).range, *base..base + stride * MAX_THREADS as u64);
        }
        assert!(can_reach(&plan, 2, plan.packets.start));
    }
}

#[test]
fn an_edge_with_no_key_has_space_on_each_side_and_the_busiest_has_a_key() {
    let mut profile = crowd(10);
    member(&mut profile.catalog, "part7").traffic = 1;
    let plan = Plan::new(&profile).unwrap();
    for edge in &plan.edges {
        assert_eq!(edge.relayed, edge.components != ["part7"]);
        let reachers = edge.exchange.map(|area| {
            (0..plan.compartments.len())
                .filter(|&it| can_reach(&plan, it, area))
                .collect::<Vec<_>>()
        });
        let (caller, callee) = (edge.caller, edge.callee);
        if edge.relayed {
            assert_eq!(reachers, [[caller], [callee]]);
        } else {
            assert_eq!(
                (edge.exchange[0], &reachers[0][..]),
                (edge.exchange[1], &[caller, callee][..])
            );
        }
    }
}

#[test]
fn a_service_thread_needs_a_scheduler_whose_thread_comes_first() {
    let mut profile = chain([NONE; 3]);
    member(&mut profile.catalog, "ledger").start = Some("serve".into());
    let error = Plan::new(&profile).unwrap_err();
    assert!(error.message().starts_with("`ledger` has a thread of its own"), "{error}");

    let scheduler = member(&mut profile.catalog, "disk-cache");
    (scheduler.start, scheduler.rights) = (Some("start".into()), Rights::SCHEDULE);
    let plan = Plan::new(&profile).unwrap();
    assert_eq!(plan.starts().iter().map(|start| start.0).collect::<Vec<_>>(), [2, 1, 0]);
}

#[test]
fn more_compartments_than_keys_shows_the_line_of_the_first_without_one() {
    assert!(Plan::new(&crowd(11)).is_ok());

    // Only a profile that was read from a file knows its lines.
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    };
    let manifest = |name: &str| format!("[package]\nname = \"{name}\"\n[lib]\n[dependencies]\n");
    let (mut text, mut shop) = ("app.component = \"shop\"\n".to_owned(), manifest("shop"));
    for name in (0..15).map(|index| format!("part{index:02}")) {
        write(&format!("crates/os/{name}/Cargo.toml"), &manifest(&name));
        shop += &format!("{name}.path = \"../../os/{name}\"\n");
        text += &format!("[compartment.{name}]\ncomponents = [\"{name}\"]\n");
        text += "isolation = \"mpk-switched-stack\"\n";
    }
    write("crates/apps/shop/Cargo.toml", &shop);
    let profile = profile::load(root.path(), write("crowd.toml", &text).to_str(), &[]).unwrap();

    let error = Plan::new(&profile).unwrap_err();
    assert!(error.message().contains("needs 16 protection keys"), "{error}");
    // `app` and `system` share a key, so `part13` is the first without one.
    assert_eq!(error.place().unwrap().1, 1 + 3 * 14, "{error}");
    assert!(error.to_string().contains("isolation = \"mpk-switched-stack\""), "{error}");
}
