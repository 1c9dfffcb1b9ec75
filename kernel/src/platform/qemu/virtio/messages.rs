//! Which 9P messages may reach the host.
//!
//! QEMU keeps a guest beneath its folder. But it would make device nodes, set-id files and extended
//! attributes, such as a file's capabilities, and in an older protocol it empties read-only files.

use abi::folder::{Message, SET_ID_BITS};

/// Enough of a message to reach a mode that follows the longest name.
pub const CHECKED_BYTES: usize = 288;

const TYPE: usize = 4;
/// Where a message's fields go on after its size, type, tag and first fid.
const FIELDS: usize = 11;

/// The flags of an open that change nothing: `O_EXCL`, `O_NONBLOCK`, `O_DIRECTORY` and `O_NOFOLLOW`.
const READING_FLAGS: u32 = 0o200 | 0o4000 | 0o200_000 | 0o400_000;

pub fn is_permitted(start: &[u8], writable: bool) -> bool {
    mode_of(start).is_some_and(|mode| mode & SET_ID_BITS == 0) && (writable || only_reads(start))
}

fn only_reads(start: &[u8]) -> bool {
    use Message::*;
    let flags = start.get(FIELDS..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
    match start.get(TYPE).and_then(|&kind| Message::from_number(kind.into())) {
        Some(Open) => flags.is_some_and(|flags| flags & !READING_FLAGS == 0),
        Some(Version | Attach | Walk | Close | Sync) => true,
        Some(Statistics | GetAttributes | ReadLink | List | Read) => true,
        _ => false,
    }
}

/// The mode that a message sets, or 0. `None` if it is of another type than those known, or short.
fn mode_of(start: &[u8]) -> Option<u32> {
    let after_name = || {
        let length = u16::from_le_bytes(*start.get(FIELDS..)?.first_chunk()?);
        Some(FIELDS + size_of::<u16>() + usize::from(length))
    };
    // Two of them have a word of flags before the mode.
    let offset = match Message::from_number((*start.get(TYPE)?).into())? {
        Message::Create => after_name()? + size_of::<u32>(),
        Message::SetAttributes => FIELDS + size_of::<u32>(),
        Message::MakeDirectory => after_name()?,
        _ => return Some(0),
    };
    Some(u32::from_le_bytes(*start.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
        let mut bytes = [&[0, 0, 0, 0, kind, 0, 0, 1, 0, 0, 0], &fields.concat()[..]].concat();
        bytes.truncate(CHECKED_BYTES);
        bytes
    }

    #[test]
    fn no_message_sets_an_id_bit() {
        let name = [&[255, 0][..], &[b'n'; 255]].concat();
        for (mode, permitted) in [(0o1777u32, true), (0o4755, false), (0o2755, false)] {
            let mode = &mode.to_le_bytes();
            for bytes in [
                message(Message::Create as u8, &[&name, &[0; 4], mode]),
                message(Message::MakeDirectory as u8, &[&name, mode]),
                message(Message::SetAttributes as u8, &[&[1, 0, 0, 0], mode]),
            ] {
                assert_eq!(is_permitted(&bytes, true), permitted);
                assert!((0..bytes.len()).all(|length| !is_permitted(&bytes[..length], true)));
            }
        }
    }

    #[test]
    fn nodes_attributes_and_the_older_protocols_are_refused() {
        let (mknod, xattrcreate, create, wstat) = (18, 32, 114, 126);
        for kind in [mknod, xattrcreate, create, wstat] {
            assert!(!is_permitted(&message(kind, &[&[0; 64]]), true));
        }
        assert!(is_permitted(&message(Message::Write as u8, &[&[0xff; 64]]), true));
    }

    #[test]
    fn what_would_change_a_folder_passes_only_if_it_is_writable() {
        let open = |flags: u32| message(Message::Open as u8, &[&flags.to_le_bytes()]);
        let (write_only, read_write, older_truncate, truncate) = (1, 2, 0x10, 0o1000);
        let opens = [write_only, read_write, older_truncate, truncate].map(open);
        let others = [Message::Write, Message::Remove, Message::SetAttributes, Message::Create];
        for bytes in opens.into_iter().chain(others.map(|kind| message(kind as u8, &[&[0; 64]]))) {
            assert!(is_permitted(&bytes, true) && !is_permitted(&bytes, false), "{bytes:?}");
        }
        assert!(is_permitted(&open(0o200), false));
    }
}
