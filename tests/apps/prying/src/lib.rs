//! Asks the monitor for what a sound `hostfs` never would, and panics if it gets any of it.
//!
//! Folder 0 is read-only and folder 1 writable. Each has a `file`, a `fifo`, and `up`, a link to `..`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;

use linux_raw_sys::errno::{EACCES, EBADF, EINVAL, ENOTDIR, EPERM, EROFS};
use linux_raw_sys::general::{O_RDONLY, O_RDWR, O_TRUNC, S_IFCHR};
use monitor::Error;
use monitor::folder::{Message, Operation, request};

pub fn main() -> i32 {
    if request(Operation::Root, 0, [], &[], &mut []).is_ok() {
        pry_on_linux();
        console::println!("held on linux");
    } else {
        pry_on_qemu();
        console::println!("held on qemu");
    }
    0
}

fn ask(operation: Operation, handle: u32, value: u32, input: &[u8]) -> Result<u32, u32> {
    request(operation, handle, [value.into()], input, &mut []).unwrap().map(|it| it as u32)
}

fn pry_on_linux() {
    use Operation::{Create, Find, Link, MakeDirectory, Open, Remove, Rename, Root, SetMode};
    let [shown, data] = [0, 1].map(|folder| ask(Root, folder, 0, &[]).unwrap());
    let find = |root, name: &[u8]| ask(Find, root, 0, name).unwrap();
    assert_eq!(request(Root, 2, [], &[], &mut []), Err(Error::Absent));
    for descriptor in (0..shown).chain([data + 1, u32::MAX]) {
        assert_eq!(ask(Operation::Write, descriptor, 0, b"text"), Err(EBADF));
    }
    for name in [&b"..\0"[..], b"up/\0", b"/\0", b"./..\0", b"unended"] {
        assert_eq!(ask(Find, data, 0, name), Err(EINVAL));
        assert_eq!(ask(Rename, data, data, &[b"file\0", name].concat()), Err(EINVAL));
    }
    assert_eq!(ask(Find, find(data, b"up\0"), 0, b".\0"), Err(ENOTDIR));
    for name in [&b"up\0"[..], b"fifo\0"] {
        assert_eq!(ask(Open, find(data, name), O_RDONLY, &[]), Err(EACCES));
    }
    assert_eq!(ask(Create, data, 0o4755, b"new\0"), Err(EPERM));
    assert_eq!(ask(SetMode, find(data, b"file\0"), 0o2755, &[]), Err(EPERM));
    assert_eq!(ask(Link, data, find(shown, b"file\0"), b"new\0"), Err(EROFS));
    assert_eq!(ask(Rename, data, shown, b"file\0new\0"), Err(EROFS));

    for (root, expected) in [(shown, Err(EROFS)), (data, Ok(()))] {
        let file = find(root, b"file\0");
        for (operation, handle, value, input) in [
            (Open, file, O_RDWR, &b""[..]),
            (Open, file, O_TRUNC, b""),
            (SetMode, file, 0o600, b""),
            (Operation::SetTimes, file, 1, b""),
            (Create, root, 0o755, b"new\0"),
            (MakeDirectory, root, 0o755, b"made\0"),
            (Link, root, file, b"second\0"),
            (Rename, root, root, b"file\0moved\0"),
            (Remove, root, 0, b"fifo\0"),
        ] {
            assert_eq!(ask(operation, handle, value, input).map(drop), expected, "{operation:?}");
        }
    }
}

fn text(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// The fields of the reply, or the host's error.
fn send(folder: u32, kind: u8, fields: &[&[u8]]) -> Result<Result<Vec<u8>, u32>, Error> {
    const HEADER_BYTES: usize = 7;
    let fields = fields.concat();
    let size = words(&[(HEADER_BYTES + fields.len()) as u32]);
    let (message, mut reply) = ([&size[..], &[kind, 0, 0], &fields].concat(), [0; 256]);
    let length = request(Operation::Exchange, folder, [], &message, &mut reply)?.unwrap();
    let body = &reply[HEADER_BYTES..length];
    Ok(if reply[4] == kind + 1 { Ok(body.into()) } else { Err(body[0].into()) })
}

fn pry_on_qemu() {
    const MAKE_NODE: u8 = 18;
    let (root, none) = (&words(&[0])[..], &words(&[u32::MAX])[..]);
    for (folder, expected) in [(0, Err(Error::Denied)), (1, Ok(true))] {
        let ask = |kind: Message, fields: &[&[u8]]| send(folder, kind as u8, fields).unwrap();
        let change =
            |kind: Message, fields: &[&[u8]]| send(folder, kind as u8, fields).map(|it| it.is_ok());
        ask(Message::Version, &[&words(&[1 << 16]), &text(b"9P2000.L")]).unwrap();
        let qid = ask(Message::Attach, &[root, none, &text(b""), &text(b""), none]).unwrap();
        let walk = |fid, name| ask(Message::Walk, &[&words(&[0, fid]), &[1, 0], &text(name)]);
        assert_eq!(walk(1, b"..").unwrap()[2..], qid);
        assert!(walk(2, b"up/..").is_err());
        walk(2, b"up").unwrap();
        assert!(ask(Message::Open, &[&words(&[2, O_RDONLY])]).is_err());

        walk(3, b"file").unwrap();
        assert_eq!(change(Message::Open, &[&words(&[3, O_TRUNC])]), expected);
        assert_eq!(change(Message::SetAttributes, &[&words(&[3, 1, 0o600]), &[0; 48]]), expected);
        let made = change(Message::MakeDirectory, &[root, &text(b"made"), &words(&[0o755]), none]);
        assert_eq!(made, expected);
    }
    let device = [root, &text(b"node"), &words(&[S_IFCHR | 0o666, 1, 3]), none];
    assert_eq!(send(1, MAKE_NODE, &device), Err(Error::Denied));
    let set_id: [&[u8]; 2] = [&words(&[3, 1, 0o4755]), &[0; 48]];
    assert_eq!(send(1, Message::SetAttributes as u8, &set_id), Err(Error::Denied));
    assert_eq!(send(2, Message::Close as u8, &[root]), Err(Error::Absent));
    // A message that is cut short ends the device, and must not leave the monitor waiting.
    for _ in 0..2 {
        assert_eq!(send(1, Message::Read as u8, &[root]), Err(Error::Closed));
    }
}
