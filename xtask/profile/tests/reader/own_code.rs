//! Users' crates, the C in them, and what a C program may call.

use std::path::PathBuf;

use crate::{Checkout, WORKSPACE, layout};

const TARBALL: &str = "tarball.name = 'zlib'\ntarball.version = '1.3'\n\
    tarball.url = 'https://example.org/v1.3.tar.xz'\n\
    tarball.sha256 = 'BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD'";
const C_PROGRAM: &str = "app.sources = ['main.c']\ncomponent.zip.path = 'zip'";

fn with_library(metadata: &str, dependencies: &str) -> Checkout {
    let checkout = Checkout::new();
    checkout.write("Cargo.toml", format!("{WORKSPACE}caisson-sched.path = 'crates/os/sched'"));
    checkout.write("user/main.c", "");
    checkout.write("user/zip/glue.c", "");
    checkout.add_crate("user/zip", metadata, dependencies);
    checkout
}

#[test]
fn a_components_c_is_found_from_its_manifest() {
    let metadata =
        format!("sources = ['glue.c']\ncflags = ['-Ia b']\n{TARBALL}\ntarball.sources = ['x/y.c']");
    let checkout = with_library(&metadata, "");
    let profile = checkout.load(C_PROGRAM);
    let zip = &profile.catalog.components["zip"];
    let library = zip.c_library.as_ref().unwrap();
    assert!(zip.has_c());
    assert_eq!(library.sources, [checkout.path("user/zip/glue.c")]);
    assert_eq!(library.cflags, [format!("-I{}", checkout.path("user/zip/a b").display())]);
    let tarball = library.tarball.as_ref().unwrap();
    assert_eq!((tarball.extension, &tarball.sha256[..6]), ("tar.xz", "ba7816"));
    assert_eq!([&tarball.sources, &tarball.include], [&[PathBuf::from("x/y.c")], &[".".into()]]);
}

#[test]
fn bad_c_keys_are_refused_at_their_line() {
    let changed = |from, to| TARBALL.replace(from, to);
    for (metadata, line, cause) in [
        ("cflags = ['-O1']".to_owned(), 4, "needs `sources` or a `tarball`"),
        ("sources = ['absent.c']".into(), 4, "cannot find `absent.c`"),
        (changed("'zlib'", "'--zlib'"), 4, "invalid name"),
        (changed("'1.3'", "'1/../3'"), 5, "invalid version"),
        (changed("https://", "-o"), 6, "https address"),
        (changed("tar.xz", "zip"), 6, "ends in .tar.gz"),
        (changed("BA78", ""), 7, "64 hexadecimal digits"),
        (changed("tarball.sha256", "#"), 4, "needs `sha256`"),
        (format!("{TARBALL}\ntarball.sources = ['../y.c']"), 8, "not inside the tarball"),
        (format!("{TARBALL}\ntarball.include = ['/usr']"), 8, "not inside the tarball"),
        (format!("{TARBALL}\ntarball.sources = ['y.h']"), 8, "not a .c, .s or .S file"),
    ] {
        with_library(&metadata, "").refuses(C_PROGRAM, line, cause);
    }
}

#[test]
fn a_c_program_calls_its_own_components_and_those_that_it_lists() {
    let checkout = with_library("", "");
    let profile = checkout.load(format!("{C_PROGRAM}\napp.calls = ['sched']"));
    assert_eq!(profile.app.calls, ["sched", "zip"]);
    assert_eq!(profile.catalog.components["c-program"].calls, ["posix", "sched", "zip"]);
    checkout.refuses(&format!("{C_PROGRAM}\napp.calls = ['shed']"), 3, "did you mean `sched`?");
    checkout.refuses("app.component = 'hello'\napp.calls = ['sched']", 2, "only to `sources`");

    let listing = "app = { sources = ['main.c'], calls = ['sched'] }";
    assert!(checkout.load_with(listing, &["app.component=hello"]).unwrap().app.calls.is_empty());
}

#[test]
fn a_shipped_crate_is_found_by_version_and_a_misspelt_one_is_refused() {
    for dependency in
        ["caisson-sched = '0.1'", "s = { package = 'caisson-sched', version = '0.1' }"]
    {
        let checkout = with_library("", dependency);
        let profile = checkout.load("app.path = 'zip'");
        assert_eq!(layout(&profile), "app: zip | system: sched");
        let patched = Vec::from_iter(profile.catalog.components["zip"].patches.values());
        assert_eq!(patched, [&checkout.path("crates/os/sched")]);
    }
    let checkout = with_library("", "caisson-shed = '0.1'");
    checkout.refuses("app.path = 'zip'", 6, "did you mean `caisson-sched`?");
}
