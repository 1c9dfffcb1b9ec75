//! Examples of key assignment, and the rules that hold for every layout.

use backend::Isolation::{MpkSharedStack as SHARED, MpkSwitchedStack as SWITCHED, None as NONE};
use proptest::prelude::*;

use super::*;

fn tenants(isolations: &[Isolation]) -> Vec<Tenant> {
    isolations.iter().map(|&isolation| Tenant { isolation, ..Tenant::default() }).collect()
}

/// Edges from the application to compartments 1, 2 and so on.
fn from_app(weights: &[u32]) -> Vec<Traffic> {
    weights.iter().zip(1..).map(|(&weight, callee)| Traffic { caller: 0, callee, weight }).collect()
}

fn bits(pkru: u32, key: u8) -> u32 {
    pkru >> (2 * key) & 0b11
}

#[test]
fn pkru_opens_only_the_keys_given() {
    assert_eq!(pkru([]), 0xffff_fffe);
    assert_eq!(pkru([2]), 0xffff_ffce);
    assert_eq!(pkru([3, 15]), 0x3fff_ff3e);
}

#[test]
fn an_image_with_no_walls_needs_no_keys() {
    let keys = assign(&tenants(&[NONE; 64]), &from_app(&[1]), false).unwrap();
    assert_eq!((keys.count, keys.exchange), (0, vec![Exchange::Unneeded]));
}

#[test]
fn one_wall_takes_a_key_for_each_side_and_one_for_the_edge() {
    let keys = assign(&tenants(&[NONE, NONE, SWITCHED]), &from_app(&[1, 1]), false).unwrap();
    let expected = Keys {
        count: 5,
        own: vec![2, 2, 3],
        pkru: vec![pkru([2, 4]), pkru([2, 4]), pkru([3, 4])],
        shared_stack: 2,
        packets: 0,
        exchange: vec![Exchange::Unneeded, Exchange::Keyed(4)],
    };
    assert_eq!(keys, expected);
}

#[test]
fn two_sides_of_a_shared_stack_use_its_key_for_their_edge() {
    let keys = assign(&tenants(&[NONE, SHARED]), &from_app(&[1]), false).unwrap();
    assert_eq!((keys.count, keys.shared_stack, keys.exchange), (5, 4, vec![Exchange::Keyed(4)]));
}

#[test]
fn the_last_keys_go_to_the_busiest_edges() {
    use Exchange::{Keyed, Relayed};
    let (tenants, mut edges) = (tenants(&[SWITCHED; 12]), from_app(&[10, 90, 30, 50]));
    let exchange = |edges: &[_], shared| assign(&tenants, edges, shared).unwrap().exchange;
    assert_eq!(exchange(&edges, false), [Relayed, Keyed(14), Relayed, Keyed(15)]);
    assert_eq!(exchange(&edges, true), [Keyed(15), Keyed(14), Keyed(15), Keyed(15)]);
    // The two directions between a pair count together.
    edges.push(Traffic { caller: 3, callee: 0, weight: 30 });
    assert_eq!(exchange(&edges, false), [Relayed, Keyed(14), Keyed(15), Relayed, Keyed(15)]);
}

#[test]
fn too_many_compartments_is_an_error_that_names_the_first_without_a_key() {
    let refusal = |isolations: &[_]| assign(&tenants(isolations), &[], false).err();
    assert_eq!(refusal(&[SWITCHED; 14]), None);
    let too_few = |needed, compartment| Some(TooFewKeys { needed, available: 14, compartment });
    assert_eq!(refusal(&[SWITCHED; 15]), too_few(15, 14));
    assert_eq!(refusal(&[SWITCHED; 64]), too_few(64, 14));
    // The shared stack needs a key too.
    assert_eq!(refusal(&[SHARED; 13]), None);
    assert_eq!(refusal(&[SHARED; 14]), too_few(15, 13));
}

/// Layouts with at least one wall and at most one supervisor.
fn layouts() -> impl Strategy<Value = (Vec<Tenant>, Vec<Traffic>)> {
    let isolation = prop::sample::select(&[NONE, SHARED, SWITCHED, SWITCHED][..]);
    let members = prop::collection::vec((isolation, prop::bool::weighted(0.2)), 2..22)
        .prop_filter("it has a wall", |members| members.iter().any(|member| member.0 != NONE));
    let edges = prop::collection::vec((0..64usize, 0..64usize, 0..100u32), 0..40);
    (members, edges, 1..22usize).prop_map(|(members, edges, supervisor)| {
        let count = members.len();
        let tenants = members.into_iter().enumerate().map(|(index, (isolation, packets))| Tenant {
            isolation,
            packets,
            supervises: index == supervisor,
        });
        let edges = edges.into_iter().map(|(caller, callee, weight)| Traffic {
            caller: caller % count,
            callee: callee % count,
            weight,
        });
        (tenants.collect(), edges.collect())
    })
}

/// The own keys of the compartments whose PKRU opens `key`.
fn holders(keys: &Keys, key: u8) -> BTreeSet<u8> {
    let compartments = keys.own.iter().zip(&keys.pkru);
    compartments.filter(|&(_, &pkru)| bits(pkru, key) == 0).map(|(&own, _)| own).collect()
}

fn check_compartments(tenants: &[Tenant], keys: &Keys) {
    assert!(keys.count <= KEY_COUNT);
    for (index, tenant) in tenants.iter().enumerate() {
        let (own, pkru) = (keys.own[index], keys.pkru[index]);
        assert_eq!(bits(pkru, PUBLIC_KEY as u8), WRITE_DISABLED);
        for key in 1..KEY_COUNT {
            let may_be_open = u64::from(key) != MONITOR_KEY && key < keys.count;
            assert!(bits(pkru, key) == 0b11 || may_be_open && bits(pkru, key) == 0);
        }
        for (other, &others_key) in tenants.iter().zip(&keys.own).skip(index + 1) {
            assert_eq!(own == others_key, tenant.isolation == NONE && other.isolation == NONE);
        }
    }
    let domains = |wanted: fn(&Tenant) -> bool| -> BTreeSet<u8> {
        let chosen = tenants.iter().zip(&keys.own).filter(|(tenant, _)| wanted(tenant));
        chosen.map(|(_, &own)| own).collect()
    };
    for &own in &keys.own {
        let mut expected = BTreeSet::from([own]);
        if own == keys.own[0] {
            expected.extend(domains(|tenant| tenant.supervises));
        }
        assert_eq!(holders(keys, own), expected);
    }
    assert_eq!(holders(keys, keys.shared_stack), domains(|tenant| tenant.isolation != SWITCHED));
    assert_eq!(holders(keys, keys.packets), domains(|tenant| tenant.packets));
}

fn check_edges(edges: &[Traffic], keys: &Keys, shared_exchange: bool) {
    let ends = |edge: &Traffic| BTreeSet::from([keys.own[edge.caller], keys.own[edge.callee]]);
    let weight = |pair: &BTreeSet<u8>| -> u32 {
        edges.iter().filter(|edge| ends(edge) == *pair).map(|edge| edge.weight).sum()
    };
    let (mut least_keyed, mut most_relayed) = (u32::MAX, 0);
    for (pair, &exchange) in edges.iter().map(ends).zip(&keys.exchange) {
        assert_eq!(exchange == Exchange::Unneeded, pair.len() == 1);
        match exchange {
            Exchange::Unneeded => {}
            Exchange::Keyed(key) => {
                let had_anyway =
                    keys.own.contains(&key) || [keys.shared_stack, keys.packets].contains(&key);
                if shared_exchange && key == KEY_COUNT - 1 && !had_anyway {
                    assert!(holders(keys, key).is_superset(&pair));
                } else {
                    assert_eq!(holders(keys, key), pair);
                }
                if !had_anyway {
                    least_keyed = least_keyed.min(weight(&pair));
                }
            }
            Exchange::Relayed => {
                assert_eq!(keys.count, KEY_COUNT);
                most_relayed = most_relayed.max(weight(&pair));
            }
        }
    }
    assert!(least_keyed >= most_relayed);
}

proptest! {
    #[test]
    fn every_layout_keeps_the_rules((tenants, edges) in layouts(), shared_exchange: bool) {
        let walled = tenants.iter().filter(|tenant| tenant.isolation != NONE).count();
        let domains = walled + usize::from(walled < tenants.len());
        match assign(&tenants, &edges, shared_exchange) {
            Ok(keys) => {
                check_compartments(&tenants, &keys);
                check_edges(&edges, &keys, shared_exchange);
            }
            // The shared stack and the packet pool take at most a key each.
            Err(error) => {
                assert!(error.needed > error.available && error.compartment < tenants.len());
                assert!((domains..=domains + 2).contains(&error.needed));
            }
        }
    }
}
