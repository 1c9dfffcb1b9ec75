//! The compiler and the `uname` that a configure script is given.
//!
//! Its test programs run on the build machine, where no sanitizer's runtime is. So they are built
//! without the program's flags, against a musl without flags, and can find no library of the host's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;

use super::FLAGS;
use crate::cache::Entry;
use crate::{Toolchain, command};

/// Where [`install`] puts it all, under the scratch folder.
pub const FOLDER: &str = "probe";

const RUNTIME: &str = include_str!("probe.c");

const COMPILER_SCRIPT: &str = r#"here=${0%/*}
links=yes
for word; do
    case $word in -c | -E | -S | -M | -MM | -v | -V | --version | -dump* | -print-*) links= ;; esac
done
if [ "$links" ]; then
    set -- -static -nostdlib -Wl,-nostdlib -L"$here/lib" "$here/musl/crt1.o" "$here/musl/crti.o" \
        "$@" -x none "$here/probe.o" "$here/musl/libc.a" "$here/musl/crtn.o"
fi
exec "$CAISSON_CLANG" "$@" --sysroot="$here" -isystem "$here/musl/include" -idirafter "$here/../linux""#;

/// What the guest's `uname` says.
const UNAME_SCRIPT: &str = r#"#!/bin/sh
case ${1--s} in
    -s) echo Linux ;;
    -n) echo caisson ;;
    -r) echo 6.1.0-caisson ;;
    -v) echo Caisson ;;
    -m | -p) echo x86_64 ;;
    -a) echo Linux caisson 6.1.0-caisson Caisson x86_64 ;;
    *) exit 1 ;;
esac
"#;

/// Libraries whose content is in musl's `libc.a`.
const EMPTY_LIBRARIES: [&str; 7] = ["m", "rt", "pthread", "crypt", "util", "resolv", "dl"];
const EMPTY_ARCHIVE: &str = "!<arch>\n";

/// Everything here that can change an answer.
pub const KEY_FIELDS: [&str; 3] = [RUNTIME, COMPILER_SCRIPT, UNAME_SCRIPT];

pub fn install(scratch: &Path, toolchain: &Toolchain, plain_musl: &Entry) -> Result<()> {
    let folder = scratch.join(FOLDER);
    fs::create_dir_all(folder.join("bin"))?;
    fs::create_dir_all(folder.join("lib"))?;
    symlink(&plain_musl.folder, folder.join("musl"))?;
    for name in EMPTY_LIBRARIES {
        fs::write(folder.join(format!("lib/lib{name}.a")), EMPTY_ARCHIVE)?;
    }
    fs::write(folder.join("bin/uname"), UNAME_SCRIPT)?;
    fs::set_permissions(folder.join("bin/uname"), fs::Permissions::from_mode(0o755))?;
    let flags = shlex::try_join(FLAGS.iter().copied())?;
    fs::write(folder.join("clang"), format!("{COMPILER_SCRIPT} {flags}\n"))?;

    fs::write(folder.join("probe.c"), RUNTIME)?;
    let mut compile = command::hermetic("sh", &folder);
    compile.env("CAISSON_CLANG", &toolchain.clang);
    compile.args(["./clang", "-fno-builtin", "-c", "probe.c"]);
    command::run(compile).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_the_guest_has_reach_the_host() {
        let manual = include_str!("../../../../docs/system-calls.md");
        let names = RUNTIME.split("case SYS_").skip(1).filter_map(|rest| rest.split_once(':'));
        let names: Vec<_> = names.map(|(name, _)| name).collect();
        assert!(names.contains(&"exit_group"));
        for name in names {
            assert!(manual.contains(&format!("`{name}`")), "posix has no {name}");
        }
    }
}
