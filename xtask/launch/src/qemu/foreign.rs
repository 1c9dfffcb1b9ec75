//! Boots another kernel on the very machine that an image would get, to compare the two.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use profile::Address;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio;

use super::{Qemu, streams};
use crate::checkpoint::Server;
use crate::debian::LinuxGuest;
use crate::error::{During, Error};
use crate::guest::Host;
use crate::network::{Connection, Subnet};
use crate::options::{Accelerator, Options};
use crate::settings::Settings;

/// What a kernel other than Linux writes to [`abi::boot::EXIT_PORT`] to succeed. With 0, QEMU would
/// exit as it does when it fails.
pub const FOREIGN_EXIT_VALUE: u8 = 1;

/// Linux at its quickest: no security modules, and the time-stamp counter for a clock.
const LINUX_OPTIONS: &str = "console=ttyS0 quiet panic=-1 ipv6.disable=1 audit=0 \
    cryptomgr.notests lsm=capability tsc=reliable no_timer_check";
/// An emulated CPU does not speculate.
const EMULATED_LINUX_OPTIONS: &str = "mitigations=off";

/// Starts QEMU as [`run`](crate::run) would for `options`, but with `kernel`, a PVH ELF file, in
/// place of the image. Returns when QEMU ends. The second serial port is standard output.
///
/// With the `linux_files` of a [`LinuxGuest`], its program gets the application's arguments.
pub fn run_foreign(
    options: &Options,
    kernel: &Path,
    linux_files: Option<&Path>,
) -> Result<(), Error> {
    let (_network, link) = Connection::new(options)?;
    // A machine has a device for checkpoints, though this guest will never answer on it.
    let (_server, line) = Server::start(options, &[], None)?;
    let mut qemu = Qemu::new(options, link, &[], line)?;
    qemu.last_arguments = vec!["-kernel".into(), kernel.into()];
    let files = linux_files.map(|files| completed(options, files)).transpose();
    let files = files.during("copy the Linux guest's files")?;
    if let Some(files) = &files {
        let extra = if qemu.accelerator == Accelerator::Tcg { EMULATED_LINUX_OPTIONS } else { "" };
        let files = format!("/proc/{}/fd/{}", std::process::id(), files.as_raw_fd());
        let arguments = ["-initrd", &files, "-append", &format!("{LINUX_OPTIONS} {extra}")];
        qemu.last_arguments.extend(arguments.map(OsString::from));
    }
    let (mut guest, output) = qemu.start(0, Settings::new(options, 0)?)?;
    streams::copy_output(&output, stdio::stdout(), || {});
    let ending = guest.wait().during("wait for QEMU")?;
    let code = if files.is_some() { 0 } else { i32::from(FOREIGN_EXIT_VALUE) << 1 | 1 };
    match ending == ExitStatus::from_raw(code << 8).to_string() {
        true => Ok(()),
        false => Err(io::Error::other(ending)).during("run a foreign kernel to its end in QEMU"),
    }
}

fn completed(options: &Options, linux_files: &Path) -> io::Result<File> {
    let address = match options.network.map(|network| network.address) {
        None => String::new(),
        Some(Address::Static(address, prefix)) => format!("{address}/{prefix}"),
        Some(_) => format!("{}/{}", Subnet::DEFAULT.guest, Subnet::DEFAULT.prefix),
    };
    let mut files = File::from(memfd_create("caisson-linux-files", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(linux_files)?, &mut files)?;
    files.write_all(&LinuxGuest::settings(&address, &options.arguments[1..]))?;
    Ok(files)
}
