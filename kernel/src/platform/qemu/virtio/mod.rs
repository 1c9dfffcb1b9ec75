//! Virtio devices, and the PCI transport that they share (virtio 1.2, sections 3.1 and 4.1).

pub mod console;
mod dma;
mod event_index;
pub mod folders;
mod messages;
pub mod net;
mod queue;
pub mod rng;

use pci_types::capability::PciCapability;
use virtio_spec::pci::{
    CapCfgType, CapData, CommonCfg, CommonCfgVolatileFieldAccess, CommonCfgVolatileWideFieldAccess,
};
use virtio_spec::{DeviceStatus, F, Id};
use volatile::VolatilePtr;

use self::queue::{Doorbell, Virtqueue};
use super::pci::{Function, Ports};
use super::registers::Registers;
use crate::report::refuse;

const PCI_VENDOR: u16 = 0x1af4;
const PCI_FIRST_DEVICE: u16 = 0x1040;
const NO_MESSAGE: u16 = 0xffff;

/// A device's registers.
struct Transport {
    id: Id,
    function: Function,
    common: VolatilePtr<'static, CommonCfg>,
    doorbells: Registers,
    doorbell_stride: usize,
    features: F,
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
        let mut transport =
            Self { id, function, common, doorbells, doorbell_stride, features: F::empty() };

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
        self.negotiate(required | F::VERSION_1, optional);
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

    /// Sets up a queue of `size` buffers, a power of two, that signals through an MSI-X entry.
    fn queue(&self, index: u16, size: u16, message: Option<u16>) -> Virtqueue {
        let common = self.common;
        common.queue_select().write(index.into());
        if common.queue_size().read().to_ne() < size {
            lacks(self.id, "a queue of the size that its driver needs");
        }
        let offset = usize::from(common.queue_notify_off().read().to_ne()) * self.doorbell_stride;
        let doorbell = Doorbell { registers: self.doorbells, offset, queue: index };
        let queue = Virtqueue::new(size, self.features.contains(F::EVENT_IDX), doorbell);
        self.attach(index, &queue, message);
        queue
    }

    /// Gives the device an empty queue.
    fn attach(&self, index: u16, queue: &Virtqueue, message: Option<u16>) {
        let (common, [descriptors, available, used]) = (self.common, queue.physical_addresses());
        common.queue_select().write(index.into());
        common.queue_size().write(queue.size().into());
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

fn structure(id: Id, function: &Function, kind: CapCfgType) -> (Registers, CapData) {
    let found = function.capabilities().find_map(|capability| match capability {
        PciCapability::Vendor(at) => CapData::read(at, Ports).filter(|data| data.cfg_type == kind),
        _ => None,
    });
    let Some(data) = found else { lacks(id, "the registers of virtio 1") };
    // SAFETY: the drivers give a device only their own pages and the packet pool.
    let registers =
        unsafe { function.map(data.bar, data.offset.to_ne(), data.length.to_ne() as usize) };
    (registers, data)
}

fn lacks(id: Id, what: &str) -> ! {
    refuse(format_args!("the machine's virtio {id:?} device lacks {what}"))
}
