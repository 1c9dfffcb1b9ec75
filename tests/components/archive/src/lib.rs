//! Tries each operation and policy of protected regions, and panics at the first surprise.

#![no_std]

use core::sync::atomic::AtomicU8;

use abi::call::Call;
use abi::protected::Operation;
use gates::{Fault, gate};
use monitor::Error::{Denied, Invalid, OutOfMemory};
use monitor::protected::{MAX_ALLOCATED, MAX_WRITE_BYTES, Policy, Region};

const POOL_BYTES: usize = 16 << 10;

monitor::declare!(static OPEN: [u8; 8] = Policy::Any);
monitor::declare!(static ONCE: [u8; 200] = Policy::WriteOnce);
monitor::declare!(static JOURNAL: [u8; 8] = Policy::AppendOnly);
monitor::declare!(static WATCHED: [u8; 5000] = Policy::WriteLogged);
monitor::declare!(static RISING: [u8; 2] = Policy::Own("rising"));

static ORDINARY: AtomicU8 = AtomicU8::new(0);

unsafe extern "C" {
    safe fn regions_in_c() -> u64;
    #[link_name = "caisson.monitor"]
    fn enter(call: u64, a: u64, b: u64, c: u64, d: u64, e: u64) -> i64;
}

/// A call as a hijacked compartment could make it.
fn raw(call: Call, [a, b, c, d, e]: [u64; 5]) -> i64 {
    // SAFETY: each use either names no memory, or is refused.
    unsafe { enter(call as u64, a, b, c, d, e) }
}

/// Runs one case.
#[gate]
pub fn attempt(case: &str) -> Result<u64, Fault> {
    match case {
        "operations" => operations(),
        "policies" => policies(),
        "logged" => logged(),
        "flood" => {
            (0..1000u16).for_each(|it| WATCHED.region().write(0, &it.to_be_bytes()).unwrap())
        }
        "store-ordinary" => store(ORDINARY.as_ptr()),
        "store-declared" => store(OPEN.region().as_ptr()),
        "store-allocated" => store(Region::allocate(1, Policy::Any).unwrap().as_ptr()),
        "store-freed" => {
            let region = Region::allocate(1, Policy::Any).unwrap();
            region.free().unwrap();
            store(region.as_ptr());
        }
        "c" => return Ok(regions_in_c()),
        "address" => return Ok(OPEN.region().as_ptr() as u64),
        "descriptor" => return Ok(OPEN.region().descriptor().0),
        "fill" => return Ok(fill()),
        "kept" => kept(),
        "forge" => return Ok(forge()),
        _ => return Err(Fault::Invalid),
    }
    Ok(0)
}

fn store(place: *const u8) {
    // SAFETY: it is either an atomic of this crate's, or it faults.
    unsafe { place.cast_mut().write_volatile(1) };
}

fn operations() {
    let open = OPEN.region();
    assert_eq!(open.get::<[u8; 8]>(0), Some([0; 8]));
    assert_eq!(open.write(5, b"abc"), Ok(()));
    assert_eq!(open.get::<[u8; 8]>(0), Some(*b"\0\0\0\0\0abc"));
    for offset in [6, 9, usize::MAX - 1, usize::MAX] {
        assert_eq!(open.write(offset, b"xyz"), Err(Invalid));
        assert_eq!(open.read(offset, &mut [0; 3]), Err(Invalid));
    }
    assert_eq!((open.free(), open.get::<[u8; 3]>(5)), (Err(Denied), Some(*b"abc")));

    // No other call writes there for its owner, and a write reads nothing that its owner cannot.
    let memory = |place: *const u8| raw(Call::Memory, [place as u64, 0, 0, 0, 0]);
    let whole = Region::allocate(POOL_BYTES, Policy::Any).unwrap();
    assert_eq!(memory(whole.as_ptr()), -(Denied as i64));
    assert_eq!(memory([0u64; 2].as_mut_ptr().cast()), 0);
    let from =
        |source| raw(Call::Region, [Operation::Write as u64, open.descriptor().0, 0, source, 8]);
    let regions = monitor::plan().unwrap().regions.iter();
    let monitors = regions.filter(|it| it.key == abi::plan::MONITOR_KEY).map(|it| it.span.start);
    for source in monitors.chain([0, abi::layout::APP_SPACE.start, u64::MAX]) {
        assert_eq!(from(source), -(Denied as i64));
    }
    assert_eq!(from(whole.as_ptr() as u64), 0);

    assert_eq!(whole.write(100, &[7; MAX_WRITE_BYTES + 1]), Err(Invalid));
    assert_eq!(whole.write(100, &[7; MAX_WRITE_BYTES]), Ok(()));
    assert_eq!(whole.get::<[u8; 2]>(99 + MAX_WRITE_BYTES), Some([7, 0]));
    assert_eq!(Region::allocate(1, Policy::Any).err(), Some(OutOfMemory));
    assert_eq!(whole.free(), Ok(()));
    assert_eq!((whole.free(), whole.write(0, &[1])), (Err(Invalid), Err(Invalid)));

    let again = Region::allocate(POOL_BYTES, Policy::Any).unwrap();
    assert_eq!((again.as_ptr(), again.get::<u8>(100)), (whole.as_ptr(), Some(0)));
    assert_eq!((whole.write(0, &[1]), again.write(0, &[1])), (Err(Invalid), Ok(())));
    again.free().unwrap();
    assert_eq!(Region::allocate(0, Policy::Any).err(), Some(Invalid));
    assert_eq!(Region::allocate(usize::MAX, Policy::Any).err(), Some(OutOfMemory));
    assert_eq!(Region::allocate(1, Policy::Own("falling")).err(), Some(Invalid));

    let many = [(); MAX_ALLOCATED].map(|()| Region::allocate(1, Policy::Any).unwrap());
    assert_eq!(Region::allocate(1, Policy::Any).err(), Some(OutOfMemory));
    many[7].free().unwrap();
    assert_eq!(Region::allocate(16, Policy::Any).unwrap().as_ptr(), many[7].as_ptr());
}

/// Each row of `writes` is an offset, bytes, and whether `policy` allows them. With no policy, all succeed.
fn judge(declared: Region, policy: Policy, writes: &[(usize, &[u8], bool)]) {
    let allocate = |policy| Region::allocate(declared.size_bytes(), policy).unwrap();
    let check = |region: Region, is_control: bool| {
        for &(offset, bytes, allowed) in writes {
            let (mut before, mut after) = ([0; 128], [0; 128]);
            let (before, after) = (&mut before[..bytes.len()], &mut after[..bytes.len()]);
            region.read(offset, before).unwrap();
            let result = region.write(offset, bytes);
            region.read(offset, after).unwrap();
            let expected =
                if allowed || is_control { (Ok(()), bytes) } else { (Err(Denied), &*before) };
            assert_eq!((result, &*after), expected, "{policy:?} at {offset}");
        }
    };
    check(declared, false);
    // The later ones reuse the first one's memory.
    for (policy, is_control) in [(policy, false), (policy, false), (Policy::Any, true)] {
        let region = allocate(policy);
        check(region, is_control);
        region.free().unwrap();
    }
}

fn policies() {
    let once: [(_, &[u8], _); 8] = [
        (3, &[0], true),
        (3, &[1], false),
        (0, b"abcd", false),
        (0, b"abc", true),
        (5, &[9; 128], true),
        (132, b"xy", false),
        (133, b"y", true),
        (4, b"e", true),
    ];
    judge(ONCE.region(), Policy::WriteOnce, &once);
    let appended: [(_, &[u8], _); 5] =
        [(1, b"a", false), (0, b"ab", true), (0, b"c", false), (1, b"cd", false), (2, b"c", true)];
    judge(JOURNAL.region(), Policy::AppendOnly, &appended);
    assert_eq!(JOURNAL.region().append(b"defghi"), Err(Invalid));
    assert_eq!(JOURNAL.region().append(b"defgh"), Ok(3));
    assert_eq!(JOURNAL.region().get::<[u8; 8]>(0), Some(*b"abcdefgh"));
    let rising: [(_, &[u8], _); 4] =
        [(0, &[5, 5], true), (1, &[4], false), (0, &[6, 4], false), (1, &[6], true)];
    judge(RISING.region(), Policy::Own("rising"), &rising);
}

fn logged() {
    WATCHED.region().write(7, b"hi").unwrap();
    OPEN.region().write(0, b"unseen").unwrap();
    WATCHED.region().write(10, &[0xab; MAX_WRITE_BYTES]).unwrap();
    let region = Region::allocate(4, Policy::WriteLogged).unwrap();
    region.write(1, &[1]).unwrap();
    region.free().unwrap();
}

/// Gives each policy something to remember, and takes the whole pool. Returns that descriptor.
fn fill() -> u64 {
    ONCE.region().write(0, b"a").unwrap();
    JOURNAL.region().append(b"ab").unwrap();
    let whole = Region::allocate(POOL_BYTES, Policy::WriteOnce).unwrap();
    whole.write(0, b"z").unwrap();
    whole.descriptor().0
}

/// Checks that the declared regions are as [`fill`] left them.
fn kept() {
    let once = ONCE.region();
    assert_eq!(
        (once.get(0), once.write(0, b"b"), once.write(1, b"b")),
        (Some(b'a'), Err(Denied), Ok(()))
    );
    assert_eq!(JOURNAL.region().append(b"c"), Ok(2));
    assert_eq!(JOURNAL.region().get(0), Some(*b"abc"));
}

/// What a write at `offset` comes to, and whether the whole pool is free, as decimal digits.
#[gate]
pub fn probe(descriptor: u64, offset: u64) -> Result<u64, Fault> {
    let written = monitor::protected::Descriptor(descriptor).write(offset as usize, b"y");
    let is_free = Region::allocate(POOL_BYTES, Policy::Any).and_then(Region::free).is_ok();
    Ok(written.map_or_else(|error| error as u64, |()| 0) * 10 + u64::from(is_free))
}

/// Asks for an entry of every kind and gate. Returns how many the monitor has made.
pub fn forge() -> u64 {
    let arguments = [0u64; 6];
    let crossings = (0..64).map(|index| [Operation::LogCrossing as u64, index, 0, 0, 0]);
    let calls = [Operation::LogSystemCall, Operation::LogResult]
        .map(|operation| [operation as u64, 1, 39, arguments.as_ptr() as u64, 0]);
    crossings.chain(calls).filter(|&words| raw(Call::Region, words) == 0).count() as u64
}
