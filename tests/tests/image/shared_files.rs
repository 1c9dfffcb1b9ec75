//! Locks and shared mappings in a host folder. The `posix` tests run the same programs in memory.

use std::fs;

use harness::{Platform, Run};

harness::on_each_platform!(locks_and_mappings_work_in_a_host_folder);

fn locks_and_mappings_work_in_a_host_folder(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let folder = tempfile::Builder::new().prefix("caisson data, ").tempdir().unwrap();
    for program in ["posix-locks.c", "posix-mappings.c"] {
        let mount = format!("{}:/data:rw", folder.path().display());
        let run = Run::program(program, platform).options(["--mount", &mount]);
        run.arguments(["/data"]).finish().assert_status(0);
    }
    assert_eq!(fs::read_to_string(folder.path().join("left")).unwrap(), "at exit");
}
