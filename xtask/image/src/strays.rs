//! Keeps the bytes of WRPKRU and XRSTOR out of an image's code, but for the gates' own.
//!
//! Bytes that the linker made, in a displacement or where two functions meet, go away when their
//! section moves. Bytes that the compiler made do not, and fail the build.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use audit::scan::{SEQUENCE_BYTES, Stray, scan};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};

use crate::generate::script::{self, Move};
use crate::plan::Plan;

/// Where the linker says what it put where.
pub const MAP_FILE: &str = "image.map";

/// A move shifts other code, so now and then it makes a new sequence. Eight in a row is no accident.
const MAX_LINKS: u64 = 8;
/// The padding grows by this with each link. No function asks for a larger alignment.
const PADDING_STEP_BYTES: u64 = 64;
/// How many sequences an error names.
const MAX_LISTED: usize = 10;

/// Calls `link` until `image` is free of strays. The objects and the map are in `folder`.
pub fn link_without(
    plan: &Plan,
    folder: &Path,
    image: &Path,
    progress: &dyn Fn(&str),
    link: impl Fn(&[Move]) -> Result<()>,
) -> Result<()> {
    let mut moves = Vec::<Move>::new();
    link(&moves)?;
    if plan.keys == 0 || plan.profile.insecure.allow_wrpkru {
        return Ok(());
    }
    let search = || Ok::<_, anyhow::Error>(scan(&audit::Image::read(image)?)?.strays);
    let mut strays = search()?;
    for links in 1..MAX_LINKS {
        if strays.is_empty() {
            break;
        }
        let map = fs::read(folder.join(MAP_FILE)).context("cannot read the linker's map")?;
        let map = String::from_utf8_lossy(&map);
        let inputs = inputs(&map);
        let mut fixed = Vec::new();
        for stray in &strays {
            let before = &inputs[..inputs.partition_point(|input| input.start <= stray.address)];
            match before.last() {
                Some(input) if input.can_remove(folder, stray.address)? => {
                    moves.retain(|it| (&*it.group, &*it.section) != (input.group, input.section));
                    moves.push(Move {
                        group: input.group.into(),
                        section: input.section.into(),
                        padding_bytes: links * PADDING_STEP_BYTES,
                    });
                }
                _ => fixed.push(stray),
            }
            if fixed.len() > MAX_LISTED {
                break;
            }
        }
        refuse(&fixed, "that no padding can remove")?;
        progress(&format!("Linking again, to remove an accidental {}", strays[0]));
        link(&moves)?;
        strays = search()?;
    }
    refuse(&Vec::from_iter(&strays), &format!("after {MAX_LINKS} links with different padding"))
}

fn refuse(strays: &[&Stray], why: &str) -> Result<()> {
    if strays.is_empty() {
        return Ok(());
    }
    let list: String = strays.iter().take(MAX_LISTED).map(|stray| format!("  {stray}\n")).collect();
    let more = if strays.len() > MAX_LISTED { "  and more\n" } else { "" };
    bail!(
        "its code holds bytes, {why}, with which any compartment could open every key:\n{list}{more}\
         Change the function or how it is compiled, or set `insecure-allow-wrpkru = true` under [machine]."
    )
}

/// A section of one object, where the linker put it.
#[derive(Debug, PartialEq)]
struct Input<'a> {
    start: u64,
    group: &'a str,
    section: &'a str,
}

/// The sections with any bytes in an lld map, by address. A line of one has its address, load
/// address, size and alignment, and then `OBJECT:(SECTION)`.
fn inputs(map: &str) -> Vec<Input<'_>> {
    let inputs = map.lines().filter_map(|line| {
        let (numbers, section) = line.strip_suffix(')')?.split_once(".o:(")?;
        let [start, _, bytes, _, group] = *Vec::from_iter(numbers.split_whitespace()) else {
            return None;
        };
        (bytes != "0").then_some(Input {
            start: u64::from_str_radix(start, 16).ok()?,
            group,
            section,
        })
    });
    let mut inputs: Vec<_> = inputs.collect();
    inputs.sort_by_key(|input| input.start);
    inputs
}

impl Input<'_> {
    /// Whether moving it can change the sequence at `address`. In the object, what the linker will
    /// fill in is still zero, and no sequence holds a zero, so one that is there already will stay.
    fn can_remove(&self, folder: &Path, address: u64) -> Result<bool> {
        let bytes = fs::read(folder.join(script::object(self.group)))?;
        let object = ElfFile64::<Endianness>::parse(&*bytes)?;
        let Some(section) = object.section_by_name(self.section) else { return Ok(false) };
        let offset = (address - self.start) as usize;
        let compiled = section.data()?.get(offset..offset + SEQUENCE_BYTES as usize);
        Ok(compiled.is_none_or(|bytes| abi::scan::key_writes(bytes).next().is_none()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_gives_the_sections_that_hold_bytes() {
        let map = "
             VMA              LMA     Size Align Out     In      Symbol
    200000878000           978000   11e000    16 .app.text
    200000878000           978000       20    16         app.o:(.text.main)
    200000878000           978000       20     1                 main
    200000878020           978020        0     4         app.o:(.text)
    200000878020           978020        9     1         my-net.o:(.text.odd (name))
               0                0      100     1         app.o:(.debug_info)";
        let input = |start, group, section| Input { start, group, section };
        let expected = [
            input(0, "app", ".debug_info"),
            input(0x2000_0087_8000, "app", ".text.main"),
            input(0x2000_0087_8020, "my-net", ".text.odd (name)"),
        ];
        assert_eq!(inputs(map), expected);
    }
}
