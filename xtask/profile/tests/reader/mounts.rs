//! `[[mount]]`, and the same thing on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use profile::limits::MAX_MOUNTS;
use profile::{Mount, MountKind};

use crate::Checkout;

/// A checkout with an application that uses files, and folders beside both kinds of profile.
fn checkout() -> Checkout {
    let checkout = Checkout::new();
    checkout.add_crate("crates/os/vfs", "kind = 'os'", "");
    checkout.add_crate("crates/apps/store", "kind = 'app'", "vfs.path = '../../os/vfs'");
    checkout.write("profiles/data/file", "");
    checkout.write("user/data/file", "");
    checkout
}

#[test]
fn mounts_merge_by_guest_and_each_folder_is_relative_to_its_own_file() {
    let checkout = checkout();
    checkout.write(
        "profiles/store.toml",
        "app.component = 'store'\n\
         mount = [{ guest = '/z', host = 'data', writable = true }, { guest = '/b', host = 'data' }]",
    );
    let child = "extends = 'store'\n\
                 [[mount]]\nguest = '//z/./'\nhost = 'data'\n\
                 [[mount]]\nguest = '/a'\nembed = '../profiles/data'\nwritable = true";
    let mounts = checkout.load(child).mounts;
    let found = mounts
        .iter()
        .map(|it| (&*it.guest, it.kind, it.folder.canonicalize().unwrap(), it.writable));
    let expected = [
        ("/a", MountKind::Embed, checkout.path("profiles/data"), true),
        ("/b", MountKind::Host, checkout.path("profiles/data"), false),
        ("/z", MountKind::Host, checkout.path("user/data"), false),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

#[test]
fn a_replaced_mounts_folder_need_not_exist() {
    let checkout = checkout();
    let parent = "app.component = 'store'\nmount = [{ guest = '/a', host = 'missing' }]";
    checkout.write("profiles/store.toml", parent);
    checkout.refuses("extends = 'store'", 2, "cannot find `missing`");
    checkout.load("extends = 'store'\nmount = [{ guest = '/a', host = 'data' }]");
}

#[test]
fn a_bad_mount_is_refused_at_its_line() {
    let checkout = checkout();
    let long = format!("guest = '/{}', host = 'data'", "n".repeat(256));
    for (keys, cause) in [
        ("host = 'data'", "needs a `guest`"),
        ("guest = '/a'", "a `host` or an `embed`"),
        ("guest = '/a', host = 'data', embed = 'data'", "keep one of"),
        ("guest = 'a', host = 'data'", "must start with `/`"),
        ("guest = '/a/../b', host = 'data'", "cannot hold `..`"),
        ("guest = '/.', host = 'data'", "the root cannot be replaced"),
        (r#"guest = "/a\u0000", host = 'data'"#, "NUL"),
        (&long, "each name 255"),
        ("guest = '/a', host = 'data/file'", "is not a folder"),
        ("guest = '/a', host = 'data', writeable = true", "did you mean `writable`?"),
        ("guest = '/a', host = 'data' }, { guest = '/a/', host = 'data'", "mounted twice"),
    ] {
        checkout.refuses(&format!("app.component = 'store'\nmount = [{{ {keys} }}]"), 2, cause);
    }
    let one = |number| format!("{{ guest = '/{number}', host = 'data' }},");
    let many = |count| (0..count).map(one).collect::<String>();
    checkout.load(format!("app.component = 'store'\nmount = [{}]", many(MAX_MOUNTS)));
    let excess = format!("app.component = 'store'\nmount = [{}]", many(MAX_MOUNTS + 1));
    checkout.refuses(&excess, 2, "more mounts than");
    checkout.refuses(&format!("app.component = 'hello'\nmount = [{}]", one(0)), 2, "not use files");
}

#[test]
fn an_arguments_host_path_may_hold_anything() {
    for (argument, host, guest, writable) in [
        (&b"data:/data"[..], &b"data"[..], "/data", false),
        (b".:/a//b/:rw", b".", "/a/b", true),
        (b"rw:/ro:ro", b"rw", "/ro", false),
        (b"a,b c:/d:rw\xff:/e f:rw", b"a,b c:/d:rw\xff", "/e f", true),
    ] {
        let mount = Mount::from_argument(OsStr::from_bytes(argument)).unwrap();
        let found = (mount.folder.as_os_str().as_bytes(), &*mount.guest, mount.writable);
        assert_eq!(found, (host, guest, writable));
    }
}
