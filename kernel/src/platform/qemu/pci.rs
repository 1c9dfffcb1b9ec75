//! Functions on the first PCI bus.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use pci_types::capability::{MsixCapability, PciCapability};
use pci_types::{
    Bar, CommandRegister, ConfigRegionAccess, EndpointHeader, MAX_BARS, PciAddress, PciHeader,
};
use spin::Once;
use x86_64::instructions::port::Port;

use super::apic;
use super::registers::Registers;

const ADDRESS_PORT: u16 = 0xcf8;
const DATA_PORT: u16 = 0xcfc;
const CONFIGURATION_ENABLE: u32 = 1 << 31;

/// The host bridge's PCIEXBAR, and where q35's firmware points it.
const MAPPED_BASE: u16 = 0x60;
const MAPPED_ADDRESS: u32 = 0xb000_0000;
const MAPPED_ENABLE: u32 = 1;
const FUNCTION_BYTES: usize = 4096;

const SLOTS: u8 = 32;
const FUNCTIONS: u8 = 8;

const FIRST_BAR: u16 = 0x10;
const BAR_FLAGS: u32 = 0xf;
const BAR_64_BIT: u32 = 0b100;

/// An MSI-X table entry is an address in two halves, the data and a mask (PCI 3.0, section 6.8.2).
const MSIX_ENTRY_BYTES: usize = 16;

/// The next free address in q35's hole below 4 GiB, for firmware that places no BAR.
static NEXT_BAR_ADDRESS: AtomicU64 = AtomicU64::new(0xc000_0000);

/// The first bus's configuration space in memory, once the ports are no longer used.
static MAPPED: Once<Registers> = Once::new();

#[derive(Clone, Copy)]
pub struct Configuration;

fn select(address: PciAddress, offset: u16) -> Port<u32> {
    let selector =
        CONFIGURATION_ENABLE | u32::from(source(address)) << 8 | u32::from(offset & 0xfc);
    // SAFETY: this only chooses what the data port reaches.
    unsafe { Port::new(ADDRESS_PORT).write(selector) };
    Port::new(DATA_PORT)
}

fn source(address: PciAddress) -> u8 {
    address.device() * FUNCTIONS + address.function()
}

fn mapped_offset(address: PciAddress, offset: u16) -> usize {
    usize::from(source(address)) * FUNCTION_BYTES + usize::from(offset & 0xfc)
}

impl ConfigRegionAccess for Configuration {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        match MAPPED.get() {
            Some(mapped) => mapped.read(mapped_offset(address, offset)),
            // SAFETY: the caller answers for the register.
            None => unsafe { select(address, offset).read() },
        }
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        match MAPPED.get() {
            Some(mapped) => mapped.write(mapped_offset(address, offset), value),
            // SAFETY: the caller answers for the register.
            None => unsafe { select(address, offset).write(value) },
        }
    }
}

/// Reaches configuration space through memory from now on.
pub fn leave_ports() {
    let bytes = usize::from(SLOTS) * usize::from(FUNCTIONS) * FUNCTION_BYTES;
    // SAFETY: q35 keeps those addresses for this, and its firmware has mostly set them already.
    MAPPED.call_once(|| unsafe {
        Configuration.write(host_bridge(), MAPPED_BASE, MAPPED_ADDRESS | MAPPED_ENABLE);
        Registers::map(MAPPED_ADDRESS.into(), bytes)
    });
}

/// Whether the ports still lead to configuration space.
pub fn ports_answer() -> bool {
    // SAFETY: reading an identifier has no effect.
    unsafe { select(host_bridge(), 0).read() == Configuration.read(host_bridge(), 0) }
}

pub fn host_bridge() -> PciAddress {
    PciAddress::new(0, 0, 0, 0)
}

/// Every function that is there, in the order of their addresses.
fn headers() -> impl Iterator<Item = PciHeader> {
    let header = |slot, function| PciHeader::new(PciAddress::new(0, 0, slot, function));
    (0..SLOTS).filter(move |&slot| header(slot, 0).id(Configuration).0 != u16::MAX).flat_map(
        move |slot| {
            let several = header(slot, 0).has_multiple_functions(Configuration);
            (0..if several { FUNCTIONS } else { 1 }).map(move |function| header(slot, function))
        },
    )
}

pub struct Function(EndpointHeader);

impl Function {
    /// Enables the function with these identifiers that has `skipped` such before it.
    pub fn open(vendor: u16, device: u16, skipped: usize) -> Option<Self> {
        Self::enable(headers().filter(|it| it.id(Configuration) == (vendor, device)).nth(skipped)?)
    }

    /// Enables each function of a vendor's whose device identifier is among `devices`.
    pub fn open_all(vendor: u16, devices: Range<u16>) -> impl Iterator<Item = Self> {
        let wanted = move |(maker, device)| maker == vendor && devices.contains(&device);
        headers().filter(move |it| wanted(it.id(Configuration))).filter_map(Self::enable)
    }

    fn enable(found: PciHeader) -> Option<Self> {
        let mut function = Self(EndpointHeader::from_header(found, Configuration)?);
        if !function.0.command(Configuration).contains(CommandRegister::MEMORY_ENABLE) {
            function.place_bars();
        }
        function.0.update_command(Configuration, |command| {
            command
                | CommandRegister::MEMORY_ENABLE
                | CommandRegister::BUS_MASTER_ENABLE
                | CommandRegister::INTERRUPT_DISABLE
        });
        Some(function)
    }

    pub fn capabilities(&self) -> impl Iterator<Item = PciCapability> {
        self.0.capabilities(Configuration)
    }

    /// Maps part of a memory BAR.
    ///
    /// # Safety
    /// As for [`Registers::map`].
    pub unsafe fn map(&self, bar: u8, offset: u64, bytes: usize) -> Registers {
        // SAFETY: the range is this function's, and the caller answers for its use.
        unsafe { Registers::map(self.bar_address(bar) + offset, bytes) }
    }

    pub fn bar_address(&self, bar: u8) -> u64 {
        // `EndpointHeader::bar` would measure the BAR by moving it, which a live one must not be.
        let low = self.read_bar(bar);
        let high = if low & BAR_64_BIT == 0 { 0 } else { self.read_bar(bar + 1) };
        u64::from(high) << 32 | u64::from(low & !BAR_FLAGS)
    }

    /// Has its first BAR, which is one of ports, answer from `first` on.
    pub fn place_ports(&mut self, first: u16) {
        // SAFETY: this moves ports, and no memory.
        unsafe { Configuration.write(self.0.header().address(), FIRST_BAR, first.into()) };
        self.0.update_command(Configuration, |command| command | CommandRegister::IO_ENABLE);
    }

    /// Its slot and function, by which the IOMMU knows it.
    pub fn source(&self) -> u8 {
        source(self.0.header().address())
    }

    /// The physical addresses of a memory BAR that is not yet in use.
    pub fn measure(&mut self, bar: u8) -> Option<Range<u64>> {
        self.0.update_command(Configuration, |command| command - CommandRegister::MEMORY_ENABLE);
        let found = self.0.bar(bar, Configuration);
        self.0.update_command(Configuration, |command| command | CommandRegister::MEMORY_ENABLE);
        match found? {
            Bar::Memory32 { address, size, .. } => {
                Some(address.into()..u64::from(address) + u64::from(size))
            }
            Bar::Memory64 { address, size, .. } => Some(address..address.checked_add(size)?),
            Bar::Io { .. } => None,
        }
    }

    /// Points the first MSI-X entries at `vectors`. False if the function has too few.
    pub fn route_messages(&self, vectors: &[u8]) -> bool {
        let Some(mut msix) = self.msix().filter(|msix| vectors.len() <= msix.table_size().into())
        else {
            return false;
        };
        let bytes = vectors.len() * MSIX_ENTRY_BYTES;
        // SAFETY: each entry is aimed at the APIC.
        let table = unsafe { self.map(msix.table_bar(), msix.table_offset().into(), bytes) };
        let words = vectors.iter().flat_map(|&vector| [apic::MESSAGE_ADDRESS, 0, vector.into(), 0]);
        for (index, word) in words.enumerate() {
            table.write(index * size_of::<u32>(), word);
        }
        msix.set_enabled(true, Configuration);
        true
    }

    fn msix(&self) -> Option<MsixCapability> {
        self.capabilities().find_map(|capability| match capability {
            PciCapability::MsiX(msix) => Some(msix),
            _ => None,
        })
    }

    fn read_bar(&self, bar: u8) -> u32 {
        // SAFETY: reading a BAR has no effect.
        unsafe { Configuration.read(self.0.header().address(), FIRST_BAR + 4 * u16::from(bar)) }
    }

    fn place_bars(&mut self) {
        let mut bar = 0;
        while usize::from(bar) < MAX_BARS {
            let (bytes, slots) = match self.0.bar(bar, Configuration) {
                Some(Bar::Memory32 { size, .. }) => (size.into(), 1),
                Some(Bar::Memory64 { size, .. }) => (size, 2),
                Some(Bar::Io { .. }) | None => (0, 1),
            };
            if bytes != 0 {
                let address = NEXT_BAR_ADDRESS.load(Relaxed).next_multiple_of(bytes);
                NEXT_BAR_ADDRESS.store(address + bytes, Relaxed);
                // SAFETY: the range holds no RAM and no other BAR.
                unsafe { self.0.write_bar(bar, Configuration, address as usize) }
                    .expect("the BAR exists, and the address is below 4 GiB");
            }
            bar += slots;
        }
    }
}
