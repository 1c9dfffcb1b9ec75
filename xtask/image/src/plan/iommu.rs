//! What `iommu = true` asks of a plan.

use abi::call::Rights;
use abi::device::QUEUES_BYTES;
use abi::plan::RegionKind;
use profile::{Error, Platform};

use super::arena::Arena;
use super::{Compartment, Plan};

impl Plan {
    /// The compartments that may use the network device, if it is behind an IOMMU.
    pub(super) fn confined_drivers(&self) -> impl Iterator<Item = &Compartment> {
        let drivers = self.compartments.iter().filter(|it| it.rights.contains(Rights::NET_DEVICE));
        drivers.filter(|_| self.profile.machine.iommu)
    }

    pub(super) fn check_iommu(&self) -> Result<(), Error> {
        let machine = &self.profile.machine;
        let refuse = |cause: String, advice: &str| {
            Err(self.profile.error_at(&["machine", "iommu"], cause).help(advice))
        };
        if machine.iommu && machine.platform != Platform::Qemu {
            let cause = format!("the `{}` platform has no IOMMU", machine.platform);
            return refuse(cause, "use the `qemu` platform, or give --set machine.iommu=false");
        }
        let mut drivers = self.confined_drivers().map(|it| &it.name);
        let (Some(first), Some(second)) = (drivers.next(), drivers.next()) else { return Ok(()) };
        let cause = format!(
            "`{first}` and `{second}` both have the `net-device` right, and behind an IOMMU one \
             compartment answers for the device"
        );
        refuse(cause, "put the components that have it in one compartment")
    }

    /// The rings are the driver's, and the device can change them at any moment.
    pub(super) fn lay_out_queues(&mut self, arena: &mut Arena) -> Option<()> {
        let Some(driver) = self.confined_drivers().next() else { return Some(()) };
        self.queues = arena.take(QUEUES_BYTES, RegionKind::Shared, driver.key, &driver.name)?;
        Some(())
    }
}
