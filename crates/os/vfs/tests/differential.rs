//! Random operations, done both here and on the host's file system, must have the same outcomes.
//!
//! The host's side stays in a temporary folder: paths and link targets are relative, and a `..`
//! comes only straight after a name that no symbolic link is ever given.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;

use fastrand::Rng;
use gates::{Sink, Source};
use rustix::fs::{self as host, AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use vfs::{DirectoryEntry, Error, File, Kind, Metadata, OpenFlags};

const SEEDS: u64 = 100;
const STEPS: usize = 800;
const MAX_HANDLES: usize = 8;

/// Only `mkdir` and `open` are given this name to create, so it is never a symbolic link.
const PLAIN_NAME: &str = "d";

fn errno(error: Error) -> Errno {
    match error {
        Error::NotFound => Errno::NOENT,
        Error::Exists => Errno::EXIST,
        Error::NotDirectory => Errno::NOTDIR,
        Error::IsDirectory => Errno::ISDIR,
        Error::NotEmpty => Errno::NOTEMPTY,
        Error::NameTooLong => Errno::NAMETOOLONG,
        Error::Loop => Errno::LOOP,
        Error::BadHandle => Errno::BADF,
        Error::Invalid => Errno::INVAL,
        Error::NotPermitted => Errno::PERM,
        Error::Busy => Errno::BUSY,
        other => panic!("unexpected {other:?}"),
    }
}

/// Kind, and for all but directories, whose figures vary by file system, links and size.
type Summary = (FileType, u64, u64);

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
    }
}

fn summary(metadata: Metadata) -> Summary {
    match metadata.kind {
        Kind::Directory => (FileType::Directory, 0, 0),
        kind => (file_type(kind), metadata.links.into(), metadata.size_bytes),
    }
}

fn host_summary(stat: host::Stat) -> Summary {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => (FileType::Directory, 0, 0),
        kind => (kind, stat.st_nlink, stat.st_size.cast_unsigned()),
    }
}

fn collect(
    room: usize,
    read: impl FnOnce(&mut Sink) -> Result<(), Error>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; room];
    let mut sink = Sink::new(&mut bytes);
    read(&mut sink)?;
    let length = sink.len();
    bytes.truncate(length);
    Ok(bytes)
}

fn list(directory: File) -> BTreeSet<Vec<u8>> {
    let (mut names, mut cookie) = (BTreeSet::new(), 0);
    loop {
        let mut entries = [DirectoryEntry::empty(); 3];
        let mut sink = Sink::new(&mut entries);
        vfs::read_directory(directory, cookie, &mut sink).unwrap();
        let count = sink.len();
        for entry in &entries[..count] {
            assert!(names.insert(entry.name().to_vec()));
            cookie = entry.next_cookie;
        }
        if count == 0 {
            return names;
        }
    }
}

/// Compares two trees in full. Also checks the link counts and paths of our directories.
fn compare_trees(ours: File, theirs: &OwnedFd, path: &[u8]) {
    assert_eq!(collect(4096, |sink| vfs::directory_path(ours, sink)).unwrap(), path);
    let names = list(ours);
    let entries = host::Dir::read_from(theirs).unwrap();
    assert_eq!(
        names,
        entries.map(|entry| entry.unwrap().file_name().to_bytes().to_vec()).collect()
    );
    let mut links = 2;
    for name in names.iter().map(Vec::as_slice).filter(|name| !matches!(*name, b"." | b"..")) {
        let metadata = vfs::stat_at(Some(ours), name, false).unwrap();
        let stat = host::statat(theirs, name, AtFlags::SYMLINK_NOFOLLOW).unwrap();
        assert_eq!(summary(metadata), host_summary(stat));
        if metadata.kind == Kind::Symlink {
            continue;
        }
        let child = vfs::open(Some(ours), name, OpenFlags::READ, 0).unwrap().file;
        let host_child = host::openat(theirs, name, OFlags::RDONLY, Mode::empty()).unwrap();
        if metadata.kind == Kind::Directory {
            links += 1;
            compare_trees(child, &host_child, &[path, b"/", name].concat());
        } else {
            let mut bytes = vec![0; metadata.size_bytes as usize];
            rustix::io::pread(&host_child, &mut bytes[..], 0).unwrap();
            assert!(collect(bytes.len(), |sink| vfs::read_at(child, 0, sink)).unwrap() == bytes);
        }
        vfs::close(child).unwrap();
    }
    assert_eq!(vfs::stat(ours).unwrap().links, links);
}

/// How often each operation had each outcome: an errno, or zero.
type Outcomes = BTreeMap<(&'static str, i32), usize>;

struct Run<'a> {
    random: Rng,
    /// The first is the top of both trees.
    handles: Vec<(File, OwnedFd)>,
    context: String,
    outcomes: &'a mut Outcomes,
}

impl Run<'_> {
    fn path(&mut self, may_name_symlink: bool) -> String {
        let depth = [1, 1, 1, 1, 2, 2, 2, 3][self.random.usize(..8)];
        let mut path = String::new();
        for level in 1..=depth {
            let name = match self.random.usize(..40) {
                0 => "n".repeat(256),
                1 => "n".repeat(255),
                2 | 3 => ".".into(),
                4 | 5 => format!("{PLAIN_NAME}/.."),
                6 => "./".repeat(17) + "a",
                7..14 if level < depth || !may_name_symlink => PLAIN_NAME.into(),
                choice => ["a", "b", "c", "e", "f"][choice % 5].into(),
            };
            path += &name;
            path +=
                &"/".repeat(usize::from(level < depth) + usize::from(self.random.u8(..12) == 0));
        }
        path
    }

    fn agree<T: PartialEq + std::fmt::Debug>(
        &mut self,
        operation: &'static str,
        ours: Result<T, Error>,
        theirs: Result<T, Errno>,
    ) {
        let ours = ours.map_err(errno);
        assert_eq!(ours, theirs, "{operation} at {}", self.context);
        let outcome = ours.err().map_or(0, Errno::raw_os_error);
        *self.outcomes.entry((operation, outcome)).or_default() += 1;
    }

    fn handle(&mut self, prefer_top: bool) -> (Option<File>, OwnedFd) {
        let top = prefer_top && self.random.u8(..4) > 0;
        let (file, descriptor) =
            &self.handles[if top { 0 } else { self.random.usize(..self.handles.len()) }];
        (Some(*file), descriptor.try_clone().unwrap())
    }

    fn open(&mut self) {
        let ((base, host_base), path) = (self.handle(true), self.path(false));
        let (mut flags, mut host_flags) = [
            (OpenFlags::READ, OFlags::RDONLY),
            (OpenFlags::WRITE, OFlags::WRONLY),
            (OpenFlags::READ | OpenFlags::WRITE, OFlags::RDWR),
        ][self.random.usize(..3)];
        // Linux's answer to both at once depends on its version.
        let either =
            [(OpenFlags::CREATE, OFlags::CREATE), (OpenFlags::DIRECTORY, OFlags::DIRECTORY)];
        for (odds, (flag, host_flag)) in [
            (2, either[usize::from(self.random.u8(..4) == 0)]),
            (6, (OpenFlags::EXCLUSIVE, OFlags::EXCL)),
            (8, (OpenFlags::TRUNCATE, OFlags::TRUNC)),
            (6, (OpenFlags::NO_FOLLOW, OFlags::NOFOLLOW)),
            (8, (OpenFlags::PATH, OFlags::PATH)),
        ] {
            if self.random.u8(..odds) == 0 {
                (flags, host_flags) = (flags | flag, host_flags | host_flag);
            }
        }
        self.context += &format!(" {path} {host_flags:?}");
        let ours = vfs::open(base, path.as_bytes(), flags, 0o600);
        let theirs = host::openat(host_base, &path, host_flags, Mode::RUSR | Mode::WUSR);
        self.agree("open", ours.map(drop), theirs.as_ref().map(drop).map_err(|&errno| errno));
        if let (Ok(opened), Ok(descriptor)) = (ours, theirs) {
            self.handles.push((opened.file, descriptor));
        }
        if self.handles.len() > MAX_HANDLES {
            vfs::close(self.handles.remove(self.random.usize(1..MAX_HANDLES)).0).unwrap();
        }
    }

    fn use_path(&mut self) {
        let ((base, host_base), path) = (self.handle(true), self.path(false));
        let ((new_base, host_new_base), new) = (self.handle(true), self.path(true));
        let (bytes, new_bytes, flag) = (path.as_bytes(), new.as_bytes(), self.random.bool());
        self.context += &format!(" {path} {new} {flag}");
        match self.random.u8(..14) {
            0 | 1 => {
                let theirs = host::mkdirat(host_base, &path, Mode::RWXU);
                self.agree("mkdir", vfs::mkdir(base, bytes, 0o700), theirs);
            }
            3 | 4 => {
                let theirs = host::unlinkat(host_base, &path, AtFlags::REMOVEDIR);
                self.agree("rmdir", vfs::rmdir(base, bytes), theirs);
            }
            5 | 6 => {
                let theirs = host::unlinkat(host_base, &path, AtFlags::empty());
                self.agree("unlink", vfs::unlink(base, bytes), theirs);
            }
            7..10 => {
                let flags = if flag { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
                let theirs = host::renameat_with(host_base, &path, host_new_base, &new, flags);
                let ours = vfs::rename(base, bytes, new_base, new_bytes, flag);
                // Moving a file, with a trailing slash, onto a directory above it is wrong twice,
                // and rename(2) does not say which error wins.
                let slash = path.ends_with('/') || new.ends_with('/');
                if !(slash && ours == Err(Error::NotDirectory) && theirs == Err(Errno::NOTEMPTY)) {
                    self.agree("rename", ours, theirs);
                }
            }
            2 | 10 => {
                let flags = if flag { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
                let theirs = host::linkat(host_base, &path, host_new_base, &new, flags);
                self.agree("link", vfs::link(base, bytes, new_base, new_bytes, flag), theirs);
            }
            11 => {
                let theirs = host::symlinkat(&path, host_new_base, &new);
                self.agree("symlink", vfs::symlink(bytes, new_base, new_bytes), theirs);
            }
            12 => {
                let theirs = host::readlinkat(host_base, &path, []).map(|text| text.into_bytes());
                self.agree(
                    "readlink",
                    collect(4096, |sink| vfs::readlink(base, bytes, sink)),
                    theirs,
                );
            }
            _ => {
                let flags = if flag { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
                let theirs = host::statat(host_base, &path, flags).map(host_summary);
                self.agree("stat_at", vfs::stat_at(base, bytes, flag).map(summary), theirs);
            }
        }
    }

    fn use_handle(&mut self) {
        let (Some(file), descriptor) = self.handle(false) else { unreachable!() };
        let offset = self.random.u64(..6) * 4096 + [0, 1, 4095, 777][self.random.usize(..4)];
        let mut data = vec![0; [0, 1, 100, 4096, 9000][self.random.usize(..5)]];
        self.random.fill(&mut data);
        self.context += &format!(" {offset} {}", data.len());
        match self.random.u8(..7) {
            0 | 1 => {
                let theirs = rustix::io::pwrite(descriptor, &data, offset);
                self.agree("write", vfs::write_at(file, offset, Source::new(&data)), theirs);
            }
            2 => {
                let end = host::fstat(&descriptor).unwrap().st_size.cast_unsigned();
                let theirs = rustix::io::pwrite(descriptor, &data, end);
                let theirs = theirs.map(|written| (written, end + written as u64));
                self.agree("append", vfs::append(file, Source::new(&data)), theirs);
            }
            3 | 4 => {
                let ours = collect(data.len(), |sink| vfs::read_at(file, offset, sink));
                let theirs = rustix::io::pread(descriptor, &mut data[..], offset);
                self.agree("read", ours, theirs.map(|length| data[..length].to_vec()));
            }
            5 => {
                let theirs = host::ftruncate(descriptor, offset);
                self.agree("truncate", vfs::truncate(file, offset), theirs);
            }
            _ => {
                let theirs = host::fstat(descriptor).map(host_summary);
                self.agree("stat", vfs::stat(file).map(summary), theirs);
            }
        }
    }
}

#[test]
fn random_operations_agree_with_the_host() {
    let mut outcomes = Outcomes::new();
    for seed in 0..SEEDS {
        let folder = tempfile::tempdir().unwrap();
        let top = format!("/tmp/{seed}");
        vfs::mkdir(None, top.as_bytes(), 0o700).unwrap();
        let ours = vfs::open(None, top.as_bytes(), OpenFlags::READ, 0).unwrap().file;
        let theirs = host::open(folder.path(), OFlags::RDONLY, Mode::empty()).unwrap();
        let (random, handles) = (Rng::with_seed(seed), vec![(ours, theirs)]);
        let mut run = Run { random, handles, context: String::new(), outcomes: &mut outcomes };
        for step in 0..STEPS {
            run.context = format!("seed {seed}, step {step}:");
            match run.random.u8(..10) {
                0 | 1 => run.open(),
                2..8 => run.use_path(),
                _ => run.use_handle(),
            }
        }
        compare_trees(ours, &run.handles[0].1, top.as_bytes());
    }
    // Agreement would mean little if nearly everything failed for one dull reason.
    for &(operation, _) in outcomes.keys() {
        let successes = outcomes.get(&(operation, 0)).copied().unwrap_or(0);
        assert!(successes > 50, "{operation} succeeded only {successes} times");
    }
    for errno in [Errno::INVAL, Errno::NOTEMPTY, Errno::ISDIR, Errno::LOOP, Errno::NAMETOOLONG] {
        assert!(outcomes.contains_key(&("rename", errno.raw_os_error())), "no rename gave {errno}");
    }
}
