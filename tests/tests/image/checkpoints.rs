//! A running system is written to a file, and resumed from it by a run in another folder.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{SystemTime, UNIX_EPOCH};

use harness::redis::{self, Client, Reply};
use harness::{Compiled, Guest, Platform, Run, free_port, not_run, tool};
use rustix::fs::{FlockOperation, fcntl_lock};
use tempfile::TempDir;

harness::on_each_platform!(
    redis_with_a_million_keys_has_the_same_digest,
    walled_redis_goes_on_and_is_restored_twice,
    several_processes_keep_their_memory_pipes_and_files,
    a_rust_application_listens_again,
);

/// Where the format's version is, and the protocol's.
const VERSION_OFFSETS: [usize; 2] = [16, 20];

/// A checkpoint in a folder of its own.
struct Saved {
    path: PathBuf,
    folder: TempDir,
}

fn ask(guest: &Guest, file: &Path, options: &[&str]) -> Output {
    let id = guest.processes()[0].to_string();
    tool().args(["checkpoint", "--pid", &id]).arg(file).args(options).output().unwrap()
}

#[track_caller]
fn assert_refused(output: Output, status: i32, cause: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && said.contains(cause), "{output:?}");
}

impl Saved {
    #[track_caller]
    fn from(guest: &Guest, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("system.checkpoint");
        let output = ask(guest, &path, options);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        Self { path, folder }
    }

    #[track_caller]
    fn stopping(guest: Guest) -> Self {
        let saved = Self::from(&guest, &["--stop"]);
        guest.finish().assert_ending(0, "launcher", "checkpoint");
        saved
    }

    fn restore(&self) -> Run {
        Run::restore(&self.path)
    }

    /// Restores Redis, on another port of the host.
    fn serve(&self) -> (Guest, Client) {
        let port = free_port();
        (self.restore().port(port, redis::PORT).start(), connect(port))
    }
}

fn connect(port: u16) -> Client {
    harness::wait_until(|| harness::connect(port));
    Client::connect(port)
}

fn start_redis(profile: &str, platform: Platform) -> (Guest, Client) {
    let arguments = ["--save", "", "--protected-mode", "no", "--enable-debug-command", "yes"];
    let (guest, port) = redis::start(Run::shipped(profile, platform).arguments(arguments));
    (guest, Client::connect(port))
}

fn redis_with_a_million_keys_has_the_same_digest(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let is_quick = platform == Platform::Linux || launch::kvm_support().is_ok();
    let mut keys = 1_000_000;
    if !is_quick && std::env::var_os("CAISSON_SLOW_TESTS").is_none() {
        not_run("under emulation it has only 20,000 keys; set CAISSON_SLOW_TESTS=1");
        keys = 20_000;
    }
    let (original, mut client) = start_redis("redis", platform);
    assert_eq!(client.call(&format!("DEBUG POPULATE {keys}")), Reply::text("OK"));
    let digest = client.call("DEBUG DIGEST");
    assert!(matches!(&digest, Reply::Text(text) if text.len() == 40 && *text != [b'0'; 40]));
    let saved = Saved::stopping(original);

    let (restored, mut client) = saved.serve();
    assert_eq!(client.call("DBSIZE"), Reply::Integer(keys));
    assert_eq!(client.call("DEBUG DIGEST"), digest);
    restored.terminate().assert_status(0);
}

fn walled_redis_goes_on_and_is_restored_twice(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let (original, mut first) = start_redis("redis-mpk3", platform);
    assert_eq!(first.call("INCR count"), Reply::Integer(1));
    // A checkpoint that cannot be stored stops nothing.
    assert_refused(ask(&original, "/no/such/folder".as_ref(), &["--stop"]), 125, "cannot write");
    let saved = Saved::from(&original, &[]);
    assert_eq!(first.call("INCRBY count 10"), Reply::Integer(11));

    let [(one, mut second), (other, mut third)] = [saved.serve(), saved.serve()];
    assert_eq!(second.call("INCRBY count 100"), Reply::Integer(101));
    assert_eq!(third.call("INCR count"), Reply::Integer(2));
    // The first client's connection has been reset, and the probe's closed.
    harness::wait_until(|| Some(third.info("connected_clients")).filter(|&it| it == 1).ok_or(()));
    assert_eq!(first.call("INCR count"), Reply::Integer(12));

    let (last, mut fourth) = Saved::stopping(one).serve();
    assert_eq!(fourth.call("INCR count"), Reply::Integer(102));
    for guest in [original, other, last] {
        guest.terminate().assert_status(0);
    }
}

/// What `checkpoint.c` says of its state, and its random number.
#[track_caller]
fn examine(guest: &mut Guest) -> (String, String) {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let asked = now();
    guest.write_input(b"\n");
    let [state, random, time] = ["; ", " ", "\n"].map(|end| guest.wait_for(end));
    assert!((asked - 1..=now() + 1).contains(&time.parse().unwrap()), "{time} at {asked}");
    (state, random)
}

fn several_processes_keep_their_memory_pipes_and_files(platform: Platform) {
    several_processes_are_restored(platform, "ring");
}

#[test]
fn several_processes_are_restored_under_a_nested_monitor() {
    several_processes_are_restored(Platform::Qemu, "nested");
}

fn several_processes_are_restored(platform: Platform, monitor: &str) {
    if !platform.runs_binaries() {
        return;
    }
    let (program, data) = (Compiled::new("checkpoint.c"), tempfile::tempdir().unwrap());
    let mount = |folder: &Path| ["--mount".into(), format!("{}:/data:rw", folder.display())];
    let run = Run::binary(&program.path, platform).set(&format!("machine.monitor={monitor}"));
    let mut original = run.options(mount(data.path())).start();
    original.wait_for("ready\n");
    assert_eq!(examine(&mut original).0, "2 aA written written");
    let saved = Saved::stopping(original);
    drop(program);

    let (log, copy) = (data.path().join("log"), saved.folder.path().join("copy"));
    fs::create_dir(&copy).unwrap();
    fs::copy(&log, copy.join("log")).unwrap();
    let mut here = saved.restore().start();
    let mut there = saved.restore().options(mount(&copy)).start();
    let [first, second] = [&mut here, &mut there].map(examine);
    assert_eq!([&first.0, &second.0], ["4 bB written ESTALE"; 2]);
    assert_ne!(first.1, second.1);
    assert_eq!(examine(&mut here).0, "6 cC written ESTALE");
    let file = File::options().write(true).open(&log).unwrap();
    let lock = || fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    assert!(platform == Platform::Qemu || lock().is_err());
    here.finish().assert_status(3).assert_says("`reused` is stale");
    there.finish().assert_status(3);
    let read = |path: PathBuf| fs::read_to_string(path).unwrap();
    let contents = [log.clone(), copy.join("log"), data.path().join("reused")].map(read);
    assert_eq!(contents, ["aAbBcC", "aAbB", ""]);

    if platform == Platform::Linux {
        harness::wait_until(lock);
        let mut locked_out = saved.restore().start();
        assert_eq!(examine(&mut locked_out).0, "4 bB ESTALE ESTALE");
        locked_out.finish().assert_says("another program holds its lock");
    }
    let read_only = ["--mount".into(), format!("{}:/data", copy.display())];
    saved.restore().options(read_only).finish().assert_status(2).assert_says("add `:rw`");
    drop(data);
    saved.restore().finish().assert_status(2).assert_says("at /data, which is missing");
}

fn a_rust_application_listens_again(platform: Platform) {
    use std::io::Write;

    if !platform.has_network() {
        return;
    }
    let port = free_port();
    let mut original = Run::shipped("iperf", platform).port(port, 5001).start();
    original.wait_for("Listening");
    // With no `--port`, it is forwarded the same one.
    let saved = Saved::stopping(original);
    let mut restored = saved.restore().start();
    harness::wait_until(|| harness::connect(port)).write_all(&[0; 1000]).unwrap();
    restored.wait_for(" sent ");
}

#[test]
fn a_damaged_or_mismatched_file_is_refused() {
    let mut shell = Run::shipped("sqlite", Platform::Linux).options(["--name", "refused"]).start();
    shell.write_input(b"create table t as select 6 * 7; select 'ready';\n");
    shell.wait_for("ready");
    let named = |name| tool().args(["checkpoint", "/dev/full/x", "--name", name]).output().unwrap();
    assert_refused(named("refused"), 125, "cannot write /dev/full/x");
    assert_refused(named("no-such-run"), 2, "no run of yours is named");
    let saved = Saved::stopping(shell);

    let (whole, path) = (fs::read(&saved.path).unwrap(), saved.folder.path().join("changed"));
    let flipped = |offset: usize| {
        let mut bytes = whole.clone();
        bytes[offset] ^= 0x10;
        bytes
    };
    for (bytes, cause) in [
        (whole[..whole.len() / 2].into(), "damaged"),
        (whole[..whole.len() - 1].into(), "damaged"),
        ([&whole[..], b"\0"].concat(), "damaged"),
        (flipped(whole.len() / 2), "damaged"),
        (flipped(whole.len() - 40), "damaged"),
        (flipped(VERSION_OFFSETS[0]), "needs a newer Caisson"),
        (flipped(VERSION_OFFSETS[1]), "needs a newer Caisson"),
        (b"REDIS0011".repeat(100), "not a checkpoint"),
        (Vec::new(), "not a checkpoint"),
    ] {
        fs::write(&path, bytes).unwrap();
        Run::restore(&path)
            .finish()
            .assert_ending(2, "launcher", "launch-failed")
            .assert_says(cause);
    }
    let elsewhere = saved.restore().options(["--platform", "qemu"]).finish();
    elsewhere.assert_status(2).assert_says("taken on `linux`");

    let query = saved.folder.path().join("query");
    fs::write(&query, "select * from t;\n").unwrap();
    let mut restore = tool();
    restore.arg("restore").arg(&saved.path).args(["--timeout", "60"]);
    let output = restore.stdin(File::open(query).unwrap()).output().unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"42\n"), "{output:?}");
}

#[test]
fn a_cpu_with_fewer_features_is_refused() {
    let on = |run: Run, cpu| run.options(["--accel", "tcg"]).tool_variable("CAISSON_QEMU_CPU", cpu);
    let mut shell = on(Run::shipped("sqlite", Platform::Qemu), "max,-aes").start();
    shell.write_input(b"select 'ready';\n");
    shell.wait_for("ready");
    let saved = Saved::stopping(shell);
    let refused = on(saved.restore(), "max,-aes,-avx2").finish();
    refused.assert_ending(125, "monitor", "refused").assert_says("may use: avx2\n");
    on(saved.restore(), "max").finish().assert_status(0);
}

#[test]
fn a_system_of_several_vms_is_refused_and_goes_on() {
    let mut shell = Run::shipped("sqlite-ept", Platform::Linux).start();
    shell.write_input(b"select 'ready';\n");
    shell.wait_for("ready");
    let file = shell.folder().join("saved");
    assert_refused(ask(&shell, &file, &["--stop"]), 125, "`ept` compartments");
    assert!(!file.exists());
    shell.write_input(b"select 6 * 7;\n");
    shell.wait_for("42");
}

/// The file holds `iperf`'s image as the first release with checkpoints built it, and is never rewritten.
#[test]
fn a_checkpoint_of_version_1_resumes() {
    use std::io::Write;

    if !Platform::Qemu.has_network() {
        return;
    }
    let (file, port) = (harness::folder().join("checkpoints/version-1.checkpoint"), free_port());
    let mut restored = Run::restore(&file).port(port, 5001).start();
    harness::wait_until(|| harness::connect(port)).write_all(&[0; 1000]).unwrap();
    restored.wait_for(" sent ");
}
