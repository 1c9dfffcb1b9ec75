//! Folders that the build copies into the image, as SQLite's shell sees them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use harness::{Finished, Platform, Run};
use object::{Object, ObjectSection};

harness::on_each_platform!(
    a_folder_arrives_whole_and_only_a_writable_copy_changes,
    mounts_nest_and_a_host_folder_replaces_an_embedded_one,
    only_the_compartment_that_serves_the_files_can_read_them,
);

const WRPKRU: &[u8] = b"\x0f\x01\xef";

fn mount(guest: &str, kind: &str, folder: &str, writable: bool) -> String {
    format!("[[mount]]\nguest = {guest:?}\n{kind} = {folder:?}\nwritable = {writable}\n")
}

fn query(run: Run, sql: &str) -> Finished {
    let mut guest = run.start();
    guest.write_input(sql.as_bytes());
    guest.finish()
}

fn a_folder_arrives_whole_and_only_a_writable_copy_changes(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let mounts =
        mount("/srv/fixed", "embed", "a, b", false) + &mount("/copy", "embed", "a, b", true);
    let run = Run::profile(&format!("extends = \"sqlite-mpk3\"\n{mounts}"), platform)
        .file("outside", "a secret")
        .file("a, b/sub/large", &"0123456789".repeat(50_000));
    let folder = run.folder().join("a, b");
    fs::create_dir(folder.join("empty")).unwrap();
    fs::write(folder.join(OsStr::from_bytes(b"\xff")), WRPKRU).unwrap();
    symlink("sub/../sub/large", folder.join("in")).unwrap();
    symlink(run.folder().join("outside"), folder.join("out")).unwrap();
    for (name, mode) in
        [(&b"empty"[..], 0o700), (b"sub", 0o1755), (b"sub/large", 0o751), (b"\xff", 0o400)]
    {
        let path = folder.join(OsStr::from_bytes(name));
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    let look = |top| {
        format!(
            ".cd {top}
             select replace(name, x'ff', '?'), printf('%o', mode) from fsdir('.') where name != '.' order by 1;
             select hex(readfile(cast(x'ff' as text))), readfile('out') is null,
                 cast(readfile('in') as text) = replace(hex(zeroblob(50000)), '00', '0123456789');
             select writefile('sub/large', 'new'), length(readfile('sub/large'));\n"
        )
    };
    let listing = "./?|100400\n./empty|40700\n./in|120777\n./out|120777\n./sub|41755\n\
                   ./sub/large|100751\n0F01EF|1|1\n";
    let run = query(run, &(look("/copy") + &look("/srv/fixed")));
    assert_eq!(run.stdout, format!("{listing}3|3\n{listing}|500000\n"), "{run}");
}

fn mounts_nest_and_a_host_folder_replaces_an_embedded_one(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let mounts = [
        mount("/www", "embed", "outer", false),
        mount("/www/missing/inner", "embed", "inner", false),
        mount("/etc/app", "embed", "outer", false),
    ];
    let prepared = || {
        Run::profile(&format!("extends = \"sqlite\"\n{}", mounts.concat()), platform)
            .file("outer/name", "outer")
            .file("inner/name", "inner")
            .file("host/name", "host")
    };
    let run = prepared().options(["--mount", "host:/etc/app", "--mount", "host:/www/uploads:rw"]);
    let sql = "select readfile('/www/name'), readfile('/www/missing/inner/name'),
                   readfile('/www/uploads/../missing/inner/../../name'), readfile('/etc/app/name');
               select writefile('/www/new', 'x'), writefile('/www/missing/new', 'x'),
                   writefile('/www/uploads/new', 'x'), readfile('/etc/app/new');";
    let run = query(run, sql);
    assert_eq!(run.stdout, "outer|inner|outer|host\n||1|x\n", "{run}");

    let run = prepared().options(["--mount", "host:/www"]).finish();
    run.assert_status(125)
        .assert_says("cannot mount /www/missing/inner: it lies in a read-only host");
}

fn only_the_compartment_that_serves_the_files_can_read_them(platform: Platform) {
    const SECRET: &str = "a key that only the file system may see";
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let trespass = |isolation: &str| {
        let profile = format!(
            "extends = \"sqlite-mpk3\"\napp.sources = [\"{{tests}}/programs/trespass.c\"]\n\
             compartment.files.isolation = {isolation:?}\n{}",
            mount("/keys", "embed", "keys", false)
        );
        let run = Run::profile(&profile, platform).file("keys/key", SECRET);
        let image = fs::read(run.build()).unwrap();
        let find = |bytes: &[u8]| {
            let windows = bytes.windows(SECRET.len()).enumerate();
            Vec::from_iter(windows.filter(|(_, it)| *it == SECRET.as_bytes()).map(|(at, _)| at))
        };
        let image = object::File::parse(&*image).unwrap();
        let loaded = image.sections().filter(|section| section.address() != 0);
        let copies = loaded.flat_map(|section| {
            find(section.data().unwrap()).into_iter().map(move |at| section.address() + at as u64)
        });
        let [address] = copies.collect::<Vec<_>>()[..] else { panic!("there is not one copy") };
        run.arguments([format!("{address:x}")]).finish()
    };
    assert_eq!(trespass("none").assert_status(0).stdout, "read it\n");
    let run = trespass("mpk-switched-stack");
    run.assert_ending(70, "monitor", "fault").assert_says("in the statics of files");
}

#[test]
fn a_changed_file_only_relinks() {
    let profile = format!("extends = \"sqlite\"\n{}", mount("/www", "embed", "www", false));
    let run = Run::profile(&profile, Platform::Linux).file("www/page", "the first text");
    let first = fs::read(run.build()).unwrap();
    let run = run.file("www/page", "the other text");
    let steps = String::from_utf8(run.verb("build", &[]).stderr).unwrap();
    let compiles = steps.contains("Compiling") || steps.contains("Optimising");
    assert!(steps.contains("Linking") && !compiles, "{steps}");
    assert!(fs::read(run.build()).unwrap() != first);
    let run = run.file("www/page", "the first text");
    assert!(fs::read(run.build()).unwrap() == first);
}
