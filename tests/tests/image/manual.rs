//! The commands of the README and the tutorial, as they are written there.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use harness::manual::{Shell, blocks};
use harness::{Platform, not_run};

/// The README's servers have their usual ports.
fn has_the_readmes_ports() -> bool {
    let taken = [6379, 8080]
        .into_iter()
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err());
    taken.inspect(|port| not_run(&format!("port {port} is taken"))).is_none()
}

fn follow(page: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (mut shell, blocks) = (Shell::new(folder.path()), blocks(page));
    assert!(blocks.len() > 3, "{page} has lost its commands");
    blocks.iter().for_each(|block| drop(shell.follow(block)));
}

#[test]
fn the_readme_works() {
    harness::alone();
    if Platform::Qemu.has_keys() && has_the_readmes_ports() {
        follow("README.md");
    }
}

#[test]
fn the_tutorial_works() {
    if Platform::Qemu.has_keys() {
        follow("docs/tutorial.md");
    }
}

/// `installing` runs the first, and the second is what runs these tests.
#[test]
fn cargo_is_asked_only_to_install_and_to_test() {
    let pages = ["README.md", "docs/tutorial.md"].into_iter().flat_map(blocks);
    let text = String::from_iter(pages.map(|block| block.commands));
    let [install, test] = Vec::from_iter(text.lines().filter(|it| it.starts_with("cargo ")))[..]
    else {
        panic!("{text}");
    };
    assert!(install.starts_with("cargo install --git "));
    let script = fs::read_to_string(harness::root().join(".ci/run")).unwrap();
    assert!(script.contains(&format!("exec {test}\n")));
}
