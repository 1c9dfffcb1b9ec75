//! What a guest cannot do to the host. Each attempt is also made where nothing is in its way.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use harness::{Platform, Run, wait_until};
use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};
use rustix::io::Errno;

use super::{Shell, can_mount, image_process, mount, scratch};

harness::on_each_platform!(
    no_path_leaves_the_folder,
    a_read_only_folder_does_not_change,
    nothing_special_is_opened_or_made,
    the_monitor_holds_a_component_that_has_the_right,
);

/// Every name beneath `top`, with all that a change to it would show in.
fn snapshot(top: &Path) -> Vec<(PathBuf, [i64; 4])> {
    let it = fs::symlink_metadata(top).unwrap();
    let state = [it.mode().into(), it.size() as i64, it.ctime(), it.ctime_nsec()];
    let entries = it.is_dir().then(|| fs::read_dir(top).unwrap()).into_iter().flatten();
    let beneath = entries.flat_map(|entry| snapshot(&entry.unwrap().path()));
    beneath.chain([(top.into(), state)]).collect()
}

fn no_path_leaves_the_folder(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let top = scratch();
    let (data, outside) = (top.path().join("shown"), top.path().join("outside"));
    for (directory, text) in [(data.join("real"), "inside"), (outside.clone(), "secret")] {
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("file"), text).unwrap();
    }
    symlink("../outside", data.join("relative")).unwrap();
    symlink(&outside, data.join("absolute")).unwrap();
    let before = snapshot(&outside);

    let mut guest = Shell::start(platform, &[(&data, "/data:rw")]);
    let mut control = Shell::natively(&data);
    guest.does("chdir /data");
    guest.does("symlink real/../../outside own");
    let ways = ["../outside", "real/../../outside", "relative", "absolute", "own"];
    let attempts = |way: &str| {
        [
            format!("read {way}/file"),
            format!("list {way}"),
            format!("append {way}/file more"),
            format!("chmod {way}/file 600"),
            format!("touch {way}/file"),
            format!("link {way}/file linked"),
            format!("rename {way}/file taken"),
            format!("rename real/file {way}/given"),
            format!("write {way}/new text"),
            format!("mkdir {way}/directory"),
        ]
    };
    ways.into_iter().flat_map(attempts).for_each(|attempt| guest.fails(&attempt, Errno::NOENT));

    // A link means what its text does in the guest.
    guest.does("write /tmp/file guest");
    symlink("/tmp/file", data.join("temporary")).unwrap();
    assert_eq!(guest.does("read temporary"), "guest");
    guest.fails("link temporary linked", Errno::XDEV);

    // The host swaps a directory and a link to the outside, as fast as it can.
    let swap =
        || renameat_with(CWD, data.join("real"), CWD, data.join("absolute"), RenameFlags::EXCHANGE);
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                swap().and_then(|()| swap()).unwrap();
            }
        });
        let watcher = scope.spawn(|| {
            for (shell, wanted) in [(&mut guest, "i"), (&mut control, "is")] {
                let mut seen = String::new();
                wait_until(|| {
                    seen += &shell.does("sample real/file 500");
                    wanted.chars().all(|it| seen.contains(it)).then_some(()).ok_or(seen.clone())
                });
                assert!(seen.chars().all(|it| wanted.contains(it)), "{seen}");
            }
        });
        let watched = watcher.join();
        stop.store(true, Ordering::Relaxed);
        watched.unwrap();
    });
    assert_eq!(snapshot(&outside), before);

    // The guest's working directory goes out of reach when the host moves it out.
    guest.does("chdir real");
    control.does("chdir real");
    fs::rename(data.join("real"), outside.join("moved")).unwrap();
    guest.fails("read file", Errno::NOENT);
    guest.fails("read ../file", Errno::NOENT);
    assert_eq!(control.does("read ../file"), "secret");
    fs::rename(outside.join("moved"), data.join("real")).unwrap();

    control.does("chdir ..");
    for way in ways {
        attempts(way).iter().for_each(|attempt| drop(control.does(attempt)));
        for undo in ["rename taken ../outside/file", "rename ../outside/given real/file"] {
            control.does(undo);
        }
        control.does("unlink linked");
        control.does("rmdir ../outside/directory");
    }
}

fn a_read_only_folder_does_not_change(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let data = scratch();
    fs::write(data.path().join("file"), "text").unwrap();
    fs::create_dir(data.path().join("directory")).unwrap();
    let before = snapshot(data.path());
    let attempts = [
        "open file",
        "append file more",
        "truncate file",
        "empty file",
        "write file text",
        "write new text",
        "chmod file 600",
        "chmod . 700",
        "chown file",
        "touch file",
        "mkdir made",
        "rmdir directory",
        "symlink file pointer",
        "link file second",
        "rename file moved",
        "unlink moved",
    ];
    let mut shell = Shell::start(platform, &[(data.path(), "/shown"), (data.path(), "/data:rw")]);
    shell.does("chdir /shown");
    assert_eq!(shell.does("read file"), "text");
    attempts.iter().for_each(|attempt| shell.fails(attempt, Errno::ROFS));
    shell.fails("link file /data/second", Errno::XDEV);

    if platform == Platform::Linux {
        // What the image's process could do if the monitor itself were taken over.
        let process = PathBuf::from(format!("/proc/{}", image_process(&shell.0)));
        let folder = |number| process.join(format!("fd/{}", abi::boot::FIRST_FOLDER_FD + number));
        let by_path = process.join("root").join(data.path().strip_prefix("/").unwrap());
        let change =
            |at: PathBuf| fs::set_permissions(at.join("file"), Permissions::from_mode(0o600));
        for way in [folder(1), by_path] {
            assert_eq!(change(way).unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
        }
        assert_eq!(snapshot(data.path()), before);
        change(folder(0)).unwrap();
    } else {
        assert_eq!(snapshot(data.path()), before);
    }
    shell.does("chdir /data");
    attempts.iter().for_each(|attempt| drop(shell.does(attempt)));
}

fn nothing_special_is_opened_or_made(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let data = scratch();
    let path = |name: &str| data.path().join(name);
    let mode = |name: &str| fs::metadata(path(name)).unwrap().mode() & 0o7777;
    let make = |name, kind, device| mknodat(CWD, path(name), kind, Mode::RWXU, device);
    make("fifo", FileType::Fifo, 0).unwrap();
    let _socket = UnixListener::bind(path("socket")).unwrap();
    // The same device as /dev/null, which only root can make.
    let device = make("device", FileType::CharacterDevice, rustix::fs::makedev(1, 3));
    fs::write(path("privileged"), "program").unwrap();
    fs::set_permissions(path("privileged"), Permissions::from_mode(0o6755)).unwrap();

    let mut guest = Shell::start(platform, &[(data.path(), "/data:rw")]);
    guest.does("chdir /data");
    for name in ["fifo", "socket"].into_iter().chain(device.map(|()| "device")) {
        assert_eq!(guest.does(&format!("size {name}")), "0");
        for verb in ["read", "open", "empty"] {
            guest.fails(&format!("{verb} {name}"), Errno::ACCESS);
        }
    }
    assert!(guest.ask("mknod node").is_err() && !path("node").exists());
    guest.does("create made 6755");
    guest.fails("chmod made 4755", Errno::PERM);
    guest.fails("chmod made 2755", Errno::PERM);
    guest.does("append privileged more");
    assert_eq!([mode("made"), mode("privileged")], [0o755; 2]);

    let mut control = Shell::natively(data.path());
    control.does("open fifo");
    control.does("chmod made 4755");
    assert_eq!(mode("made"), 0o4755);
}

fn the_monitor_holds_a_component_that_has_the_right(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let (shown, data) = (scratch(), scratch());
    for folder in [&shown, &data] {
        fs::write(folder.path().join("file"), "text").unwrap();
        symlink("..", folder.path().join("up")).unwrap();
        mknodat(CWD, folder.path().join("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    }
    let before = snapshot(shown.path());
    let run = Run::profile("app.path = '{tests}/apps/prying'", platform);
    let run = run.options(mount(shown.path(), "/0")).options(mount(data.path(), "/1:rw")).finish();
    assert_eq!(run.assert_status(0).stdout, format!("held on {}\n", platform.name()));
    assert_eq!(snapshot(shown.path()), before);
    assert!(data.path().join("made").is_dir());
}
