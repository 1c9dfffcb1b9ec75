//! The three files that a nested Xen boots from, made once from Debian's packages and then cached.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::debian::{self, Archive, Files, Wanted, output};

const PACKAGES: Wanted = Wanted {
    pointers: &["xen-system-amd64", "linux-image-amd64"],
    versioned: &["xen-hypervisor-", "xen-utils-", "linux-image-"],
    plain: &["xenstore-utils", "busybox-static"],
};

/// The number goes up whenever the contents would differ.
const FOLDER: &str = "xen-1";
pub(super) const HYPERVISOR: &str = "xen";
pub(super) const KERNEL: &str = "vmlinux";
pub(super) const PROGRAMS: &str = "dom0.cpio";

const COMMANDS: &str = "busybox xl xenstored xenconsoled xenconsole xen-init-dom0 xenstore-exists \
    xenstore-read xenstore-rm xenstore-watch xenstore-write";
/// The C library loads this to cancel a thread.
const UNDECLARED_LIBRARY: &str = "libgcc_s.so.1";
/// `tun` lets the launcher itself run in dom0, as it does on a real host.
const MODULES: &str =
    "virtio_pci virtio_console virtio_net xenfs xen_evtchn xen_gntdev xen_netback bridge tun";

/// The folder that holds them. Any number of processes may ask at once.
pub(super) fn find_or_make(cache: &Path) -> io::Result<PathBuf> {
    let what = "Xen and a dom0 from Debian's packages (about 80 MB, once)";
    debian::find_or_make(&cache.join(FOLDER), what, &PACKAGES, make)
}

fn make(files: &Files, made: &Path) -> io::Result<()> {
    let hypervisor =
        files.matching(|name| name.starts_with("xen-") && name.ends_with("-amd64.gz"))?;
    fs::write(made.join(HYPERVISOR), output(Command::new("gzip").arg("-dc").arg(hypervisor))?)?;
    fs::write(made.join(KERNEL), files.kernel()?)?;

    let (mut archive, mut seen) = (Archive::default(), BTreeSet::new());
    for command in COMMANDS.split(' ') {
        files.add_program("/bin", command, &mut archive, &mut seen)?;
    }
    files.add_program("/lib", UNDECLARED_LIBRARY, &mut archive, &mut seen)?;
    files.add_modules(MODULES, &mut archive)?;
    fs::write(made.join(PROGRAMS), archive.bytes)
}
