//! Reads the tables of [`abi::plan`] out of an image, as the monitor will find them.

use std::mem::offset_of;
use std::ops::Range;

use abi::call::Rights;
use abi::layout::{MAX_COMPARTMENTS, MAX_VMS, STACK_GUARD_BYTES};
use abi::link::{self, link_address};
use abi::plan::{self, Plan, RegionKind};

use crate::elf::printable;
use crate::{Error, Image, Result};

/// The keys that a CPU has.
pub const KEY_COUNT: u8 = 16;
/// Each pair of compartments can have two edges, and each edge two regions.
const MAX_ROWS: u64 = (4 * MAX_COMPARTMENTS * MAX_COMPARTMENTS) as u64;
const WORD_BYTES: usize = size_of::<u64>();
/// Past the last link, which is past all else.
const ADDRESSES_END: u64 = link_address(MAX_VMS, MAX_VMS);

pub struct Tables {
    pub keys: u8,
    pub compartments: Vec<Compartment>,
    pub regions: Vec<Region>,
    pub edges: Vec<Edge>,
    pub warnings: Vec<String>,
    pub gate_code: Range<u64>,
    pub vm: usize,
    pub fingerprint: u64,
    pub links: Vec<Link>,
    pub channels: Vec<Channel>,
}

pub struct Compartment {
    pub name: String,
    pub pkru: u32,
    pub rights: Rights,
    pub code: Range<u64>,
    /// That of its runtime for calls between VMs.
    pub rpc_code: Range<u64>,
    pub statics: Range<u64>,
    pub heap_halved: bool,
    /// Its index in the table of stacks, and the size of one thread's.
    pub stacks: usize,
    pub stack_bytes: u64,
    pub max_restarts: u64,
    pub call_timeout_ns: u64,
}

pub struct Region {
    pub range: Range<u64>,
    pub kind: RegionKind,
    pub key: u8,
    pub owner: String,
}

pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    pub walled: bool,
    /// Where the caller and the callee see its exchange space.
    pub exchange: [u64; 2],
    pub lend_bytes: Option<u64>,
}

pub struct Link {
    /// The peer's name and number.
    pub name: String,
    pub vm: usize,
    pub memory: Range<u64>,
    pub timeout_ns: u64,
}

/// This VM's end of a channel.
pub struct Channel {
    pub is_caller: bool,
    /// The compartment at this end, and the VM at the other.
    pub home: usize,
    pub peer: usize,
    pub memory: u64,
    pub exchange: u64,
    pub carries_packets: bool,
    pub gates: Vec<u64>,
}

/// One structure in the image. Its methods take the offset of a field.
struct Row<'a> {
    image: &'a Image,
    bytes: &'a [u8],
}

fn out_of_range(what: &str) -> Error {
    Error::Damaged(format!("its tables hold {what} that is out of range"))
}

impl<'a> Row<'a> {
    fn at<T>(image: &'a Image, start: u64) -> Result<Self> {
        Ok(Self { image, bytes: image.bytes(start..start.saturating_add(size_of::<T>() as u64))? })
    }

    fn word(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.bytes[offset..].first_chunk().expect("the field is in the row"))
    }

    fn below(&self, offset: usize, limit: usize, what: &str) -> Result<usize> {
        Some(self.word(offset) as usize).filter(|&it| it < limit).ok_or_else(|| out_of_range(what))
    }

    fn span(&self, offset: usize) -> Result<Range<u64>> {
        let span = self.word(offset)..self.word(offset + WORD_BYTES);
        let valid = span.start <= span.end && span.end <= ADDRESSES_END;
        valid.then_some(span).ok_or_else(|| out_of_range("an address"))
    }

    /// The bytes of a [`plan::Table`] of `T`.
    fn table<T>(&self, offset: usize) -> Result<&'a [u8]> {
        let (first, length) = (self.word(offset), self.word(offset + WORD_BYTES));
        match length {
            0 => Ok(&[]),
            1..=MAX_ROWS => {
                self.image.bytes(first..first.saturating_add(length * size_of::<T>() as u64))
            }
            _ => Err(out_of_range("a length")),
        }
    }

    fn text(&self, offset: usize) -> Result<String> {
        self.table::<u8>(offset).map(printable)
    }

    fn rows<T, U>(&self, offset: usize, read: impl Fn(Self) -> Result<U>) -> Result<Vec<U>> {
        let rows = self.table::<T>(offset)?.chunks(size_of::<T>());
        rows.map(|bytes| read(Self { image: self.image, bytes })).collect()
    }
}

impl Tables {
    pub fn of(image: &Image) -> Result<Self> {
        let root = Row::at::<Plan>(image, image.address_of("caisson.plan")?)?;
        let strides = root.rows::<plan::Stacks, _>(offset_of!(Plan, stacks), |row| {
            Ok(row.word(offset_of!(plan::Stacks, stride)))
        })?;
        let compartments = root
            .rows::<plan::Compartment, _>(offset_of!(Plan, compartments), |row| {
                compartment(&row, &strides)
            })?;
        let count = compartments.len();
        if !(1..=MAX_COMPARTMENTS).contains(&count) || count != image.description.compartments.len()
        {
            return Err(out_of_range("a number of compartments"));
        }
        let links = root.rows::<link::Link, _>(offset_of!(Plan, links), link)?;
        let rows = (0..MAX_ROWS as usize).map(backend_ept::channel);
        let channels = rows.map_while(|symbol| image.address_of(&symbol).ok());
        let channels =
            channels.map(|row| channel(&Row::at::<link::Channel>(image, row)?, count, &links));
        Ok(Self {
            vm: root.below(offset_of!(Plan, vm), MAX_VMS, "a VM's number")?,
            fingerprint: root.word(offset_of!(Plan, fingerprint)),
            channels: channels.collect::<Result<_>>()?,
            links,
            keys: root.below(offset_of!(Plan, keys), usize::from(KEY_COUNT) + 1, "a key")? as u8,
            compartments,
            regions: root.rows::<plan::Region, _>(offset_of!(Plan, regions), region)?,
            edges: root.rows::<plan::Edge, _>(offset_of!(Plan, edges), |row| edge(&row, count))?,
            warnings: root
                .rows::<plan::Table<u8>, _>(offset_of!(Plan, warnings), |row| row.text(0))?,
            gate_code: root.span(offset_of!(Plan, gate_code))?,
        })
    }

    pub fn region_at(&self, address: u64) -> Option<&Region> {
        self.regions.iter().find(|region| region.range.contains(&address))
    }
}

fn compartment(row: &Row, strides: &[u64]) -> Result<Compartment> {
    use plan::Compartment as Written;
    let stacks = row.below(offset_of!(Written, stacks), strides.len(), "an index")?;
    Ok(Compartment {
        name: row.text(offset_of!(Written, name))?,
        pkru: row.word(offset_of!(Written, pkru)) as u32,
        rights: Rights::from_bits_truncate(row.word(offset_of!(Written, rights))),
        code: row.span(offset_of!(Written, code))?,
        rpc_code: row.span(offset_of!(Written, rpc_code))?,
        statics: row.span(offset_of!(Written, statics))?,
        heap_halved: row.word(offset_of!(Written, heap_halved)) != 0,
        stacks,
        stack_bytes: strides[stacks].saturating_sub(STACK_GUARD_BYTES),
        max_restarts: row.word(offset_of!(Written, max_restarts)),
        call_timeout_ns: row.word(offset_of!(Written, call_timeout_ns)),
    })
}

fn region(row: Row) -> Result<Region> {
    use plan::Region as Written;
    let kind = RegionKind::from_number(row.word(offset_of!(Written, kind)));
    Ok(Region {
        range: row.span(offset_of!(Written, span))?,
        kind: kind.ok_or_else(|| out_of_range("a kind of region"))?,
        key: row.below(offset_of!(Written, key), KEY_COUNT.into(), "a key")? as u8,
        owner: row.text(offset_of!(Written, owner))?,
    })
}

fn edge(row: &Row, compartments: usize) -> Result<Edge> {
    use plan::Edge as Written;
    Ok(Edge {
        caller: row.below(offset_of!(Written, caller), compartments, "an index")?,
        callee: row.below(offset_of!(Written, callee), compartments, "an index")?,
        walled: row.word(offset_of!(Written, walled)) != 0,
        exchange: [offset_of!(Written, caller_exchange), offset_of!(Written, callee_exchange)]
            .map(|offset| row.word(offset)),
        lend_bytes: Some(row.word(offset_of!(Written, lend_bytes))).filter(|&it| it != plan::NONE),
    })
}

fn link(row: Row) -> Result<Link> {
    use link::Link as Written;
    Ok(Link {
        name: row.text(offset_of!(Written, name))?,
        vm: row.below(offset_of!(Written, vm), MAX_VMS, "a VM's number")?,
        memory: row.span(offset_of!(Written, memory))?,
        timeout_ns: row.word(offset_of!(Written, timeout_ns)),
    })
}

fn channel(row: &Row, compartments: usize, links: &[Link]) -> Result<Channel> {
    use link::Channel as Written;
    let is_caller = row.word(offset_of!(Written, edge.caller_exchange)) != 0;
    let (home, exchange) = match is_caller {
        true => (offset_of!(Written, edge.caller), offset_of!(Written, edge.caller_exchange)),
        false => (offset_of!(Written, edge.callee), offset_of!(Written, edge.callee_exchange)),
    };
    Ok(Channel {
        is_caller,
        home: row.below(home, compartments, "an index")?,
        peer: links[row.below(offset_of!(Written, link), links.len(), "an index")?].vm,
        memory: row.word(offset_of!(Written, memory)),
        exchange: row.word(exchange),
        carries_packets: row.word(offset_of!(Written, packets)) != 0,
        gates: row.rows::<u64, _>(offset_of!(Written, gates), |entry| Ok(entry.word(0)))?,
    })
}
