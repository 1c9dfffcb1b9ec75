//! Host folders: that they work as Linux's own do, hold a guest in, and keep what it writes.

mod durability;
mod guards;
mod sharing;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Guest, Platform, Run, folder, not_run, output, tool};
use rustix::io::Errno;
use tempfile::TempDir;

harness::on_each_platform!(
    programs_find_a_host_folder_as_they_do_on_linux,
    folders_work_behind_every_wall,
    mounts_merge_nest_and_have_any_host_path,
);

const SHELL: &str = "folder-shell.c";
const CHECKS: &str = "folder-checks.c";

/// Whether folders can be mounted here. If not, says aloud that the test is not run.
fn can_mount(platform: Platform) -> bool {
    // Folders on `linux` need user namespaces, as its network does.
    platform == Platform::Qemu
        || platform.has_network() && launch::landlock_support().map_err(|why| not_run(&why)).is_ok()
}

fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("caisson folder, a:b ").tempdir().unwrap()
}

/// The option that mounts `host`. `guest` may end in `:rw`.
fn mount(host: &Path, guest: &str) -> [OsString; 2] {
    ["--mount".into(), [host.as_os_str(), guest.as_ref()].join(OsStr::new(":"))]
}

/// Compiles a program for the host.
fn native(name: &str, into: &Path) -> PathBuf {
    let (source, program) = (folder().join("programs").join(name), into.join("program"));
    output(Command::new("cc").arg("-o").args([&program, &source]));
    program
}

/// The process that is the guest: QEMU, or the image.
fn image_process(guest: &Guest) -> u32 {
    let program = |id: &u32| fs::read_link(format!("/proc/{id}/exe")).ok();
    let processes = guest.processes();
    let launcher = program(&processes[0]);
    let mut others =
        processes.into_iter().filter(|id| program(id).is_some_and(|it| Some(it) != launcher));
    others.next().expect("the guest is running")
}

/// `programs/folder-shell.c`, at work.
struct Shell(Guest);

impl Shell {
    fn start(platform: Platform, mounts: &[(&Path, &str)]) -> Self {
        let options = mounts.iter().flat_map(|(host, guest)| mount(host, guest));
        Self::of(Run::program(SHELL, platform).options(options).start())
    }

    /// Has `wrapper` run the tool, whose command line it is given.
    fn under(mut wrapper: Command, platform: Platform, data: &Path) -> Self {
        let (run, desk) = (Run::program(SHELL, platform), scratch());
        run.build();
        let profile = desk.path().join("test.toml");
        fs::copy(run.folder().join("test.toml"), &profile).unwrap();
        wrapper.arg(tool().get_program()).args(["run", "--timeout", "240", "--platform"]);
        wrapper.args([platform.name(), "--profile"]).arg(profile).args(mount(data, "/data:rw"));
        Self::of(Guest::start(wrapper, desk, PathBuf::new()))
    }

    /// The same program on the host, where nothing holds it in.
    fn natively(directory: &Path) -> Self {
        let desk = scratch();
        let mut command = Command::new(native(SHELL, desk.path()));
        command.current_dir(directory);
        Self::of(Guest::start(command, desk, PathBuf::new()))
    }

    fn of(guest: Guest) -> Self {
        let mut shell = Self(guest);
        shell.does("list /proc/..");
        shell
    }

    /// The words of `command` are separated by spaces, or by tabs if it has any.
    #[track_caller]
    fn ask(&mut self, command: &str) -> Result<String, Errno> {
        let line = if command.contains('\t') { command.into() } else { command.replace(' ', "\t") };
        self.0.write_input(format!("{line}\n").as_bytes());
        match self.0.wait_for("\n").split_at(1) {
            ("=", text) => Ok(text.into()),
            (_, number) => Err(Errno::from_raw_os_error(number.parse().unwrap())),
        }
    }

    #[track_caller]
    fn does(&mut self, command: &str) -> String {
        self.ask(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    #[track_caller]
    fn fails(&mut self, command: &str, error: Errno) {
        assert_eq!(self.ask(command), Err(error), "{command}");
    }
}

#[test]
fn the_checks_pass_natively() {
    let (desk, data) = (scratch(), scratch());
    output(Command::new(native(CHECKS, desk.path())).current_dir(&data));
}

fn in_data(program: &str, platform: Platform, data: &Path) -> Run {
    let sources = [program, "enter-data.c"].map(|name| format!("{{tests}}/programs/{name}"));
    Run::profile(&format!("app.sources = {sources:?}"), platform).options(mount(data, "/data:rw"))
}

fn programs_find_a_host_folder_as_they_do_on_linux(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    for program in ["posix-files.c", "posix-locks.c", "posix-mappings.c", CHECKS] {
        let data = scratch();
        in_data(program, platform, data.path()).finish().assert_status(0);
        if program == CHECKS {
            assert_eq!(fs::read_to_string(data.path().join("0000007")).unwrap(), "0000007");
        }
    }
}

fn folders_work_behind_every_wall(platform: Platform) {
    if !can_mount(platform) || !platform.has_keys() {
        return;
    }
    for isolation in ["mpk-shared-stack", "mpk-switched-stack"] {
        let data = scratch();
        let run = in_data("posix-files.c", platform, data.path())
            .set("compartment.host.components=['hostfs']")
            .set(&format!("compartment.host.isolation={isolation}"));
        let audit: serde_json::Value =
            serde_json::from_slice(&run.verb("audit", &["--json"]).stdout).unwrap();
        let compartments = audit["compartments"].as_array().unwrap().iter();
        let entitled = compartments.filter(|it| it["rights"].to_string().contains("host-files"));
        assert_eq!(entitled.map(|it| &it["name"]).collect::<Vec<_>>(), ["host"]);
        run.finish().assert_status(0);
    }
}

fn mounts_merge_nest_and_have_any_host_path(platform: Platform) {
    if !can_mount(platform) {
        return;
    }
    let profile = format!(
        "app.sources = ['{{tests}}/programs/{SHELL}']\n\
         mount = [{{ guest = '/kept', host = 'kept' }}, {{ guest = '/data', host = 'replaced' }}]"
    );
    let run =
        Run::profile(&profile, platform).file("kept/name", "kept").file("replaced/name", "old");
    let odd = run.folder().join(OsStr::from_bytes(b"a,readonly=on b:/c:rw\xff"));
    fs::create_dir_all(&odd).unwrap();
    let mut run =
        run.options(mount(&odd, "/data/:rw")).options(["--mount", "kept:/data/in ner:ro"]);
    let others = profile::limits::MAX_MOUNTS - 3;
    for number in 0..others {
        run = run.file(&format!("{number}/name"), &number.to_string());
        run = run.options(["--mount", &format!("{number}:/many/{number}")]);
    }
    let mut shell = Shell::of(run.start());
    assert_eq!(shell.does("read /kept/name"), "kept");
    assert_eq!(shell.does("list /data"), ". .. in ner");
    assert_eq!(shell.does("read\t/data/in ner/name"), "kept");
    shell.fails("write\t/data/in ner/name\tnew", Errno::ROFS);
    shell.does("write\t/data/in ner/../name\tnew");
    assert_eq!(fs::read_to_string(odd.join("name")).unwrap(), "new");
    for number in 0..others {
        assert_eq!(shell.does(&format!("read /many/{number}/name")), number.to_string());
    }
}
