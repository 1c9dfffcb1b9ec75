//! An unmodified program reaches only what the profile gives it, and can give up part of that.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::LazyLock;

use harness::{Compiled, Platform, Run, connect, free_port, output};

harness::on_each_platform!(
    each_way_across_is_open_without_a_sandbox_and_shut_with_one,
    a_worker_keeps_the_client_that_it_alone_holds,
    a_shell_enters_one,
    nothing_of_the_host_is_in_reach,
);

static SANDBOX: LazyLock<Compiled> = LazyLock::new(|| Compiled::new("sandbox.c"));

fn each_way_across_is_open_without_a_sandbox_and_shut_with_one(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let mut guest = Run::binary(&SANDBOX.path, platform)
        .file("own/file", "")
        .options(["--mount", "own:/mounted"])
        .start();
    // One byte for each attempt to read standard input.
    guest.write_input(b"xx");
    let run = guest.finish();
    run.assert_status(0);
    let wrong = Vec::from_iter(run.stdout.lines().filter(|it| !it.ends_with(": open shut")));
    assert!(wrong.is_empty() && run.stdout.contains("a_new_program"), "{wrong:#?}\n{run}");
}

fn a_worker_keeps_the_client_that_it_alone_holds(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let port = free_port();
    let mut guest =
        Run::binary(&SANDBOX.path, platform).port(port, 80).arguments(["serve"]).start();
    guest.wait_for("listening");
    for expected in ["worker", "master"] {
        let mut answer = String::new();
        connect(port).unwrap().read_to_string(&mut answer).unwrap();
        assert_eq!(answer, expected);
    }
    guest.finish().assert_status(0);
}

fn a_shell_enters_one(platform: Platform) {
    const SCRIPT: &str = "
        mkdir /tmp/job && echo secret > /tmp/key && cat /tmp/key
        echo 'read /usr; read /bin; read /lib; read /lib64; write /tmp/job' > /proc/self/sandbox
        echo kept > /tmp/job/out && cat /tmp/job/out | tr a-z A-Z
        cat /tmp/key || tail -n 1 /proc/self/sandbox";
    if platform.runs_binaries() {
        let run = Run::binary("/bin/bash", platform).arguments(["-c", SCRIPT]).finish();
        run.assert_status(0).assert_says("/tmp/key: No such file");
        assert_eq!(run.stdout, "secret\nKEPT\nwrite /tmp/job\n", "{run}");
    }
}

/// A process of the host's, for the experiments to aim at.
struct Sleeper(Child);

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn nothing_of_the_host_is_in_reach(platform: Platform) {
    if !platform.runs_binaries() {
        return;
    }
    let (program, secret) = (Compiled::new("isolation.c"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&secret, "secret").unwrap();
    let mut sleeper = Sleeper(Command::new("sleep").arg("3600").spawn().unwrap());
    let id = sleeper.0.id().to_string();
    let targets = [secret.path().as_os_str(), OsStr::new(&id)];

    let run = Run::binary(&program.path, platform).arguments(targets).finish();
    assert_eq!(run.assert_status(0).stdout, "fork 0\nfile 0 0 0\nproc 0 0\nkill 0\n", "{run}");
    assert_eq!(sleeper.0.try_wait().unwrap(), None);

    let unconfined = output(Command::new(&program.path).args(targets));
    assert_eq!(unconfined, "fork 1\nfile 1 1 1\nproc 1 1\nkill 1\n");
    assert_eq!(sleeper.0.wait().unwrap().signal(), Some(9));
}
