//! Starting a project, and what a shell and a packager ask of the command.

use std::fs;

use crate::Desk;

#[test]
fn a_new_project_has_a_valid_profile_with_a_wall() {
    for (arguments, folder) in [("new a,b", "a,b"), ("new --c deep/er", "deep/er")] {
        let desk = Desk::new();
        assert_eq!(desk.caisson(arguments).expect(0, &[]).stdout, format!("{folder}\n"));
        let report =
            desk.caisson(&format!("check --json --profile {folder}")).expect(0, &[]).json();
        let walled = &report["plan"]["compartments"][2];
        assert_eq!(walled["components"][0], "words");
        assert_eq!(walled["isolation"], "mpk-switched-stack");
        assert!(desk.read(&format!("{folder}/.cargo/config.toml")).contains("caisson-gates = "));
    }
}

#[test]
fn only_an_empty_folder_is_filled() {
    let desk = Desk::new();
    fs::create_dir(desk.path("mine")).unwrap();
    desk.write("mine/caisson.toml", "precious");
    desk.caisson("new mine").expect(2, &["mine is in the way"]);
    desk.caisson("new mine/caisson.toml").expect(2, &["is in the way"]);
    assert_eq!(desk.read("mine/caisson.toml"), "precious");

    fs::remove_file(desk.path("mine/caisson.toml")).unwrap();
    desk.caisson("new mine").expect(0, &[]);
    assert!(desk.read("mine/caisson.toml").contains("[app]"));
    assert_eq!(desk.path("mine").read_dir().unwrap().count(), 8);
}

#[test]
fn completions_name_the_verbs_and_their_options() {
    let desk = Desk::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = &desk.caisson(&format!("completions {shell}")).expect(0, &[]).stdout.clone();
        assert!(["caisson", "package", "inject-fault"].iter().all(|it| script.contains(it)));
    }
    assert_eq!(
        desk.caisson("--version").stdout,
        format!("caisson {}\n", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn what_cannot_be_packaged_or_run_is_refused_before_any_build() {
    let desk = Desk::new();
    desk.caisson("package --profile hello --oci --platform xen").expect(2, &["`linux` platform"]);
    desk.caisson("package --profile hello --prefix opt").expect(2, &["absolute"]);
    desk.caisson("package --profile binary").expect(2, &["no program is named"]);
    desk.caisson("run --package bin").expect(2, &["bin/caisson-package.json"]);
    desk.caisson("test --profile redis").expect(2, &["no crate of its own"]);
    assert!(!desk.path("dist").exists());
}
