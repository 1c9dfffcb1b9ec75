//! The `*-qemu` benchmarks: images against Debian's programs in a Linux guest, on the same machine.

use std::io;
use std::path::PathBuf;

use launch::LinuxGuest;

use super::guest::{self, ON_QEMU};
use super::nginx::{self, Site};
use super::subject::Subject;
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine, redis_peers, sqlite};
use crate::failure::Failure;
use crate::host::{self, Need};

/// With `NestedXen` comes what unpacks Debian's packages.
macro_rules! needs {
    ($($more:expr),*) => {
        &[Need::Rust, Need::C, Need::Qemu, Need::NestedXen, Need::LinuxGuest, Need::Baselines, $($more),*]
    };
}

pub const REDIS: Benchmark = Benchmark {
    name: "redis-qemu",
    needs: needs![Need::RedisClient],
    default_rounds: 12,
    run: redis,
};
pub const NGINX: Benchmark =
    Benchmark { name: "nginx-qemu", needs: needs![Need::Nginx], default_rounds: 6, run: nginx };
pub const SQLITE: Benchmark =
    Benchmark { name: "sqlite-qemu", needs: needs![Need::Tcl], default_rounds: 4, run: sqlite };

const REDIS_TARGET: Target = Target::AtLeast(2.5);

/// A Linux guest, whose files last as long as this does.
pub struct Peer {
    pub subject: Subject,
    _files: LinuxGuest,
}

impl Peer {
    /// Runs the host's `program` with the machine and the arguments of `image`.
    pub fn of(
        image: &Subject,
        program: &str,
        files: &[(PathBuf, Vec<u8>)],
    ) -> Result<Self, Failure> {
        let linux = (host::find_with_system(program).ok_or(io::ErrorKind::NotFound.into()))
            .and_then(|program| LinuxGuest::new(&crate::home::cache(), &program, files))
            .map_err(Failure::during(format!("make a Linux guest for {program}")))?;
        let mut subject = Subject::native("Linux guest");
        let replace = |it: guest::Guest| it.replaced_by(&linux.kernel, Some(linux.files.path()));
        subject.guest = image.guest.clone().map(replace);
        Ok(Self { subject, _files: linux })
    }
}

/// Builds a shipped profile for `qemu`, and takes its name.
pub fn image(profile: &str) -> Result<Subject, Failure> {
    Subject::image(profile, profile, &[ON_QEMU])
}

/// Ends a table's title, since figures from the two accelerators have nothing in common.
pub fn under_qemu(table: Table) -> Table {
    let accelerator = if launch::kvm_support().is_ok() { "KVM" } else { "TCG" };
    Table { title: format!("{}, under QEMU with {accelerator}", table.title), ..table }
}

fn redis(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let plain = image(redis_peers::UNWALLED)?;
    let linux = Peer::of(&plain, "redis-server", &[])?;
    let subjects = [linux.subject.clone(), plain.aiming(REDIS_TARGET), image("redis-mpk")?];
    let tables = redis_peers::tables(&REDIS, machine, effort, &subjects, [(1, 4000), (16, 1500)])?;
    Ok(tables.into_iter().map(under_qemu).collect())
}

fn nginx(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let site = Site::new(nginx::FILES)?;
    let plain = site.image("nginx", &[ON_QEMU])?;
    let files = site.contents().map_err(Failure::during("read the files to serve"))?;
    let linux = Peer::of(&plain, "nginx", &files)?;
    let subjects = [linux.subject.clone(), plain, site.image("nginx-mpk", &[ON_QEMU])?];
    Ok(vec![under_qemu(site.table(&NGINX, machine, effort, &subjects)?)])
}

fn sqlite(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let image = |profile| sqlite::image_with(profile, "sqlite", &[ON_QEMU]);
    let plain = image(sqlite::BASELINE)?;
    let linux = Peer::of(&plain, "sqlite3", &[])?;
    let shells = [linux.subject.clone(), plain, image(sqlite::WALLED)?];
    let table = under_qemu(sqlite::inserts(machine, effort, &shells)?);
    Ok(vec![Table { benchmark: SQLITE.name, ..table }])
}
