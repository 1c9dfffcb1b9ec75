//! `audit` tells what is in the image, whatever the profile says, and `[assert]` is held to it.

use std::fs;
use std::process::Output;

use harness::{Platform, Run};
use serde_json::{Value, json};

harness::on_each_platform!(
    the_audit_shows_compartments_gates_and_what_is_trusted,
    the_audit_follows_the_code,
);

const WRPKRU: [u8; 3] = [0x0f, 0x01, 0xef];

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn audit(run: &Run) -> Value {
    serde_json::from_str(&printed(run.verb("audit", &["--json"]))).unwrap()
}

/// What `build` says as it fails with `status`.
#[track_caller]
pub fn refusal(run: &Run, status: i32) -> String {
    let Output { status: actual, stdout, stderr } = run.verb("build", &[]);
    let said = String::from_utf8(stderr).unwrap();
    assert_eq!((actual.code(), &*stdout), (Some(status), &[][..]), "{said}");
    said
}

/// Audits `image` in a folder with no profile, and gives the page too.
fn audit_bytes(image: &[u8]) -> (Output, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("<i>.elf"), image).unwrap();
    let options = ["audit", "--image", "<i>.elf", "--json", "--html", "page.html"];
    let output = harness::tool().args(options).current_dir(&folder).output().unwrap();
    (output, fs::read_to_string(folder.path().join("page.html")).unwrap_or_default())
}

/// Each item of `list` whose `key` is `value`.
fn with<'a>(list: &'a Value, key: &str, value: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().filter(|item| item[key] == value).collect()
}

fn trusted(audit: &Value, kind: &str) -> Value {
    with(&audit["trusted"], "kind", kind).iter().map(|fact| fact["compartments"].clone()).collect()
}

fn number(hex: &Value) -> u64 {
    u64::from_str_radix(&hex.as_str().unwrap()[2..], 16).unwrap()
}

fn find(bytes: &[u8], wanted: &[u8]) -> usize {
    bytes.windows(wanted.len()).position(|window| window == wanted).unwrap()
}

/// The offset, address and size in the file of each of an ELF file's segments.
fn segments(image: &[u8]) -> impl Iterator<Item = [usize; 3]> {
    let word = |at: usize| usize::from_le_bytes(*image[at..].first_chunk().unwrap());
    let headers = (0..usize::from(image[56])).map(move |index| word(32) + 56 * index);
    headers.map(move |header| [8, 16, 32].map(|field| word(header + field)))
}

fn the_audit_shows_compartments_gates_and_what_is_trusted(platform: Platform) {
    let run = Run::shipped("redis-mpk", platform);
    let found = audit(&run);
    let checked: Value = serde_json::from_str(&printed(run.verb("check", &["--json"]))).unwrap();
    assert_eq!((&found["schema"], &found["platform"]), (&json!(1), &json!(platform.name())));
    for (index, planned) in checked["plan"]["compartments"].as_array().unwrap().iter().enumerate() {
        let linked = &found["compartments"][index];
        for key in ["name", "components", "isolation", "allocator", "key"] {
            assert_eq!(linked[key], planned[key], "{key}");
        }
        assert_eq!(number(&linked["pkru"]), planned["pkru"]);
        assert_eq!(with(&linked["regions"], "kind", "heap")[0]["bytes"], planned["heap_bytes"]);
    }

    let [system, network] =
        ["system", "network"].map(|it| with(&found["compartments"], "name", it)[0]);
    assert_eq!((&network["devices"], &network["restart"]), (&json!(["net"]), &Value::Null));
    assert!(!network["open_keys"].as_array().unwrap().contains(&system["key"]));
    let send = with(&system["gates"], "function", "send")[0];
    assert_eq!([&send["callee"], &send["mechanism"]], ["network", "mpk-switched-stack"]);
    assert_eq!(send["pkru"], json!([network["pkru"], system["pkru"]]));
    assert_eq!(send["clears_registers"], true);
    assert_eq!(with(&found["edges"], "caller", "app")[0]["mechanism"], "none");
    assert_eq!(trusted(&found, "shared-key"), json!([["app", "system"]]));
    assert_eq!(trusted(&found, "supervisor"), json!([["system"]]));
    assert_eq!(trusted(&found, "scheduler"), json!([["system"]]));
    assert_eq!(trusted(&found, "packet-pool"), json!([["network"]]));
    for kind in ["shared-stack", "shared-exchange", "insecure-key", "wrong-keys", "stray-key-write"]
    {
        assert_eq!(trusted(&found, kind), json!([]), "{kind}");
    }

    let text = printed(run.verb("audit", &["--html", "page.html"]));
    assert!(text.contains("net in network (mpk-switched-stack): accept, bind"), "{text}");
    let page = fs::read_to_string(run.folder().join("page.html")).unwrap();
    assert_eq!(page.matches("<rect ").count(), 3);
    assert_eq!(page.matches("class=\"edge ").count(), found["edges"].as_array().unwrap().len());
    assert!(!page.contains("<script") && !page.contains("http"), "{page}");

    let shared = audit(&Run::shipped("redis-mpk-shared", platform));
    assert_eq!(with(&shared["edges"], "caller", "system")[0]["mechanism"], "mpk-shared-stack");
    assert_eq!(trusted(&shared, "shared-stack"), json!([["system", "network"]]));
}

fn the_audit_follows_the_code(platform: Platform) {
    let run = Run::shipped("redis-mpk", platform);
    let (found, image) = (audit(&run), fs::read(run.build()).unwrap());
    let changed = |changes: &[(usize, &[u8])]| {
        let mut image = image.clone();
        for &(offset, bytes) in changes {
            image[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let (output, page) = audit_bytes(&image);
        (serde_json::from_str::<Value>(&printed(output)).unwrap(), page)
    };
    let send = with(&found["compartments"][1]["gates"], "function", "send")[0];
    let address = number(&send["address"]) as usize;
    let mut holding =
        segments(&image).filter(|[_, start, bytes]| (*start..start + bytes).contains(&address));
    let gate = holding.next().map(|[offset, start, _]| offset + address - start).unwrap();
    let write = gate + find(&image[gate..], &WRPKRU);

    // The gate opens every key, and checks that it has: `mov eax, 0` and `cmp eax, 0`.
    assert_eq!([image[write - 5], image[write + 3]], [0xb8, 0x3d]);
    let (opened, _) = changed(&[(write - 4, &[0; 4]), (write + 4, &[0; 4])]);
    assert_eq!(with(&opened["compartments"][1]["gates"], "function", "send")[0]["pkru"][0], "0x0");
    assert_eq!(trusted(&opened, "wrong-keys"), json!([["system", "network"]]));

    // The gate loses its check, and the monitor's code ends in a WRPKRU.
    let [monitor, _, bytes] = segments(&image).next().unwrap();
    let (unchecked, _) = changed(&[(write + 3, &[0x90; 5]), (monitor + bytes - 3, &WRPKRU)]);
    let strays = unchecked["scan"]["strays"].as_array().unwrap();
    let owners: Vec<_> = strays.iter().map(|stray| stray["owner"].as_str().unwrap()).collect();
    match platform {
        Platform::Linux => assert_eq!(owners, ["monitor", "the gates"]),
        Platform::Qemu => assert_eq!(owners, ["the gates"]),
    }

    let (_, page) = changed(&[(find(&image, b"[\"net\",\"netdev\"]") + 8, b"<b>&'>")]);
    assert!(page.contains("&lt;b&gt;&amp;&#39;&gt;") && page.contains("&lt;i&gt;.elf"), "{page}");
    assert!(!page.contains("<b>") && !page.contains("<i>"), "{page}");
}

#[test]
fn the_audit_shows_restarts_and_a_third_holder_of_an_exchange_key() {
    let run = Run::shipped("redis-mpk3", Platform::Linux)
        .set("compartment.network.on-fault=restart")
        .set("compartment.network.max-restarts=3")
        .set("compartment.network.call-timeout=2s");
    let (found, mut image) = (audit(&run), fs::read(run.build()).unwrap());
    let [network, scheduler] = [2, 3].map(|index| &found["compartments"][index]);
    assert_eq!([&network["restart"]["max_restarts"], &network["call_timeout_ms"]], [3, 2000]);
    assert_eq!(trusted(&found, "shared-exchange"), json!([]));

    // The scheduler's row has its index and then its PKRU, which gets the key of another edge.
    let areas = with(&network["regions"], "kind", "exchange");
    let area = areas.iter().find(|area| area["shared_with"] == json!(["system"])).unwrap();
    let pkru = number(&scheduler["pkru"]);
    let row = find(&image, &[3, pkru].map(u64::to_le_bytes).concat());
    let wider = pkru & !(3 << (2 * area["key"].as_u64().unwrap()));
    image[row + 8..][..8].copy_from_slice(&wider.to_le_bytes());
    let widened = serde_json::from_str(&printed(audit_bytes(&image).0)).unwrap();
    assert_eq!(trusted(&widened, "shared-exchange"), json!([["scheduler"], ["scheduler"]]));
}

#[test]
fn a_file_that_is_no_image_of_this_version_is_refused() {
    let image = fs::read(Run::shipped("redis-mpk", Platform::Linux).build()).unwrap();
    let mut newer = image.clone();
    newer[find(&image, b"{\"version\":1") + 11] = b'9';
    for (bytes, cause) in [
        (&b"text"[..], "not a Caisson image"),
        (&image[..image.len() / 2], "not a Caisson image"),
        (&fs::read("/bin/sh").unwrap(), "it has no section .caisson.description"),
        (&newer, "another version"),
    ] {
        let (output, _) = audit_bytes(bytes);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cause), "{said}");
    }
}

/// A child of `parent` with its name, and so with its image.
fn asserting(parent: &str, assertions: &str) -> Run {
    let file = format!("./{parent}.toml");
    let profile = format!("extends = '{parent}'\n[assert]\n{assertions}\n");
    Run::shipped(&file, Platform::Linux).file(&file, &profile)
}

#[test]
fn true_assertions_pass_and_a_false_one_fails_even_a_cached_build() {
    let true_ones = "cannot-call = [['network', 'vfs'], ['netdev', 'app'], ['redis', 'netdev']]\n\
                     only-device = { net = ['net', 'netdev'], console = ['system', 'redis'] }";
    asserting("redis-mpk", true_ones).build();
    asserting("redis-mpk", "only-device.net = 'network'").build();

    for (assertion, counter_example) in [
        ("cannot-call = [['posix', 'network']]", "compartment `system` has the gate `net::accept`"),
        (
            "cannot-call = [['netdev', 'random']]",
            "compartment `network` has the gate `random::fill`",
        ),
        ("cannot-call = [['vfs', 'sched']]", "both are in compartment `system`"),
        ("cannot-call = [['system', 'app']]", "no wall keeps `system` out of `app`"),
        (
            "cannot-call = [['app', 'net']]",
            "`net::accept`, and no wall keeps `app` out of `system`",
        ),
        ("only-device.net = 'system'", "compartment `network` holds the device"),
        ("only-device.net = []", "compartment `network` holds the device"),
        ("only-device.net = 'netdev'", "`net` is in compartment `network` too"),
        ("only-device.entropy = 'system'", "no wall keeps `app` out of `system`"),
    ] {
        let said = refusal(&asserting("redis-mpk", assertion), 125);
        for part in ["error: the assertion that", "redis-mpk.toml:3", assertion, counter_example] {
            assert!(said.contains(part), "expected {part:?} in:\n{said}");
        }
    }

    let unwalled = refusal(&asserting("redis", "only-device.net = 'system'"), 125);
    assert!(unwalled.contains("no wall keeps `app` out of `system`"), "{unwalled}");
    let misspelt = refusal(&asserting("redis-mpk", "only-device.net = 'netwrok'"), 2);
    assert!(misspelt.contains("did you mean `network`?"), "{misspelt}");
}
