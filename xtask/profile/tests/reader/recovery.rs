//! The keys of restart, and the search for gates that could not report one.

use std::time::Duration;

use profile::OnFault;
use profile::limits::{MAX_SOURCE_BYTES, MAX_SOURCE_FILES};

use crate::Checkout;

const RESTART: &str = "extends = 'base'\ncompartment.network.on-fault = 'restart'\n";
const ROOT_FILE: &str = "crates/os/net/src/lib.rs";

fn infallible(checkout: &Checkout, profile: &str) -> Vec<String> {
    checkout.load(profile).catalog.components["net"].infallible_gates.clone()
}

#[test]
fn the_keys_reach_the_compartment_and_have_defaults() {
    let checkout = Checkout::new();
    let read = |text: &str, overrides: &[&str]| {
        let network = checkout.load_with(text, overrides).unwrap().compartments.pop().unwrap();
        (network.on_fault, network.max_restarts, network.call_timeout)
    };
    assert_eq!(read("extends = 'base'", &[]), (OnFault::Halt, None, None));
    for (count, timeout, milliseconds) in
        [(1, "20ms", 20), (7, "1s 500ms", 1500), (1_000_000, "1h", 3_600_000)]
    {
        let expected = (OnFault::Restart, Some(count), Some(Duration::from_millis(milliseconds)));
        let count = format!("compartment.network.max-restarts={count}");
        let written = format!("{RESTART}{count}\ncompartment.network.call-timeout='{timeout}'");
        assert_eq!(read(&written, &[]), expected);
        let timeout = format!("compartment.network.call-timeout={timeout}");
        assert_eq!(read(RESTART, &[&count, &timeout]), expected);
    }
}

#[test]
fn a_bad_value_is_refused_at_its_line() {
    let checkout = Checkout::new();
    for (assignment, cause) in [
        ("on-fault = 'restrat'", "did you mean `restart`?"),
        ("max-restarts = 0", "from 1 to 1000000"),
        ("max-restarts = -1", "from 1 to 1000000"),
        ("max-restarts = 1000001", "from 1 to 1000000"),
        ("max-restarts = 'many'", "expected"),
        ("call-timeout = '19ms'", "from 20ms to 1h"),
        ("call-timeout = '61m'", "from 20ms to 1h"),
        ("call-timeout = 'soon'", "a number and a unit"),
        ("call-timeout = '500'", "a number and a unit"),
    ] {
        checkout.refuses(&format!("extends = 'base'\ncompartment.network.{assignment}"), 2, cause);
    }
}

#[test]
fn a_manifest_says_what_stands_in_the_way_of_a_restart() {
    let checkout = Checkout::new();
    checkout.add_crate("crates/os/net", "no-restart = 'it holds files'\nhandles = true", "");
    let components = checkout.load("app.component = 'server'").catalog.components;
    let facts = |name: &str| (components[name].no_restart.as_deref(), components[name].handles);
    assert_eq!([facts("net"), facts("sched")], [(Some("it holds files"), true), (None, false)]);
}

#[test]
fn infallible_gates_are_found_by_their_tokens() {
    let checkout = Checkout::new();
    checkout.write(
        ROOT_FILE,
        r##"
        // #[gate(infallible)] fn commented() {}
        /* /* nested */ #[gate(infallible)] fn blocked() {} */
        /// #[gate(infallible)] fn documented() {}
        const TEXT: &str = r#"#[gate(infallible)] fn quoted() {}"#;
        #[gate] pub fn infallible() -> Result<(), Fault> { Ok(()) }
        #[cfg(test)] #[gate(infallible)] fn tested() {}
        #[cfg(test)] mod tests { #[gate(infallible)] fn inside_tests() {} }

        # [ gates :: gate ( /* why */ infallible ) ]
        /// Spaced out.
        #[inline]
        pub(crate) fn spaced(callback: fn(u8)) -> u8 { 0 }
        #[gate] fn after() {}
        #[gate(requires = max(a, infallible) > 0, infallible)] fn guarded() {}
        #[gate(requires = infallible)] fn only_guarded() {}
        #[door(infallible)] pub fn r#renamed() {}
        #[cfg_attr(caisson, gate(infallible))] pub fn conditional() {}
        macro_rules! make { ($name:ident) => { #[gate(infallible)] pub fn $name() {} } }
        "##,
    );
    let found = ["$name", "conditional", "guarded", "renamed", "spaced"];
    assert_eq!(infallible(&checkout, RESTART), found);
}

#[test]
fn the_search_follows_modules_and_nothing_else() {
    let checkout = Checkout::new();
    checkout.write("crates/os/net/Cargo.toml", "package.name = 'net'\nlib.path = 'code/net.rs'");
    let root = "mod a; pub mod c; mod d { mod e; } #[path = \"../f.rs\"] mod x; mod absent;";
    for (file, gate, modules) in [
        ("code/net.rs", "root", root),
        ("code/a.rs", "a", "mod b; #[cfg(test)] mod tests;"),
        ("code/a/b.rs", "b", ""),
        ("code/c/mod.rs", "c", ""),
        ("code/d/e.rs", "e", ""),
        ("f.rs", "f", "#[path = \"f.rs\"] mod again;"),
        ("code/a/tests.rs", "tested", ""),
        ("code/stray.rs", "stray", ""),
    ] {
        let text = format!("\u{feff}{modules}\r\n#[gate(infallible)] fn {gate}() {{}}");
        checkout.write(&format!("crates/os/net/{file}"), text);
    }
    let profile = "app.component = 'server'\ncompartment.system.on-fault = 'restart'";
    assert_eq!(infallible(&checkout, profile), ["a", "b", "c", "e", "f", "root"]);
}

#[test]
fn sources_are_read_only_for_a_restart_and_within_limits() {
    let checkout = Checkout::new();
    checkout.write(ROOT_FILE, "fn unclosed( {");
    checkout.refuses(RESTART, 2, "it is not valid Rust");
    assert!(infallible(&checkout, "extends = 'base'").is_empty());

    let (opening, closing) = ("{".repeat(100_000), "}".repeat(100_000));
    checkout.write(ROOT_FILE, format!("{opening} #[gate(infallible)] fn deep() {{}} {closing}"));
    assert_eq!(infallible(&checkout, RESTART), ["deep"]);

    checkout.write(ROOT_FILE, " ".repeat(MAX_SOURCE_BYTES as usize + 1));
    checkout.refuses(RESTART, 2, "the crate has over");

    let declare = |index| {
        checkout.write(&format!("crates/os/net/src/m{index}.rs"), "");
        format!("mod m{index};")
    };
    checkout.write(ROOT_FILE, (0..MAX_SOURCE_FILES).map(declare).collect::<String>());
    checkout.refuses(RESTART, 2, "the crate has over");
}
