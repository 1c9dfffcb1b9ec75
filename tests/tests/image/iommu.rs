//! Behind an IOMMU a driver owns its queues, and its device reaches only its buffers.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE};
use harness::redis::{self, Client, Reply};
use harness::{Platform, Run, free_port, output, tool, wait_until};
use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::Value;

const PROFILE: &str = r#"
    app.path = "{tests}/apps/bystander"
    component.marksman.path = "{tests}/components/marksman"
    machine.iommu = true
    [compartment.driver]
    components = ["marksman"]
    isolation = "mpk-switched-stack"
"#;

/// The control: the IOMMU is there, and QEMU puts no device behind it.
const NO_TRANSLATION: &str = "s/^q35,/q35,default-bus-bypass-iommu=on,/";

const RETURN_ZERO: [u8; 3] = [0x31, 0xc0, 0xc3];

struct Image(PathBuf);

#[derive(Debug)]
struct Ending {
    lines: Vec<String>,
    stderr: String,
    result: Value,
}

fn locate<'a>(file: &'a object::File<'a>, name: &str) -> (u64, object::Section<'a, 'a>) {
    let demangled = |name| format!("{:#}", rustc_demangle::demangle(name));
    let symbol = file.symbols().find(|it| demangled(it.name().unwrap()) == name).expect(name);
    (symbol.address(), file.section_by_index(symbol.section_index().unwrap()).unwrap())
}

impl Image {
    fn build(settings: &[&str]) -> Option<Self> {
        let run = Run::profile(PROFILE, Platform::Qemu);
        let run = settings.iter().fold(run, |run, setting| run.set(setting));
        Platform::Qemu.has_keys().then(|| Self(run.build().canonicalize().unwrap()))
    }

    /// A symbol's physical address, and the six bytes there as the application prints them.
    fn find(&self, name: &str) -> (u64, String) {
        let bytes = fs::read(&self.0).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let (address, section) = locate(&file, name);
        let contents = section.data_range(address, 6).unwrap().unwrap();
        (address - IMAGE_BASE + IMAGE_PHYSICAL_BASE, contents.escape_ascii().to_string())
    }

    /// A copy in `folder`, in which a function of the monitor's only returns zero.
    fn without(&self, function: &str, folder: &Path) -> Self {
        let mut bytes = fs::read(&self.0).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let (address, section) = locate(&file, function);
        let offset = section.file_range().unwrap().0 + address - section.address();
        bytes[offset as usize..][..RETURN_ZERO.len()].copy_from_slice(&RETURN_ZERO);
        fs::write(folder.join("image"), bytes).unwrap();
        Self(folder.join("image"))
    }

    /// Boots it on a machine whose every argument has been through the `sed` script `change`.
    fn boot(&self, change: &str, actions: &str) -> Ending {
        let (folder, path) = (tempfile::tempdir().unwrap(), env::var("PATH").unwrap());
        let script = r#"#!/bin/sh
            for each; do shift; set -- "$@" "$(printf '%s\n' "$each" | sed "$CHANGE")"; done
            PATH=${PATH#*:} exec qemu-system-x86_64 "$@""#;
        let text = folder.path().join("text");
        fs::write(&text, script).unwrap();
        fs::set_permissions(&text, fs::Permissions::from_mode(0o755)).unwrap();
        // Another test's child could inherit a file that is open for writing here.
        output(Command::new("cp").args(["text", "qemu-system-x86_64"]).current_dir(&folder));
        let mut command = Command::new(env!("CARGO_BIN_EXE_boot"));
        command.env("PATH", format!("{}:{path}", folder.path().display())).env("CHANGE", change);
        command.arg("qemu").arg(&self.0).args(["result", "network"]).args(actions.split(' '));
        let run = command.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
        let result = fs::read(folder.path().join("result")).unwrap_or_default();
        Ending {
            lines: String::from_utf8_lossy(&run.stdout).lines().map(Into::into).collect(),
            stderr: String::from_utf8_lossy(&run.stderr).into(),
            result: serde_json::from_slice(&result).unwrap_or_default(),
        }
    }
}

impl Ending {
    #[track_caller]
    fn assert_prints(&self, lines: &[&str]) -> &Self {
        assert!(self.lines == lines && self.result["status"] == 0, "{self:#?}");
        self
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        assert!(self.result["status"] == 125 && self.stderr.contains(cause), "{self:#?}");
    }
}

#[test]
fn dma_at_another_compartment_or_the_monitor_is_stopped_and_succeeds_in_the_control() {
    let Some(image) = Image::build(&[]) else { return };
    for (symbol, owner, region) in
        [("bystander::SECRET", "app", "statics"), ("_start", "monitor", "code")]
    {
        let (address, contents) = image.find(symbol);
        for access in ["read", "write"] {
            let ending = image.boot("", &format!("echo {access}={address}"));
            let fields = ["fault", "compartment", "access", "owner", "region"];
            let found = fields.map(|field| ending.result[field].as_str().unwrap_or_default());
            assert_eq!(found, ["dma", "driver", access, owner, region], "{ending:#?}");
            let page = address & !0xfff;
            let told =
                format!("tried to {access} physical page {page:#x}, in the {region} of {owner}");
            assert!(ending.stderr.contains("in driver: the network device at 00:"), "{ending:#?}");
            assert!(ending.stderr.contains(&told) && ending.lines == ["plainy"], "{ending:#?}");
        }
        let actions = format!("read={address} write={address} read={address} secret");
        let secret = if owner == "app" { "ruined" } else { "hidden" };
        image
            .boot(NO_TRANSLATION, &actions)
            .assert_prints(&[&contents, "passed", "ruined", secret]);
    }
}

#[test]
fn a_blocked_driver_is_restarted_once_and_the_secret_is_whole() {
    let Some(image) = Image::build(&["compartment.driver.on-fault=restart"]) else { return };
    let (address, _) = image.find("bystander::SECRET");
    let ending = image.boot("", &format!("write={address} secret submit read={address} echo"));
    ending.assert_prints(&["failed", "hidden", "plainy", "failed", "plainy"]);
    assert_eq!(ending.stderr.matches("; restarting driver").count(), 2, "{ending:#?}");
}

#[test]
fn the_monitor_writes_descriptors_until_the_driver_takes_the_queues() {
    let audit = Run::profile(PROFILE, Platform::Qemu).verb("audit", &[]);
    assert!(String::from_utf8_lossy(&audit.stdout).contains("`driver` owns the network"));
    let Some(image) = Image::build(&[]) else { return };
    image.boot("", "submit echo submit").assert_prints(&["plainy", "plainy", "denied"]);
}

#[test]
fn a_forged_interrupt_does_nothing_or_ends_the_machine() {
    let Some(image) = Image::build(&[]) else { return };
    let (page_fault, timer, spurious, no_gate, smi, nmi, init) =
        (14, 32, 47, 128, 0x200, 0x400, 0x500);
    let harmless = [page_fault, timer, spurious, no_gate, smi, nmi];
    let actions = harmless.map(|data| format!("interrupt={data}")).join(" ");
    image.boot("", &actions).assert_prints(&["passed"; 6]);
    for (guard, data) in [("init", page_fault), ("dismiss_interrupt", no_gate)] {
        let folder = tempfile::tempdir().unwrap();
        let control =
            image.without(&format!("kernel::platform::qemu::forgery::{guard}"), folder.path());
        let ending = control.boot("", &format!("echo interrupt={data}"));
        assert!(ending.lines == ["plainy"] && ending.result["cause"] == "fault", "{ending:#?}");
    }
    let ending = image.boot("", &format!("echo interrupt={init}"));
    assert!(ending.lines == ["plainy"] && ending.result["status"] == 125, "{ending:#?}");
    assert!(ending.stderr.contains("exit status: 0"), "{ending:#?}");
}

#[test]
fn a_machine_that_does_not_translate_every_device_is_refused() {
    let Some(image) = Image::build(&[]) else { return };
    for (change, cause) in [
        ("s/^intel-iommu.*/pvpanic/", "this image needs an IOMMU"),
        ("s/^intel-iommu/&,dma-translation=off/", "needs an IOMMU that translates"),
        ("/^virtio-net/s/,iommu_platform=on//", "would bypass the IOMMU"),
        ("/^virtio-rng/s/,iommu_platform=on//", "would bypass the IOMMU"),
    ] {
        image.boot(change, "echo").assert_refused(cause);
    }
}

#[test]
fn ring_0_has_no_way_round_the_iommu() {
    let Some(image) = Image::build(&["machine.monitor=nested"]) else { return };
    // Open ports would give the host bridge's identifiers, 0x29c08086, and the Q of "QEMU".
    image.boot("", "ports echo interrupt=512").assert_prints(&["Ok((0, 0))", "plainy", "passed"]);
    let ending = image.boot("", &format!("write={}", image.find("_start").0));
    assert!(ending.result["fault"] == "dma" && ending.result["owner"] == "monitor", "{ending:#?}");
    for (change, cause) in [
        ("s/smm=off/smm=on/", "no system management mode"),
        ("s/i8042=off/i8042=on/", "no A20 gate"),
        ("s/dma_enabled=off/dma_enabled=on/", "fw_cfg does no DMA"),
        ("s/vapic=off/vapic=on/", "no kvmvapic"),
        ("s/^pci-serial/pvpanic/", "a device to cover fw_cfg's ports"),
    ] {
        image.boot(change, "echo").assert_refused(cause);
    }
}

#[test]
fn check_refuses_other_platforms_and_a_second_driver() {
    let run = |platform| Run::shipped("redis-mpk", platform).set("machine.iommu=true");
    assert!(run(Platform::Qemu).check().contains("network may own the network device's queues"));
    let second = Run::profile(PROFILE, Platform::Qemu)
        .file("main.c", "int main(void) {}")
        .set("app.sources=['main.c']");
    for (run, cause) in [
        (run(Platform::Linux), "the `linux` platform has no IOMMU"),
        (run(Platform::Qemu).on_xen(), "the `xen` platform has no IOMMU"),
        (second, "both have the `net-device` right"),
    ] {
        let checked = run.verb("check", &[]);
        let said = String::from_utf8_lossy(&checked.stderr);
        assert!(!checked.status.success() && said.contains(cause), "{said}");
    }
}

fn redis_behind_an_iommu(profile: &str) -> Run {
    let arguments = ["--save", "", "--protected-mode", "no", "--dir", "/data"];
    let run = Run::shipped(profile, Platform::Qemu).set("machine.iommu=true");
    let run = run.file("data/.keep", "");
    let mount = format!("{}/data:/data:rw", run.folder().display());
    run.options(["--mount", &mount]).arguments(arguments)
}

/// Enough to go round both rings several times.
fn exchange_a_large_value(port: u16) {
    let (mut client, value) = (Client::connect(port), vec![b'v'; 1 << 20]);
    client.send([[&b"SET"[..], b"large", &value]]);
    assert_eq!(client.receive(), Reply::text("OK"));
    assert!(client.call("GET large") == Reply::Text(value));
}

/// How often the driver took the queues, submitted and reaped through the monitor.
fn monitor_calls(result: &Value) -> [u64; 3] {
    let rows = result["crossings"].as_array().unwrap();
    let row = |gate| rows.iter().find(|row| row["callee"] == "monitor" && row["gate"] == gate);
    ["take_queues", "submit", "reap"].map(|gate| row(gate).unwrap()["count"].as_u64().unwrap())
}

#[test]
fn redis_serves_with_no_monitor_call_for_a_packet() {
    for profile in ["redis-mpk", "redis-ept"].into_iter().filter(|_| Platform::Qemu.has_keys()) {
        let (guest, port) = redis::start(redis_behind_an_iommu(profile).options(["--stats"]));
        exchange_a_large_value(port);
        assert_eq!(Client::connect(port).call("SAVE"), Reply::text("OK"));
        assert!(guest.folder().join("data/dump.rdb").exists());
        let run = guest.terminate();
        assert_eq!(monitor_calls(&run.assert_status(0).result), [1, 0, 0], "{run}");
    }
}

#[test]
fn a_restarted_network_takes_its_queues_again() {
    if !Platform::Qemu.has_keys() {
        return;
    }
    let options = ["--stats", "--inject-fault", "network:1"];
    let run = redis_behind_an_iommu("redis-restart").set("compartment.network.max-restarts=1000");
    let (mut guest, port) = redis::start(run.options(options));
    let is_served = || {
        let mut stream = harness::connect(port)?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(2)))?;
        std::io::Write::write_all(&mut stream, b"PING\r\n")?;
        std::io::Read::read_exact(&mut stream, &mut [0; b"+PONG\r\n".len()])
    };
    wait_until(is_served);
    guest.wait_for_diagnostic("restarting network");
    wait_until(is_served);
    let run = guest.terminate();
    assert!(matches!(monitor_calls(&run.assert_status(0).result), [(2..), 0, 0]), "{run}");
}

#[test]
fn a_checkpoint_is_restored_behind_an_iommu() {
    if !Platform::Qemu.has_keys() {
        return;
    }
    let (mut original, port) =
        redis::start(redis_behind_an_iommu("redis-mpk").options(["--stats"]));
    exchange_a_large_value(port);
    let (file, id) = (original.folder().join("saved"), original.processes()[0].to_string());
    output(tool().args(["checkpoint", "--stop", "--pid", &id]).arg(&file));
    wait_until(|| original.has_ended().then_some(()).ok_or("the original is still running"));

    let port = free_port();
    let restored = Run::restore(&file).port(port, redis::PORT).start();
    wait_until(|| harness::connect(port));
    assert_eq!(Client::connect(port).call("STRLEN large"), Reply::Integer(1 << 20));
    exchange_a_large_value(port);
    let run = restored.terminate();
    assert_eq!(monitor_calls(&run.assert_status(0).result), [1, 0, 0], "{run}");
}
