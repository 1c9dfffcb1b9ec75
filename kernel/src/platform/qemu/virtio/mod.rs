//! Virtio devices, and the PCI transport that they share (virtio 1.2, sections 3.1 and 4.1).

pub mod console;
pub mod folders;
mod messages;
pub mod net;
pub mod rng;

use core::cell::RefCell;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use pci_types::capability::PciCapability;
use virtio_spec::pci::{
    CapCfgType, CapData, CommonCfg, CommonCfgVolatileFieldAccess, CommonCfgVolatileWideFieldAccess,
};
use virtio_spec::{DeviceStatus, F, Id};
use virtqueue::{Place, Virtqueue};
use volatile::VolatilePtr;

use super::dma::DmaPage;
use super::iommu::Domain;
use super::memory;
use super::pci::{Configuration, Function};
use super::registers::Registers;
use crate::report::refuse;

const PCI_VENDOR: u16 = 0x1af4;
const PCI_FIRST_DEVICE: u16 = 0x1040;
/// Those of every kind, transitional ones included.
const PCI_DEVICES: Range<u16> = 0x1000..0x1080;
const NO_MESSAGE: u16 = 0xffff;

/// A device's registers.
struct Transport {
    id: Id,
    function: Function,
    common: VolatilePtr<'static, CommonCfg>,
    doorbells: Registers,
    doorbell_stride: usize,
    /// The frame at which the doorbells start, if it holds nothing else.
    doorbell_frame: Option<u64>,
    features: F,
    /// All that the device can reach, if there is an IOMMU.
    domain: Option<RefCell<Domain>>,
}

// SAFETY: there is one CPU, and the registers stay mapped.
unsafe impl Send for Transport {}

impl Transport {
    /// Resets the first device of a kind and agrees on features. Its MSI-X entries raise `vectors`.
    fn open(id: Id, required: F, optional: F, vectors: &[u8]) -> Option<Self> {
        Self::open_nth(id, 0, required, optional, vectors)
    }

    fn open_nth(id: Id, n: usize, required: F, optional: F, vectors: &[u8]) -> Option<Self> {
        let function = Function::open(PCI_VENDOR, PCI_FIRST_DEVICE + u16::from(u8::from(id)), n)?;
        let (common, _) = structure(id, &function, CapCfgType::Common);
        let (doorbells, notify) = structure(id, &function, CapCfgType::Notify);
        // SAFETY: the mapping is permanent, and only this transport uses it.
        let common = unsafe { VolatilePtr::new(common.pointer::<CommonCfg>(0)) };
        let doorbell_stride = notify.notify_off_multiplier.map_or(0, |n| n.to_ne() as usize);
        let start = function.bar_address(notify.bar) + notify.offset.to_ne();
        let is_alone = start.is_multiple_of(PAGE_BYTES) && notify.length.to_ne() >= PAGE_BYTES;
        let mut transport = Self {
            id,
            common,
            doorbells,
            doorbell_stride,
            doorbell_frame: is_alone.then_some(start),
            features: F::empty(),
            domain: Domain::new(function.source()).map(RefCell::new),
            function,
        };

        transport.reset(required, optional);
        if !vectors.is_empty() && !transport.function.route_messages(vectors) {
            lacks(id, "enough MSI-X vectors");
        }
        Some(transport)
    }

    /// Stops the device, which then touches no memory, and agrees on features anew.
    fn reset(&mut self, required: F, optional: F) {
        self.common.device_status().write(DeviceStatus::empty());
        while !self.common.device_status().read().is_empty() {
            core::hint::spin_loop();
        }
        self.add_status(DeviceStatus::ACKNOWLEDGE);
        self.add_status(DeviceStatus::DRIVER);
        let translated = if self.domain.is_some() { F::ACCESS_PLATFORM } else { F::empty() };
        self.negotiate(required | translated | F::VERSION_1, optional);
    }

    fn negotiate(&mut self, required: F, optional: F) {
        let wanted = (required | optional).bits().to_ne();
        let mut agreed = 0;
        for half in 0..2u32 {
            self.common.device_feature_select().write(half.into());
            let bits = self.common.device_feature().read().to_ne() & (wanted >> (32 * half)) as u32;
            self.common.driver_feature_select().write(half.into());
            self.common.driver_feature().write(bits.into());
            agreed |= u128::from(bits) << (32 * half);
        }
        self.features = F::from_bits_retain(agreed.into());
        self.add_status(DeviceStatus::FEATURES_OK);
        let accepted = self.common.device_status().read().contains(DeviceStatus::FEATURES_OK);
        if !accepted || !self.features.contains(required) {
            lacks(self.id, "a feature that its driver needs");
        }
    }

    /// Lets the device reach a frame.
    fn admit(&self, frame: u64) {
        if let Some(domain) = &self.domain {
            domain.borrow_mut().admit(frame);
        }
    }

    /// A new page that the device can reach.
    fn page(&self) -> DmaPage {
        let page = DmaPage::new();
        self.admit(page.physical(0));
        page
    }

    /// Sets up a queue of `size` buffers, a power of two, that signals through an MSI-X entry.
    fn queue(&self, index: u16, size: u16, message: Option<u16>) -> Virtqueue {
        let place = self.own_place(index);
        self.attach(&place, size, message);
        // SAFETY: the mappings are permanent and new, and the drivers push only their own pages.
        unsafe { Virtqueue::new(place, size) }
    }

    /// Room for a queue in the monitor's own memory.
    fn own_place(&self, index: u16) -> Place {
        self.place(index, [(); 2].map(|()| DmaPage::new().address()))
    }

    fn place(&self, index: u16, [descriptors, rings]: [u64; 2]) -> Place {
        Place {
            descriptors,
            rings,
            doorbell: self.doorbells.pointer::<u16>(self.doorbell_offset(index)).as_ptr() as u64,
            number: index.into(),
            has_event_index: self.features.contains(F::EVENT_IDX).into(),
        }
    }

    fn doorbell_offset(&self, index: u16) -> usize {
        self.common.queue_select().write(index.into());
        usize::from(self.common.queue_notify_off().read().to_ne()) * self.doorbell_stride
    }

    /// Gives the device an empty queue.
    fn attach(&self, place: &Place, size: u16, message: Option<u16>) {
        let [descriptors, rings] = [place.descriptors, place.rings].map(|page| {
            let frame = memory::physical(page).expect("a queue's pages are backed");
            self.admit(frame);
            frame
        });
        let [available, used] = [virtqueue::AVAILABLE, virtqueue::USED].map(|it| rings + it as u64);
        let common = self.common;
        common.queue_select().write((place.number as u16).into());
        if common.queue_size().read().to_ne() < size {
            lacks(self.id, "a queue of the size that its driver needs");
        }
        common.queue_size().write(size.into());
        common.queue_msix_vector().write(message.unwrap_or(NO_MESSAGE).into());
        common.queue_desc().write(descriptors.into());
        common.queue_driver().write(available.into());
        common.queue_device().write(used.into());
        common.queue_enable().write(1.into());
    }

    /// The registers that are particular to this kind of device.
    fn configuration(&self) -> Registers {
        structure(self.id, &self.function, CapCfgType::Device).0
    }

    /// Has the device raise an MSI-X entry if it fails.
    fn signal_failure_through(&self, message: u16) {
        self.common.config_msix_vector().write(message.into());
    }

    fn has_failed(&self) -> bool {
        self.common.device_status().read().contains(DeviceStatus::DEVICE_NEEDS_RESET)
    }

    fn start(&self) {
        self.add_status(DeviceStatus::DRIVER_OK);
    }

    fn add_status(&self, status: DeviceStatus) {
        self.common.device_status().update(|old| old | status);
    }
}

/// Refuses a machine with a virtio device that would go round the IOMMU, even one that is not used.
pub fn require_translation() {
    let wanted = (F::ACCESS_PLATFORM.bits().to_ne() >> 32) as u32;
    for function in Function::open_all(PCI_VENDOR, PCI_DEVICES) {
        let offered = find_structure(&function, CapCfgType::Common).map_or(0, |(common, _)| {
            // SAFETY: the mapping is permanent, and the device has no driver yet.
            let common = unsafe { VolatilePtr::new(common.pointer::<CommonCfg>(0)) };
            common.device_feature_select().write(1.into());
            common.device_feature().read().to_ne()
        });
        if offered & wanted == 0 {
            let (slot, function) = (function.source() >> 3, function.source() & 7);
            refuse(format_args!(
                "the virtio device at 00:{slot:02x}.{function} would bypass the IOMMU: it lacks \
                 VIRTIO_F_ACCESS_PLATFORM (QEMU's `iommu_platform=on`)"
            ));
        }
    }
}

fn structure(id: Id, function: &Function, kind: CapCfgType) -> (Registers, CapData) {
    find_structure(function, kind).unwrap_or_else(|| lacks(id, "the registers of virtio 1"))
}

fn find_structure(function: &Function, kind: CapCfgType) -> Option<(Registers, CapData)> {
    let data = function.capabilities().find_map(|capability| match capability {
        PciCapability::Vendor(at) => {
            CapData::read(at, Configuration).filter(|data| data.cfg_type == kind)
        }
        _ => None,
    })?;
    // SAFETY: the drivers give a device only their own pages and the packet pool.
    let registers =
        unsafe { function.map(data.bar, data.offset.to_ne(), data.length.to_ne() as usize) };
    Some((registers, data))
}

fn lacks(id: Id, what: &str) -> ! {
    refuse(format_args!("the machine's virtio {id:?} device lacks {what}"))
}
