//! Each example does what the tutorial says, from a copy outside the checkout.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use harness::{Platform, Run, output};

harness::on_each_platform!(
    an_application_and_a_component_of_ones_own_run,
    the_wall_stops_the_theft,
    the_application_outlives_its_parser,
    a_c_program_calls_a_component,
    expats_crash_ends_the_image_only_without_its_wall,
);

/// Brings a copy of `from` up to date, and leaves alone the files that already are.
fn mirror(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, copy) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            mirror(&source, &copy);
        } else if fs::read(&source).ok() != fs::read(&copy).ok() {
            fs::copy(source, copy).unwrap();
        }
    }
}

/// The copy of an example. Its path is the same in each run, so that what was built serves again.
fn folder(example: &str) -> PathBuf {
    static COPY: OnceLock<PathBuf> = OnceLock::new();
    let copy = COPY.get_or_init(|| {
        let (user, checkout) = (rustix::process::getuid().as_raw(), harness::root());
        let identity = checkout.metadata().unwrap().ino();
        let copy = std::env::temp_dir().join(format!("caisson examples, {user} {identity}"));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&copy).unwrap();
        assert_eq!(copy.symlink_metadata().unwrap().uid(), user, "{copy:?} is another user's");
        mirror(&checkout.join("examples"), &copy);
        copy
    });
    copy.join(example)
}

pub fn example(name: &str, platform: Platform) -> Run {
    Run::shipped(folder(name).to_str().unwrap(), platform)
}

fn an_application_and_a_component_of_ones_own_run(platform: Platform) {
    let printed = |name| example(name, platform).finish().assert_status(0).stdout.clone();
    assert_eq!(printed("01-hello"), "Hello from my own crate!\n");
    assert_eq!(printed("02-component"), "3 words so far\n7 words so far\n");
}

#[test]
fn cargo_finds_caissons_crates_with_the_printed_configuration() {
    let run = example("02-component", Platform::Qemu);
    let configuration = run.folder().join("config.toml");
    fs::write(&configuration, run.verb("crates", &[]).stdout).unwrap();
    mirror(&folder("02-component"), run.folder());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--config"]).arg(configuration);
    let tree = output(cargo.current_dir(run.folder().join("tally")));
    let gates = harness::root().canonicalize().unwrap().join("gates");
    assert!(tree.contains(&format!("({})", gates.display())), "{tree}");
}

fn the_wall_stops_the_theft(platform: Platform) {
    let run = example("03-wall", platform).set("compartment.safe.isolation=none").finish();
    assert_eq!(run.assert_status(0).stdout, "is the PIN 1234? Ok(false)\nstole the PIN: 4711\n");
    if platform.has_keys() {
        let run = example("03-wall", platform).finish();
        run.assert_status(70).assert_says("protection key fault in app").assert_says("vault::PIN");
        assert_eq!(run.stdout, "is the PIN 1234? Ok(false)\n");
    }
}

fn the_application_outlives_its_parser(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = example("04-restart", platform).finish();
    let expected = "width=80: Some(80)\nheight: the other compartment crashed\ndepth=3: Some(3)\n";
    assert_eq!(run.assert_status(0).assert_says("restarting parsing").stdout, expected);
    let run = example("04-restart", platform).set("compartment.parsing.on-fault=halt").finish();
    assert_eq!(run.assert_status(70).stdout, "width=80: Some(80)\n");
}

fn a_c_program_calls_a_component(platform: Platform) {
    if platform.has_keys() {
        let run = example("05-c-program", platform).finish();
        assert_eq!(run.assert_status(0).stdout, "mean 4, largest 7\n");
    }
}

fn expats_crash_ends_the_image_only_without_its_wall(platform: Platform) {
    let documents = output(Command::new("sh").arg(folder("06-c-library/documents.sh")));
    let feed = |profile, documents: &str| {
        let mut guest = example(profile, platform).start();
        guest.write_input(documents.as_bytes());
        guest.finish()
    };
    let before = "document 1: 4 elements, 3 deep\ndocument 2: malformed at byte 14\n";

    let run = feed("06-c-library/unwalled.toml", &documents);
    assert_eq!(run.assert_status(70).stdout, before);
    assert_eq!(run.result["fault"], "stack-overflow", "{run}");

    if platform.has_keys() {
        // Crashes in quick succession hold the compartment down, which the application waits out.
        let hostile = documents.lines().nth(2).unwrap();
        let run = feed("06-c-library", &format!("{documents}{hostile}\n{hostile}\n<last/>"));
        let after = "document 3: the other compartment crashed\ndocument 4: 2 elements, 2 deep\n\
                     document 5: the other compartment crashed\n\
                     document 6: the other compartment crashed\ndocument 7: 1 elements, 1 deep\n";
        assert_eq!(run.assert_status(0).stdout, format!("{before}{after}"));
        run.assert_says("stack overflow in expat").assert_says("xmlparse.c");
    }
}
