//! The monitor's calls: who may make each, and what it does.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::{ExtraSetting, Key, Setting};
use abi::call::{
    Call, Descriptor, Error, KEEP_IN_LARGE_PAGES, KEEP_IN_SMALL_PAGES, NET_HEADER_BYTES, Queue,
    Rights, Stream, bell,
};
use abi::device::{Offloads, Operation};
use abi::hardening::Finding;
use abi::layout::{LARGE_POOL_BYTES, QUEUE_DEPTH, packet_place};
use abi::plan::{Compartment, NONE};

use crate::memory::{self, borrow, borrow_mut, change_app_range};
use crate::platform::{CallFrame, Exit, Machine, Platform};
use crate::report::Text;
use crate::{
    checkpoint, code, events, faults, hardening, objects, peers, plan, report, settings, spaces,
    threads,
};

/// The longest text that a compartment may log or panic with.
const MAX_LINE_BYTES: u64 = 512;

static SERVING: AtomicU64 = AtomicU64::new(NONE);

/// The compartment whose call is being served.
pub fn serving() -> Option<&'static Compartment> {
    plan().compartments.get(SERVING.load(Relaxed) as usize)
}

enum Outcome {
    Value(u64),
    Leave(Exit),
}

/// Serves one call from `caller`, whose identity the platform has checked.
pub fn serve(caller: &'static Compartment, frame: &CallFrame, words: &[u64; 6]) -> Exit {
    SERVING.store(caller.index, Relaxed);
    let outcome = dispatch(caller, frame, words);
    SERVING.store(NONE, Relaxed);
    let result = match outcome {
        Ok(Outcome::Leave(exit)) => return exit,
        Ok(Outcome::Value(value)) => value,
        Err(error) => (error as u64).wrapping_neg(),
    };
    Exit::Compartment { compartment: caller, frame: *frame, words: [result, 0, 0] }
}

fn rights_for(call: Call, first: u64) -> Rights {
    match call {
        Call::Setting
            if first == Setting::Argument as u64 || first == Setting::Environment as u64 =>
        {
            Rights::APPLICATION
        }
        Call::Exit => Rights::APPLICATION,
        Call::Switch | Call::Wait | Call::Revive | Call::Announce => Rights::SCHEDULE,
        Call::Resume if first == 0 => Rights::empty(),
        Call::Map | Call::Protect | Call::Unmap | Call::Discard => Rights::SUPERVISE,
        Call::ReadContext | Call::Resume | Call::SetTls | Call::Tls => Rights::SUPERVISE,
        Call::NewSpace | Call::ReleaseSpace | Call::CreateThreadIn => Rights::SUPERVISE,
        Call::CopySpace | Call::Show | Call::NewObject | Call::CopyObject => Rights::SUPERVISE,
        Call::DiscardObject | Call::FreezeObject | Call::ReleaseObject => Rights::SUPERVISE,
        Call::Checkpoint => Rights::SUPERVISE,
        Call::ConsoleRead | Call::ConsoleWrite => Rights::CONSOLE,
        Call::Entropy => Rights::ENTROPY,
        Call::Folder => Rights::HOST_FILES,
        Call::DeviceAddress | Call::Submit | Call::Reap => Rights::NET_DEVICE,
        Call::Panic | Call::Log | Call::Setting | Call::GrowHeap | Call::Memory => Rights::empty(),
        Call::Relay | Call::CreateThread | Call::Callback => Rights::empty(),
        Call::Notify | Call::AwaitPeer | Call::GiveUp => Rights::empty(),
        Call::Window | Call::Region => Rights::empty(),
        Call::Mmu => Rights::MMU,
        Call::Device => Rights::NET_DEVICE,
    }
}

/// Whether the application asks for what one process must not do to the others. A loaded program
/// has no use for the monitor at all, but it can jump to the stub of the code that serves it.
fn is_beyond_process(caller: &Compartment, call: Call) -> bool {
    let app = &plan().app;
    let is_one_of_many = || app.exports != NONE || spaces::current() != spaces::INITIAL;
    caller.index == app.compartment
        && spaces::can_fork()
        && match call {
            Call::Panic | Call::GrowHeap | Call::Relay | Call::Callback => false,
            Call::Notify | Call::AwaitPeer | Call::GiveUp | Call::Log => app.exports != NONE,
            Call::Window => app.exports != NONE,
            _ => is_one_of_many(),
        }
}

fn dispatch(
    caller: &'static Compartment,
    frame: &CallFrame,
    words: &[u64; 6],
) -> Result<Outcome, Error> {
    let &[number, a, b, c, d, e] = words;
    let call = Call::from_number(number).ok_or(Error::Invalid)?;
    if !caller.rights.contains(rights_for(call, a)) || is_beyond_process(caller, call) {
        return Err(Error::Denied);
    }
    let done = |()| 0;
    let line = || memory::borrow_mapped(caller, a, b.min(MAX_LINE_BYTES)).map(Text);
    let value = match call {
        Call::Exit => report::exit(caller, a as u8, b != 0),
        Call::Panic => {
            return Ok(Outcome::Leave(match Finding::from_number(c) {
                Some(finding) => faults::found(caller, finding, [d, e], line()?, frame),
                None => faults::panicked(caller, line()?, frame),
            }));
        }
        Call::Log => line()
            .map(|line| {
                report::say(Stream::Error, format_args!("[{}] {line}", caller.name.as_str()))
            })
            .map(done)?,
        Call::Setting => {
            let extra = ExtraSetting::from_number(a).map(Key::from);
            let setting = Setting::from_number(a).map(Key::from).or(extra).ok_or(Error::Invalid)?;
            let value = settings::get(setting, b as usize).ok_or(Error::Absent)?;
            let room = borrow_mut(caller, c, d.min(value.len() as u64))?;
            room.copy_from_slice(&value[..room.len()]);
            value.len() as u64
        }

        Call::GrowHeap => memory::grow_heap(caller, a)?,
        Call::Memory => {
            borrow_mut(caller, a, 1).map(|room| room[0] = Machine::memory()).map(done)?
        }
        Call::Relay => done(memory::relay(caller, a, b, c, d != 0)?),
        Call::Map => done(change_app_range([a, b, c], |range| {
            memory::map_for_app(range, code::protection(d)?, e != 0)
        })?),
        Call::Protect => {
            done(change_app_range([a, b, c], |range| code::protect(range, code::protection(d)?))?)
        }
        Call::Unmap => done(change_app_range([a, b, c], memory::unmap_for_app)?),
        Call::Discard if matches!(d, KEEP_IN_LARGE_PAGES | KEEP_IN_SMALL_PAGES) => {
            let prefer = |range| Machine::prefer_large_pages(range, d == KEEP_IN_LARGE_PAGES);
            done(memory::in_app_range([a, b, c], prefer)?)
        }
        Call::Discard => done(change_app_range([a, b, c], Machine::discard)?),

        Call::Window => crate::windows::serve(caller, [a, b, c, d, e]),

        Call::NewSpace => spaces::within(spaces::find(a)?, || spaces::fork(b != 0))? as u64,
        Call::ReleaseSpace => done(spaces::release(spaces::find(a)?)?),
        Call::CopySpace => done(spaces::copy(caller, (spaces::find(a)?, b), (c, d), e != 0)?),
        Call::NewObject => objects::create(a)? as u64,
        Call::CopyObject if e == 0 => done(objects::read(a, b, borrow_mut(caller, c, d)?)?),
        Call::CopyObject => done(objects::write(a, b, borrow(caller, c, d)?)?),
        Call::DiscardObject => done(objects::discard(a, b, c)?),
        Call::FreezeObject => done(objects::freeze(a)?),
        Call::ReleaseObject => done(objects::release(a)?),
        Call::Show => {
            let view = borrow(caller, d, 1)?[0];
            done(change_app_range([a, b, c], |range| objects::show(range, view))?)
        }

        Call::Region => crate::protected::serve(caller, [a, b, c, d, e])?,

        Call::CreateThread => threads::create(caller, a, b, spaces::INITIAL)? as u64,
        Call::CreateThreadIn => threads::create(caller, a, b, spaces::find(c)?)? as u64,
        Call::Switch if a == threads::current() as u64 && b == 0 => 0,
        Call::Switch => return threads::switch(caller, frame, a, b != 0).map(Outcome::Leave),
        Call::Callback => done(threads::with_callbacks(|it| it.count(caller, a, b != 0))?),
        Call::Wait => {
            let bells = events::wait(a, b);
            // With no supervisor there are no mappings for one to list.
            if bells & bell::CHECKPOINT != 0 && plan().supervised == 0 {
                let _ = checkpoint::take(caller, frame, Some(&[]), bells & !bell::TERMINATE);
            }
            bells
        }
        // The list is read in every space, and the application's memory is not the same in each.
        Call::Checkpoint if b != 0 && !caller.heap.contains(a) => return Err(Error::Denied),
        Call::Checkpoint => {
            let areas = (a != 0).then(|| borrow(caller, a, b)).transpose()?;
            done(checkpoint::take(caller, frame, areas, true.into())?)
        }
        Call::Announce => {
            peers::announce(a);
            0
        }
        Call::Notify => done(peers::notify(caller, a)?),
        Call::AwaitPeer => done(peers::await_news(caller, a)?),
        Call::GiveUp => done(peers::give_up(caller, a)?),
        Call::Revive => return threads::revive().map(Outcome::Leave),
        Call::ReadContext => {
            borrow_mut(caller, a, 1).map(|room| threads::read_context(&mut room[0])).map(done)?
        }
        Call::Resume if caller.index != plan().trap.compartment => return Err(Error::Denied),
        Call::Resume => {
            let replacement = borrow(caller, a, (a != 0).into())?.first();
            // First, while a stack that is shared with the application still starts below its frames.
            hardening::abandon_frames(caller, frame.rsp);
            return threads::resume(replacement).map(Outcome::Leave);
        }
        Call::Tls => threads::app_fs_base(),
        Call::SetTls => done(threads::set_app_fs_base(a)?),

        Call::Mmu => Machine::mmu(caller, [a, b, c])?,

        Call::ConsoleRead if b == 0 => 0,
        Call::ConsoleRead => Machine::console_read(borrow_mut(caller, a, b)?)? as u64,
        Call::ConsoleWrite if c == 0 => 0,
        Call::ConsoleWrite => Machine::console_write(
            Stream::from_number(a).ok_or(Error::Invalid)?,
            borrow(caller, b, c)?,
        )? as u64,
        Call::Entropy => borrow_mut(caller, a, 32).map(Machine::entropy).map(done)?,
        Call::Folder => crate::folders::serve(caller, a, [b, c], [d, e])?,
        Call::DeviceAddress => {
            let [a, b, c, d, e, f] = Machine::ethernet_address().ok_or(Error::Absent)?;
            u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
        }
        Call::Submit => {
            submit(queue(call, a)?, borrow(caller, b, c.min(QUEUE_DEPTH as u64))?)? as u64
        }
        Call::Device => device(caller, a, b)?,
        Call::Reap => Machine::reap(queue(call, a)?, borrow_mut(caller, b, c)?) as u64,
    };
    Ok(Outcome::Value(value))
}

fn device(caller: &Compartment, operation: u64, argument: u64) -> Result<u64, Error> {
    match Operation::from_number(operation) {
        Some(Operation::TakeQueues) => crate::dma::take_queues(caller, argument).map(|()| 0),
        Some(Operation::Offload) => {
            Machine::ethernet_address().ok_or(Error::Absent)?;
            let mut wanted = Offloads::from_bits_truncate(argument as u8);
            if plan().packets.bytes() < LARGE_POOL_BYTES as u64 {
                wanted.remove(Offloads::SEGMENTS);
            }
            Ok(Machine::offload(wanted).bits().into())
        }
        _ => Err(Error::Invalid),
    }
}

fn queue(call: Call, number: u64) -> Result<Queue, Error> {
    crate::dma::admit(call)?;
    Machine::ethernet_address().ok_or(Error::Absent)?;
    Queue::from_number(number).ok_or(Error::Invalid)
}

/// A device writes wherever it is told to, so it is told only of the pool's own buffers.
fn submit(queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error> {
    // The list itself could lie in a buffer that the device is filling.
    let mut copy = [Descriptor::default(); QUEUE_DEPTH];
    let copy = &mut copy[..buffers.len()];
    copy.copy_from_slice(core::hint::black_box(buffers));
    let in_pool = |buffer: &Descriptor| {
        packet_place(buffer.index as usize, plan().packets.bytes()).is_some_and(|place| {
            (NET_HEADER_BYTES..=place.len()).contains(&(buffer.length as usize))
        })
    };
    if plan().packets.bytes() == 0 || !core::hint::black_box(&*copy).iter().all(in_pool) {
        return Err(Error::Denied);
    }
    Ok(Machine::submit(queue, copy))
}
