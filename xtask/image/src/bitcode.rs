//! Reads the names in a Rust library's objects, which are LLVM bitcode until the link unit is optimised.
//!
//! The layouts are those of "LLVM Bitcode File Format" and of `llvm/Object/IRSymtab.h`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;

const MAGIC: &[u8] = b"BC\xc0\xde";
const WORD_BYTES: usize = 4;
const STRINGS_BLOCK: usize = 23;
const SYMBOLS_BLOCK: usize = 25;
/// In either block, the blob's length follows the definition of an abbreviation, and its number.
const BLOB_LENGTH_BIT: u32 = 24;
/// Where the table's header has the offset of the symbols, and then their number.
const SYMBOLS_WORD: usize = 7;
const SYMBOL_BYTES: usize = 6 * WORD_BYTES;

/// What follows `prefix` in each symbol of `library` that starts with it.
pub fn symbols_after(prefix: &str, library: &Path) -> Result<Vec<String>> {
    let cannot_read = || format!("cannot read the symbols of {}", library.display());
    let (bytes, mut found) = (fs::read(library).with_context(cannot_read)?, Vec::new());
    for member in ArchiveFile::parse(&*bytes)?.members() {
        let member = member?;
        if member.name().ends_with(b".rcgu.o") {
            let names = names(member.data(&*bytes)?).with_context(cannot_read)?;
            let rests = names.iter().filter_map(|name| name.strip_prefix(prefix.as_bytes()));
            found.extend(rests.map(|rest| String::from_utf8_lossy(rest).into_owned()));
        }
    }
    Ok(found)
}

fn word(bytes: &[u8], index: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(index * WORD_BYTES..)?.first_chunk()?) as usize)
}

fn names(object: &[u8]) -> Option<Vec<&[u8]>> {
    let (table, strings) = (blob(object, SYMBOLS_BLOCK)?, blob(object, STRINGS_BLOCK)?);
    let symbols = table.get(word(table, SYMBOLS_WORD)?..)?;
    let symbols = symbols.get(..word(table, SYMBOLS_WORD + 1)? * SYMBOL_BYTES)?;
    let name = |symbol| strings.get(word(symbol, 0)?..)?.get(..word(symbol, 1)?);
    symbols.chunks(SYMBOL_BYTES).map(name).collect()
}

/// The content of the outermost block of that kind.
fn blob(object: &[u8], kind: usize) -> Option<&[u8]> {
    let mut rest = object.strip_prefix(MAGIC)?;
    let block = loop {
        // A block opens with two bits that say so and eight of kind, and then a word of length.
        let (found, words) = (word(rest, 0)? >> 2 & 0xff, word(rest, 1)?);
        let (block, after) = rest[2 * WORD_BYTES..].split_at_checked(words * WORD_BYTES)?;
        if found == kind {
            break block;
        }
        rest = after;
    };
    // The length comes in groups of five bits, each with a sixth that says whether more follow.
    let (head, mut length) = (u64::from_le_bytes(*block.first_chunk()?), 0);
    for (group, bit) in (BLOB_LENGTH_BIT..=u64::BITS - 6).step_by(6).enumerate() {
        length |= (head >> bit & 0x1f) << (5 * group);
        if head >> bit & 0x20 == 0 {
            let start = (bit + 6).div_ceil(u32::BITS) as usize * WORD_BYTES;
            return block.get(start..)?.get(..length as usize);
        }
    }
    None
}
