//! The cases for windows.

use alloc::vec::Vec;
use core::pin::{Pin, pin};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gates::Access::{Read, Write};
use gates::WindowError::{Elsewhere, Hardened, InUse, NotOpen, TooMany};
use gates::{Access, Compartment, Fault, Pages, Share, Window};

use crate::{PAGE_BYTES, announce, end_thread, spawn};

type Two<'a> = Pin<&'a Pages<2>>;

const MEMORIES: [&str; 3] = ["statics", "heap", "stack"];

pub fn in_memory(memory: &str, case: impl FnOnce(Two)) {
    static STATIC: Pages<2> = Pages::new();
    match memory {
        "statics" => case(Pin::static_ref(&STATIC)),
        "heap" => case(Pages::boxed().unwrap().as_ref()),
        "stack" => case(pin!(Pages::new()).as_ref()),
        _ => panic!("no memory is called `{memory}`"),
    }
}

fn holder(component: &str) -> Compartment {
    Compartment::holding(component).unwrap()
}

fn opened(pages: Two, component: &str, access: Access) -> (Window, Share) {
    let window = Window::new().unwrap();
    let share = window.add(pages).unwrap();
    window.open(holder(component), access).unwrap();
    (window, share)
}

/// Each case ends with an access that a wall stops.
pub fn trespass(case: &str, pages: Two) {
    pages.view().write(0, &[7]).unwrap();
    let (window, Share { address, .. }) = opened(pages, "onlooker", Read);
    let lodger = holder("lodger");
    assert_eq!(onlooker::peek(address), Ok(7));
    if !["unopened", "third"].contains(&case) {
        window.open(lodger, Write).unwrap();
        lodger::poke(address, 8).unwrap();
    }
    match case {
        // No other has touched it, and `lodger` has not been let in.
        "unopened" => window.revoke().unwrap(),
        "third" => {}
        "retagged" => {
            window.close(lodger).unwrap();
            assert_eq!(lodger::peek(address + PAGE_BYTES as u64), Ok(0), "closing is lazy");
            assert_eq!(pages.view().get(0), Some(8));
        }
        "passed" => {
            window.close(lodger).unwrap();
            assert_eq!(onlooker::peek(address), Ok(8));
        }
        "revoked" => window.revoke().unwrap(),
        "removed" => window.remove(&pages).unwrap(),
        "destroyed" => drop(window),
        "read-only" => {
            window.open(lodger, Read).unwrap();
            assert_eq!(lodger::peek(address), Ok(8));
            announce(address);
            return lodger::poke(address, 9).unwrap();
        }
        _ => panic!("there is no case `{case}`"),
    }
    announce(address);
    lodger::peek(address).unwrap();
}

pub fn run(case: &str) {
    match case {
        "work" => {
            for memory in MEMORIES {
                in_memory(memory, |pages| {
                    bytes_are_used_in_place(pages);
                    shares_are_confirmed(pages);
                    a_page_in_two_windows_is_open_to_both(pages);
                });
            }
            let page = lodger::offer(5).unwrap();
            let view = Share { address: page, length: 1 }.view(holder("lodger"), Read).unwrap();
            assert_eq!(view.get(0), Some(5));
            there_are_limits();
        }
        "meddle" => in_memory("heap", |pages| {
            let (window, share) = opened(pages, "lodger", Write);
            assert_eq!(lodger::meddle(window.number(), share.address), Ok(true));
            lodger::poke(share.address, 1).unwrap();
        }),
        "forgotten" => {
            let pages = Pages::boxed().unwrap();
            let (window, Share { address, .. }) = opened(pages.as_ref(), "lodger", Write);
            core::mem::forget(window);
            lodger::poke(address, 1).unwrap();
            drop(pages);
            announce(address);
            lodger::peek(address).unwrap();
        }
        "viewed" => {
            let mut pages = Pages::boxed().unwrap();
            let (_window, share) = opened(pages.as_ref(), "glazier", Write);
            let view = share.view(holder("glazier"), Write).unwrap();
            assert_eq!(pages.as_mut().withdraw().err(), Some(InUse));
            drop(view);
            assert!(pages.as_mut().withdraw().is_ok());
        }
        "thread" => a_window_loses_the_stack_of_a_thread_that_ends(),
        "dangling" => a_thread_ends_while_its_stack_is_viewed(true),
        "looked" => a_thread_ends_while_its_stack_is_viewed(false),
        "restart" => a_restart_ends_what_was_open(),
        "monitor" => in_memory("statics", |pages| {
            // The monitor writes a page for its owner while another has it, read-only.
            let (_window, Share { address, .. }) = opened(pages, "lodger", Read);
            lodger::peek(address).unwrap();
            // SAFETY: nothing else runs while the monitor writes there.
            let room = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, 7) };
            monitor::setting(monitor::Setting::Argument, 2, room).unwrap();
            assert_eq!(lodger::peek(address), Ok(b'm'));
        }),
        "elsewhere" => {
            assert_eq!(Compartment::holding("lodger"), Err(Elsewhere));
            let pages = pin!(Pages::<1>::new());
            let share = Window::new().unwrap().add(pages.as_ref()).unwrap();
            assert_eq!(lodger::bump(share, Write), Ok(Err(Elsewhere)));
        }
        "hardened" => {
            assert_eq!(Window::new().unwrap().open(holder("onlooker"), Read), Err(Hardened))
        }
        _ => panic!("there is no case `{case}`"),
    }
}

fn bytes_are_used_in_place(pages: Two) {
    let (own, last) = (pages.view(), 2 * PAGE_BYTES - 1);
    let (window, share) = opened(pages, "lodger", Write);
    assert_eq!(share.address, own.as_ptr() as u64);
    for byte in 1..4 {
        own.write(last, &[byte]).unwrap();
        assert_eq!(lodger::peek(share.address + last as u64), Ok(byte));
        assert_eq!(lodger::bump(share, Write), Ok(Ok(share.address)));
        assert_eq!(own.get(last), Some(byte + 1));
    }
    window.open(holder("onlooker"), Write).unwrap();
    assert_eq!(lodger::pass_on(share.address, 40), Ok(41));
    assert_eq!(lodger::show_onlooker(share), Ok(Ok(Some(41))));
    assert_eq!(own.get(0), Some(41));
}

fn shares_are_confirmed(pages: Two) {
    let (window, share) = opened(pages, "lodger", Read);
    assert_eq!(lodger::check(share, Read), Ok(0));
    assert_eq!(lodger::bump(share, Write), Ok(Err(NotOpen)));
    assert_eq!(lodger::bump(share, Read), Ok(Err(NotOpen)));
    let longer = Share { length: share.length + 1, ..share };
    assert_eq!(lodger::check(longer, Read), Ok(NotOpen as u32));
    // Memory of the callee's own, which it has opened to this one.
    let its_own = Share { address: lodger::offer(1).unwrap(), length: 1 };
    if holder("lodger") != holder("glazier") {
        assert_eq!(lodger::check(its_own, Read), Ok(NotOpen as u32));
    }
    window.close_all().unwrap();
    assert_eq!(lodger::check(share, Read), Ok(NotOpen as u32));
    // One that it is not open to cannot have another look for it.
    window.open(holder("onlooker"), Read).unwrap();
    assert!(onlooker::look(share).unwrap().is_ok());
    if holder("lodger") != holder("onlooker") {
        assert_eq!(lodger::show_onlooker(share), Ok(Err(NotOpen)));
    }
}

fn a_page_in_two_windows_is_open_to_both(pages: Two) {
    let (first, Share { address, .. }) = opened(pages, "lodger", Write);
    let (_second, _) = opened(pages, "onlooker", Write);
    assert_eq!(lodger::pass_on(address, 1), Ok(2));
    drop(first);
    assert_eq!(onlooker::peek(address), Ok(2));
}

fn there_are_limits() {
    let windows: Vec<_> = core::iter::from_fn(|| Window::new().ok()).collect();
    assert_eq!((windows.len(), Window::new().err()), (32, Some(TooMany)));
    let pages = pin!(Pages::<1>::new());
    let add = || windows[0].add(pages.as_ref());
    assert_eq!((core::iter::from_fn(|| add().ok()).count(), add()), (128, Err(TooMany)));
    assert_eq!(Compartment::named("nobody"), Err(Elsewhere));
    assert_eq!(Compartment::named("app"), Ok(holder("glazier")));
}

fn a_window_loses_the_stack_of_a_thread_that_ends() {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn open_and_end(_: u64) -> ! {
        let pages = pin!(Pages::new());
        let (_window, share) = opened(pages.as_ref(), "lodger", Write);
        lodger::poke(share.address, 1).unwrap();
        ADDRESS.store(share.address, Relaxed);
        end_thread()
    }
    extern "C" fn stay(_: u64) -> ! {
        loop {
            sched::wait(sched::Bells::NONE, sched::FOREVER).unwrap();
        }
    }
    spawn(open_and_end, 0);
    while ADDRESS.load(Relaxed) == 0 {
        sched::yield_now().unwrap();
    }
    sched::yield_now().unwrap();
    // This one gets the same stack.
    spawn(stay, 0);
    announce(ADDRESS.load(Relaxed));
    lodger::peek(ADDRESS.load(Relaxed)).unwrap();
}

fn a_thread_ends_while_its_stack_is_viewed(keeps_view: bool) {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn open_and_end(_: u64) -> ! {
        let pages = pin!(Pages::new());
        let (_window, share) = opened(pages.as_ref(), "glazier", Write);
        ADDRESS.store(share.address, Relaxed);
        while ADDRESS.load(Relaxed) != 0 {
            sched::yield_now().unwrap();
        }
        end_thread()
    }
    spawn(open_and_end, 0);
    while ADDRESS.load(Relaxed) == 0 {
        sched::yield_now().unwrap();
    }
    let share = Share { address: ADDRESS.load(Relaxed), length: 1 };
    let _view = keeps_view.then_some(share.view(holder("glazier"), Write).unwrap());
    ADDRESS.store(0, Relaxed);
    (0..4).for_each(|_| sched::yield_now().unwrap());
}

fn a_restart_ends_what_was_open() {
    let await_onlooker = || {
        while onlooker::take(&[]).is_err() {
            sched::wait(sched::Bells::NONE, monitor::now_ns() + 1_000_000).unwrap();
        }
    };
    let theirs = onlooker::offer(3).unwrap().unwrap();
    assert_eq!(theirs.view(holder("onlooker"), Read).unwrap().get(0), Some(3));
    in_memory("heap", |pages| {
        let (window, Share { address, .. }) = opened(pages, "onlooker", Write);
        onlooker::poke(address, 1).unwrap();
        assert_eq!(onlooker::crash(), Err(Fault::Crashed));
        await_onlooker();
        assert_eq!(theirs.view(holder("onlooker"), Read).err(), Some(NotOpen));
        assert_eq!(onlooker::peek(address), Err(Fault::Crashed));
        await_onlooker();
        window.open(holder("onlooker"), Read).unwrap();
        assert_eq!(onlooker::peek(address), Ok(1));
    });
    announce(theirs.address);
    // SAFETY: none; the test wants to see what stops it.
    unsafe { (theirs.address as *const u8).read_volatile() };
}
