//! Unmodified programs: every way to link one, and what becomes of its code.

mod finding;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use harness::{Compiled, Platform, Run, output};

harness::on_each_platform!(
    a_program_prints_the_same_however_it_is_linked,
    accidental_sequences_are_rewritten_or_else_stepped,
    nettle_computes_sm3,
    a_system_call_is_rewritten,
    a_jit_works_through_mprotect,
    a_program_cannot_write_its_keys,
    the_clocks_need_no_system_call,
);

static CODE: LazyLock<Compiled> = LazyLock::new(|| Compiled::new("code.c"));

/// What `code.c` prints of an attempt in a guest.
fn attempt(name: &str, platform: Platform) -> String {
    Run::binary(&CODE.path, platform).arguments([name]).finish().assert_status(0).stdout.clone()
}

fn attempt_on_the_host(name: &str) -> String {
    output(Command::new(&CODE.path).arg(name))
}

fn a_program_prints_the_same_however_it_is_linked(platform: Platform) {
    const EXPECTED: &str =
        "1 a word second a value\nthread 10, own 7\n1.414214 0.588003\nchild 17\nat exit\n";
    if !platform.runs_binaries() {
        return;
    }
    for (compiler, flags) in [
        ("cc", &["-static"][..]),
        ("cc", &["-static-pie"]),
        ("cc", &["-pie", "-fPIE", "-Wl,-z,lazy"]),
        ("cc", &["-no-pie", "-fno-PIE"]),
        ("musl-gcc", &["-static"]),
        ("musl-gcc", &[]),
    ] {
        let program = Compiled::with(compiler, "kinds.c", flags);
        let native = Command::new(&program.path).arg("a word").env("GIVEN", "a value").output();
        assert_eq!(String::from_utf8_lossy(&native.unwrap().stdout), EXPECTED);
        let run = Run::binary(&program.path, platform).options(["--env", "GIVEN=a value"]);
        let run = run.arguments(["a word"]).finish();
        assert_eq!((run.status, &*run.stdout), (3, EXPECTED), "{compiler} {flags:?}: {run}");
    }
}

fn accidental_sequences_are_rewritten_or_else_stepped(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    for (flags, left) in [(&["-no-pie", "-DUNWIND_TABLES"][..], "0\n"), (&["-no-pie"], "8\n")] {
        let program = Compiled::with("cc", "sequences.c", flags);
        assert_eq!(output(&mut Command::new(&program.path)), "8\n");
        let run = Run::binary(&program.path, platform).finish();
        assert_eq!((run.status, &*run.stdout), (0, left), "{flags:?}: {run}");
    }
}

/// The first example of GB/T 32905-2016.
fn nettle_computes_sm3(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let mut guest = Run::binary("nettle-hash", platform).arguments(["-a", "sm3"]).start();
    guest.write_input(b"abc");
    let run = guest.finish();
    let expected = "66c7f0f462eeedd9 d1f2d46bdc10e4e2 4167c4875cf2f7a2 297da02b8f4ba8e0 sm3\n";
    assert_eq!(run.assert_status(0).stdout, expected);
}

fn a_system_call_is_rewritten(platform: Platform) {
    assert_eq!(attempt_on_the_host("rewritten"), "traps");
    if platform.runs_binaries() {
        assert_eq!(attempt("rewritten", platform), "jumps");
    }
}

fn a_jit_works_through_mprotect(platform: Platform) {
    if platform.runs_binaries() {
        assert_eq!(attempt("jit", platform), "2a ef010f 2b ");
    }
}

fn a_program_cannot_write_its_keys(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    if Platform::Linux.has_keys() {
        let attempts = ["write_keys", "restore_keys"].map(attempt_on_the_host);
        assert_eq!(attempts, ["written", "42 changed"]);
    }
    assert_eq!(attempt("write_keys", platform), "illegal");
    assert_eq!(attempt("restore_keys", platform), "42 kept");
}

fn the_clocks_need_no_system_call(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let run = Run::binary(&CODE.path, platform).options(["--trace"]).arguments(["clocks"]).finish();
    let calls = run.assert_status(0).stderr.lines().skip_while(|line| !line.contains("getsid("));
    let calls = Vec::from_iter(calls.take(3));
    assert!(calls[1].contains("getsid(") && calls[2].contains("clock_gettime("), "{run}");
}

/// The key only relinks the image, so one platform will do.
#[test]
fn writable_code_needs_its_key() {
    const KEY: &str = "insecure-writable-code";
    if !Platform::Linux.runs_binaries() {
        return;
    }
    let run = || Run::binary(&CODE.path, Platform::Linux).arguments(["writable"]);
    let refused = run().finish();
    assert_eq!(refused.assert_status(0).assert_says(KEY).stdout, "refused refused ");

    let allowing = run().set(&format!("app.{KEY}=true"));
    let audit = allowing.verb("audit", &[]);
    assert!(String::from_utf8_lossy(&audit.stdout).contains(KEY), "{audit:?}");
    assert_eq!(allowing.finish().assert_status(0).assert_says(KEY).stdout, "42 42 ");
}

#[test]
fn the_image_does_not_depend_on_the_program() {
    let image = |program: &str| {
        assert!(Path::new(program).exists());
        Run::shipped("binary", Platform::Linux).set(&format!("app.binary={program}")).build()
    };
    assert_eq!(image("/bin/true"), image("/bin/sh"));
}
