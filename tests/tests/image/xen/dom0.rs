//! What a person does on a real Xen host, done in the nested one's dom0.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use harness::{Platform, Run, output, root, wait_until};
use launch::{Options, Session};

use super::TWO_DOMAINS;
use crate::echo;

/// It bounds a failure and measures nothing.
const PATIENCE: Duration = Duration::from_secs(300);
const DOMAIN_BYTES: u64 = 128 << 20;

/// Obeys a line at a time. `xl console` looks for its helper where Debian installs it.
const SHELL: &str = r#"
    helpers=/usr/lib/xen-$(xl info xen_major).$(xl info xen_minor)/bin
    mkdir -p $helpers && ln -s /bin/xenconsole $helpers
    while IFS= read -r line; do eval "$line" </dev/null; echo "<status $?>"; done
"#;

struct Dom0(Session);

impl Dom0 {
    fn boot(files: &[PathBuf]) -> Self {
        let cache = root().join("target/caisson");
        let session = launch::run_in_nested_dom0(&cache, files, &[DOMAIN_BYTES; 2], SHELL).unwrap();
        session.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(session)
    }

    /// What the command printed, as an error if it failed.
    fn attempt(&self, command: &str) -> Result<String, String> {
        writeln!(&self.0.stream, "{command}").unwrap();
        let (mut reader, mut text) = (BufReader::new(&self.0.stream), String::new());
        loop {
            let read = reader.read_line(&mut text);
            assert!(matches!(read, Ok(1..)), "{command}: {read:?} after\n{text}");
            match text.split_once("<status ") {
                Some((printed, "0>\n")) => return Ok(printed.into()),
                Some(_) => return Err(format!("{command}: {text}")),
                None => {}
            }
        }
    }

    #[track_caller]
    fn run(&self, command: &str) -> String {
        self.attempt(command).unwrap()
    }

    /// Waits until a file holds `text`.
    #[track_caller]
    fn await_text(&self, file: &str, text: &str) {
        wait_until(|| {
            let held = self.attempt(&format!("cat {file}"))?;
            if held.contains(text) { Ok(()) } else { Err(held) }
        });
    }

    #[track_caller]
    fn await_no_domains(&self) {
        wait_until(|| {
            let list = self.run("xl list");
            // A heading, and dom0.
            if list.lines().count() == 2 { Ok(()) } else { Err(list) }
        });
    }
}

fn for_shell(path: &Path) -> String {
    format!("'{}'", path.to_str().unwrap().replace('\'', r"'\''"))
}

/// The images, and then the files for xl.
fn built(run: Run) -> Vec<PathBuf> {
    let built = run.on_xen().verb("build", &["--json"]);
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let report: serde_json::Value = serde_json::from_slice(&built.stdout).unwrap();
    let paths = ["images", "xl_files"].into_iter().flat_map(|key| report[key].as_array().unwrap());
    paths.map(|path| path.as_str().unwrap().into()).collect()
}

fn ending_in<'a>(files: &'a [PathBuf], end: &'a str) -> impl Iterator<Item = String> {
    files.iter().filter(move |file| file.to_str().unwrap().ends_with(end)).map(|it| for_shell(it))
}

#[test]
fn plain_xl_runs_what_build_writes() {
    const ARGUMENT: &str = "\"; on_crash = 'x' $(reboot) \\ é";
    let arguments = format!("app.args={}", serde_json::json!([ARGUMENT]));
    let hello = built(Run::shipped("hello", Platform::Qemu).set(&arguments));
    let pair = built(Run::profile(TWO_DOMAINS, Platform::Qemu).set("app.args=['persist']"));

    // The checkout may be at any path.
    let folder = tempfile::Builder::new().prefix("a\", 'b' \\n $c #é").tempdir().unwrap();
    let moved = folder.path().join("hello.elf");
    fs::copy(&hello[0], &moved).unwrap();
    let options = Options { images: vec![moved.clone()], ..Options::from_profile(&<_>::default()) };
    let mut elsewhere = launch::write_xl_files(&options, "7\" -f").unwrap();
    elsewhere.push(moved);

    let dom0 = Dom0::boot(&[&hello[..], &pair, &elsewhere].concat());
    for (files, text) in [(&hello, ARGUMENT), (&elsewhere, "Hello from Caisson!\r\n")] {
        let configuration = ending_in(files, ".cfg").next().unwrap();
        let printed = dom0.run(&format!("xl create -c {configuration}"));
        assert!(printed.contains(text), "{printed}");
        dom0.await_no_domains();
    }

    let [application, fragile] = Vec::from_iter(ending_in(&pair, ".cfg")).try_into().unwrap();
    dom0.run(&format!("{} &", ending_in(&pair, ".links.sh").next().unwrap()));
    dom0.run(&format!("xl create -c {application} >/tmp/console 2>&1 &"));
    dom0.run(&format!("xl create {fragile}"));
    dom0.await_text("/tmp/console", "fresh\r\n");
    dom0.run("xl reboot test.fragile");
    dom0.await_text("/tmp/console", "fresh\r\na call failed\r\nfresh\r\n");
    // The second domain follows the application's, and is not taken to have crashed.
    dom0.await_no_domains();
}

#[test]
fn on_a_xen_host_the_launcher_uses_it_and_leaves_no_domain() {
    let process = Run::program("process.c", Platform::Qemu).on_xen().build();
    let server = echo::server(Platform::Qemu).on_xen().build();
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("boot");
    output(Command::new("strip").arg(env!("CARGO_BIN_EXE_boot")).arg("-o").arg(&launcher));
    let files = [launcher, process, server];
    let dom0 = Dom0::boot(&files);
    let [launcher, process, server] = files.map(|file| for_shell(&file));

    let ended = dom0.run(&format!("{launcher} xen {process} /tmp/result alone exit 7; echo $?"));
    assert_eq!(ended, "7\n");
    dom0.await_no_domains();

    let port = echo::PORT;
    dom0.run("ip link set lo up");
    dom0.run(&format!(
        "BOOT_PORT=7000:{port} {launcher} xen {server} /tmp/result network >/tmp/console 2>&1 &"
    ));
    dom0.await_text("/tmp/console", "listening\n");
    assert_eq!(dom0.run("echo there and back | nc 127.0.0.1 7000"), "there and back\n");
    assert!(dom0.run("xl list").contains("caisson-"));
    dom0.run("kill -KILL $!");
    dom0.await_no_domains();
    wait_until(|| dom0.attempt("! ps | grep '[c]aisson-domain'"));
}
