//! `bench --without-keys`: for a CPU that has none, the same layouts with their keys left out.
//!
//! The compartments stay apart as link units, so all but the cost of the walls is measured.

use std::sync::atomic::{AtomicBool, Ordering};

use profile::{Isolation, Platform, Profile};

use super::Benchmark;
use crate::failure::Failure;

/// The benchmarks that still say something. The others compare walls, or do not use the host's keys.
const MEANINGFUL: &[&str] = &[
    "idle",
    "iperf-native",
    "keys",
    "nginx-native",
    "redis-native",
    "scaling",
    "soak",
    "sqlite-native",
];

static CHOSEN: AtomicBool = AtomicBool::new(false);

/// Holds for every image that this process builds or starts from now on.
pub fn choose() {
    CHOSEN.store(true, Ordering::Relaxed);
}

pub fn is_chosen() -> bool {
    CHOSEN.load(Ordering::Relaxed)
}

pub fn check(benchmarks: &[&Benchmark]) -> Result<(), Failure> {
    match benchmarks.iter().find(|it| !MEANINGFUL.contains(&it.name)) {
        None => Ok(()),
        Some(Benchmark { name, .. }) => Err(Failure::Usage(format!(
            "`{name}` takes no --without-keys, which is for {}",
            MEANINGFUL.join(", ")
        ))),
    }
}

/// QEMU emulates keys on any host, so its images keep them.
pub fn strip(profile: &mut Profile) {
    let is_on_host = profile.machine.platform == Platform::Linux;
    for compartment in &mut profile.compartments {
        if is_on_host && compartment.isolation != Isolation::Ept {
            compartment.isolation = Isolation::None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{BENCHMARKS, guest};
    use super::*;

    #[test]
    fn only_keys_on_the_host_are_left_out() {
        let walls = |name, overrides: &[String]| {
            let mut profile = guest::load(name, overrides).unwrap();
            strip(&mut profile);
            Vec::from_iter(profile.compartments.iter().map(|it| it.isolation))
        };
        assert_eq!(walls("redis-mpk3", &[]), [Isolation::None; 4]);
        assert!(walls("redis-ept", &[]).contains(&Isolation::Ept));
        assert!(
            walls("redis-mpk", &[guest::ON_QEMU.into()]).contains(&Isolation::MpkSwitchedStack)
        );
    }

    #[test]
    fn a_benchmark_of_walls_is_refused() {
        let named = |name| [BENCHMARKS.iter().find(|it| it.name == name).unwrap()];
        assert!(MEANINGFUL.iter().all(|name| check(&named(*name)).is_ok()));
        assert!(check(&named("gates")).is_err());
    }
}
