//! `audit` tells what is in the image, whatever the profile says, and `[assert]` is held to it.

use std::fs;
use std::path::Path;
use std::process::Output;

use harness::{Platform, Run};
use object::{Object, ObjectSymbol};
use serde_json::{Value, json};

use crate::ept::traveller;
use crate::layout::{EPT, SWITCHED};

harness::on_each_platform!(
    the_audit_shows_compartments_gates_and_what_is_trusted,
    the_audit_follows_the_code,
    the_audit_shows_each_vm_and_what_passes_between_them,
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

fn offset_of(image: &[u8], address: u64) -> usize {
    let address = address as usize;
    let mut holding =
        segments(image).filter(|[_, start, bytes]| (*start..start + bytes).contains(&address));
    holding.next().map(|[offset, start, _]| offset + address - start).unwrap()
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
    let gate = offset_of(&image, number(&send["address"]));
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
    assert!(page.contains("&lt;b&gt;&amp;&#x27;&gt;") && page.contains("&lt;i&gt;.elf"), "{page}");
    assert!(!page.contains("<b>") && !page.contains("<i>"), "{page}");
}

fn the_audit_shows_each_vm_and_what_passes_between_them(platform: Platform) {
    let run = Run::shipped("redis-ept", platform);
    let found = audit(&run);
    let of_vms = |key| Value::from_iter([0, 1].map(|vm| found["vms"][vm][key].clone()));
    assert_eq!(of_vms("image"), json!(run.images()));
    assert_eq!(of_vms("compartments"), json!([["app", "system"], ["network", "network-base"]]));
    assert_eq!(of_vms("devices"), json!([["console", "entropy"], ["entropy", "net"]]));
    assert_eq!((&found["keys"], &found["scan"]), (&json!(0), &Value::Null));

    let [link] = &found["links"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!(number(&link["start"]), abi::link::link_address(0, 1));
    let [channel] = &link["channels"].as_array().unwrap()[..] else { panic!("{link:#}") };
    assert_eq!([&channel["caller"], &channel["callee"]], ["system", "network"]);
    let [system, network] = [1, 2].map(|index| &found["compartments"][index]);
    for end in [system, network] {
        assert_eq!(with(&end["regions"], "kind", "shared")[0]["start"], channel["start"]);
    }
    let remote = with(&system["gates"], "mechanism", "ept");
    let local = audit(&Run::shipped("redis-mpk", platform));
    let names = |gates: Vec<&Value>| Vec::from_iter(gates.iter().map(|it| it["function"].clone()));
    assert_eq!(names(remote), names(with(&local["compartments"][1]["gates"], "callee", "network")));
    let edges = found["edges"].as_array().unwrap().iter();
    let edges = edges.map(|it| json!([it["caller"], it["callee"], it["mechanism"]]));
    let expected = [
        ["app", "system", "none"],
        ["system", "network", "ept"],
        ["network", "network-base", "none"],
    ];
    assert_eq!(Value::from_iter(edges), json!(expected));
    assert_eq!(trusted(&found, "shared-key"), of_vms("compartments"));
    assert_eq!(network["call_timeout_ms"], 30_000);
    assert_eq!(trusted(&found, "untimed-peer"), json!([["app", "system"]]));

    let text = printed(run.verb("audit", &["--html", "page.html"]));
    assert!(text.contains("\nVM 1\n") && text.contains("net in network (ept): accept"), "{text}");
    let page = fs::read_to_string(run.folder().join("page.html")).unwrap();
    assert!(page.contains(">VM 1</h3>") && page.contains("class=\"edge ept\""), "{page}");
}

fn audit_files(images: &[&Path]) -> Output {
    harness::tool().args(["audit", "--json", "--image"]).args(images).output().unwrap()
}

#[test]
fn the_audit_of_several_vms_follows_their_images_and_needs_them_all() {
    let run = traveller(&[("far", EPT), ("near", SWITCHED), ("tally", SWITCHED)], Platform::Linux);
    let run = run.set("compartment.far.call-timeout=2s");
    let (found, images) = (audit(&run), run.images());
    let [first, second] = [&*images[0], &*images[1]];
    assert_eq!(
        serde_json::from_str::<Value>(&printed(audit_files(&[second, first]))).unwrap(),
        found
    );
    assert_eq!(with(&found["compartments"], "name", "far")[0]["call_timeout_ms"], 2000);
    for kind in ["shared-exchange", "wrong-keys", "stray-key-write"] {
        assert_eq!(trusted(&found, kind), json!([]), "{kind}");
    }
    let foreign = Run::shipped("redis-ept", Platform::Linux).images();
    for (files, cause) in [
        (&[first][..], "give the image of `far` too"),
        (&[first, second, second], "not the image of another VM of the same system"),
        (&[first, &foreign[1]], "not the image of another VM of the same system"),
    ] {
        let output = audit_files(files);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cause), "{said}");
    }

    // `near`'s runtime gets a WRPKRU, and `far` lets it call `plant` where it had `linger`.
    let [mut caller, mut callee] = [first, second].map(|path| fs::read(path).unwrap());
    let symbol = |image: &[u8], name: &str| {
        object::File::parse(image).unwrap().symbol_by_name(name).unwrap().address()
    };
    let runtime = offset_of(&caller, symbol(&caller, "caisson.in.near.rpc.call"));
    caller[runtime..][..3].copy_from_slice(&WRPKRU);
    let [linger, load, plant] = ["linger", "load", "plant"]
        .map(|gate| symbol(&callee, &format!("caisson.gate.far.{gate}")).to_le_bytes());
    let entry = find(&callee, &[linger, load].concat());
    callee[entry..][..8].copy_from_slice(&plant);
    let paths = [("caller", caller), ("callee", callee)].map(|(name, bytes)| {
        fs::write(run.folder().join(name), bytes).unwrap();
        run.folder().join(name)
    });
    let changed: Value =
        serde_json::from_str(&printed(audit_files(&[&paths[0], &paths[1]]))).unwrap();
    assert_eq!(changed["scan"]["strays"][0]["owner"], "near");
    let plants = |audit: &Value| {
        with(&with(&audit["compartments"], "name", "near")[0]["gates"], "function", "plant").len()
    };
    assert_eq!([plants(&found), plants(&changed)], [0, 1]);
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

    // The scheduler's row has its PKRU, which gets the key of another edge, and then its rights.
    let areas = with(&network["regions"], "kind", "exchange");
    let area = areas.iter().find(|area| area["shared_with"] == json!(["system"])).unwrap();
    let pkru = number(&scheduler["pkru"]);
    let row =
        find(&image, &[pkru, abi::call::Rights::SCHEDULE.bits()].map(u64::to_le_bytes).concat());
    let wider = pkru & !(3 << (2 * area["key"].as_u64().unwrap()));
    image[row..][..8].copy_from_slice(&wider.to_le_bytes());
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

#[test]
fn assertions_are_held_against_every_vm() {
    let true_ones = "cannot-call = [['network', 'system'], ['app', 'netdev'], ['net', 'vfs']]\n\
                     only-device = { net = 'network', entropy = ['app', 'system', 'network'] }";
    asserting("redis-ept", true_ones).build();

    for (assertion, counter_example) in [
        ("cannot-call = [['posix', 'network']]", "compartment `system` has the gate `net::accept`"),
        ("cannot-call = [['app', 'net']]", "and no wall keeps `app` out of `system`"),
        ("cannot-call = [['net', 'random']]", "compartment `network` has the gate `random::fill`"),
        ("only-device.net = 'system'", "compartment `network` holds the device"),
        ("only-device.entropy = ['app', 'system']", "compartment `network-base` holds the device"),
    ] {
        let said = refusal(&asserting("redis-ept", assertion), 125);
        assert!(said.contains(counter_example), "expected {counter_example:?} in:\n{said}");
    }
}

#[test]
fn a_diff_says_what_became_more_and_less_isolated() {
    let changes = |before: &str, after: Run| {
        let diff: Value =
            serde_json::from_str(&printed(after.verb("audit", &["--json", "--diff", before])))
                .unwrap();
        let changes = diff["changes"].as_array().unwrap().iter();
        Vec::from_iter(changes.map(|it| {
            format!("{} {}", it["direction"].as_str().unwrap(), it["text"].as_str().unwrap())
        }))
    };
    let has = |changes: &[String], start: &str, end: &str| {
        assert!(
            changes.iter().any(|it| it.starts_with(start) && it.ends_with(end)),
            "{changes:#?}"
        );
    };
    let shipped = |name| Run::shipped(name, Platform::Qemu);
    assert!(changes("redis-mpk", shipped("redis-mpk")).is_empty());

    let walled = changes("redis", shipped("redis-mpk"));
    has(&walled, "more The wall that guards `net` and `netdev`", "none -> mpk-switched-stack.");
    has(&walled, "more `console`", "rights to `net-device` and `packets`.");
    has(&walled, "more `net` and `netdev` lose a way to call `console`", "`vfs`.");
    assert!(walled.iter().all(|it| it.starts_with("more")), "{walled:#?}");

    let looser = shipped("redis-mpk-shared").set("network.allow=db.example.org:5432");
    let looser = changes("redis-hardened", looser.set("machine.insecure-allow-wrpkru=true"));
    has(&looser, "less The wall", "mpk-switched-stack -> mpk-shared-stack.");
    has(&looser, "less `net`, `netdev` and `redis` lose hardening by `asan`", ".");
    has(&looser, "less The system gains", "`insecure-allow-wrpkru`.");
    has(&looser, "less The system gains a way out", "`db.example.org:5432`.");
    assert!(looser.iter().all(|it| it.starts_with("less")), "{looser:#?}");

    let profile = "app.sources = ['main.c']\n\
                   compartment.app.hardening = ['asan', 'ubsan', 'cfi', 'stack-protector']";
    let program = Run::profile(profile, Platform::Qemu).file("main.c", "int main(void) {}");
    let weaker = changes("./test.toml", program.set("compartment.app.libc-hardening=[]"));
    assert_eq!(weaker.len(), 1, "{weaker:#?}");
    has(&weaker, "less `c-program` loses the libc's hardening by `asan`", ".");
}
