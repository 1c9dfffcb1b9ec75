//! A gate's conditions are checked where a call crosses a wall, and are in no other image.

use std::fs;

use harness::{Platform, Run};
use object::{Object, ObjectSymbol};

use crate::layout::{EPT, NONE, isolations};

harness::on_each_platform!(conditions_are_checked_and_linked_only_across_a_wall);

/// The last payment shows that those refused before it never reached the body.
const CHECKED: &str = "Ok(7) Err(Invalid) Err(Invalid) Ok(5) \
    Ok(4) Err(Invalid) Err(TooLarge) Ok(2) Err(Invalid) Err(Invalid)";
const UNCHECKED: &str = "Ok(7) Ok(6) Ok(-94) Ok(-96) Ok(4) Ok(5) Err(TooLarge) Ok(2) Ok(3) Ok(2)";

/// What the calls gave, and whether the images hold the code of a pre- and of a postcondition.
fn outcome(run: Run) -> (String, [bool; 2]) {
    let mut symbols = String::new();
    for image in run.images() {
        let bytes = fs::read(image).unwrap();
        let image = object::File::parse(&*bytes).unwrap();
        let names = image.symbols().map(|it| rustc_demangle::demangle(it.name().unwrap()));
        symbols.extend(names.map(|name| format!("{name:#}\n")));
    }
    let printed = Vec::from_iter(run.finish().assert_status(0).stdout.lines()).join(" ");
    (printed, ["picky::is_covered", "picky::fits"].map(|name| symbols.contains(name)))
}

fn conditions_are_checked_and_linked_only_across_a_wall(platform: Platform) {
    for &isolation in isolations(platform).iter().chain(&[EPT]) {
        let run = || {
            Run::profile(r#"app.path = "{tests}/apps/chancer""#, platform)
                .set("compartment.picky.components=picky")
                .set(&format!("compartment.picky.isolation={isolation}"))
        };
        let unchecked = (UNCHECKED.into(), [false; 2]);
        if isolation == NONE {
            assert_eq!(outcome(run()), unchecked);
        } else {
            assert_eq!(outcome(run()), (CHECKED.into(), [true; 2]), "{isolation}");
            let skipping = run().set("machine.insecure-skip-conditions=true");
            assert_eq!(outcome(skipping), unchecked, "{isolation}");
        }
    }
}
