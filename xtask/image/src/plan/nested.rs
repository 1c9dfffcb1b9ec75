//! What follows from `monitor = "nested"`, and what it cannot be combined with.

use abi::call::Rights;
use profile::{APP, Error, Isolation, OnFault, Platform};

use super::Plan;

impl Plan {
    pub(crate) fn is_in_ring_0(&self, compartment: usize) -> bool {
        self.profile.is_nested() && self.compartments[compartment].name != APP
    }

    /// An application that shared a key or a stack with ring 0 could have its code run there.
    pub(super) fn wall_off_ring_3(&mut self) {
        if self.profile.is_nested() {
            let app = &mut self.compartments[0];
            app.isolation = app.isolation.max(Isolation::MpkSwitchedStack);
        }
    }

    pub(super) fn check_monitor(&self) -> Result<(), Error> {
        self.check_mmu_right()?;
        let (profile, machine) = (&self.profile, &self.profile.machine);
        if !profile.is_nested() {
            return Ok(());
        }
        let refuse = |key: &[&str], cause: String, advice: &str| {
            Err(profile.error_at(key, format!("the nested monitor {cause}")).help(advice))
        };
        if machine.platform != Platform::Qemu {
            let lack = if machine.platform == Platform::Linux { "ring 0" } else { "IOMMU" };
            let cause = format!("cannot run on `{}`, which gives it no {lack}", machine.platform);
            return refuse(&["machine", "monitor"], cause, "use the `qemu` platform");
        }
        if !machine.iommu {
            let cause = "needs the IOMMU, or ring 0 could aim a device at it through ports".into();
            return refuse(&["machine", "iommu"], cause, "remove `iommu = false`");
        }
        for (table, key, is_set) in [
            ("machine", "insecure-allow-wrpkru", profile.insecure.allow_wrpkru),
            ("app", "insecure-writable-code", profile.insecure.writable_code),
        ] {
            if is_set {
                let cause = format!("keeps its data behind a key, which `{key}` would open");
                return refuse(&[table, key], cause, "remove that key");
            }
        }
        if let Some(vm) = profile.compartments.iter().find(|it| it.isolation == Isolation::Ept) {
            let cause = format!("cannot be combined with `ept`, which `{}` has", vm.name);
            let advice = "use `mpk-switched-stack` there, or `monitor = \"ring\"`";
            return refuse(&["compartment", &vm.name, "isolation"], cause, advice);
        }
        Ok(())
    }

    fn check_mmu_right(&self) -> Result<(), Error> {
        for (home, component) in self.placed().filter(|(_, it)| it.rights.contains(Rights::MMU)) {
            let (chosen, name) = (&self.profile.compartments[home], &component.name);
            if !self.is_in_ring_0(home) {
                let message = format!("`{name}` has the right `mmu`, which only ring 0 can use");
                let advice =
                    "it must be an OS component, under `monitor = \"nested\"` in [machine]";
                return Err(self.profile.error_at(&["machine", "monitor"], message).help(advice));
            }
            if chosen.on_fault == OnFault::Restart {
                let message = format!(
                    "`{}` cannot be restarted: `{name}` keeps page tables of its own",
                    chosen.name
                );
                let key = ["compartment", &chosen.name, "on-fault"];
                return Err(self.profile.error_at(&key, message));
            }
        }
        Ok(())
    }
}
