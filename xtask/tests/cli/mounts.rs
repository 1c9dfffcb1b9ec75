//! The mounts that `run` refuses before it builds.

use crate::Desk;

#[test]
fn a_bad_mount_exits_2() {
    let desk = Desk::new();
    desk.write("file", "");
    let many =
        (0..=64).map(|number| format!("bin:/{number}")).collect::<Vec<_>>().join(" --mount ");
    for (mount, cause) in [
        ("bin", "expected HOST:GUEST[:rw]"),
        ("bin:rw", "expected HOST:GUEST[:rw]"),
        (":/data", "expected HOST:GUEST[:rw]"),
        ("bin:data", "must start with `/`"),
        ("bin:/", "the root cannot be replaced"),
        ("bin:/data:wr", "expected `rw` or `ro`"),
        ("missing:/data", "`missing` at /data: there is no such folder"),
        ("file:/data", "it is not a folder"),
        ("/:/host", "/proc"),
        ("/proc/self:/host", "/proc"),
        ("bin:/data --mount .:/data/", "/data twice"),
        (".:/data --mount bin:/data/inner", "create `./inner` first"),
        (&many, "more mounts than the limit"),
    ] {
        desk.caisson(&format!("run --profile redis --mount {mount}")).expect(2, &[cause]);
    }
    desk.caisson("run --profile hello --mount bin:/data").expect(2, &["does not use files"]);
}
