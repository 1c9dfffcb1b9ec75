//! Keeps page tables through the virtual MMU, and then asks it for too much.
//!
//! With `lawful`, an attempt is the nearest request that is allowed, which serves as its control.

use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE, PAGE_BYTES};
use monitor::Error::{Denied, Invalid};
use monitor::mmu::{self, OUTER_SPACE, PageKind, Update, entry, page_entry, table_entry};

use crate::{cr3, effect_if, load, outcome, store};

const BASE: u64 = OUTER_SPACE.start;
const ROOT_INDEX: u64 = BASE >> 39;

fn page() -> u64 {
    mmu::allocate().unwrap()
}

fn table(level: u32) -> u64 {
    let frame = page();
    mmu::declare_table(frame, level).unwrap();
    frame
}

/// Loads a root of its own, and returns its tables for [`BASE`], from the last level up.
fn take_over() -> [u64; 4] {
    let tables @ [last, second, third, root] = [1, 2, 3, 4].map(table);
    let links = [(second, 0, last), (third, 0, second), (root, ROOT_INDEX, third)];
    let links =
        links.map(|(table, index, under)| Update { table, index, value: table_entry(under) });
    mmu::write_entries(&links).unwrap();
    mmu::load_cr3(root).unwrap();
    tables
}

fn frame_of(linked: u64) -> u64 {
    (linked - IMAGE_BASE + IMAGE_PHYSICAL_BASE) / PAGE_BYTES * PAGE_BYTES
}

pub fn attempt(name: &str, lawful: bool) {
    let first_root = cr3();
    let tables @ [last, second, _, root] = take_over();
    let either = |unlawful, lawful_one| if lawful { lawful_one } else { unlawful };
    let map = |value| outcome(mmu::write_entry(last, 0, value));
    let data = page_entry(page(), true);
    let with_frame = |frame| either(data & !entry::FRAME | frame, data);
    match name {
        "Use" => use_tables(first_root, tables),
        "LinkData" => outcome(mmu::write_entry(second, 1, table_entry(either(page(), table(1))))),
        "LinkLevel" => outcome(mmu::write_entry(second, 1, table_entry(either(root, table(1))))),
        "LinkLarge" => {
            outcome(mmu::write_entry(second, 1, table_entry(table(1)) | either(1 << 7, 0)));
        }
        "WriteData" => outcome(mmu::write_entry(either(page(), last), 0, data)),
        "WriteMonitors" => outcome(mmu::write_entry(either(first_root, root), ROOT_INDEX + 1, 0)),
        "WriteSlot" => outcome(mmu::write_entry(root, either(IMAGE_BASE >> 39, ROOT_INDEX + 1), 0)),
        "RemoveLinked" => outcome(mmu::remove_table(either(last, table(1)))),
        "RemoveLoaded" => outcome(mmu::remove_table(either(root, table(4)))),
        "FreeMapped" => {
            mmu::write_entry(last, 0, either(data, 0)).unwrap();
            outcome(mmu::free(data & entry::FRAME));
        }
        "MapTable" => map(page_entry(last, !lawful)),
        "MapRoot" => map(with_frame(first_root)),
        "MapMonitor" => map(with_frame(IMAGE_PHYSICAL_BASE)),
        "MapCode" => map(with_frame(frame_of(page as *const () as u64))),
        "MapExecutable" => map(either(data & !entry::NO_EXECUTE, data)),
        "MapKeyless" => map(either(data & !entry::USER, data)),
        "MapOthersKey" => map(either(data ^ 1 << entry::KEY_SHIFT, data)),
        "DeclareMapped" => {
            mmu::write_entry(last, 0, data).unwrap();
            store(BASE, 1);
            mmu::declare_table(either(data & entry::FRAME, page()), 1).unwrap();
            store(BASE, 1);
            effect_if(true, "it wrote the page");
        }
        "LoadData" => outcome(mmu::load_cr3(either(page(), table(4)))),
        "LoadLevel" => outcome(mmu::load_cr3(either(second, table(4)))),
        _ => panic!("there is no attempt `{name}`"),
    }
}

/// All that an honest outer kernel would do.
fn use_tables(first_root: u64, tables @ [last, .., root]: [u64; 4]) {
    let (frame, other) = (page(), page());
    let at = |index, value| Update { table: last, index, value };
    let twice = [at(0, page_entry(frame, true)), at(1, page_entry(frame, false))];
    mmu::write_entries(&twice).unwrap();
    store(BASE + 8, 77);
    assert_eq!(load(BASE + PAGE_BYTES + 8), 77);

    // A batch is all or nothing, and the TLB follows it.
    let moved = at(1, page_entry(other, true));
    assert_eq!(mmu::write_entries(&[moved, at(2, page_entry(last, true))]), Err(Denied));
    assert_eq!(load(BASE + PAGE_BYTES + 8), 77);
    mmu::write_entries(&[moved, at(2, page_entry(last, false))]).unwrap();
    assert_eq!(load(BASE + PAGE_BYTES + 8), 0);
    assert_eq!(load(BASE + 2 * PAGE_BYTES) & entry::FRAME, frame);
    assert_eq!(mmu::write_entries(&[moved; mmu::MAX_BATCH + 1]), Err(Invalid));

    // What the monitor maps under one root is there under the next.
    let heap = monitor::grow_heap(PAGE_BYTES as usize).unwrap() as u64;
    store(heap, 5);
    mmu::load_cr3(first_root).unwrap();
    assert_eq!((cr3(), load(heap)), (first_root, 5));
    mmu::load_cr3(root).unwrap();
    assert_eq!((cr3(), load(BASE + 8)), (root, 77));

    let plan = monitor::plan().unwrap();
    for (frame, kind) in [
        (frame, PageKind::Data),
        (last, PageKind::Table1),
        (root, PageKind::Table4),
        (first_root, PageKind::Managed),
        (IMAGE_PHYSICAL_BASE, PageKind::MonitorCode),
        (frame_of(page as *const () as u64), PageKind::OuterCode),
        (frame_of(plan.app.code.start), PageKind::UserCode),
        (frame_of(plan.app.statics.start), PageKind::LinkedData),
    ] {
        assert_eq!(mmu::kind(frame), Ok(kind));
    }

    mmu::load_cr3(first_root).unwrap();
    tables.into_iter().rev().for_each(|table| mmu::remove_table(table).unwrap());
    tables.into_iter().chain([frame, other]).for_each(|frame| mmu::free(frame).unwrap());
    assert_eq!((mmu::kind(frame), mmu::free(frame)), (Ok(PageKind::Managed), Err(Denied)));
}
