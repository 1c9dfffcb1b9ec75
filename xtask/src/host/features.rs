//! What the processor and the kernel offer, which no package can supply.

use std::fs;

use serde::Serialize;

/// The first Linux that opens every protection key before it writes a signal frame.
const SWITCHED_STACK_KERNEL: (u32, u32) = (6, 12);

#[derive(Serialize)]
pub struct Feature {
    pub name: &'static str,
    pub present: bool,
    pub purpose: &'static str,
    /// Why it is not present.
    pub reason: Option<String>,
}

pub fn features() -> Vec<Feature> {
    [
        ("KVM", "to run on qemu without emulation", launch::kvm_support()),
        ("protection keys", "for MPK walls on linux and under KVM", protection_keys()),
        ("Linux 6.12 or later", "for mpk-switched-stack on linux", recent_kernel()),
        ("private network", "to forward ports over TAP", launch::private_link_support()),
        ("Xen host", "to run on xen without nesting it in QEMU", xen_host()),
        ("Landlock", "to mount host folders on linux", launch::landlock_support()),
    ]
    .map(|(name, purpose, found)| Feature {
        name,
        present: found.is_ok(),
        purpose,
        reason: found.err(),
    })
    .into()
}

/// Why a wall of protection keys cannot run on the `linux` platform here, if it cannot.
pub fn obstacle_to(wall: profile::Isolation) -> Option<String> {
    let kernel = || recent_kernel().err().map(|it| format!("it needs Linux 6.12, and {it}"));
    let switches = wall == profile::Isolation::MpkSwitchedStack;
    protection_keys().err().or_else(|| switches.then(kernel).flatten())
}

fn xen_host() -> Result<(), String> {
    launch::is_xen_host().then_some(()).ok_or_else(|| "this machine is not a dom0".into())
}

fn protection_keys() -> Result<(), String> {
    let processor = fs::read_to_string("/proc/cpuinfo").map_err(|cause| cause.to_string())?;
    let has = |flag| processor.split_whitespace().any(|listed| listed == flag);
    match (has("pku"), has("ospke")) {
        (_, true) => Ok(()),
        (true, false) => Err("the kernel has not enabled them".into()),
        (false, false) => Err("the CPU lacks pku".into()),
    }
}

fn recent_kernel() -> Result<(), String> {
    let release =
        fs::read_to_string("/proc/sys/kernel/osrelease").map_err(|cause| cause.to_string())?;
    if version(&release) < Some(SWITCHED_STACK_KERNEL) {
        return Err(format!("this is {}", release.trim()));
    }
    Ok(())
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers() {
        assert!(version("6.2.0-39-generic\n") < Some(SWITCHED_STACK_KERNEL));
        assert!(version("6.12-rc1") >= Some(SWITCHED_STACK_KERNEL));
        assert!(version("7.0.1") >= Some(SWITCHED_STACK_KERNEL));
        assert_eq!(version("unknown"), None);
    }
}
