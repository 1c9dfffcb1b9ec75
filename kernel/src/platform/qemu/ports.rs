//! Leaves no port that leads to memory, for compartments that run in ring 0 and so have port I/O.

use pci_types::{ConfigRegionAccess, PciAddress};
use x86_64::instructions::port::Port;

use super::pci::{self, Configuration, Function};
use crate::report::refuse;

/// QEMU's `docs/specs/fw_cfg.rst`.
const FW_CFG_SELECT: u16 = 0x510;
const FW_CFG_DATA: u16 = 0x511;
const FW_CFG_SIGNATURE: u16 = 0;
const FW_CFG_FEATURES: u16 = 0x01;
const FW_CFG_FILES: u16 = 0x19;
const FW_CFG_DMA: u8 = 1 << 1;
/// A file's size, selector and padding come before its name.
const FILE_BYTES: usize = 64;
const FILE_NAME: usize = 8;

/// QEMU's `pci-serial`, whose eight ports can be put anywhere.
const COVER_VENDOR: u16 = 0x1b36;
const COVER_DEVICE: u16 = 0x0002;

/// The keyboard controller and "system control port A". Each has a gate for address line 20.
const A20_PORTS: [u16; 2] = [0x64, 0x92];

/// The ICH9's LPC bridge, and the registers that place its 128 ports of power management.
const BRIDGE_SLOT: u8 = 0x1f;
const BRIDGE_ID: u32 = 0x2918_8086;
const POWER_BASE: u16 = 0x40;
const POWER_CONTROL: u16 = 0x44;
const POWER_ENABLE: u32 = 1 << 7;
/// From here, the last of them, which are a watchdog's, cover the PCI configuration ports.
const POWER_PORTS: u16 = 0xc80;
const SMI_ENABLE: u16 = POWER_PORTS + 0x30;
/// With `smm=off`, QEMU sets this from the start, to tell firmware to leave SMM alone.
const SMI_ON_APM: u32 = 1 << 5;

/// Refuses a machine with a device that goes round the IOMMU, and closes PCI configuration space.
///
/// Through that, ring 0 could reprogram a virtio device, or lay the chipset's own registers (RCBA
/// and PCIEXBAR) over any RAM. The chipset has no lock for them, so its ports are hidden instead.
pub fn close() {
    let bridge = PciAddress::new(0, 0, BRIDGE_SLOT, 0);
    // SAFETY: reading an identifier has no effect.
    if unsafe { Configuration.read(bridge, 0) } != BRIDGE_ID {
        needs("QEMU's q35 chipset");
    }
    pci::leave_ports();
    // SAFETY: these move ports, and no memory.
    unsafe {
        Configuration.write(bridge, POWER_BASE, POWER_PORTS.into());
        Configuration.write(bridge, POWER_CONTROL, POWER_ENABLE);
    }
    if pci::ports_answer() {
        needs("a machine whose PCI configuration ports can be closed");
    }
    if read::<u32>(SMI_ENABLE) & SMI_ON_APM == 0 {
        needs("a machine with no system management mode (`-M smm=off`)");
    }
    if A20_PORTS.iter().any(|&port| read::<u8>(port) != u8::MAX) {
        needs("a machine with no A20 gate (`-M i8042=off`)");
    }
    select(FW_CFG_FEATURES);
    if read::<u8>(FW_CFG_DATA) & FW_CFG_DMA != 0 {
        needs("a machine whose fw_cfg does no DMA (`-global fw_cfg_io.dma_enabled=off`)");
    }
    if has_file(b"genroms/kvmvapic.bin") {
        needs("a machine with no kvmvapic (`-global apic-common.vapic=off`)");
    }
    hide_settings();
}

/// The run's arguments and environment can still be read from fw_cfg, which loaded them.
fn hide_settings() {
    if let Some(mut cover) = Function::open(COVER_VENDOR, COVER_DEVICE, 0) {
        cover.place_ports(FW_CFG_SELECT);
    }
    select(FW_CFG_SIGNATURE);
    if next() == *b"QEMU" {
        needs("a device to cover fw_cfg's ports with (`-device pci-serial`)");
    }
}

fn needs(what: &str) -> ! {
    refuse(format_args!("the nested monitor needs {what}"))
}

fn read<T: x86_64::instructions::port::PortRead>(port: u16) -> T {
    // SAFETY: no port that is read here reaches memory.
    unsafe { Port::new(port).read() }
}

fn select(item: u16) {
    // SAFETY: this only chooses what the data port gives.
    unsafe { Port::new(FW_CFG_SELECT).write(item) };
}

/// The next bytes of the selected item.
fn next<const N: usize>() -> [u8; N] {
    core::array::from_fn(|_| read(FW_CFG_DATA))
}

fn has_file(name: &[u8]) -> bool {
    select(FW_CFG_FILES);
    (0..u32::from_be_bytes(next())).any(|_| next::<FILE_BYTES>()[FILE_NAME..].starts_with(name))
}
