//! That what a guest was told is written is on the host, however the run ends.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use harness::redis::{self, Client, Reply};
use harness::{Guest, Platform, Run, connect, free_port, not_run};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::{Shell, can_mount, image_process, scratch};

harness::on_each_platform!(
    a_flush_reaches_the_host,
    a_full_disk_is_enospc,
    no_acknowledged_write_is_lost_to_fifty_kills,
    what_a_server_saves_on_sigterm_is_there_at_the_next_boot,
);

fn a_flush_reaches_the_host(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let (data, desk) = (scratch(), scratch());
    let log = desk.path().join("calls");
    let mut strace = Command::new("strace");
    strace.args(["-f", "--seccomp-bpf", "-y", "--signal=none", "--trace=fsync,fdatasync", "-o"]);
    strace.arg(&log);
    let mut shell = Shell::under(strace, platform, data.path());
    shell.does("mkdir /data/directory");
    for name in ["whole", "contents", "unflushed"] {
        shell.does(&format!("write /data/{name} text"));
    }
    for command in ["fsync /data/whole", "fdatasync /data/contents", "fsync /data/directory"] {
        shell.does(command);
    }
    shell.0.finish().assert_status(0);
    let calls = fs::read_to_string(log).unwrap();
    let flushed = ["whole", "contents", "directory", "unflushed"].map(|name| {
        calls.lines().any(|call| call.contains("sync(") && call.contains(&format!("/{name}>")))
    });
    assert_eq!(flushed, [true, true, true, false], "{calls}");
}

fn a_full_disk_is_enospc(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    if launch::private_link_support().is_err() {
        return not_run("a small disk needs a user namespace");
    }
    let data = scratch();
    let mut small_disk = Command::new("unshare");
    let script = r#"mount -t tmpfs -o size=1m,nr_inodes=4 small "$0" && exec "$@""#;
    small_disk.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(data.path());
    let mut shell = Shell::under(small_disk, platform, data.path());
    for command in ["fill /data/file", "fill /data/file appending"] {
        shell.fails(command, Errno::NOSPC);
        assert_eq!(shell.does("size /data/file"), (1 << 20).to_string());
        shell.fails("write /data/other text", Errno::NOSPC);
        shell.does("unlink /data/file");
        shell.does("write /data/other text");
        shell.does("unlink /data/other");
    }
    (1..4).for_each(|number| drop(shell.does(&format!("mkdir /data/{number}"))));
    shell.fails("mkdir /data/4", Errno::NOSPC);
}

/// Launches an image as it is, which spares fifty checks that it is up to date.
fn start_redis(platform: Platform, image: &Path, data: &Path, settings: &[&str]) -> (Guest, u16) {
    let (mut boot, desk, port) = (Command::new(env!("CARGO_BIN_EXE_boot")), scratch(), free_port());
    let result = desk.path().join("result.json");
    boot.arg(platform.name()).args([image, &result]).arg("network");
    boot.args(["--protected-mode", "no", "--dir", "/data"]).args(settings);
    boot.env("BOOT_DATA_FOLDER", data).env("BOOT_PORT", format!("{port}:{}", redis::PORT));
    let mut guest = Guest::start(boot, desk, result);
    guest.wait_for(redis::READY);
    (guest, port)
}

fn value_of(key: usize) -> String {
    format!("{key}.").repeat(1 + key % 200)
}

/// Sets keys from `first` on, several at a time, and kills the guest once it has acknowledged
/// `enough`. Returns how many it acknowledged in all.
fn write_until_killed(guest: &Guest, port: u16, first: usize, enough: usize) -> usize {
    const UNDER_WAY: usize = 16;
    const REPLY: &[u8] = b"+OK\r\n";
    let image = Pid::from_raw(image_process(guest) as i32).unwrap();
    let mut stream = connect(port).unwrap();
    let mut replies = Vec::new();
    for key in first..first + enough + UNDER_WAY {
        if key >= first + UNDER_WAY {
            let mut reply = [0; REPLY.len()];
            stream.read_exact(&mut reply).unwrap();
            replies.extend(reply);
        }
        stream.write_all(format!("SET {key} {}\r\n", value_of(key)).as_bytes()).unwrap();
    }
    kill_process(image, Signal::KILL).unwrap();
    // The connection may end with a reset.
    let _ = stream.read_to_end(&mut replies);
    assert!(replies.chunks(REPLY.len()).all(|reply| REPLY.starts_with(reply)));
    replies.len() / REPLY.len()
}

fn no_acknowledged_write_is_lost_to_fifty_kills(platform: Platform) {
    const KILLS: usize = 50;
    if !can_mount(platform) {
        return;
    }
    let (data, image) = (scratch(), Run::shipped("redis", platform).build());
    let settings = ["--save", "", "--appendonly", "yes", "--appendfsync", "always"];
    let (mut acknowledged, mut checked) = (0, 0);
    for round in 0..=KILLS {
        let (guest, port) = start_redis(platform, &image, data.path(), &settings);
        let mut client = Client::connect(port);
        let keys = if round == KILLS { 0 } else { checked }..acknowledged;
        client.send(keys.clone().map(|key| ["GET".into(), key.to_string()]));
        for key in keys {
            assert_eq!(client.receive(), Reply::text(value_of(key)), "after {round} kills");
        }
        checked = acknowledged;
        acknowledged += write_until_killed(&guest, port, acknowledged, 1 + round * 7 % 40);
        assert_ne!(guest.finish().status, 0);
    }
}

fn what_a_server_saves_on_sigterm_is_there_at_the_next_boot(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let (data, image) = (scratch(), Run::shipped("redis", platform).build());
    let settings = ["--save", "86400 1000000"];
    let (guest, port) = start_redis(platform, &image, data.path(), &settings);
    assert_eq!(Client::connect(port).call("SET key kept"), Reply::text("OK"));
    assert_eq!(fs::read_dir(&data).unwrap().count(), 0);
    let ended = guest.terminate();
    assert!(ended.assert_status(0).stdout.contains("DB saved on disk"), "{ended}");

    let (_guest, port) = start_redis(platform, &image, data.path(), &settings);
    assert_eq!(Client::connect(port).call("GET key"), Reply::text("kept"));
}
