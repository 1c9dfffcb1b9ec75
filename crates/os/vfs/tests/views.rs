//! Views, underlays and delegated directories.

use gates::{Caller, Sink, Source};
use vfs::{
    At, Changes, DirectoryEntry, Error, File, Kind, Memory, Namespace, OpenFlags, Reach, Special,
};

const CALLER: Caller = Caller::of_compartment(1);
const CREATE: OpenFlags = OpenFlags::CREATE.union(OpenFlags::WRITE);

fn at(base: impl Into<Option<File>>, path: &str) -> At<'_> {
    At { caller: CALLER, base: base.into(), path: path.as_bytes() }
}

struct Tree(Namespace);

impl Tree {
    /// Tests run side by side, so each has volumes of its own.
    fn new(volume: u32) -> Self {
        let mut tree = Self(Namespace::new(Box::new(Memory { volume })).unwrap());
        for path in
            ["/home", "/home/work", "/home/work/a", "/home/work/a/keep", "/home/other", "/usr"]
        {
            tree.0.mkdir(at(None, path), 0o755).unwrap();
        }
        for path in ["/secret", "/usr/tool", "/home/other/secret", "/home/work/a/keep/file"] {
            tree.open(None, path, CREATE).unwrap();
        }
        tree
    }

    fn open(
        &mut self,
        base: impl Into<Option<File>>,
        path: &str,
        flags: OpenFlags,
    ) -> Result<File, Error> {
        self.0.open(at(base, path), flags, 0o644).map(|opened| opened.file)
    }

    fn narrow(&mut self, base: impl Into<Option<File>>, paths: &[&str]) -> Result<File, Error> {
        let list: String = paths.iter().map(|path| format!("{path}\0")).collect();
        self.0.narrow(CALLER, base.into(), Source::new(list.as_bytes())).map(|opened| opened.file)
    }

    fn kind(&self, base: impl Into<Option<File>>, path: &str) -> Result<Kind, Error> {
        self.0.stat_at(at(base, path), true).map(|metadata| metadata.kind)
    }

    /// One entry at a time, so that every cookie is used.
    fn list(&mut self, base: impl Into<Option<File>>, path: &str) -> String {
        let directory = self.open(base, path, OpenFlags::READ).unwrap();
        let (mut names, mut cookie) = (Vec::new(), 0);
        loop {
            let mut entry = [DirectoryEntry::empty()];
            let mut sink = Sink::new(&mut entry);
            self.0.read_directory(CALLER, directory, cookie, &mut sink).unwrap();
            if sink.is_empty() {
                names.sort();
                return names.join(" ");
            }
            names.push(String::from_utf8(entry[0].name().to_vec()).unwrap());
            cookie = entry[0].next_cookie;
        }
    }
}

#[test]
fn what_is_outside_a_view_does_not_exist_by_any_way_round() {
    let mut tree = Tree::new(1);
    let view = tree.narrow(None, &["w/home/work", "r/usr"]).unwrap();
    tree.0.symlink(b"/secret", at(view, "/home/work/absolute")).unwrap();
    tree.0.symlink(b"../other", at(view, "/home/work/relative")).unwrap();
    let inner = tree.open(view, "/home/work/a", OpenFlags::PATH).unwrap();
    for path in [
        "/secret",
        "/home/other",
        "/usr/../secret",
        "/home/other/../work",
        "/home/work/absolute",
        "/home/work/relative/secret",
    ] {
        assert!(tree.kind(None, path).is_ok(), "{path}");
        assert_eq!(tree.kind(view, path), Err(Error::NotFound), "{path}");
        assert_eq!(tree.kind(inner, &format!("../../..{path}")), Err(Error::NotFound), "{path}");
    }
    assert_eq!(tree.kind(inner, "../../../usr/tool"), Ok(Kind::File));
    assert_eq!(tree.list(view, "/"), ". .. home usr");
    assert_eq!(tree.list(view, "/home"), ". .. work");
    assert_eq!(tree.list(None, "/home"), ". .. other work");
    // A hidden name and a free one give the same answer.
    for path in ["/secret", "/free"] {
        assert_eq!(tree.open(view, path, CREATE), Err(Error::ReadOnly));
        assert_eq!(tree.0.unlink(at(view, path)), Err(Error::ReadOnly));
    }
}

#[test]
fn what_is_read_only_cannot_be_changed_linked_or_moved_to_where_it_is_not() {
    let mut tree = Tree::new(2);
    let view = tree.narrow(None, &["w/home/work", "r/home/work/a/keep", "r/usr"]).unwrap();
    let new = "/home/work/new";
    for path in ["/usr/tool", "/home/work/a/keep/file"] {
        assert_eq!(tree.open(view, path, OpenFlags::WRITE), Err(Error::ReadOnly));
        let file = tree.open(view, path, OpenFlags::READ).unwrap();
        assert_eq!(tree.0.change(CALLER, file, Changes::default()), Err(Error::ReadOnly));
        assert_eq!(tree.0.reopen(CALLER, Some(view), file, OpenFlags::WRITE), Err(Error::ReadOnly));
        assert_eq!(tree.0.link(at(view, path), at(view, new), false), Err(Error::CrossDevice));
        assert_eq!(tree.0.link_file(file, at(view, new)), Err(Error::CrossDevice));
        assert_eq!(tree.0.rename(at(view, path), at(view, new), true), Err(Error::ReadOnly));
    }
    assert_eq!(tree.0.rename(at(view, "/home/work/a"), at(view, new), true), Err(Error::Busy));
    tree.open(view, new, CREATE).unwrap();
    assert_eq!(tree.0.exchange(at(view, "/home/work/a"), at(view, new)), Err(Error::Busy));
    assert_eq!(tree.0.rename(at(view, new), at(view, "/usr/new"), true), Err(Error::ReadOnly));
    let device =
        |base| tree.0.make_special(at(base, "/home/work/null"), Special::Device(259), 0o666);
    assert_eq!([device(Some(view)), device(None)], [Err(Error::NotPermitted), Ok(())]);
    assert_eq!(tree.0.exchange(at(None, "/home/work/a"), at(None, new)), Ok(()));
}

#[test]
fn a_special_file_is_an_empty_file_to_a_caller_that_does_not_ask() {
    let mut tree = Tree::new(9);
    for special in [Special::Fifo, Special::Socket, Special::Device(0x1234_5678)] {
        let path = at(None, "/usr/special");
        tree.0.make_special(path, special, 0o600).unwrap();
        let plain = tree.0.stat_at(path, true).unwrap();
        assert_eq!((plain.kind, plain.mode, plain.size_bytes), (Kind::File, 0o600, 0));
        assert_eq!(tree.0.stat_special_at(path, true), Ok((plain, Some(special))));
        let opened = tree.0.open(path, OpenFlags::READ, 0).unwrap();
        assert_eq!((opened.kind, opened.special()), (Kind::File, Some(special)));
        let again = tree.0.reopen(CALLER, None, opened.file, OpenFlags::PATH).unwrap();
        assert_eq!(again.identity, opened.identity);
        let directory = tree.open(None, "/usr", OpenFlags::READ).unwrap();
        let mut entries = [DirectoryEntry::empty(); 4];
        tree.0.read_directory(CALLER, directory, 0, &mut Sink::new(&mut entries)).unwrap();
        let marked = entries.iter().filter_map(|it| Some((it.name(), it.kind()?, it.special()?)));
        assert!(marked.eq([(&b"special"[..], Kind::File, special)]));
        tree.0.unlink(path).unwrap();
    }
}

#[test]
fn a_view_can_only_be_narrowed() {
    let mut tree = Tree::new(3);
    let view = tree.narrow(None, &["w/home/work", "r/home/work/a/keep", "r/usr"]).unwrap();
    for path in ["w/usr", "r/", "r/home", "w/home/work/a/keep/file"] {
        assert_eq!(tree.narrow(view, &[path]), Err(Error::NotPermitted), "{path}");
    }
    assert_eq!(tree.narrow(view, &["r/secret"]), Err(Error::NotFound));
    assert_eq!(tree.narrow(view, &["rusr"]), Err(Error::Invalid));
    let inner = tree.narrow(view, &["w/home/work/a"]).unwrap();
    tree.0.close(CALLER, view).unwrap();
    assert_eq!(tree.kind(inner, "/usr"), Err(Error::NotFound));
    assert_eq!(tree.open(inner, "/home/work/a/keep/new", CREATE), Err(Error::ReadOnly));
    assert!(tree.open(inner, "/home/work/a/new", CREATE).is_ok());
}

#[test]
fn the_links_on_the_way_to_a_path_come_with_it() {
    let mut tree = Tree::new(4);
    tree.0.symlink(b"home/other/hop", at(None, "/bin")).unwrap();
    tree.0.symlink(b"/usr", at(None, "/home/other/hop")).unwrap();
    let view = tree.narrow(None, &["r/bin"]).unwrap();
    assert_eq!(tree.kind(view, "/bin/tool"), Ok(Kind::File));
    assert_eq!(tree.list(view, "/home/other"), ". .. hop");
}

#[test]
fn a_file_that_was_opened_earlier_is_judged_by_where_it_is_now() {
    let mut tree = Tree::new(5);
    let [secret, other, tool] = ["/secret", "/home/other", "/usr/tool"]
        .map(|path| tree.open(None, path, OpenFlags::READ).unwrap());
    let view = Some(tree.narrow(None, &["w/home/work", "r/usr"]).unwrap());
    let reaches =
        |tree: &Tree| [secret, other, tool].map(|it| tree.0.reach(CALLER, view, it).unwrap());
    assert_eq!(reaches(&tree), [Reach::Hidden, Reach::Hidden, Reach::Read]);
    assert_eq!(tree.0.reopen(CALLER, view, other, OpenFlags::PATH), Err(Error::NotFound));
    let inner = tree.open(view, "/home/work/a", OpenFlags::READ).unwrap();
    for (from, to) in [("/secret", "/home/work/x"), ("/usr/tool", "/tool"), ("/home/work/a", "/a")]
    {
        tree.0.rename(at(None, from), at(None, to), true).unwrap();
    }
    assert_eq!(reaches(&tree), [Reach::Write, Reach::Hidden, Reach::Hidden]);
    assert_eq!(tree.kind(inner, "keep"), Err(Error::NotFound));
}

#[test]
fn an_underlay_supplies_the_names_that_a_mount_lacks() {
    let mut tree = Tree::new(6);
    tree.open(None, "/usr/both", CREATE).unwrap();
    tree.0.mount(at(None, "/usr"), Box::new(Memory { volume: 7 }), false).unwrap();
    tree.0.mkdir(at(None, "/usr/both"), 0o755).unwrap();
    assert_eq!(tree.kind(None, "/usr/tool"), Err(Error::NotFound));
    tree.0.underlay(at(None, "/usr")).unwrap();
    assert_eq!(tree.kind(None, "/usr/tool"), Ok(Kind::File));
    assert_eq!(tree.kind(None, "/usr/both"), Ok(Kind::Directory));
    assert_eq!(tree.list(None, "/usr"), ". .. both tool");
    tree.open(None, "/usr/tool", CREATE).unwrap();
    let device = |path| tree.0.stat_at(at(None, path), true).unwrap().device;
    assert_eq!(device("/usr/tool"), device("/usr"));
}

#[test]
fn a_delegated_directory_stops_its_own_caller_in_every_view() {
    let mut tree = Tree::new(8);
    tree.0.symlink(b"/usr/self", at(None, "/home/link")).unwrap();
    tree.0.delegate(at(None, "/usr")).unwrap();
    let view = tree.narrow(None, &["r/home"]).unwrap();
    assert_eq!(tree.kind(view, "/home/link/fd"), Err(Error::CrossDevice));
    let mut rest = [0; 8];
    let found = tree.0.delegated_path(at(view, "/home/link/fd"), true, &mut Sink::new(&mut rest));
    assert_eq!((found, &rest), (Ok(true), b"/self/fd"));
    let other = At { caller: Caller::of_compartment(2), ..at(None, "/usr/tool") };
    assert_ne!(tree.0.stat_at(other, true), Err(Error::CrossDevice));
    assert_eq!(tree.0.delegated_path(at(view, "/home"), true, &mut Sink::new(&mut [])), Ok(false));
}
