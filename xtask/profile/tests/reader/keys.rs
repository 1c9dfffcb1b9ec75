//! What each key means, and which values are refused.

use std::net::Ipv4Addr;

use profile::limits::{MAX_COMPARTMENTS, MAX_FILE_BYTES, MAX_PORTS};
use profile::{Address, Allocator, Compartment, Isolation, Platform};

use crate::{BASE, Checkout, layout};

pub const EVERY_KEY: &str = r#"schema = 1
[app]
component = "server"
args = ["a b", ""]
env = { TZ = "UTC" }
[machine]
platform = "linux"
memory = "1 GB"
ports = ["8080:80", "0.0.0.0:53:53/udp"]
insecure-keep-registers = true
insecure-shared-exchange = false
[network]
address = "192.168.1.9/24"
gateway = "192.168.1.1"
dns = "192.168.2.1"
[compartment.wire]
components = ["netdev", "net"]
isolation = "mpk-shared-stack"
heap = "32M"
stack = 131072
allocator = "linked-list"
on-fault = "halt"
[compartment.a-first]
components = ["sched"]
"#;

#[test]
fn every_key_reaches_the_profile() {
    let profile = Checkout::new().load(EVERY_KEY);
    assert_eq!(profile.name, "mine");
    assert_eq!(profile.app.args, ["a b", ""]);
    assert_eq!(profile.app.env["TZ"], "UTC");
    assert_eq!(
        (profile.machine.platform, profile.machine.memory_bytes),
        (Platform::Linux, 1 << 30)
    );
    assert_eq!(profile.machine.ports[1].to_string(), "0.0.0.0:53:53/udp");
    assert!(profile.insecure.keep_registers && !profile.insecure.shared_exchange);
    assert_eq!(profile.network.address, Address::Static(Ipv4Addr::new(192, 168, 1, 9), 24));
    assert_eq!(profile.network.gateway, Some(Ipv4Addr::new(192, 168, 1, 1)));
    assert_eq!(profile.network.dns, Some(Ipv4Addr::new(192, 168, 2, 1)));
    assert_eq!(
        layout(&profile),
        "app: server | system: console posix | a-first: sched | wire: net netdev"
    );
    let wire = Compartment {
        name: "wire".into(),
        components: vec!["net".into(), "netdev".into()],
        isolation: Isolation::MpkSharedStack,
        heap_bytes: Some(32 << 20),
        stack_bytes: Some(128 << 10),
        allocator: Allocator::LinkedList,
        ..Compartment::default()
    };
    assert_eq!(profile.compartments[3], wire);
}

#[test]
fn an_image_holds_only_what_the_application_reaches() {
    let profile = Checkout::new().load("app.component = 'hello'");
    assert_eq!(layout(&profile), "app: hello | system: console sched");
    assert!(!profile.has_network() && !profile.app_is_c());
}

#[test]
fn a_bad_value_is_refused_at_its_line() {
    let checkout = Checkout::new();
    for (line, cause) in [
        ("schema = 2", "schema `2` is not supported"),
        ("memory = '1G'", "`memory` belongs under [machine]"),
        ("compartments.a.heap = '1M'", "did you mean `compartment`?"),
        ("machine = 3", "expected a table in `machine`, found a number"),
        ("machine.platform = 'QEMU'", "did you mean `qemu`?"),
        ("machine.memory = 256", "a number with no unit counts bytes"),
        ("machine.memory = -1", "invalid size `-1`"),
        ("machine.memory = 256MiB", "invalid TOML"),
        ("machine.memory\u{a0}= '1G'", "is U+00A0"),
        ("machine.memory = \u{201c}1G\u{201d}", "is U+201C"),
        ("machine.ports = '1:2'", "square brackets"),
        ("machine.ports = [6379]", "expected [ADDR:]HOST:GUEST"),
        ("machine.ports = ['1:2', '1:3']", "host port 1 is forwarded twice"),
        ("machine.insecure-keep-registers = 'yes'", "expected `true` or `false`"),
        ("app.args = ['--port', 1]", "put it in quotes"),
        ("app.args = [\"a\\u0000b\"]", "cannot hold a NUL"),
        ("app.env = { 'A=B' = 'c' }", "a variable's name"),
        ("app.cflags = ['-O2']", "applies only to `sources`"),
        ("app.path = '.'", "`component` and `path` both name the application"),
        ("network.address = '10.0.0.1'", "address and prefix"),
        ("network.address = '10.0.0.1/33'", "from 1 to 32"),
        ("network.dns = '0.0.0.0'", "another machine's IPv4 address"),
        ("network = { address = 'dhcp', gateway = '10.0.0.1' }", "the server names the gateway"),
        ("network = { address = '10.0.0.2/24', gateway = '10.0.1.1' }", "outside the network"),
        ("compartment.isolation = 'none'", "keys go under [compartment.NAME]"),
        ("compartment.monitor.components = ['net']", "`monitor` is reserved"),
        ("compartment.My_Net.components = ['net']", "did you mean `my-net`?"),
        ("compartment.sytsem.heap = '1M'", "did you mean `system`?"),
        ("compartment.a.components = []", "`a` has no components"),
        ("compartment.a.components = ['net', 'net']", "`net` is listed twice in `a`"),
        ("compartment.a.components = ['server']", "always in `app`"),
        ("compartment.a.components = ['hello']", "nothing calls `hello`"),
        ("compartment.app.components = ['net']", "holds the application alone"),
        ("compartment.app.heap = '1M'", "does not apply to a C application"),
        ("compartment.app.allocator = 'buddy'", "does not apply to a C application"),
        ("compartment.system.isolation = 'mpk-swiched-stack'", "mean `mpk-switched-stack`?"),
        ("compartment.system.heap = '63K'", "from 64 KiB to 64 GiB"),
        ("compartment.system.stack = '2G'", "from 64 KiB to 1 GiB"),
    ] {
        checkout.refuses(&format!("app.component = 'server'\n{line}\n"), 2, cause);
    }
}

#[test]
fn what_this_version_lacks_is_refused_as_such() {
    let checkout = Checkout::new();
    let text = "app.component = 'server'\ncomponent.netdev.provider = 'virtio'\n";
    checkout.refuses(text, 2, "is not supported by this version");
}

#[test]
fn a_key_that_would_change_nothing_is_refused_where_it_would() {
    let checkout = Checkout::new();
    for (line, cause) in [
        ("compartment.a.components = ['net']", "nothing calls `net`"),
        ("machine.ports = ['1:2']", "no port to forward"),
        ("network.address = 'dhcp'", "[network] has no effect"),
    ] {
        checkout.refuses(&format!("app.component = 'hello'\n{line}"), 2, cause);
        checkout.load(format!("app.component = 'server'\n{line}"));
    }
    let rust = checkout.load("app.component = 'hello'\ncompartment.app.heap = '1M'");
    assert_eq!(rust.compartments[0].heap_bytes, Some(1 << 20));
}

#[test]
fn the_application_must_be_one() {
    let checkout = Checkout::new();
    checkout.refuses("machine.memory = '1G'", 1, "no application is named");
    checkout.refuses("app.component = 'helo'", 1, "did you mean `hello`?");
    checkout.refuses("app.component = 'net'", 1, "is an OS component");
    checkout.refuses("app.component = 'c-program'", 1, "`sources`");
}

#[test]
fn the_limit_on_compartments_is_exact() {
    let checkout = Checkout::new();
    let with = |added: usize| {
        let (mut text, mut dependencies) = ("app.path = 'app'\n".to_owned(), String::new());
        for index in 0..added {
            checkout.add_crate(&format!("user/c{index}"), "kind = 'os'", "");
            dependencies += &format!("c{index}.path = '../c{index}'\n");
            text += &format!("compartment.c{index}.components = ['c{index}']\n");
        }
        checkout.add_crate("user/app", "", &dependencies);
        text
    };
    assert_eq!(checkout.load(with(MAX_COMPARTMENTS - 2)).compartments.len(), MAX_COMPARTMENTS);
    checkout.refuses(&with(MAX_COMPARTMENTS - 1), MAX_COMPARTMENTS, "more compartments than");
}

#[test]
fn size_count_and_nesting_are_limited() {
    let checkout = Checkout::new();
    let full = format!("{BASE}{}", "#".repeat(MAX_FILE_BYTES as usize - BASE.len()));
    checkout.load(&full);
    checkout.refuses(&format!("{full}#"), BASE.lines().count() + 1, "limit of 1 MiB");

    let ports: Vec<_> = (1..=MAX_PORTS + 1).map(|port| format!("{port}:1")).collect();
    checkout.refuses(&format!("machine.ports = {ports:?}"), 1, "more ports than");

    let dotted = ["a"; 79].join(".");
    for deep in [
        format!("a = {}{}", "[".repeat(20), "]".repeat(20)),
        format!("a = {}", "[".repeat(100_000)),
        format!("{} = 1", ["a"; 100_000].join(".")),
        format!("a = {}1{}", format!("{{ {dotted} = ").repeat(79), "}".repeat(79)),
        format!("a = {}1{}", format!("{{ {dotted} = ").repeat(16), "}".repeat(16)),
    ] {
        checkout.refuses(&deep, 1, "nest deeper than the limit");
    }
}

#[test]
fn text_in_another_encoding_is_refused_at_its_line() {
    let error = Checkout::new().load_with(b"[app]\n# caf\xe9\n", &[]).unwrap_err();
    assert_eq!((error.message(), error.place().unwrap().1), ("the file is not UTF-8", 2));
}

#[test]
fn a_diagnostic_holds_no_control_characters() {
    let checkout = Checkout::new();
    for text in ["\"\\u001b[2J\" = 1", "a = '\u{1b}[2J'"] {
        assert!(!checkout.load_with(text, &[]).unwrap_err().to_string().contains('\u{1b}'));
    }
}
