//! The smallest image boots, prints and exits.

use harness::{Platform, Run};

harness::on_each_platform!(hello_greets_and_gets_its_arguments_unchanged);

fn hello_greets_and_gets_its_arguments_unchanged(platform: Platform) {
    let run = Run::shipped("hello", platform).arguments(["a, b=c", "", "--é"]).finish();
    run.assert_ending(0, "application", "exit");
    assert_eq!(run.stdout, "Hello from Caisson!\na, b=c\n\n--é\n");
    assert_eq!(run.result["version"], 1);
}
