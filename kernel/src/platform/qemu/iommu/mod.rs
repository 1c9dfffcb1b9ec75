//! The IOMMU, in legacy mode (Intel VT-d specification, revision 3.4).
//!
//! A device has no context, and so reaches nothing, until it is given a [`Domain`]. Its addresses are
//! physical ones. Nothing is ever taken from a domain, and the unit caches no entry that is absent,
//! so nothing is invalidated after boot. An emulated unit sees the CPU's caches.

mod domain;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::Error;
use abi::device::Handover;
use abi::layout::{APP_SPACE, PAGE_BYTES};
use spin::Once;

pub use self::domain::Domain;
use super::dma::DmaPage;
use super::interrupts::vector;
use super::registers::Registers;
use super::{Qemu, apic, memory, virtio};
use crate::dma::{Blocked, Iommu};
use crate::report::refuse;
use crate::traps::Access;
use crate::{plan, watchdog};

/// Where q35 has its one unit.
const ADDRESS: u64 = 0xfed9_0000;

// Registers and their fields (chapter 10).
const VERSION: usize = 0;
const CAPABILITIES: usize = 0x08;
const EXTENDED_CAPABILITIES: usize = 0x10;
const COMMAND: usize = 0x18;
const STATUS: usize = 0x1c;
const ROOT_TABLE: usize = 0x20;
const CONTEXT_COMMAND: usize = 0x28;
const FAULT_STATUS: usize = 0x34;
const FAULT_CONTROL: usize = 0x38;
const FAULT_DATA: usize = 0x3c;
const FAULT_ADDRESS: usize = 0x40;

/// Three bits, of which 3 and more mean over 256 domains.
const DOMAIN_COUNT: u64 = 0b111;
const NEEDS_WRITE_FLUSH: u64 = 1 << 4;
const CACHES_ABSENT_ENTRIES: u64 = 1 << 7;
const THREE_LEVELS: u64 = 1 << 9;

const TRANSLATE: u32 = 1 << 31;
const SET_ROOT_TABLE: u32 = 1 << 30;

const INVALIDATE: u64 = 1 << 63;
const ALL_CONTEXTS: u64 = 1 << 61;
const ALL_TRANSLATIONS: u64 = 1 << 60;

const OVERFLOW: u32 = 1;
/// In the upper half of a fault record.
const RECORDED: u64 = 1 << 63;
const WAS_READ: u64 = 1 << 62;

/// Root entries, context entries and fault records are all two words.
const ENTRY_BYTES: usize = 16;
const PRESENT: u64 = 1;
/// In the upper half of a context entry (section 9.3).
const WIDTH_39_BITS: u64 = 1;
const DOMAIN_SHIFT: u32 = 8;

struct Unit {
    registers: Registers,
    /// The context table of the first bus. The others have none.
    contexts: DmaPage,
    first_record: usize,
    records: usize,
}

static UNIT: Once<Unit> = Once::new();
/// Whether the unit may hold a fault record.
static FAULTED: AtomicBool = AtomicBool::new(false);

/// Turns translation on, with every device denied everything.
pub fn init() {
    // SAFETY: the unit reads the tables that it is given, and writes no memory.
    let registers = unsafe { Registers::map(ADDRESS, PAGE_BYTES as usize) };
    if matches!(registers.read::<u32>(VERSION), 0 | u32::MAX) {
        refuse(format_args!("this image needs an IOMMU (QEMU's `-device intel-iommu`)"));
    }
    let capabilities: u64 = registers.read(CAPABILITIES);
    if capabilities & (THREE_LEVELS | CACHES_ABSENT_ENTRIES | NEEDS_WRITE_FLUSH) != THREE_LEVELS
        || capabilities & DOMAIN_COUNT < 3
    {
        refuse(format_args!(
            "this image needs an IOMMU that translates 39-bit addresses, with no caching mode"
        ));
    }
    let offset = |field: u64| (field & 0x3ff) as usize * ENTRY_BYTES;
    let unit = UNIT.call_once(|| Unit {
        registers,
        contexts: DmaPage::new(),
        first_record: offset(capabilities >> 24),
        records: usize::from((capabilities >> 40) as u8) + 1,
    });

    let root = DmaPage::new();
    root.write(0, unit.contexts.physical(0) | PRESENT);
    registers.write(ROOT_TABLE, root.physical(0));
    unit.command(SET_ROOT_TABLE);
    unit.invalidate(CONTEXT_COMMAND, ALL_CONTEXTS);
    let translations = offset(registers.read::<u64>(EXTENDED_CAPABILITIES) >> 8) + size_of::<u64>();
    unit.invalidate(translations, ALL_TRANSLATIONS);

    registers.write(FAULT_DATA, u32::from(vector::DMA_FAULT));
    registers.write(FAULT_ADDRESS, apic::MESSAGE_ADDRESS);
    registers.write(FAULT_CONTROL, 0u32);
    unit.command(TRANSLATE);
}

impl Unit {
    fn command(&self, bit: u32) {
        self.registers.write(COMMAND, bit);
        while self.registers.read::<u32>(STATUS) & bit == 0 {
            core::hint::spin_loop();
        }
    }

    fn invalidate(&self, register: usize, scope: u64) {
        self.registers.write(register, INVALIDATE | scope);
        while self.registers.read::<u64>(register) & INVALIDATE != 0 {
            core::hint::spin_loop();
        }
    }

    /// Has a function of the first bus translated by the tables at `root`.
    fn attach(&self, source: u8, root: u64) {
        let entry = usize::from(source) * ENTRY_BYTES;
        let domain = u64::from(source) + 1;
        self.contexts.write(entry + size_of::<u64>(), domain << DOMAIN_SHIFT | WIDTH_39_BITS);
        self.contexts.write(entry, root | PRESENT);
    }

    /// Frees the first fault record of a `wanted` source, which lets the unit record and signal more.
    fn take_record(&self, wanted: impl Fn(u16) -> bool) -> Option<Blocked> {
        self.registers.write(FAULT_STATUS, OVERFLOW);
        (0..self.records).find_map(|index| {
            let lower = self.first_record + index * ENTRY_BYTES;
            let upper: u64 = self.registers.read(lower + size_of::<u64>());
            let source = upper as u16;
            (upper & RECORDED != 0 && wanted(source)).then(|| {
                let physical = self.registers.read::<u64>(lower) & !(PAGE_BYTES - 1);
                self.registers.write(lower + size_of::<u64>(), RECORDED);
                let access = if upper & WAS_READ == 0 { Access::Write } else { Access::Read };
                Blocked { source, is_network: virtio::net::is(source), physical, access }
            })
        })
    }
}

/// The unit has interrupted. The watchdog takes it from here, where a compartment can be restarted.
pub fn note_fault() {
    FAULTED.store(true, Relaxed);
    watchdog::arm();
}

/// Drops what the network device did before it was reset, for which its next driver is not to blame.
pub fn forget_network_faults() {
    while UNIT.get().and_then(|unit| unit.take_record(virtio::net::is)).is_some() {}
}

impl Iommu for Qemu {
    fn admit_pool() {
        virtio::net::admit_pool();
    }

    fn take_queues(handover: &mut Handover) -> Result<(), Error> {
        virtio::net::hand_over(handover)
    }

    fn queues_are_taken() -> bool {
        virtio::net::is_handed_over()
    }

    fn take_blocked() -> Option<Blocked> {
        let blocked = UNIT.get().filter(|_| FAULTED.load(Relaxed))?.take_record(|_| true);
        FAULTED.store(blocked.is_some(), Relaxed);
        blocked
    }

    fn address_of(physical: u64) -> Option<u64> {
        let regions = plan().regions.iter().map(|region| region.span.range());
        regions.chain([APP_SPACE]).find_map(|range| memory::devices::page_of(physical, range))
    }
}
