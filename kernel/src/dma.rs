//! Devices behind an IOMMU: the call that gives a driver its queues, and what it is charged with.

use core::fmt::{self, Display};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::{STATUS_FAULT, report as key};
use abi::call::{Call, Error, Rights};
use abi::device::Handover;
use abi::plan::Compartment;

use crate::platform::Machine;
use crate::report::{self, Cause, record};
use crate::traps::Access;
use crate::{faults, memory, plan};

/// The calls that move packets, as `--stats` names them.
const COUNTED: [(Call, &str); 3] =
    [(Call::Device, "take_queues"), (Call::Submit, "submit"), (Call::Reap, "reap")];

static COUNTS: [AtomicU64; COUNTED.len()] = [const { AtomicU64::new(0) }; COUNTED.len()];

/// An access that the IOMMU has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocked {
    /// The device's PCI bus, slot and function.
    pub source: u16,
    pub is_network: bool,
    pub physical: u64,
    pub access: Access,
}

/// What a platform with an IOMMU does.
pub trait Iommu {
    /// Called once the packet pool is mapped, before any compartment runs.
    fn admit_pool() {}

    fn take_queues(_handover: &mut Handover) -> Result<(), Error> {
        Err(Error::Absent)
    }

    /// Whether the driver has taken the queues since the device was last reset.
    fn queues_are_taken() -> bool {
        false
    }

    /// The next access that is yet to be reported.
    fn take_blocked() -> Option<Blocked> {
        None
    }

    /// Where the plan's regions or the current space have this physical address.
    fn address_of(_physical: u64) -> Option<u64> {
        None
    }
}

#[cfg(not(feature = "qemu"))]
impl Iommu for Machine {}

/// The plan of an image with an IOMMU has at most one.
fn driver() -> Option<&'static Compartment> {
    plan().compartments.iter().find(|it| it.rights.contains(Rights::NET_DEVICE))
}

pub fn take_queues(caller: &Compartment, address: u64) -> Result<(), Error> {
    count(Call::Device);
    Machine::take_queues(&mut memory::borrow_mut(caller, address, 1)?[0])
}

/// Lets `Submit` or `Reap` go on, unless the queues are the driver's.
pub fn admit(call: Call) -> Result<(), Error> {
    if plan().iommu == 0 {
        return Ok(());
    }
    count(call);
    if Machine::queues_are_taken() { Err(Error::Denied) } else { Ok(()) }
}

fn count(call: Call) {
    if let Some(index) = COUNTED.iter().position(|&(counted, _)| counted == call) {
        COUNTS[index].fetch_add(1, Relaxed);
    }
}

pub fn record_statistics() {
    let Some(driver) = driver().filter(|_| plan().iommu != 0) else { return };
    for ((_, name), count) in COUNTED.iter().zip(&COUNTS) {
        let (driver, count) = (driver.name.as_str(), count.load(Relaxed));
        record(key::CROSSINGS, format_args!("{driver} monitor {name} {count}"));
    }
}

/// A blocked access, and the driver that is to blame. The monitor drives every other device, so
/// one of theirs ends the run.
pub fn take_fault() -> Option<(&'static Compartment, Blocked)> {
    let blocked = Machine::take_blocked()?;
    let Some(driver) = driver().filter(|_| blocked.is_network) else {
        record(key::FAULT, "dma");
        let message = format_args!("blocked DMA in monitor: {}", describe(blocked));
        report::fail(Cause::Fault, "monitor", STATUS_FAULT, message)
    };
    Some((driver, blocked))
}

/// Records what was blocked, and returns it in words.
pub fn describe(Blocked { source, is_network, physical, access }: Blocked) -> impl Display {
    let (verb, owner) =
        (faults::verb(access), Machine::address_of(physical).and_then(faults::owner_of));
    record(key::ACCESS, verb);
    record(key::ADDRESS, physical);
    if let Some((owner, region)) = owner {
        record(key::OWNER, owner);
        record(key::REGION, region);
    }
    fmt::from_fn(move |formatter| {
        let name = if is_network { "the network device" } else { "the device" };
        let (bus, slot, function) = (source >> 8, source >> 3 & 0x1f, source & 7);
        write!(formatter, "{name} at {bus:02x}:{slot:02x}.{function} ")?;
        write!(formatter, "tried to {verb} physical page {physical:#x}")?;
        owner.map_or(Ok(()), |(owner, region)| write!(formatter, ", in the {region} of {owner}"))
    })
}
