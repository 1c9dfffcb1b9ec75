//! Headers for crates that are written as people write them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bindings::Interface;
use profile::{Catalog, Component, Crate};

/// The header of the crate `mine`, which depends on `gates` and `other`. Files are `CRATE/PATH`.
fn header(files: &[(&str, &str)]) -> anyhow::Result<String> {
    let folder = tempfile::tempdir()?;
    let place = |path: &str| folder.path().join(path);
    for (path, text) in files {
        fs::create_dir_all(place(path).parent().unwrap())?;
        fs::write(place(path), text)?;
    }
    let dependencies = BTreeMap::from(["gates", "other"].map(|it| (it.to_owned(), place(it))));
    let crates = ["mine", "gates", "other"].map(|name| {
        let (package, root_file) = (format!("caisson-{name}"), place(name).join("lib.rs"));
        (place(name), Crate { package, root_file, dependencies: dependencies.clone() })
    });
    let catalog = Catalog { crates: crates.into(), ..Catalog::default() };
    let component =
        Component { name: "mine".into(), folder: place("mine"), ..Component::default() };
    Ok(Interface::read(&catalog, &component)?.header())
}

#[track_caller]
fn assert_holds(header: &str, parts: &[&str]) {
    for part in parts {
        assert!(header.contains(part), "no {part:?} in:\n{header}");
    }
}

fn of_source(source: &str) -> String {
    header(&[("mine/lib.rs", &format!("use gates::*;\n{source}"))]).unwrap()
}

#[test]
fn names_are_followed_through_modules_aliases_and_crates() {
    let header = header(&[
        ("mine/lib.rs", "mod inner; pub use inner::deep::*; type Result<T> = other::Result<T>;"),
        ("mine/inner.rs", r#"#[path = "x.rs"] pub mod deep;"#),
        (
            "mine/x.rs",
            "use crate::*; use other::{self as o, Pair as Two};
             #[gates::gate] pub fn get(id: core::ffi::c_int, key: [u8; o::N * 2]) -> Result<Two<u16>> {}",
        ),
        (
            "other/lib.rs",
            "pub const N: usize = 1 << 2; pub type Result<T, E = gates::Fault> = core::result::Result<T, E>;
             #[derive(gates::Cross)] pub struct Pair<T>(T, (), T);",
        ),
    ]);
    assert_holds(
        &header.unwrap(),
        &[
            "struct mine_pair_u16 {\n\tuint16_t _0;\n\tuint16_t _2;\n};",
            "mine_get(int32_t id, const uint8_t key[8], struct mine_pair_u16 *result)",
        ],
    );
}

#[test]
fn names_and_comments_cannot_break_the_c() {
    let header = of_source(
        "mod a { #[derive(Cross)] pub struct Same(pub u8); }
         #[derive(Cross)] pub struct Same { int: u16 }
         /// Ends */ early /* or not
         #[gate] pub fn f(result: a::Same, r#for: Same, text: &str, text_length: u8) -> Result<u8, Fault> {}",
    );
    assert_holds(
        &header,
        &[
            "/* Ends * / early / * or not */",
            "uint16_t int_;",
            "mine_f(struct mine_same result, struct mine_same_ for_, const char *text, \
             size_t text_length, uint8_t text_length_, uint8_t *result_)",
        ],
    );
}

#[test]
fn a_gate_that_c_cannot_call_is_left_out_with_the_reason() {
    let widening: String =
        (0..12).map(|n| format!("type T{n} = (T{0}, T{0}, T{0}, T{0});", n + 1)).collect();
    let takes = |kind: &str| format!("#[gate(infallible)] pub fn f(x: {kind}) {{}}");
    for (source, reason) in [
        (takes("Packets"), "`x`: C has no form for `Packets`"),
        (takes("uuid::Uuid"), "`Uuid` is from `uuid`, which is not reached by path"),
        (takes("Made"), "the definition of `Made` was not found"),
        (takes("[u8; size_of::<u8>()]"), "not plain arithmetic"),
        (takes("[[u64; 1 << 60]; 1 << 60]"), "larger than 16"),
        (takes("ByHand") + "struct ByHand(u8);", "does not derive `Cross`"),
        (takes("&[P]") + "#[repr(C, packed)] struct P(u8, u32);", "not `repr(C)` alone"),
        (takes("A") + "type A = Option<A>;", "nest deeper than 32"),
        (takes("A") + "use self::B as A; use self::A as B;", "was not found"),
        (takes("T0") + &widening + "type T12 = ();", "more than 16384 parts"),
        (format!("mod hidden {{ {} }}", takes("u8")), "not public"),
        (format!("#[cfg(feature = \"x\")] {}", takes("u8")), "under a `cfg`"),
    ] {
        let header = of_source(&format!("{source} #[gate(infallible)] pub fn g() {{}}"));
        assert_holds(&header, &["/* mine_f is left out: ", reason, "caisson_status mine_g(void)"]);
    }
    assert!(!of_source(&format!("#[cfg(test)] {}", takes("u8"))).contains("mine_f"));
}

#[test]
fn sources_that_cannot_be_read_are_named() {
    for (source, cause) in
        [("fn {", "lib.rs is not valid Rust"), ("#[path = \"lib.rs\"] mod again;", "nest deeper")]
    {
        let error = format!("{:#}", header(&[("mine/lib.rs", source)]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_shipped_components_that_c_would_call_lose_no_gate() {
    let catalog = Catalog::shipped(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).unwrap();
    for name in ["console", "random", "sched", "time"] {
        let header = Interface::read(&catalog, &catalog.components[name]).unwrap().header();
        assert!(header.contains("__asm__") && !header.contains("left out"), "{header}");
    }
}
