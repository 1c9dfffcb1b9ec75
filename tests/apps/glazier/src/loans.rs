//! The cases for slices that are lent. Those with no wall to hit also pass if they are copied.

use alloc::vec::Vec;

use gates::wire::{Edge, Reply};
use gates::{Cross, Fault, Sink, Source};
use monitor::window::{Operation, Terms, WindowError, operate};
use onlooker::{digest, pattern};

use crate::{PAGE_BYTES, announce, end_thread, spawn};

const BYTES: usize = 4 * PAGE_BYTES;
const LENT: u64 = 1 << 63;

#[repr(align(4096))]
struct Aligned([u8; BYTES + 2 * PAGE_BYTES]);

static CONSTANT: Aligned = Aligned([b'c'; _]);

/// Where a slice starts past a page, and its length.
const SHAPES: [(usize, usize); 5] =
    [(0, BYTES), (0, BYTES + 5), (100, BYTES - 100), (4095, BYTES + 2), (1, PAGE_BYTES + 1)];

unsafe extern "C" {
    #[link_name = "caisson.edge.lodger"]
    safe static EDGE: Edge;
    #[link_name = "caisson.call.lodger.spell"]
    safe fn raw_spell(place: u64, count: u64, _: u64, _: u64, _: u64) -> Reply;
    #[link_name = "caisson.call.lodger.drain"]
    safe fn raw_drain(place: u64, count: u64, _: u64, _: u64, _: u64) -> Reply;
}

fn is_lending() -> bool {
    EDGE.lend_bytes != u64::MAX
}

pub fn run(case: &str) {
    let mut stack = Aligned(core::array::from_fn(|index| (index % 97) as u8));
    let address = stack.0.as_ptr() as u64;
    match case {
        "work" => {
            let mut heap = alloc::boxed::Box::new(Aligned(stack.0));
            for (memory, (start, bytes)) in
                [0, 1].into_iter().flat_map(|it| SHAPES.map(|shape| (it, shape)))
            {
                let whole = if memory == 0 { &mut stack.0 } else { &mut heap.0 };
                slices_arrive(whole, start, bytes);
                sinks_are_filled(whole, start, bytes);
            }
            let (found, sum) = lodger::take(&CONSTANT.0).unwrap();
            assert!(found != CONSTANT.0.as_ptr() as u64 && sum == digest(0, &CONSTANT.0));
            console::println!("{}", if is_lending() { "lent" } else { "copied" });
        }
        "forged" => forgeries_are_refused(&mut stack.0),
        "later" => {
            assert_eq!(lodger::drain(Source::new(&stack.0), address), Ok(digest(0, &stack.0)));
            announce(address);
            lodger::peek(address).unwrap();
        }
        "neighbour" => {
            lodger::drain(Source::new(&stack.0[1..]), address + PAGE_BYTES as u64).unwrap();
            announce(address);
            lodger::drain(Source::new(&stack.0[1..]), address).unwrap();
        }
        "old" => {
            stack.0.fill(9);
            assert_eq!(lodger::fill(&mut Sink::new(&mut stack.0), 0, 0, address), Ok(0));
        }
        "meanwhile" => {
            spawn(read_and_recall, address);
            assert_eq!(lodger::linger(&stack.0), Ok(true));
            spawn(write, address);
            announce(address);
            assert_eq!(lodger::linger(&stack.0), Ok(true));
        }
        "straddle" => {
            // A source that is never recalled lies just below the slice.
            let words = [EDGE.index, address, PAGE_BYTES as u64, Terms::Source as u64];
            // SAFETY: the page is this thread's, and the callee only reads it.
            let number = unsafe { operate(Operation::Lend, words) }.unwrap();
            assert_eq!(raw_drain(LENT | number << 32, PAGE_BYTES as u64, 0, 0, 0).1 >> 56, 0);
            spawn(write_by_monitor, address + PAGE_BYTES as u64);
            assert_eq!(lodger::linger(&stack.0[PAGE_BYTES..]), Ok(true));
        }
        _ => panic!("there is no case `{case}`"),
    }
}

/// Does something while another thread is in `linger`, and ends the thread.
fn in_mid_call(act: impl FnOnce()) -> ! {
    while !lodger::is_lingering().unwrap() {
        sched::yield_now().unwrap();
    }
    act();
    lodger::dismiss().unwrap();
    end_thread()
}

/// A shared slice is still its lender's to read, and is not another thread's to recall.
extern "C" fn read_and_recall(address: u64) -> ! {
    // SAFETY: the slice is shared, and a recall opens nothing.
    in_mid_call(|| unsafe {
        assert_eq!((address as *const u8).add(1).read_volatile(), 1);
        let _ = operate(Operation::Recall, [EDGE.index]);
    })
}

extern "C" fn write(address: u64) -> ! {
    // SAFETY: none; the test wants to see what stops it.
    in_mid_call(|| unsafe { (address as *mut u8).write_volatile(0xff) })
}

/// The monitor writes up to `boundary`, and refuses to write across it.
extern "C" fn write_by_monitor(boundary: u64) -> ! {
    let write = |start: u64| {
        // SAFETY: none; the test wants to see what stops it.
        let room = unsafe { core::slice::from_raw_parts_mut(start as *mut u8, 4) };
        monitor::setting(monitor::Setting::Argument, 1, room).map(drop)
    };
    in_mid_call(|| {
        assert_eq!(write(boundary - 2), Err(monitor::Error::Denied));
        assert_eq!(write(boundary - 4), Ok(()));
    })
}

fn slices_arrive(whole: &mut [u8], start: usize, bytes: usize) {
    let mut expected = Vec::from(&*whole);
    let part = &mut whole[start..][..bytes];
    let (address, sum) = (part.as_ptr() as u64, digest(0, part));
    let is_in_place = is_lending() && (start | bytes).is_multiple_of(PAGE_BYTES);
    let (found, found_sum) = lodger::take(part).unwrap();
    assert_eq!((found == address, found_sum), (is_in_place, sum));
    assert_eq!(lodger::drain(Source::new(part), 0), Ok(sum));
    assert_eq!(lodger::change(part).unwrap() == address, is_in_place);
    expected[start..][..bytes].iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
    assert!(*whole == *expected);
}

fn sinks_are_filled(whole: &mut [u8], start: usize, bytes: usize) {
    for (own, more) in
        [(0, 0), (1, 1), (bytes, 0), (0, bytes), (PAGE_BYTES, bytes - PAGE_BYTES - 1)]
    {
        whole.fill(0xee);
        let mut sink = Sink::new(&mut whole[start..][..bytes]);
        lodger::fill(&mut sink, own, more, 0).unwrap();
        assert_eq!(sink.len(), own + more);
        assert!((0..own + more).all(|index| whole[start + index] == pattern(index)));
        assert!(whole[..start].iter().chain(&whole[start + bytes..]).all(|&byte| byte == 0xee));
    }
}

fn forgeries_are_refused(own: &mut [u8]) {
    // SAFETY: the pages are this thread's, and the callee only reads them.
    let lend = |address: u64, terms: Terms| unsafe {
        operate(Operation::Lend, [EDGE.index, address, BYTES as u64, terms as u64])
    };
    let spell = |number: u64, bytes: usize| {
        let Reply(found, status) = raw_spell(LENT | number << 32, bytes as u64, 0, 0, 0);
        let fault = ((status >> 56) as u8).checked_sub(1);
        fault.map_or(Ok(found), |tag| Err(Fault::decode(&[tag]).unwrap()))
    };
    // SAFETY: a recall opens nothing.
    let recall = || unsafe { operate(Operation::Recall, [EDGE.index]) }.unwrap();
    let address = own.as_ptr() as u64;

    let number = lend(address, Terms::Slice).unwrap();
    assert_eq!(spell(number + 1, BYTES), Err(Fault::Invalid));
    assert_eq!(spell(number, BYTES + PAGE_BYTES), Err(Fault::Invalid));
    assert_eq!(spell(number, BYTES), Ok(address));
    assert_eq!(spell(number, BYTES), Err(Fault::Invalid));
    assert_eq!(lend(address, Terms::MutableSlice), Err(WindowError::InUse));
    recall();

    let recalled = lend(address, Terms::Slice).unwrap();
    recall();
    assert_eq!(spell(recalled, BYTES), Err(Fault::Invalid));
    // Its lender could change this one after the check.
    assert_eq!(spell(lend(address, Terms::Source).unwrap(), BYTES), Err(Fault::Invalid));
    recall();
    assert_eq!(lend(lodger::offer(0).unwrap(), Terms::Slice), Err(WindowError::NotOwnMemory));
    assert_eq!(lend(CONSTANT.0.as_ptr() as u64, Terms::Slice), Err(WindowError::NotOwnMemory));

    assert_eq!(lodger::spell(str::from_utf8(&own[..BYTES]).unwrap()), Ok(address));
    // SAFETY: it is a byte of `own`, which the monitor and the callee are about to read.
    unsafe { own.as_mut_ptr().add(BYTES - 1).write_volatile(0xff) };
    assert_eq!(spell(lend(address, Terms::Slice).unwrap(), BYTES), Err(Fault::Invalid));
    recall();
}
