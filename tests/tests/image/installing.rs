//! Someone installs the tool, and never sees the checkout again.

use std::fs;
use std::path::{Path, PathBuf};

use harness::manual::{Shell, blocks};
use harness::{Platform, Run, free_port};

/// A user with no capability, who owns the same files.
const ORDINARY_USER: &[&str] = &["unshare", "--user", "--map-user=1000", "--map-group=1000"];

/// Installs both ways from a repository of the working tree, removes that, and gives the two `bin`s.
fn install(scratch: &Path) -> [PathBuf; 2] {
    let mut shell = Shell::new(scratch);
    shell.variables = vec![
        ("CHECKOUT", harness::root().into()),
        // Cargo names its own copies of a repository after the folder, so this name is no one else's.
        (
            "CLONE",
            format!("caisson{}", scratch.file_name().unwrap().display()).replace('.', "-").into(),
        ),
        ("CARGO_INSTALL_ROOT", scratch.join("by cargo")),
        // How fast the tool runs is not in question, and optimising it twice takes minutes.
        ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0".into()),
        // Only Cargo's own work is kept from one run to the next.
        ("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("installing")),
    ];
    shell.run(
        r#"mkdir "$CLONE" && tar -C "$CHECKOUT" --exclude=target --exclude=.git --exclude=./dist -c . | tar -x -C "$CLONE"
        cd "$CLONE" && git init --quiet && git add --all
        git -c user.name=test -c user.email=test@example.org commit --quiet --no-gpg-sign --message=all"#,
    );
    let first = &blocks("README.md")[0].commands;
    // The space in front keeps the shell from leaving them out.
    shell.run(&format!(" {}", first.lines().find(|it| it.starts_with("cargo install")).unwrap()));
    shell.run(
        r#" cargo xtask package --tool --output ../archive
        cd .. && mkdir "by archive" && tar -xf archive/*.tar.gz --strip-components=1 -C "by archive"
        test -s "by archive/share/bash-completion/completions/caisson"
        rm -r --force "$CLONE" archive && rm -r "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$CLONE"-*"#,
    );
    ["by cargo", "by archive"].map(|it| scratch.join(it).join("bin"))
}

#[test]
fn an_installed_tool_needs_no_checkout_and_builds_the_same_images() {
    if !Platform::Qemu.has_keys() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let cache = scratch.path().join("a cache, elsewhere");
    let from_the_checkout = fs::read(Run::shipped("redis-mpk", Platform::Qemu).build()).unwrap();
    let mut projects = Vec::new();
    for (number, programs) in install(scratch.path()).into_iter().enumerate() {
        let folder = scratch.path().join(format!("empty-{number}"));
        fs::create_dir(&folder).unwrap();
        let mut shell = Shell { programs, ..Shell::new(&folder) };
        shell.variables.push(("XDG_CACHE_HOME", cache.clone()));
        if launch::private_link_support().is_ok() {
            shell.wrapper = ORDINARY_USER;
        }
        assert!(shell.run("caisson --version").starts_with("caisson "));

        let port = free_port();
        let printed = shell.run(&format!(
            "caisson run --profile redis-mpk --port {port}:6379 # serves\nredis-cli -p {port} ping"
        ));
        assert!(printed.contains("PONG"), "{printed}");
        let image = PathBuf::from(shell.run("caisson build --profile redis-mpk").trim_end());
        assert!(image.starts_with(cache.join("caisson")), "{image:?}");
        assert!(fs::read(image).unwrap() == from_the_checkout, "the image depends on its folder");
        assert_eq!(folder.read_dir().unwrap().count(), 0);

        for language in ["", "--c"] {
            shell.folder = folder.clone();
            let name = format!("'my service{language}, v{number}'");
            let printed =
                shell.run(&format!("caisson new {language} {name}\ncd {name}\ncaisson run"));
            assert!(printed.contains("3 words, the longest of 5 letters\n"), "{printed}");
            projects.push(fs::read(shell.run("caisson build").trim_end()).unwrap());
        }
        let tested = shell.run("caisson test\n cargo test");
        assert_eq!(tested.matches("words_are_parted_by_any_space ... ok").count(), 2, "{tested}");
    }
    assert!(projects[..2] == projects[2..], "a project's image depends on its folder");
    assert!(projects[0] != projects[1]);
}
