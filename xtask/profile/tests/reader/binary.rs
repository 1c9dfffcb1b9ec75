//! The keys of an unmodified program.

use crate::{Checkout, layout};

fn checkout() -> Checkout {
    let checkout = Checkout::new();
    let dependencies = "posix.workspace = true\nvfs.path = '../../os/vfs'";
    checkout.add_crate("crates/os/vfs", "kind = 'os'", "");
    checkout.add_crate("crates/apps/binary", "kind = 'app'\nloads-programs = true", dependencies);
    checkout.write("user/bin/real", "");
    std::os::unix::fs::symlink("real", checkout.path("user/bin/link")).unwrap();
    checkout
}

#[test]
fn a_binary_replaces_the_inherited_application_and_keeps_its_name() {
    let checkout = checkout();
    let profile = checkout.load("extends = 'base'\napp.binary = 'bin/link'");
    assert_eq!(profile.app.binary, Some(checkout.path("user/bin/link")));
    assert_eq!(profile.app.args, ["--base"]);
    assert!(profile.has_loader() && profile.app_is_c() && !profile.has_c());
    assert_eq!(
        layout(&profile),
        "app: binary | system: console posix sched vfs | network: net netdev"
    );
}

#[test]
fn its_keys_are_written_back_and_an_absent_optional_mount_is_not() {
    let checkout = checkout();
    let before = checkout.load(
        "app = { binary = 'bin/link', insecure-writable-code = true }\n\
         mount = [{ guest = '/a', host = 'absent', optional = true }, { guest = '/b', host = 'bin', optional = true }]",
    );
    assert_eq!(Vec::from_iter(before.mounts.iter().map(|it| &*it.guest)), ["/b"]);
    let after = checkout.load(before.to_toml().unwrap());
    assert!(after.insecure.writable_code);
    assert_eq!((after.app, after.mounts), (before.app, before.mounts));
}

#[test]
fn what_cannot_apply_is_refused() {
    let checkout = checkout();
    for (text, cause) in [
        ("app.args = []\napp.binary = 'absent'", "cannot find"),
        ("app.args = []\napp.binary = 'bin'", "is not a file"),
        ("app.component = 'server'\napp.binary = 'bin/real'", "both name the application"),
        ("app.component = 'server'\napp.insecure-writable-code = true", "applies only"),
        ("app.binary = 'bin/real'\ncompartment.app.hardening = ['cfi']", "cannot be hardened"),
        ("app.binary = 'bin/real'\ncompartment.app.heap = '1M'", "does not apply"),
    ] {
        checkout.refuses(text, 2, cause);
    }
}
