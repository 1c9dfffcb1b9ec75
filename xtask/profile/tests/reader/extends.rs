//! How a child, or `--set`, is laid over its parent.

use profile::Isolation;
use profile::limits::MAX_ANCESTORS;

use crate::{Checkout, layout};

#[test]
fn tables_merge_and_other_values_replace() {
    let child = "extends = 'base'\napp.args = []\napp.env.TZ = 'CET'\nmachine.ports = ['1:2']";
    let profile = Checkout::new().load(child);
    assert!(profile.app.args.is_empty());
    assert_eq!((&*profile.app.env["TZ"], &*profile.app.env["LANG"]), ("CET", "C"));
    assert_eq!((profile.machine.memory_bytes, profile.machine.ports.len()), (64 << 20, 1));
    assert_eq!(profile.compartments[2].isolation, Isolation::MpkSwitchedStack);
}

#[test]
fn a_childs_placement_wins_and_an_emptied_compartment_vanishes() {
    let checkout = Checkout::new();
    let everything = "system: console net netdev posix sched";
    for (child, expected) in [
        ("a.components = ['net']", "system: console posix sched | a: net | network: netdev"),
        ("a.components = ['net', 'netdev']", "system: console posix sched | a: net netdev"),
        ("network.components = ['net']", "system: console netdev posix sched | network: net"),
        ("system.components = ['net', 'netdev']", everything),
        ("network.components = []", everything),
    ] {
        let profile = checkout.load(format!("extends = 'base'\ncompartment.{child}"));
        assert_eq!(layout(&profile), format!("app: server | {expected}"));
    }
    let configured_and_emptied = "extends = 'base'\ncompartment.network.heap = '1M'\n\
                                  compartment.a.components = ['net', 'netdev']";
    checkout.refuses(configured_and_emptied, 2, "`network` has no components");
}

#[test]
fn a_path_is_relative_to_the_file_that_wrote_it() {
    let checkout = Checkout::new();
    checkout.write("other/main.c", "");
    let parent = "app.sources = ['main.c']\napp.cflags = ['-Iinc', '-I', '/abs', '-I', 'x', '-DX']";
    checkout.write("other/parent.toml", parent);
    let app = checkout.load("extends = '../other/parent.toml'").app;
    assert_eq!((&*app.component, app.sources), ("c-program", vec![checkout.path("other/main.c")]));
    let other = checkout.path("other").display().to_string();
    assert_eq!(app.cflags.join(" "), format!("-I{other}/inc -I /abs -I {other}/x -DX"));

    checkout.refuses("app.sources = ['main.c']", 1, "cannot find `main.c`");
    checkout.refuses("app.sources = ['../other']", 1, "is not a .c, .s or .S file");
    checkout.refuses("app.sources = []", 1, "lists no files");
    checkout.refuses("app.sources = ['../other/main.c', '../other/./main.c']", 1, "twice");
}

#[test]
fn an_application_replaces_the_inherited_one_and_its_flags() {
    let checkout = Checkout::new();
    checkout.write("user/main.c", "");
    checkout
        .write("user/c.toml", "extends = 'base'\napp.sources = ['main.c']\napp.cflags = ['-g']");
    assert_eq!(checkout.load("extends = 'c.toml'").app.component, "c-program");
    let app = checkout.load("extends = 'c.toml'\napp.component = 'server'").app;
    assert!(app.sources.is_empty() && app.cflags.is_empty());
    assert_eq!(app.args, ["--base"]);
}

#[test]
fn an_error_names_the_file_that_holds_it() {
    let checkout = Checkout::new();
    checkout.write("user/parent.toml", "extends = 'base'\n\nmachine.memory = 'lots'");
    let error = checkout.refuses("extends = 'parent.toml'\nmachine.memory = '1G'", 3, "`lots`");
    assert!(error.place().unwrap().0.ends_with("parent.toml"));

    let profile = checkout.load("extends = 'base'\n[compartment.network]\nheap = '1M'");
    for (key, file, line) in [("isolation", "base", 12), ("heap", "mine", 3), ("stack", "mine", 2)]
    {
        let error = profile.error_at(&["compartment", "network", key], "too many keys");
        let place = error.place().unwrap();
        assert!(place.0.ends_with(&format!("{file}.toml")) && place.1 == line, "{error}");
    }
}

#[test]
fn a_bad_parent_is_refused() {
    let checkout = Checkout::new();
    checkout.refuses("\nextends = 'bsae'", 2, "did you mean `base`?");
    checkout.refuses("\nextends = 'gone.toml'", 2, "cannot read");
    checkout.refuses("\nextends = '../profiles'", 2, "is not a file");
    checkout.refuses("\nextends = '../user/mine.toml'", 2, "loop: mine.toml -> mine.toml");
}

#[test]
fn the_limit_on_ancestors_is_exact() {
    let checkout = Checkout::new();
    checkout.write("user/1.toml", "app.component = 'hello'");
    for depth in 2..=MAX_ANCESTORS + 1 {
        checkout.write(&format!("user/{depth}.toml"), format!("extends = '{}.toml'", depth - 1));
    }
    checkout.load(format!("extends = '{MAX_ANCESTORS}.toml'"));
    checkout.refuses(&format!("extends = '{}.toml'", MAX_ANCESTORS + 1), 1, "deeper than");
}

#[test]
fn overrides_apply_in_order_and_bare_values_take_their_keys_type() {
    let overrides = [
        "machine.memory=1G",
        "machine.memory=2 GiB",
        "machine.insecure-shared-exchange=true",
        "machine.ports=8080:80",
        "app.env.COUNT=007",
        "app.env.'A.B'=x=y # z",
        "app.env.EMPTY=",
        "app.args=['a', \"b c\"]",
        "compartment.wire={ components = ['net'], heap = '1M' }",
        "compartment.card.components=netdev",
    ];
    let profile = Checkout::new().load_with("extends = 'base'", &overrides).unwrap();
    assert_eq!((profile.machine.memory_bytes, profile.machine.ports[0].host), (2 << 30, 8080));
    assert!(profile.insecure.shared_exchange);
    let env = ["COUNT", "A.B", "EMPTY", "TZ"].map(|name| &*profile.app.env[name]);
    assert_eq!(env, ["007", "x=y # z", "", "UTC"]);
    assert_eq!(profile.app.args, ["a", "b c"]);
    assert!(layout(&profile).ends_with("sched | card: netdev | wire: net"));
}

#[test]
fn a_bad_override_is_shown() {
    let checkout = Checkout::new();
    for (assignment, cause) in [
        ("machine.memory", "expected KEY=VALUE"),
        ("#a=1", "expected KEY=VALUE"),
        ("machine.memroy=1G", "did you mean `memory`?"),
        ("machine=1G", "expected a table"),
        ("app.args=[a]", "invalid TOML"),
        ("extends=base", "cannot change `extends`"),
        ("compartment.netwrok.isolation=none", "did you mean `network`?"),
    ] {
        let error = checkout.load_with("extends = 'base'", &[assignment]).unwrap_err();
        let shown = error.to_string();
        assert!(shown.contains(cause) && shown.contains(assignment), "{shown}");
        assert_eq!(error.place(), Some(("--set", 1)));
    }
}
