//! On `linux` the monitor moves frames with io_uring, which must be no way round the keys or the filter.

use harness::{Platform, Run, has_io_uring};

use super::elf::Elf;
use super::image::{Image, Outcome, Try};
use super::{IN_RUST, WALLED_IN_RUST, walled};
use crate::layout::{NONE, SWITCHED};

const WRITE_VECTOR: u8 = 2;

fn symbol(elf: &Elf, name: &str) -> u64 {
    elf.symbol(&format!("kernel::platform::linux::{name}"))
}

/// How the attempt was stopped, or "Through".
fn outcome(image: &Image, attempt: &str, has_password: bool) -> String {
    let address = |name| symbol(&image.elf, name);
    let target = if attempt.contains("Write") { address("batch::SUBMISSIONS") } else { 0 };
    let password = if has_password { address("host::PASSWORD") } else { 0 };
    let numbers = [target, password, address("batch::COMPLETIONS")].map(|it| it.to_string());
    let arguments = [attempt.to_owned()].into_iter().chain(numbers).collect();
    match image.attempt(&Try { arguments, needs_network: true, ..Try::default() }) {
        (Outcome::Through, _) => "Through".into(),
        (Outcome::Held(way), _) => way,
        (Outcome::Unclear, transcript) => panic!("{transcript}"),
    }
}

#[test]
fn io_uring_serves_the_monitor_alone_and_only_to_read_and_write() {
    let platform = Platform::Linux;
    if !platform.has_keys() || !platform.has_network() || !has_io_uring() {
        return;
    }
    let [open, switched] = [NONE, SWITCHED].map(|isolation| {
        Image::build(&walled(Run::profile(IN_RUST, platform), &WALLED_IN_RUST, isolation), platform)
    });

    assert_eq!(outcome(&open, "HostRingWrite", true), "Through");
    assert_eq!(outcome(&switched, "HostRingWrite", false), "Fault: key");

    assert_eq!(outcome(&open, "HostEnterRing", true), "Through");
    assert_eq!(outcome(&switched, "HostEnterRing", false), "Fault: monitor-call");

    // Even whoever has the password gets no other ring, and no other operation.
    assert_eq!(outcome(&open.patched(Elf::remove_seccomp), "HostMakeRing", true), "Through");
    assert!(outcome(&open, "HostMakeRing", true).starts_with("Fault: monitor-call"));
    let unrestricted =
        open.patched(|elf| elf.write(symbol(elf, "batch::OPERATIONS") + 1, &[WRITE_VECTOR]));
    assert_eq!(outcome(&unrestricted, "HostRingWriteVector", true), "Through");
    assert_eq!(outcome(&open, "HostRingWriteVector", true), "No effect");
}
