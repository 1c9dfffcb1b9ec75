//! What a temporary folder on the host cannot show: the root, mounts, limits and ownership.

use gates::{Caller, Sink, Source};
use vfs::{
    At, Changes, Conflict, Error, File, Kind, Lock, LockKind, LockOwner, MAX_FILE_BYTES,
    MAX_PATH_BYTES, MAX_SYMLINKS, Memory, Namespace, OpenFlags,
};

const CALLER: Caller = Caller::of_compartment(1);
const CREATE: OpenFlags = OpenFlags::CREATE.union(OpenFlags::READ).union(OpenFlags::WRITE);

fn at(path: &str) -> At<'_> {
    At { caller: CALLER, base: None, path: path.as_bytes() }
}

/// Tests run side by side, so each has volumes of its own.
fn namespace(volume: u32) -> Namespace {
    Namespace::new(Box::new(Memory { volume })).unwrap()
}

fn open(namespace: &mut Namespace, path: &str, flags: OpenFlags) -> Result<File, Error> {
    namespace.open(at(path), flags, 0o644).map(|opened| opened.file)
}

fn path_of(namespace: &Namespace, directory: File, room: usize) -> Result<String, Error> {
    let mut bytes = vec![0; room];
    let mut sink = Sink::new(&mut bytes);
    namespace.directory_path(CALLER, directory, &mut sink)?;
    let length = sink.len();
    Ok(String::from_utf8(bytes[..length].to_vec()).unwrap())
}

#[test]
fn an_image_starts_with_the_standard_directories() {
    for path in ["/", "/tmp", "/dev", "/proc", "/etc", "data"] {
        assert_eq!(vfs::stat_at(None, path.as_bytes(), true).unwrap().kind, Kind::Directory);
    }
    assert_eq!(vfs::stat_at(None, b"/tmp", true).unwrap().mode, 0o1777);
}

#[test]
fn the_root_is_its_own_parent_and_absolute_links_start_there() {
    let mut namespace = namespace(1);
    namespace.mkdir(at("/a"), 0o755).unwrap();
    namespace.symlink(b"/", at("/a/top")).unwrap();
    let file = open(&mut namespace, "/file", CREATE).unwrap();
    let root = namespace.stat_at(at("/"), true);
    for path in ["/..", "../../a/..", "/a/top", "a/top/a/top/", "///"] {
        assert_eq!(namespace.stat_at(at(path), true), root, "{path}");
    }
    assert_eq!(namespace.rmdir(at("/")), Err(Error::Busy));
    assert_eq!(namespace.mkdir(at("/"), 0), Err(Error::Exists));
    assert_eq!(namespace.stat_at(At { base: Some(file), ..at("/") }, true), root);
}

#[test]
fn paths_cross_mounts_both_ways_and_names_do_not() {
    let mut namespace = namespace(2);
    for path in ["/a", "/a/mount", "/a/mount/hidden"] {
        namespace.mkdir(at(path), 0o755).unwrap();
    }
    namespace.mount(at("/a/mount"), Box::new(Memory { volume: 3 }), false).unwrap();
    assert_eq!(namespace.stat_at(at("/a/mount/hidden"), true), Err(Error::NotFound));
    namespace.mkdir(at("/a/mount/inner"), 0o755).unwrap();
    let outer = namespace.stat_at(at("/a"), true).unwrap();
    assert_eq!(namespace.stat_at(at("/a/mount/inner/../../mount/.."), true), Ok(outer));
    assert_ne!(namespace.stat_at(at("/a/mount"), true).unwrap().device, outer.device);
    let inner = open(&mut namespace, "/a/mount/inner", OpenFlags::PATH).unwrap();
    assert_eq!(path_of(&namespace, inner, 99).unwrap(), "/a/mount/inner");

    open(&mut namespace, "/file", CREATE).unwrap();
    assert_eq!(namespace.link(at("/file"), at("/a/mount/x"), false), Err(Error::CrossDevice));
    assert_eq!(namespace.rename(at("/file"), at("/a/mount/x"), true), Err(Error::CrossDevice));
    assert_eq!(namespace.rename(at("/a/mount"), at("/b"), true), Err(Error::Busy));
    assert_eq!(namespace.rmdir(at("/a/mount")), Err(Error::Busy));
    namespace.rename(at("/a"), at("/b"), true).unwrap();
    assert_eq!(path_of(&namespace, inner, 99).unwrap(), "/b/mount/inner");
}

#[test]
fn a_read_only_mount_refuses_what_a_writable_one_allows() {
    let mut namespace = namespace(4);
    for (path, read_only) in [("/writable", false), ("/frozen", true)] {
        namespace.mkdir(at(path), 0o755).unwrap();
        namespace.mount(at(path), Box::new(Memory { volume: 5 }), read_only).unwrap();
    }
    open(&mut namespace, "/writable/file", CREATE).unwrap();
    namespace.mkdir(at("/writable/directory"), 0o755).unwrap();
    for (top, expected) in [("/frozen", Err(Error::ReadOnly)), ("/writable", Ok(()))] {
        let base = open(&mut namespace, top, OpenFlags::READ).unwrap();
        let at = |path| At { base: Some(base), ..at(path) };
        assert_eq!(namespace.statfs(CALLER, base).unwrap().read_only, expected.is_err());
        assert!(namespace.open(at("file"), OpenFlags::READ | OpenFlags::CREATE, 0).is_ok());
        let outcomes = [
            namespace.open(at("file"), OpenFlags::WRITE, 0).map(drop),
            namespace.open(at("file"), OpenFlags::READ | OpenFlags::TRUNCATE, 0).map(drop),
            namespace.open(at("new"), OpenFlags::READ | OpenFlags::CREATE, 0).map(drop),
            namespace.change(CALLER, base, Changes::default()),
            namespace.change_at(at("file"), true, Changes::default()),
            namespace.mkdir(at("other"), 0),
            namespace.symlink(b"file", at("symlink")),
            namespace.link(at("file"), at("link"), false),
            namespace.rename(at("file"), at("moved"), true),
            namespace.unlink(at("moved")),
            namespace.rmdir(at("directory")),
        ];
        assert_eq!(outcomes, [expected; 11]);
    }
}

#[test]
fn a_handle_serves_only_its_owner_and_only_until_closed() {
    let mut namespace = namespace(6);
    let root = open(&mut namespace, "/", OpenFlags::READ).unwrap();
    let stranger = Caller::of_compartment(2);
    let dot = |caller| At { caller, base: Some(root), path: b"." };
    assert_eq!(namespace.stat_at(dot(stranger), true), Err(Error::BadHandle));
    assert_eq!(namespace.close(stranger, root), Err(Error::BadHandle));
    assert!(namespace.stat_at(dot(CALLER), true).is_ok());
    assert_eq!(namespace.close(CALLER, root), Ok(()));
    open(&mut namespace, "/", OpenFlags::READ).unwrap();
    assert_eq!(namespace.stat(CALLER, root), Err(Error::BadHandle));
}

#[test]
fn paths_and_chains_of_links_have_linux_limits() {
    let mut namespace = namespace(7);
    let stat = |namespace: &Namespace, path: &str| namespace.stat_at(at(path), true).map(drop);
    let longest = "./".repeat(MAX_PATH_BYTES / 2) + ".";
    assert_eq!(stat(&namespace, &longest), Ok(()));
    assert_eq!(stat(&namespace, &(longest + "/")), Err(Error::NameTooLong));
    assert_eq!(stat(&namespace, ""), Err(Error::NotFound));
    assert_eq!(stat(&namespace, "a\0b"), Err(Error::Invalid));
    open(&mut namespace, "0", CREATE).unwrap();
    for link in 1..=MAX_SYMLINKS + 1 {
        namespace.symlink((link - 1).to_string().as_bytes(), at(&link.to_string())).unwrap();
    }
    assert_eq!(stat(&namespace, &MAX_SYMLINKS.to_string()), Ok(()));
    assert_eq!(stat(&namespace, &(MAX_SYMLINKS + 1).to_string()), Err(Error::Loop));
}

#[test]
fn a_directory_has_a_path_until_it_is_removed() {
    let mut namespace = namespace(8);
    let root = open(&mut namespace, "/", OpenFlags::PATH).unwrap();
    assert_eq!(path_of(&namespace, root, 1).unwrap(), "/");
    namespace.mkdir(at("/a"), 0o755).unwrap();
    namespace.mkdir(at("/a/b"), 0o755).unwrap();
    let directory = open(&mut namespace, "/a/b", OpenFlags::PATH).unwrap();
    assert_eq!(path_of(&namespace, directory, 4).unwrap(), "/a/b");
    assert_eq!(path_of(&namespace, directory, 3), Err(Error::Range));
    namespace.rmdir(at("/a/b")).unwrap();
    namespace.rmdir(at("/a")).unwrap();
    assert_eq!(path_of(&namespace, directory, 4), Err(Error::NotFound));
    let up = At { base: Some(directory), ..at("../..") };
    assert_eq!(namespace.stat_at(up, true), namespace.stat(CALLER, root));
}

#[test]
fn allocation_reserves_storage_and_offsets_have_an_end() {
    let mut namespace = namespace(9);
    let file = open(&mut namespace, "file", CREATE).unwrap();
    for (keep_size, size_bytes) in [(true, 0), (false, 5001)] {
        namespace.allocate(CALLER, file, 1, 5000, keep_size).unwrap();
        let metadata = namespace.stat(CALLER, file).unwrap();
        assert_eq!((metadata.size_bytes, metadata.allocated_bytes), (size_bytes, 8192));
    }
    let byte = Source::new(b"x");
    assert_eq!(namespace.allocate(CALLER, file, 0, 0, false), Err(Error::Invalid));
    assert_eq!(
        namespace.allocate(CALLER, file, MAX_FILE_BYTES, 1, false),
        Err(Error::FileTooLarge)
    );
    assert_eq!(namespace.truncate(CALLER, file, u64::MAX), Err(Error::Invalid));
    assert_eq!(namespace.write_at(CALLER, file, MAX_FILE_BYTES, byte), Err(Error::Invalid));
    assert_eq!(namespace.write_at(CALLER, file, MAX_FILE_BYTES - 1, byte), Ok(1));
    assert_eq!(namespace.append(CALLER, file, byte), Err(Error::FileTooLarge));
}

#[test]
fn each_process_of_each_caller_owns_its_own_locks() {
    let mut namespace = namespace(10);
    let stranger = Caller::of_compartment(2);
    let own = open(&mut namespace, "file", CREATE).unwrap();
    let theirs = namespace.open(At { caller: stranger, ..at("file") }, CREATE, 0).unwrap().file;
    let [first, second] = [1, 2].map(LockOwner::Process);
    let [lock, unlock] = [LockKind::Exclusive, LockKind::Unlocked].map(Lock::whole);
    namespace.lock(CALLER, own, first, lock).unwrap();
    for (caller, file, owner, process) in
        [(CALLER, own, second, Some(1)), (stranger, theirs, first, None)]
    {
        namespace.lock(caller, file, owner, unlock).unwrap();
        assert_eq!(namespace.lock(caller, file, owner, lock), Err(Error::WouldBlock));
        let conflict = namespace.find_lock(caller, file, owner, lock);
        assert_eq!(conflict, Ok(Some(Conflict { lock, process })));
    }
    assert_eq!(namespace.lock(stranger, own, first, unlock), Err(Error::BadHandle));
    assert_eq!(namespace.lock(CALLER, own, first, unlock.over(1..1)), Err(Error::Invalid));
    namespace.lock(CALLER, own, first, unlock).unwrap();
    assert_eq!(namespace.lock(stranger, theirs, first, lock), Ok(()));
}
