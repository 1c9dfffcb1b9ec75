//! Components, as found in Cargo manifests.

use abi::call::Rights;
use profile::{Catalog, Kind};

use crate::{Checkout, layout};

#[test]
fn calls_pass_through_libraries_and_stop_at_components() {
    let checkout = Checkout::new();
    let components = Catalog::shipped(checkout.0.path()).unwrap().components;
    assert_eq!(components["server"].calls, ["posix"]);
    assert_eq!(components["net"].calls, ["netdev", "sched"]);
    assert!(!components.contains_key("libc"));
    assert_eq!(components["netdev"].rights, Rights::NET_DEVICE | Rights::PACKETS);
    let sched = &components["sched"];
    assert_eq!((sched.kind, sched.start.as_deref(), sched.traffic), (Kind::Os, Some("run"), 90));
    assert_eq!(sched.folder, checkout.path("crates/os/sched"));
    assert_eq!(components["server"].main, None);
}

#[test]
fn a_users_crates_join_by_path() {
    let checkout = Checkout::new();
    checkout.add_crate("user/my_app", "", "parser.path = '../parser'\nstore.path = '../store'");
    checkout.add_crate("user/parser", "", "console.path = '../../crates/os/console'");
    checkout.add_crate("user/store", "kind = 'os'", "");

    let profile = checkout.load("app.path = 'my_app'");
    assert_eq!(layout(&profile), "app: my-app | system: console sched store");
    let app = &profile.catalog.components["my-app"];
    assert_eq!((&*app.package, app.main.as_deref()), ("my_app", Some("main")));
    assert_eq!(app.crate_name(), "my_app");

    let named = "app.path = 'my_app'\ncomponent.parser.path = 'parser'\n\
                 compartment.app.components = ['my_app']\ncompartment.p.components = ['parser']";
    let profile = checkout.load(named);
    assert_eq!(layout(&profile), "app: my-app | system: console sched store | p: parser");
    assert_eq!(profile.catalog.components["my-app"].calls, ["parser", "store"]);
}

#[test]
fn only_dependencies_of_an_image_count() {
    let checkout = Checkout::new();
    let dependencies = "[dev-dependencies]\nposix.workspace = true\n\
                        [target.'cfg(not(caisson))'.dependencies]\nnet.workspace = true\n\
                        [target.'cfg(all(caisson, target_os = \"linux\"))'.dependencies]\n\
                        sched.workspace = true";
    checkout.add_crate("user/app", "", dependencies);
    assert_eq!(layout(&checkout.load("app.path = 'app'")), "app: app | system: sched");
}

#[test]
fn a_crate_may_take_the_name_of_an_application_but_not_of_a_component() {
    let checkout = Checkout::new();
    checkout.add_crate("user/hello", "", "");
    checkout.add_crate("user/net", "", "");
    assert_eq!(layout(&checkout.load("app.path = 'hello'")), "app: hello | system: ");
    checkout.refuses("app.path = 'net'", 1, "two components are named `net`");
}

#[test]
fn a_path_to_the_wrong_thing_is_refused() {
    let checkout = Checkout::new();
    checkout.add_crate("user/parser", "", "");
    checkout.write("user/tool/Cargo.toml", "package.name = 'tool'");
    checkout.refuses("\napp.path = '.'", 2, "is not a folder with a Cargo.toml");
    checkout.refuses("\napp.path = '..'", 2, "holds no Cargo package");
    checkout.refuses("\napp.path = 'tool'", 2, "has no library");
    checkout.refuses("\napp.path = '../crates/os/net'", 2, "is an OS component");
    for (line, cause) in [
        ("component.parser.path = 'parser'", "nothing calls `parser`"),
        ("component.lexer.path = 'parser'", "write [component.parser]"),
        ("[component.parser]", "needs a `path`"),
        ("component.hello.path = '../crates/apps/hello'", "is an application"),
    ] {
        checkout.refuses(&format!("app.component = 'hello'\n{line}"), 2, cause);
    }
}

#[test]
fn a_bad_declaration_is_refused_at_its_line_in_the_manifest() {
    let checkout = Checkout::new();
    for (metadata, cause) in [
        ("rigths = []", "did you mean `rights`?"),
        ("rights = ['net_device']", "did you mean `net-device`?"),
        ("optimize = 'sise'", "did you mean `size`?"),
        ("traffic = 101", "from 0 to 100"),
        ("fuzz.wait = {}", "needs a `why`"),
        ("fuzz.'a b' = { why = 'w' }", "is not a name in Rust"),
        ("fuzz.wait = { why = 'w', below = 1 }", "both `parameter` and `below`"),
        ("fuzz.wait = { why = 'w', parameter = 'p', below = 1, except = [0] }", "no value"),
        ("main = 'main(); evil'", "is not the path of a function"),
        ("upstream = 'redis'\nmain = 'main'", "keep one"),
    ] {
        checkout.add_crate("user/app", metadata, "");
        let error = checkout.refuses("app.path = 'app'", 4, cause);
        assert!(error.place().unwrap().0.ends_with("Cargo.toml"));
    }
}
