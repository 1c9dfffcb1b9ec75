//! Links what the crate builds as an image does, at an image's address, and runs it on the host.
//!
//! These tests share the workspace's cache, and fetch and build musl and Redis if it is cold.

use std::cell::RefCell;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use upstream::{Built, Request};

const IMAGE_BASE: &str = "0x200000000000";

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn cache() -> PathBuf {
    in_crate("../../target/caisson/upstream")
}

fn program(name: &str) -> PathBuf {
    in_crate("tests/programs").join(name)
}

/// What was built, and the steps that it took.
fn try_build(
    recipe: &str,
    sources: &[PathBuf],
    cflags: &[String],
) -> anyhow::Result<(Built, Vec<String>)> {
    let steps = RefCell::new(Vec::new());
    let progress = &|step: &str| steps.borrow_mut().push(step.to_owned());
    let built = upstream::build(&Request {
        cache: &cache(),
        recipe,
        sources,
        cflags,
        libc_flags: &[],
        progress,
    })?;
    Ok((built, steps.into_inner()))
}

fn compile(sources: &[PathBuf]) -> Built {
    try_build("sources", sources, &[]).unwrap().0
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// Links `built` with a Rust unit and with the stand-in for `posix` in the C file `posix`.
fn link(built: &Built, posix: &str, options: &[&str], folder: &Path) -> PathBuf {
    let rustc = || {
        let mut rustc = Command::new("rustc");
        rustc
            .args(["--edition=2024", "--cfg=caisson", "-O", "-Cpanic=abort", "--out-dir"])
            .arg(folder);
        rustc
    };
    if !folder.join("libunit.a").exists() {
        let mem = in_crate("../../crates/lib/mem/src/lib.rs");
        output(rustc().args(["--crate-type=rlib", "--crate-name=mem"]).arg(mem));
        let options = ["--crate-type=staticlib", "-Clto=fat", "--extern=mem", "-L"];
        output(rustc().args(options).arg(folder).arg(program("unit.rs")));
    }
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"]));
    let executable = folder.join("program");
    output(
        Command::new(Path::new(&libraries).join("../bin/rust-lld"))
            .args(["-flavor", "gnu", "-static", "--image-base", IMAGE_BASE])
            .args(options)
            .args(&built.inputs)
            .arg(&compile(&[program(posix)]).inputs[2])
            .arg("--no-whole-archive")
            .arg(folder.join("libunit.a"))
            .arg("-o")
            .arg(&executable),
    );
    executable
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn redis_serves_by_either_route() {
    let (redis, _) = try_build("redis", &[], &[]).unwrap();
    let (again, steps) = try_build("redis", &[], &[]).unwrap();
    assert_eq!((&again, steps), (&redis, vec![]));

    let folder = tempfile::tempdir().unwrap();
    for posix in ["trap.c", "forward.c"] {
        let executable = link(&redis, posix, &["--gc-sections"], folder.path());
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let mut command = Command::new(executable);
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        let mut server =
            Server(command.current_dir(&folder).stdout(Stdio::null()).spawn().unwrap());
        let mut client = loop {
            assert_eq!(server.0.try_wait().unwrap(), None);
            match TcpStream::connect(address) {
                Ok(client) => break client,
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        client.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        client
            .write_all(b"PING\r\nEVAL \"return cjson.encode({6*7})\" 0\r\nSAVE\r\nQUIT\r\n")
            .unwrap();
        let mut replies = String::new();
        client.read_to_string(&mut replies).unwrap();
        assert_eq!(replies, "+PONG\r\n$4\r\n[42]\r\n+OK\r\n+OK\r\n", "with {posix}");
    }
}

#[test]
fn all_of_musl_links_and_its_calls_take_either_route() {
    let (built, folder) = (compile(&[program("libc.c")]), tempfile::tempdir().unwrap());
    for (posix, expected) in [("trap.c", "trapped"), ("forward.c", "forwarded")] {
        let executable = link(&built, posix, &["--whole-archive"], folder.path());
        assert_eq!(output(&mut Command::new(executable)), expected);
    }
}

#[test]
fn only_what_a_change_touches_is_compiled_again() {
    let root = tempfile::tempdir().unwrap();
    let project = root.path().join("it's my #1, $project");
    fs::create_dir_all(project.join("a b")).unwrap();
    let write = |name: &str, text: &str| fs::write(project.join(name), text).unwrap();
    write(
        "-main.c",
        "#include <stdio.h>\nextern int value, one; int main(void) { printf(\"%d\", value + one); }",
    );
    write("one.s", ".data\n.globl one\none: .long 1\n");
    write("a b/value.c", "#include \"outer.h\"\nint value = VALUE;");
    write("a b/outer.h", "#include \"../inner $#.h\"");
    write("inner $#.h", "#ifndef VALUE\n#define VALUE 10\n#endif");
    let sources = ["-main.c", "one.s", "a b/value.c"].map(|name| project.join(name));
    let run = |built: &Built| output(&mut Command::new(link(built, "trap.c", &[], root.path())));

    let first = compile(&sources);
    assert_eq!(run(&first), "11");
    let (same, steps) = try_build("sources", &sources, &[]).unwrap();
    assert_eq!((&same, steps), (&first, vec![]));

    let (flagged, _) = try_build("sources", &sources, &["-DVALUE=(15 * 2)".into()]).unwrap();
    assert_ne!(flagged.key, first.key);
    assert_eq!(run(&flagged), "31");

    write("inner $#.h", "#ifndef VALUE\n#define VALUE 20\n#endif");
    let (edited, steps) = try_build("sources", &sources, &[]).unwrap();
    assert_ne!(edited.key, first.key);
    assert!(steps.iter().all(|step| step.ends_with("value.c")), "{steps:?}");
    assert_eq!(edited.inputs[..4], first.inputs[..4]);
    assert_eq!(run(&edited), "21");

    let moved = root.path().join("elsewhere");
    fs::rename(&project, &moved).unwrap();
    assert_eq!(
        compile(&sources.map(|file| moved.join(file.strip_prefix(&project).unwrap()))),
        edited
    );
}

#[test]
fn objects_do_not_name_the_folders_that_they_were_built_in() {
    let root = in_crate("../..").canonicalize().unwrap();
    let root = root.to_str().unwrap();
    let (redis, _) = try_build("redis", &[], &[]).unwrap();
    for input in redis.inputs.iter().chain(&compile(&[program("libc.c")]).inputs) {
        let content = fs::read(input).unwrap();
        let content = String::from_utf8_lossy(&content);
        assert!(!content.contains(&format!("{root}/target")), "{}", input.display());
        assert!(!content.contains(&format!("{root}/xtask")), "{}", input.display());
    }
}

#[test]
fn bad_requests_say_what_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    fs::write(file("bad.c"), "int main(void) {\n return missing; }").unwrap();
    fs::write(file("lost.c"), "#include \"gone.h\"").unwrap();
    fs::write(file("a.cpp"), "").unwrap();
    for (recipe, sources, expected) in [
        ("reddis", vec![], "no upstream recipe `reddis`; those known are: redis"),
        ("sources", vec![], "at least one file"),
        ("sources", vec![file("absent.c")], "absent.c: No such file"),
        ("sources", vec![file("")], "is not a file"),
        ("sources", vec![file("a.cpp")], "a.cpp is not a .c, .s or .S file"),
        ("sources", vec![file("bad.c"), file("./bad.c")], "listed twice"),
        ("sources", vec![file("bad.c")], "bad.c:2:9: error: use of undeclared identifier"),
        ("sources", vec![file("lost.c")], "'gone.h' file not found"),
    ] {
        let message = format!("{:#}", try_build(recipe, &sources, &[]).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_source_holds_rediss_test_suite() {
    let source = upstream::source(&cache(), "redis", &|_| {}).unwrap();
    assert!(source.join("tests/test_helper.tcl").is_file());
}
