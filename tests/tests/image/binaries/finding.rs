//! How `--binary` finds a program's files, what else the guest sees, and what is refused.
//!
//! This is the tool's work, and the same on every platform.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use harness::{Platform, Run, output};

const PLATFORM: Platform = Platform::Linux;

/// The `binary` profile's image, with none of its mounts.
const BARE: &str = "app.component = 'binary'\ncompartment.app.isolation = 'mpk-switched-stack'";

fn write_program(path: &Path, contents: impl AsRef<[u8]>) {
    fs::write(path, contents).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Builds `bin/main`, which needs `lib/libouter.so`, which needs `lib/inner/libinner.so`. It prints
/// 42, and then for each argument whether there is such a file.
fn build_tree(folder: &Path) {
    let main = r#"#include <stdio.h>
        #include <unistd.h>
        int outer(void);
        int main(int, char **names) {
            printf("%d", outer());
            while (*++names) printf(access(*names, F_OK) ? " no" : " yes");
        }"#;
    fs::create_dir_all(folder.join("lib/inner")).unwrap();
    fs::create_dir(folder.join("bin")).unwrap();
    for (source, flags) in [
        ("int inner(void) { return 40; }", "-shared -o lib/inner/libinner.so"),
        (
            "int inner(void); int outer(void) { return inner() + 2; }",
            "-shared -o lib/libouter.so -Llib/inner -linner -Wl,-rpath,${ORIGIN}/inner",
        ),
        (main, "-o bin/main -Llib -louter -Wl,-rpath-link,lib/inner,-rpath,$ORIGIN/../lib"),
    ] {
        fs::write(folder.join("bin/source.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        output(compiler.args(["-fPIC", "bin/source.c"]).args(flags.split(' ')).current_dir(folder));
    }
}

#[test]
fn a_program_gets_its_libraries_and_nothing_beside_them() {
    if !PLATFORM.runs_binaries() {
        return;
    }
    for (run, expected) in [
        (Run::shipped("binary", PLATFORM), "42 yes no yes no"),
        (Run::profile(BARE, PLATFORM), "42 yes no no no"),
    ] {
        build_tree(run.folder());
        symlink("bin/main", run.folder().join("link")).unwrap();
        let own = ["lib/libouter.so", "bin/source.c"].map(|it| run.folder().join(it));
        let hosts = ["/usr/bin/env", "/etc/ld.so.conf"].map(Into::into);
        let run = run.options(["--binary", "./link"]).arguments(own.into_iter().chain(hosts));
        assert_eq!(run.finish().assert_status(0).stdout, expected);
    }
}

#[test]
fn a_script_gets_its_interpreter() {
    if !PLATFORM.runs_binaries() {
        return;
    }
    for first_line in ["#!/bin/sh -e", "#! /usr/bin/env sh"] {
        for run in [Run::shipped("binary", PLATFORM), Run::profile(BARE, PLATFORM)] {
            let script = run.folder().canonicalize().unwrap().join("script");
            write_program(&script, format!("{first_line}\necho \"$0\" \"$1\"; exit 5\n"));
            let run = run.set("app.binary=script").arguments(["a word"]).finish();
            assert_eq!(run.assert_status(5).stdout, format!("{} a word\n", script.display()));
        }
    }
}

#[test]
fn a_program_in_tmp_leaves_the_guest_its_own() {
    if !PLATFORM.runs_binaries() {
        return;
    }
    let script = tempfile::NamedTempFile::new_in("/tmp").unwrap().into_temp_path();
    write_program(
        &script,
        "#!/bin/sh\necho private >/tmp/new && read line </tmp/new && echo $line",
    );
    assert_eq!(Run::binary(&script, PLATFORM).finish().assert_status(0).stdout, "private\n");
}

#[test]
fn the_hosts_links_are_links_in_the_guest() {
    if !PLATFORM.runs_binaries() {
        return;
    }
    let paths = ["-e", "/bin/sh", "/lib64/ld-linux-x86-64.so.2", "/usr/bin/cc"];
    let run = Run::binary("readlink", PLATFORM).arguments(paths).finish();
    assert_eq!(run.assert_status(0).stdout, output(Command::new("readlink").args(paths)));
}

#[test]
fn what_cannot_run_is_refused_before_the_build() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, real) = (scratch.path(), fs::read("/bin/true").unwrap());
    let changed = |at: usize, byte| [&real[..at], &[byte], &real[at + 1..]].concat();
    build_tree(folder);
    fs::remove_file(folder.join("lib/inner/libinner.so")).unwrap();
    fs::write(folder.join("plain"), &real).unwrap();
    for (name, contents) in [
        ("32-bit", changed(4, 1)),
        ("arm", changed(18, 183)),
        ("cut", real[..4096].into()),
        ("text", "echo".into()),
        ("orphan", "#!/nowhere/sh".into()),
        ("loop", format!("#!{}/loop", folder.display()).into()),
    ] {
        write_program(&folder.join(name), contents);
    }
    for (name, cause) in [
        ("absent", "it does not exist"),
        ("bin", "it is not a file"),
        ("plain", "it is not executable"),
        ("32-bit", "it is a 32-bit program"),
        ("arm", "it is for another processor"),
        ("cut", "it is a damaged ELF file"),
        ("text", "it is neither an ELF program nor a script"),
        ("orphan", "its interpreter \"/nowhere/sh\" does not exist"),
        ("loop", "each other's interpreters"),
        ("bin/main", "libouter.so` needs the library \"libinner.so\""),
    ] {
        Run::binary(folder.join(name), PLATFORM).finish().assert_status(2).assert_says(cause);
    }
    for (run, cause) in [
        (Run::binary("caisson-no-such-program", PLATFORM), "no folder of PATH"),
        (Run::shipped("binary", PLATFORM), "give --binary"),
        (Run::profile(BARE, PLATFORM).set("app.binary=/bin/true").on_xen(), "no host folders"),
        (Run::binary("true", PLATFORM).on_xen(), "cannot mount a host folder"),
        (Run::binary("true", PLATFORM).set("compartment.app.hardening=asan"), "cannot be hardened"),
        (Run::shipped("redis", PLATFORM).set("app.insecure-writable-code=true"), "applies only"),
    ] {
        run.finish().assert_status(2).assert_says(cause);
    }
}

#[test]
fn another_profile_keeps_its_compartments_round_a_binary() {
    let layout = Run::shipped("redis-mpk3", PLATFORM).set("app.binary=/bin/true").check();
    let has_line =
        |words: [&str; 2]| layout.lines().any(|it| words.iter().all(|word| it.contains(word)));
    assert!(
        has_line(["app", "binary"]) && has_line(["scheduler", "mpk-switched-stack"]),
        "{layout}"
    );
}
