//! What comparing `vfs` with the host cannot show: times, holes, ownership and running short.

extern crate std;

use std::format;
use std::vec::Vec;

use filesystem::{MAX_FILE_BYTES, TimeChange};

use super::*;
use crate::space::{Room, Space};

const OWNER: Caller = Caller::of_compartment(1);
const FILE: New = New::File { mode: 0o644 };

/// A store with its root and one held file, both made at time 1.
fn store() -> (Store, Node, Node) {
    let mut store = Store::new();
    let root = store.root(OWNER, 0, 1).unwrap();
    let file = store.create(OWNER, root, b"file", FILE, 1).unwrap();
    (store, root, file)
}

fn metadata(store: &Store, node: Node) -> Metadata {
    store.inode(OWNER, node).unwrap().metadata(node)
}

#[test]
fn each_change_sets_the_times_that_linux_sets() {
    let (mut store, root, file) = store();
    let times = |store: &Store, node| {
        let metadata = metadata(store, node);
        (metadata.accessed_ns, metadata.modified_ns, metadata.changed_ns)
    };
    store.write(OWNER, file, 0, Source::new(b"x"), 2).unwrap();
    store.write(OWNER, file, 0, Source::new(b""), 3).unwrap();
    assert_eq!((times(&store, file), times(&store, root)), ((1, 2, 2), (1, 1, 1)));
    store.rename(OWNER, (root, b"file"), (root, b"moved"), 4).unwrap();
    assert_eq!((times(&store, file), times(&store, root)), ((1, 2, 4), (1, 4, 4)));
    let (accessed, modified) = (Some(TimeChange::Now), Some(TimeChange::To(-7)));
    let changes = Changes { accessed, modified, ..Changes::default() };
    store.inode_mut(OWNER, file).unwrap().change(changes, 5).unwrap();
    assert_eq!(times(&store, file), (5, -7, 5));
}

#[test]
fn a_new_owner_clears_the_set_id_bits() {
    let (mut store, _, file) = store();
    let inode = store.inode_mut(OWNER, file).unwrap();
    inode.change(Changes { mode: Some(0o6755), ..Changes::default() }, 2).unwrap();
    assert_eq!(inode.metadata(file).mode, 0o6755);
    inode.change(Changes { user: Some(7), ..Changes::default() }, 2).unwrap();
    let Metadata { mode, user, group, .. } = inode.metadata(file);
    assert_eq!((mode, user, group), (0o755, 7, 0));
}

#[test]
fn holes_take_no_memory_up_to_the_largest_size() {
    let (mut store, _, file) = store();
    let data = Source::new(b"abc");
    assert_eq!(store.write(OWNER, file, MAX_FILE_BYTES - 2, data, 2), Ok(2));
    assert_eq!(store.write(OWNER, file, MAX_FILE_BYTES, data, 2), Err(Error::FileTooLarge));
    assert_eq!(metadata(&store, file).allocated_bytes, 4096);
    let mut bytes = [9; 5];
    let inode = store.inode_mut(OWNER, file).unwrap();
    inode.contents().unwrap().read(MAX_FILE_BYTES - 4, &mut Sink::new(&mut bytes));
    assert_eq!(&bytes, b"\0\0ab\x09");
    inode.truncate(1, 3).unwrap();
    assert_eq!(metadata(&store, file).allocated_bytes, 0);
}

#[test]
fn a_node_serves_only_its_owner_and_only_while_it_lives() {
    let (mut store, root, file) = store();
    let stranger = Caller::of_compartment(2);
    assert_ne!(store.root(stranger, 0, 1), Ok(root));
    assert_eq!(store.remove(stranger, root, b"file", 2), Err(Error::BadHandle));
    assert_eq!(store.remove(OWNER, root, b"file", 2), Ok(()));
    assert_eq!(metadata(&store, file).links, 0);
    assert_eq!(store.release(OWNER, file), Ok(()));
    store.create(OWNER, root, b"successor", FILE, 3).unwrap();
    assert_eq!(store.release(OWNER, file), Err(Error::BadHandle));
    assert_eq!(store.release(OWNER, root), Err(Error::Invalid));
}

#[test]
fn names_that_are_not_one_component_are_refused() {
    let (mut store, root, _) = store();
    for name in [&b""[..], b".", b"..", b"a/b", b"a\0"] {
        assert_eq!(store.create(OWNER, root, name, FILE, 2), Err(Error::Invalid));
    }
    assert_eq!(store.create(OWNER, root, &[0xff; 256], FILE, 2), Err(Error::NameTooLong));
    assert!(store.create(OWNER, root, &[0xff; 255], FILE, 2).is_ok());
}

#[test]
fn a_listing_sees_each_lasting_name_once_while_names_come_and_go() {
    let (mut store, root, file) = store();
    let name = |prefix: &str, index: usize| format!("{prefix}{index}").into_bytes();
    for index in 0..600 {
        store.link(OWNER, root, &name("old", index), file, 2).unwrap();
    }
    let (mut seen, mut cookie) = (Vec::new(), 0);
    for round in 0.. {
        let mut entries = [DirectoryEntry::empty(); 7];
        let mut sink = Sink::new(&mut entries);
        store.read_directory(OWNER, root, cookie, &mut sink).unwrap();
        let count = sink.len();
        let Some(last) = entries[..count].last() else { break };
        cookie = last.next_cookie;
        seen.extend(entries[..count].iter().map(|entry| entry.name().to_vec()));
        for index in (round * 40..600).take(40).filter(|index| index % 4 != 0) {
            store.remove(OWNER, root, &name("old", index), 3).unwrap();
        }
        store.link(OWNER, root, &name("new", round), file, 3).unwrap();
    }
    for index in (0..600).step_by(4) {
        assert_eq!(seen.iter().filter(|&seen| *seen == name("old", index)).count(), 1);
    }
    assert_eq!(seen[..2], [&b"."[..], b".."]);
    assert!(!seen.iter().any(|name| name.starts_with(b"new")));
}

#[test]
fn without_room_only_what_needs_none_works() {
    let (mut store, root, file) = store();
    let data = Source::new(&[1; 6000]);
    store.write(OWNER, file, 0, data.slice(0..1), 2).unwrap();
    store.space = Space::new(|| Room { total_bytes: 1 << 20, free_bytes: 0 });
    assert_eq!(store.write(OWNER, file, 0, data, 2), Ok(4096));
    assert_eq!(store.write(OWNER, file, 4096, data, 2), Err(Error::NoSpace));
    assert_eq!(store.allocate(OWNER, file, 0..1 << 60, false, 2), Err(Error::NoSpace));
    assert_eq!(store.create(OWNER, root, b"more", FILE, 2), Err(Error::NoSpace));
    assert_eq!(store.remove(OWNER, root, b"file", 2), Ok(()));
    store.space = Space::new(Room::measure);
    assert_eq!(store.write(OWNER, file, 4096, data, 2), Ok(6000));
}

#[test]
fn room_is_the_less_of_heap_and_machine_after_a_reserve() {
    let free_bytes = |live_bytes, peak_bytes, limit_bytes, free_bytes| {
        let heap = heap::Usage { live_bytes, peak_bytes, limit_bytes };
        Room::of(heap, monitor::Memory { total_bytes: 1600, free_bytes }).free_bytes
    };
    assert_eq!(free_bytes(100, 100, 320, 1000), 200);
    assert_eq!(free_bytes(310, 310, 320, 1000), 0);
    assert_eq!(free_bytes(100, 100, 16000, 1000), 900);
    assert_eq!(free_bytes(100, 600, 16000, 50), 500);
}
