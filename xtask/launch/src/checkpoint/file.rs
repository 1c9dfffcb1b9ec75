//! The checkpoint file. Every later release has to read what this writes: see docs/checkpoints.md.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use abi::checkpoint::PROTOCOL;
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use sha2::{Digest, Sha256};

const MAGIC: &[u8; 16] = b"CAISSON CHECKPT\n";
const FORMAT: u32 = 1;
const HEADER_BYTES: usize = MAGIC.len() + 2 * size_of::<u32>();
const CHECKSUM_BYTES: usize = 32;

/// The most that a block holds before it is compressed.
const BLOCK_BYTES: usize = 1 << 20;
/// The quickest, since the system stands still meanwhile.
const COMPRESSION_LEVEL: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Description = 1,
    Image = 2,
    State = 3,
    /// See [`super::carried`]. It may be absent.
    Folders = 4,
}

pub(super) struct Writer<W> {
    file: W,
    checksum: Sha256,
    part: Part,
    pending: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// `protocol` is the one that the image speaks.
    pub fn new(file: W, protocol: u32) -> io::Result<Self> {
        let mut writer =
            Self { file, checksum: Sha256::new(), part: Part::Description, pending: Vec::new() };
        writer.put(&[&MAGIC[..], &FORMAT.to_le_bytes(), &protocol.to_le_bytes()].concat())?;
        Ok(writer)
    }

    pub fn add(&mut self, part: Part, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if part != self.part || self.pending.len() == BLOCK_BYTES {
                self.end_block()?;
                self.part = part;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.pending.len()));
            self.pending.extend_from_slice(taken);
            bytes = rest;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_block()?;
        self.file.write_all(&self.checksum.finalize())
    }

    fn end_block(&mut self) -> io::Result<()> {
        let packed = compress_to_vec(&self.pending, COMPRESSION_LEVEL);
        let header = [self.part as usize, self.pending.len(), packed.len()];
        self.pending.clear();
        self.put(header.map(|word| (word as u32).to_le_bytes()).as_flattened())?;
        self.put(&packed)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.write_all(bytes)
    }
}

struct Block {
    part: Part,
    bytes: usize,
    packed: Range<usize>,
}

/// A whole file, whose checksum is right. It is a copy, and so stays as it was checked.
pub(super) struct Contents {
    pub protocol: u32,
    file: Vec<u8>,
    blocks: Vec<Block>,
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn damaged(how: &str) -> String {
    format!("the file is damaged: {how}")
}

impl Contents {
    pub fn read(path: &Path) -> Result<Self, String> {
        let read = || {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            (&mut file).take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
            // What is no checkpoint may have no end.
            if bytes.starts_with(MAGIC) {
                file.read_to_end(&mut bytes)?;
            }
            io::Result::Ok(bytes)
        };
        Self::check(read().map_err(|error| error.to_string())?)
    }

    pub fn check(file: Vec<u8>) -> Result<Self, String> {
        if !file.starts_with(MAGIC) {
            return Err("it is not a checkpoint".into());
        }
        let version = |index: usize, name: &str, newest: u32| match word(
            &file,
            MAGIC.len() + index * size_of::<u32>(),
        ) {
            Some(found) if found > newest => Err(format!(
                "it needs a newer Caisson: its {name} is version {found}, and this release \
                     reads up to {newest}"
            )),
            Some(found @ 1..) => Ok(found),
            _ => Err(damaged("it has no version")),
        };
        version(0, "format", FORMAT)?;
        let protocol = version(1, "protocol", PROTOCOL)?;
        let body = match file.split_last_chunk::<CHECKSUM_BYTES>() {
            Some((body, checksum)) if Sha256::digest(body)[..] == checksum[..] => body,
            _ => return Err(damaged("its checksum is wrong, so it was cut short or changed")),
        };
        let blocks = blocks(body).ok_or_else(|| damaged("its blocks are malformed"))?;
        Ok(Self { protocol, file, blocks })
    }

    fn blocks_of(&self, part: Part) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.part == part)
    }

    pub fn bytes(&self, part: Part) -> u64 {
        self.blocks_of(part).map(|block| block.bytes as u64).sum()
    }

    pub fn pieces(&self, part: Part) -> impl Iterator<Item = Result<Vec<u8>, String>> {
        self.blocks_of(part).map(|block| {
            let piece = decompress_to_vec_with_limit(&self.file[block.packed.clone()], BLOCK_BYTES);
            let piece = piece.ok().filter(|piece| piece.len() == block.bytes);
            piece.ok_or_else(|| damaged("a block does not decompress"))
        })
    }

    pub fn whole(&self, part: Part) -> Result<Vec<u8>, String> {
        Ok(self.pieces(part).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

fn blocks(body: &[u8]) -> Option<Vec<Block>> {
    const NEEDED: [Part; 3] = [Part::Description, Part::Image, Part::State];
    let (mut blocks, mut offset) = (Vec::new(), HEADER_BYTES);
    while offset < body.len() {
        let [part, bytes, packed_bytes] = [0, 4, 8].map(|field| word(body, offset + field));
        let mut known = NEEDED.into_iter().chain([Part::Folders]);
        let part = known.find(|&known| part == Some(known as u32))?;
        let start = offset + 3 * size_of::<u32>();
        offset = start + packed_bytes? as usize;
        blocks.push(Block { part, bytes: bytes? as usize, packed: start..offset });
    }
    let has = |part| blocks.iter().any(|block| block.part == part);
    (offset == body.len() && NEEDED.into_iter().all(has)).then_some(blocks)
}
