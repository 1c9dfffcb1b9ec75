//! A handle works only for its owner, and only while its object lives.

use gates::{Caller, Handle, Handles};

const OWNER: Caller = Caller::of_compartment(1);
const OTHER: Caller = Caller::of_compartment(2);

#[test]
fn a_handle_works_only_for_its_owner() {
    let mut table = Handles::new(4);
    let handle = table.insert(OWNER, 'a').unwrap();
    assert_eq!(table.get(OTHER, handle), None);
    assert_eq!(table.get_mut(OTHER, handle), None);
    assert_eq!(table.remove(OTHER, handle), None);
    assert_eq!((table.owner(handle), table.at(handle)), (Some(OWNER), Some(&'a')));
    *table.get_mut(OWNER, handle).unwrap() = 'b';
    assert_eq!(table.get(OWNER, handle), Some(&'b'));
    assert_eq!(table.remove(OWNER, handle), Some('b'));
    assert!(table.is_empty());
}

#[test]
fn a_stale_handle_does_not_name_its_slots_next_object() {
    let mut table = Handles::new(1);
    let mut stale = Vec::new();
    for value in 0..300 {
        let handle = table.insert(OWNER, value).unwrap();
        for &old in &stale {
            assert_eq!(table.at_mut(old), None);
            assert_eq!(table.remove(OWNER, old), None);
        }
        assert_eq!((handle.index(), table.remove(OWNER, handle)), (0, Some(value)));
        assert_eq!(table.remove(OWNER, handle), None);
        stale.push(handle);
    }
}

#[test]
fn every_bit_of_a_handle_counts() {
    let mut table = Handles::new(1);
    let bits = table.insert(OWNER, ()).unwrap().to_bits();
    assert_eq!(table.get(OWNER, Handle::from_bits(bits)), Some(&()));
    for forged in (0..u64::BITS).map(|bit| bits ^ 1 << bit).chain([0, u64::MAX]) {
        assert_eq!(table.get(OWNER, Handle::from_bits(forged)), None);
    }
}

#[test]
fn a_full_table_gives_the_value_back_until_there_is_room() {
    let mut table = Handles::new(3);
    let [a, b, c] = ['a', 'b', 'c'].map(|value| table.insert(OWNER, value).unwrap());
    assert_eq!(table.insert(OTHER, 'd'), Err('d'));
    table.remove(OWNER, a);
    table.remove(OWNER, c);
    assert_eq!(table.iter().collect::<Vec<_>>(), [(b, &'b')]);
    assert_eq!(table.iter_mut().collect::<Vec<_>>(), [(b, &mut 'b')]);
    assert_eq!(
        ['d', 'e', 'f'].map(|value| table.insert(OTHER, value).is_ok()),
        [true, true, false]
    );
    assert_eq!(table.len(), 3);
}
