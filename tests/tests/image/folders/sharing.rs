//! A folder that the host, or another run, is using too.

use std::fs::{self, File};
use std::io::Write;

use harness::{Platform, Run};
use rustix::io::Errno;

use super::{SHELL, Shell, can_mount, image_process, mount, scratch};

harness::on_each_platform!(
    the_hosts_changes_show_at_once,
    the_host_gets_its_descriptors_back,
    runs_that_write_to_one_folder_exclude_each_other,
);

fn the_hosts_changes_show_at_once(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let data = scratch();
    let path = |name: &str| data.path().join(name);
    let mut shell = Shell::start(platform, &[(data.path(), "/data:rw")]);
    shell.does("chdir /data");
    shell.fails("read page", Errno::NOENT);
    for text in ["first", "the second"] {
        fs::write(path("next"), text).unwrap();
        fs::rename(path("next"), path("page")).unwrap();
        assert_eq!(shell.does("read page"), text);
        assert_eq!(shell.does("size page"), text.len().to_string());
    }
    fs::remove_file(path("page")).unwrap();
    fs::create_dir(path("page")).unwrap();
    assert_eq!(shell.does("list page"), ". ..");

    // Both sides append to a log, and then the host rotates it.
    let mut log = File::options().create(true).append(true).open(path("log")).unwrap();
    shell.does("open log");
    shell.does("log a");
    log.write_all(b"B").unwrap();
    shell.does("log c");
    fs::rename(path("log"), path("log.1")).unwrap();
    fs::write(path("log"), "another file").unwrap();
    shell.does("log d");
    assert_eq!([shell.does("held"), shell.does("held-size")], ["aBcd", "4"]);
    match platform {
        Platform::Linux => drop(shell.does("held-truncate")),
        Platform::Qemu => shell.fails("held-truncate", Errno::STALE),
    }
    assert_eq!(shell.does("read log"), "another file");
    assert_eq!(shell.does("list ."), ". .. log log.1 page");
}

fn the_host_gets_its_descriptors_back(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let data = scratch();
    let mut shell = Shell::start(platform, &[(data.path(), "/data:rw")]);
    let descriptors = format!("/proc/{}/fd", image_process(&shell.0));
    let count = || fs::read_dir(&descriptors).unwrap().count();
    shell.does("list /data");
    let before = count();
    let commands = "mkdir /data/a,write /data/a/file text,symlink file /data/a/link,chdir /data/a,\
        open link,log more,lock,flock,link file second,chmod second 600,rename second ../third,\
        list .,unlink file,held-truncate,unlink link,fsync .,sample ../third 20";
    commands.split(',').for_each(|command| drop(shell.does(command)));
    for mistake in
        ["read missing/file", "read ../third/below", "mkdir ../a", "rename ../a ../third"]
    {
        shell.ask(mistake).unwrap_err();
    }
    assert!(count() > before);
    ["close", "chdir /", "rmdir /data/a"].into_iter().for_each(|command| drop(shell.does(command)));
    assert_eq!(count(), before);
}

fn runs_that_write_to_one_folder_exclude_each_other(platform: Platform) {
    if !can_mount(Platform::Linux) {
        return;
    }
    let data = scratch();
    fs::write(data.path().join("file"), "text").unwrap();
    let mut first = Shell::start(platform, &[(data.path(), "/data:rw")]);
    first.does("chdir /data");
    let second = |platform| Run::program(SHELL, platform).options(mount(data.path(), "/data:rw"));
    second(Platform::Qemu).finish().assert_status(125).assert_says("another run is writing");
    let mut reader = Shell::start(Platform::Qemu, &[(data.path(), "/data")]);
    assert_eq!(reader.does("read /data/file"), "text");
    if platform == Platform::Qemu {
        second(Platform::Linux).finish().assert_status(125).assert_says("another run is writing");
        first.0.finish().assert_status(0);
        second(Platform::Qemu).finish().assert_status(0);
        return;
    }

    // On `linux` the locks themselves do it, with another run and with the host's own programs.
    let mut other_run = Shell::of(second(platform).start());
    other_run.does("chdir /data");
    for mut other in [other_run, Shell::natively(data.path())] {
        for _ in 0..2 {
            for shell in [&mut first, &mut other] {
                shell.does("open file");
            }
            for verb in ["lock", "flock"] {
                first.does(verb);
                other.fails(verb, Errno::AGAIN);
            }
            assert_eq!([first.does("locked"), other.does("locked")], ["0", "1"]);
            first.does("close");
            ["lock", "flock", "close"].into_iter().for_each(|verb| drop(other.does(verb)));
            std::mem::swap(&mut first, &mut other);
        }
    }
}
