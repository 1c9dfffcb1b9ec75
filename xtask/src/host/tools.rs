//! The one table of which work needs which program, and which package provides it.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

/// Where Debian keeps `dnsmasq` and `nginx`, which an ordinary user's PATH leaves out.
const SYSTEM_FOLDER: &str = "/usr/sbin";

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Rust,
    C,
    Tcl,
    Qemu,
    NestedXen,
    LinuxGuest,
    RedisClient,
    Baselines,
    PacketLoss,
    Nginx,
    Packaging,
    Lint,
    Proof,
    ImageTests,
}

impl Need {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Rust => "to build any image",
            Self::C => "to fetch and build C applications",
            Self::Tcl => "to generate SQLite's source, and to run Redis's own tests",
            Self::Qemu => "to run on qemu",
            Self::NestedXen => "to fetch and unpack a Xen or a Linux that runs under QEMU",
            Self::LinuxGuest => "to compare with a Linux guest",
            Self::RedisClient => "to talk to Redis",
            Self::Baselines => "to compare with programs on the host",
            Self::PacketLoss => "to lose packets in the soak",
            Self::Nginx => "to compare with the host's nginx, and to run it unmodified",
            Self::Packaging => "to write a package",
            Self::Lint => "to check format and lints",
            Self::Proof => "to prove the scheduler, and check it against its model",
            Self::ImageTests => "to run the whole-image tests",
        }
    }
}

pub struct Tool {
    pub name: &'static str,
    pub need: Need,
    pub source: Source,
}

/// Where a tool comes from, which also says how to find it.
pub enum Source {
    /// All of these Debian packages.
    Packages(&'static [&'static str]),
    /// Debian's clang and LLVM, as a matching pair.
    Llvm,
    /// The component of the tool's name, which brings `program`; without rustup, `package`.
    Rustup { program: &'static str, package: &'static str },
}

const fn tool(name: &'static str, need: Need, source: Source) -> Tool {
    Tool { name, need, source }
}

pub const TOOLS: &[Tool] = {
    use Source::{Llvm, Packages, Rustup};
    &[
        tool("cc", Need::Rust, Packages(&["gcc", "libc6-dev"])),
        tool("clang", Need::C, Llvm),
        tool("llvm-ar", Need::C, Llvm),
        tool("make", Need::C, Packages(&["make"])),
        tool("bzip2", Need::C, Packages(&["bzip2"])),
        tool("xz", Need::C, Packages(&["xz-utils"])),
        tool("curl", Need::C, Packages(&["curl", "ca-certificates"])),
        tool("qemu-system-x86_64", Need::Qemu, Packages(&["qemu-system-x86"])),
        tool("dpkg-deb", Need::NestedXen, Packages(&["dpkg", "apt"])),
        tool("gzip", Need::NestedXen, Packages(&["gzip"])),
        tool("xzcat", Need::NestedXen, Packages(&["xz-utils"])),
        tool("lz4cat", Need::LinuxGuest, Packages(&["lz4"])),
        tool("ldd", Need::LinuxGuest, Packages(&["libc-bin"])),
        tool("redis-cli", Need::RedisClient, Packages(&["redis-tools"])),
        tool("rustfmt", Need::Lint, Rustup { program: "cargo-fmt", package: "rustfmt" }),
        tool("clippy", Need::Lint, Rustup { program: "cargo-clippy", package: "rust-clippy" }),
        tool("shellcheck", Need::Lint, Packages(&["shellcheck"])),
        tool("luacheck", Need::Lint, Packages(&["lua-check"])),
        tool("flake8", Need::Lint, Packages(&["flake8"])),
        tool("mypy", Need::Lint, Packages(&["mypy"])),
        tool("dafny", Need::Proof, Packages(&["dafny"])),
        tool("mcs", Need::Proof, Packages(&["mono-mcs"])),
        tool("mono", Need::Proof, Packages(&["mono-runtime"])),
        tool("redis-server", Need::Baselines, Packages(&["redis-server"])),
        tool("iperf", Need::Baselines, Packages(&["iperf"])),
        tool("sqlite3", Need::Baselines, Packages(&["sqlite3"])),
        tool("strip", Need::Baselines, Packages(&["binutils"])),
        tool("objcopy", Need::Packaging, Packages(&["binutils"])),
        tool("taskset", Need::Baselines, Packages(&["util-linux"])),
        tool("setpriv", Need::Baselines, Packages(&["util-linux"])),
        tool("tclsh", Need::Tcl, Packages(&["tcl"])),
        tool("ip", Need::ImageTests, Packages(&["iproute2"])),
        tool("tc", Need::PacketLoss, Packages(&["iproute2"])),
        tool("dnsmasq", Need::ImageTests, Packages(&["dnsmasq-base"])),
        tool("wrk", Need::Baselines, Packages(&["wrk"])),
        tool("nginx", Need::Nginx, Packages(&["nginx"])),
        tool("lighttpd", Need::ImageTests, Packages(&["lighttpd"])),
        tool("apache2", Need::ImageTests, Packages(&["apache2-bin"])),
        tool("strace", Need::ImageTests, Packages(&["strace"])),
        tool("unshare", Need::ImageTests, Packages(&["util-linux"])),
        tool("mount", Need::ImageTests, Packages(&["mount"])),
        tool("gdb", Need::ImageTests, Packages(&["gdb"])),
        tool("musl-gcc", Need::ImageTests, Packages(&["musl-tools"])),
        tool("nettle-hash", Need::ImageTests, Packages(&["nettle-bin"])),
        tool("g++", Need::ImageTests, Packages(&["g++"])),
        tool("git", Need::ImageTests, Packages(&["git"])),
        tool("perl", Need::ImageTests, Packages(&["perl"])),
        // Only Debian's own Python brings this, and a guest sees no other that may be on PATH.
        tool("pygettext3", Need::ImageTests, Packages(&["python3"])),
        tool("skopeo", Need::ImageTests, Packages(&["skopeo"])),
        tool("umoci", Need::ImageTests, Packages(&["umoci"])),
        tool("runc", Need::ImageTests, Packages(&["runc"])),
        tool("virt-xml-validate", Need::ImageTests, Packages(&["libvirt-clients"])),
        tool("xmllint", Need::ImageTests, Packages(&["libxml2-utils"])),
        tool("ping", Need::ImageTests, Packages(&["iputils-ping"])),
    ]
};

impl Tool {
    pub fn is_present(&self) -> bool {
        match self.source {
            Source::Packages(_)
                if matches!(self.need, Need::ImageTests | Need::PacketLoss | Need::Nginx) =>
            {
                find_with_system(self.name).is_some()
            }
            Source::Packages(_) => find(self.name).is_some(),
            // The archiver is found through the compiler, so it is missing whenever that is.
            Source::Llvm => !upstream::Toolchain::find()
                .is_err_and(|missing| missing.tool == self.name || missing.tool == "clang"),
            // Rustup puts a proxy on PATH whether or not the component is installed.
            Source::Rustup { program, .. } => {
                Command::new(program).arg("--version").output().is_ok_and(|o| o.status.success())
            }
        }
    }
}

/// The PATH that whole-image tests run with.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":");
    path.push(SYSTEM_FOLDER);
    path
}

pub fn find(program: &str) -> Option<PathBuf> {
    which::which(program).ok()
}

/// Like [`find`], on the [`search_path`].
pub fn find_with_system(program: &str) -> Option<PathBuf> {
    which::which_in_global(program, Some(search_path())).ok()?.next()
}
