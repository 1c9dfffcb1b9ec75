//! The `ivshmem-doorbell` devices, one for each other VM (QEMU's `docs/specs/ivshmem-spec.txt`).

use alloc::vec::Vec;

use abi::layout::PAGE_BYTES;
use abi::link::Link;
use abi::plan::RegionKind;
use spin::Once;

use super::interrupts::vector;
use super::memory;
use super::pci::Function;
use super::registers::Registers;
use crate::plan;
use crate::report::refuse;

const PCI_VENDOR: u16 = 0x1af4;
const PCI_DEVICE: u16 = 0x1110;

const REGISTER_BAR: u8 = 0;
const MEMORY_BAR: u8 = 2;

/// The device's own ID. The two ends of a link are 0 and 1.
const POSITION: usize = 8;
/// Takes the ID to interrupt in its high half, and the vector, here always 0, in its low half.
const DOORBELL: usize = 12;
const PEER_SHIFT: u32 = 16;
const REGISTER_BYTES: usize = 16;

struct Doorbell {
    registers: Registers,
    ring: u32,
}

static DOORBELLS: Once<Vec<Doorbell>> = Once::new();

pub fn init() {
    let open = |(index, link): (usize, &Link)| {
        open(index, link).unwrap_or_else(|| {
            refuse(format_args!(
                "this image is one VM of several, and has no ivshmem-doorbell device that links it \
                 to `{}`; start them all with `caisson run`",
                link.name.as_str()
            ))
        })
    };
    DOORBELLS.call_once(|| plan().links.iter().enumerate().map(open).collect());
}

fn open(index: usize, link: &Link) -> Option<Doorbell> {
    let mut function = Function::open(PCI_VENDOR, PCI_DEVICE, index)?;
    let shared = function.measure(MEMORY_BAR)?;
    // `ivshmem-plain` has the same identifiers, and no MSI-X.
    if shared.end - shared.start < link.memory.bytes() || !function.route_messages(&[vector::WAKE])
    {
        return None;
    }
    let regions = plan().regions.iter().filter(|region| region.kind == RegionKind::Shared);
    for region in regions.filter(|region| link.memory.contains(region.span.start)) {
        for page in region.span.range().step_by(PAGE_BYTES as usize) {
            memory::window::share(page, shared.start + (page - link.memory.start), region.key);
        }
    }
    // SAFETY: the device does no DMA.
    let registers = unsafe { function.map(REGISTER_BAR, 0, REGISTER_BYTES) };
    let peer = 1u32.checked_sub(registers.read(POSITION))?;
    Some(Doorbell { registers, ring: peer << PEER_SHIFT })
}

pub fn kick(link: usize) {
    if let Some(doorbell) = DOORBELLS.get().and_then(|doorbells| doorbells.get(link)) {
        doorbell.registers.write(DOORBELL, doorbell.ring);
    }
}
