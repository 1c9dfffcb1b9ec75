//! `package`: a folder that runs with no Rust toolchain, and a container image of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use harness::redis::{self, Client, Reply};
use harness::{Guest, Platform, Run, free_port, not_run, output};
use serde_json::{Value, json};

harness::on_each_platform!(
    a_package_runs_elsewhere_with_no_toolchain,
    the_projects_folders_travel_and_its_data_does_not,
);

/// Packages `run`'s profile, and gives the folder.
#[track_caller]
fn package(run: &Run, options: &[&str]) -> PathBuf {
    let Output { status, stdout, stderr } = run.verb("package", options);
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap().trim_end().into()
}

/// Moves a package away, and starts it with nothing but the system's own programs and no home.
fn start(package: &Path, options: &[&str]) -> Guest {
    let scratch = tempfile::Builder::new().prefix("another host, ").tempdir().unwrap();
    let (moved, result) = (scratch.path().join("moved"), scratch.path().join("result.json"));
    fs::rename(package, &moved).unwrap();
    let mut command = Command::new(moved.join("run"));
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", "/nonexistent").current_dir("/");
    command.args(["--timeout", "240", "--result"]).arg(&result).args(options);
    Guest::start(command, scratch, result)
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

fn a_package_runs_elsewhere_with_no_toolchain(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let run = Run::shipped("redis-ept", platform);
    let folder = package(&run, &[]);
    assert_eq!(folder, run.folder().canonicalize().unwrap().join("dist/redis-ept"));
    let audit: Value = serde_json::from_str(&read(folder.join("audit.json"))).unwrap();
    assert_eq!(audit["vms"][1]["image"], "images/redis-ept.network.elf");
    let licenses = read(folder.join("licenses/README.md"));
    for work in ["redis", "musl", "smoltcp", "caisson", "rust-library", "clap"] {
        assert!(licenses.contains(&format!("| {work} |")), "no {work} in {licenses}");
    }
    assert!(
        !licenses.contains("| nginx |") && !licenses.contains("| serde_derive |"),
        "{licenses}"
    );
    for file in ["redis-7.0.15/COPYING", "redis-7.0.15/deps/lua/COPYRIGHT", "musl-1.2.3/COPYRIGHT"]
    {
        assert!(read(folder.join("licenses").join(file)).contains("Copyright"));
    }
    let again = run.verb("package", &[]);
    assert_eq!(again.status.code(), Some(2), "what is there is not replaced");

    let port = free_port();
    let mut guest = start(&folder, &["--port", &format!("{port}:{}", redis::PORT)]);
    guest.wait_for(redis::READY);
    assert_eq!(Client::connect(port).call("PING"), Reply::text("PONG"));
    guest.terminate().assert_ending(0, "application", "exit");
}

const WITH_FOLDERS: &str = r#"
    extends = "sqlite"
    app.args = ["/data/new.db", "create table t(a); select readfile('/conf/motto'), readfile('/data/old');"]
    mount = [{ guest = "/conf", host = "conf" }, { guest = "/data", host = "data", writable = true }]
"#;

fn with_folders(platform: Platform) -> Run {
    Run::profile(WITH_FOLDERS, platform).file("conf/motto", "walls").file("data/old", "private")
}

fn the_projects_folders_travel_and_its_data_does_not(platform: Platform) {
    let run = with_folders(platform);
    let ended = start(&package(&run, &[]), &[]).finish();
    assert_eq!(ended.assert_status(0).stdout, "walls|\n");
    assert!(!run.folder().join("data/new.db").exists());
    assert_eq!(run.finish().assert_status(0).stdout, "walls|private\n");
}

#[test]
fn libvirt_and_xl_are_told_where_the_package_will_be() {
    let prefix = ["--prefix", "/opt/a & <b>, \"c\""];
    let run = Run::shipped("redis-mpk", Platform::Qemu);
    let domain = package(&run, &prefix).join("images/redis-mpk.elf.xml");
    output(Command::new("virt-xml-validate").arg(&domain).arg("domain"));
    let kernel = output(Command::new("xmllint").args(["--xpath", "string(//kernel)"]).arg(&domain));
    assert_eq!(kernel.trim_end(), format!("{}/images/redis-mpk.elf", prefix[1]));
    assert!(read(domain.with_extension("settings")).contains("address=dhcp\0"));

    let run = Run::shipped("hello", Platform::Qemu).on_xen();
    let domain = read(package(&run, &prefix).join("images/hello.elf.cfg"));
    assert!(domain.contains(r#"kernel = "/opt/a & <b>, \"c\"/images/hello.elf""#), "{domain}");
}

/// Unpacks a package's image, and has it run as its Deployment says: as an ordinary user with no
/// capability, on a root that is read-only. It shares this machine's network, to be reached at 127.0.0.1.
fn container(package: &Path, arguments: &[&str]) -> Option<Guest> {
    let scratch = tempfile::tempdir().unwrap();
    fs::rename(package.join("oci"), scratch.path().join("oci")).unwrap();
    let tool = |program: &str, arguments: &[&str]| {
        output(Command::new(program).args(arguments).current_dir(&scratch))
    };
    // The copy checks each digest.
    tool("skopeo", &["--insecure-policy", "copy", "--quiet", "oci:oci:latest", "oci:copy:latest"]);
    if !rustix::process::getuid().is_root() {
        not_run("only root can start a container as another user");
        return None;
    }
    tool("umoci", &["unpack", "--image", "copy:latest", "bundle"]);

    let file = scratch.path().join("bundle/config.json");
    let mut runtime: Value = serde_json::from_str(&read(file.clone())).unwrap();
    assert_eq!(runtime["process"]["user"]["uid"], 65532);
    let process = &mut runtime["process"];
    (process["terminal"], process["capabilities"]) = (json!(false), json!({}));
    process["noNewPrivileges"] = json!(true);
    let arguments = ["--timeout", "240"].iter().chain(arguments).map(|it| json!(it));
    process["args"].as_array_mut().unwrap().extend(arguments);
    runtime["root"]["readonly"] = json!(true);
    let linux = &mut runtime["linux"];
    linux["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "network");
    let tun = json!({ "path": "/dev/net/tun", "type": "c", "major": 10, "minor": 200, "fileMode": 0o666 });
    linux["devices"] = json!([tun]);
    linux["resources"] = json!({ "devices": [{ "allow": true, "type": "c", "major": 10, "minor": 200, "access": "rw" }] });
    let data = scratch.path().join("bundle/rootfs/caisson/mounts/data");
    if data.is_dir() {
        let volume =
            json!({ "destination": "/caisson/mounts/data", "source": data, "options": ["bind"] });
        runtime["mounts"].as_array_mut().unwrap().push(volume);
    }
    fs::write(file, runtime.to_string()).unwrap();

    let mut runc = Command::new("runc");
    runc.arg("--root").arg(scratch.path().join("state")).current_dir(&scratch);
    runc.args(["run", "--bundle", "bundle", &format!("caisson-test-{}", free_port())]);
    let result = scratch.path().join("no-result");
    Some(Guest::start(runc, scratch, result))
}

#[test]
fn a_container_serves_redis() {
    let name = if Platform::Linux.has_keys() { "redis-mpk" } else { "redis" };
    let run = Run::shipped(name, Platform::Linux);
    let folder = package(&run, &["--oci", "--tag", "example.org/a:1"]);
    let manifests = read(folder.join("kubernetes.yaml"));
    for line in
        ["kind: Service", "image: \"example.org/a:1\"", "containerPort: 6379", "/dev/net/tun"]
    {
        assert!(manifests.contains(line), "no {line} in {manifests}");
    }
    let port = free_port();
    let forward = ["--port", &format!("{port}:{}", redis::PORT)];
    let Some(mut guest) = container(&folder, &forward) else { return };
    guest.wait_for(redis::READY);
    assert_eq!(Client::connect(port).call("PING"), Reply::text("PONG"));
    guest.terminate().assert_status(0);
}

#[test]
fn a_container_has_the_projects_folders_and_none_of_the_hosts() {
    let run = with_folders(Platform::Linux);
    if let Some(guest) = container(&package(&run, &["--oci"]), &[]) {
        assert_eq!(guest.finish().assert_status(0).stdout, "walls|\n");
    }
    let run = run.set(r#"mount=[{ guest = "/usr", host = "/usr" }]"#);
    let refusal = run.verb("package", &["--oci", "--output", "other"]);
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("cannot show /usr"));
    assert!(refusal.status.code() == Some(2) && !run.folder().join("other").exists());
}
