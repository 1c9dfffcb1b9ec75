//! Keeps the bytes of WRPKRU and XRSTOR out of an image's code, but for the gates' own, and those of
//! privileged instructions out of ring 0 beside a nested monitor.
//!
//! Bytes that the linker made, in a displacement or where two functions meet, go away when their
//! section moves. Bytes that the compiler made do not. A nested image, which has dozens, is rewritten
//! first. What is then left fails the build.

pub mod constants;
mod rewrite;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use audit::scan::{Stray, scan};
use audit::sequence;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use scrub::Obstacle;

use crate::generate::script::{self, Move};
use crate::plan::Plan;

/// Where the linker says what it put where.
pub const MAP_FILE: &str = "image.map";

/// A move shifts other code, so now and then it makes a new sequence. Eight in a row is no accident.
const MAX_LINKS: u64 = 8;
/// The padding grows by this with each link. No function asks for a larger alignment.
const PADDING_STEP_BYTES: u64 = 64;
/// The room for patches starts with this, and is multiplied while it is too little.
const FIRST_PATCH_BYTES: u64 = 16 << 10;
const PATCH_GROWTH: u64 = 4;
/// How many sequences an error names.
const MAX_LISTED: usize = 10;

/// What one link does differently from the last.
pub struct Layout {
    pub moves: Vec<Move>,
    /// The room for patches at the end of each group's code, if the monitor is nested.
    pub patch_bytes: u64,
}

/// A sequence that is still in the image, and why, if rewriting was tried.
type Left = (Stray, Option<Obstacle>);

/// Calls `link` until `image` is free of strays. The objects and the map are in `folder`.
pub fn link_without(
    plan: &Plan,
    folder: &Path,
    image: &Path,
    progress: &dyn Fn(&str),
    link: impl Fn(&Layout) -> Result<()>,
) -> Result<()> {
    let mut layout = Layout { moves: Vec::new(), patch_bytes: FIRST_PATCH_BYTES };
    let mut links = 0;
    loop {
        link(&layout)?;
        links += 1;
        let left = clean(plan, image)?;
        let with = |obstacle| left.iter().filter(move |it| it.1 == Some(obstacle));
        refuse(plan, with(Obstacle::Real), None)?;
        if links == MAX_LINKS || left.is_empty() {
            let why = format!("after {MAX_LINKS} links with different padding");
            return refuse(plan, &left, Some(&why));
        }
        if with(Obstacle::NoRoom).next().is_some() {
            layout.patch_bytes *= PATCH_GROWTH;
            progress("Linking again, with more room for patches");
            continue;
        }
        let fixed = layout.pad(folder, &left, links * PADDING_STEP_BYTES)?;
        let means = if plan.profile.is_nested() { "rewriting or padding" } else { "padding" };
        refuse(plan, fixed, Some(&format!("that no {means} can remove")))?;
        progress(&format!("Linking again, to remove an accidental {}", left[0].0));
    }
}

/// Rewrites a nested image, and returns what the scan then finds.
fn clean(plan: &Plan, image: &Path) -> Result<Vec<Left>> {
    let mut strays = search(plan, image)?;
    let mut obstacles = BTreeMap::new();
    if plan.profile.is_nested() && !strays.is_empty() {
        obstacles = rewrite::rewrite(plan, image, &strays)?;
        strays = search(plan, image)?;
    }
    let explained = |stray: Stray| {
        let obstacle = obstacles.get(&stray.address).copied();
        (stray, obstacle)
    };
    Ok(strays.into_iter().map(explained).collect())
}

fn search(plan: &Plan, image: &Path) -> Result<Vec<Stray>> {
    let guards_keys = plan.keys != 0 && !plan.profile.insecure.allow_wrpkru;
    if !guards_keys && !plan.profile.is_nested() {
        return Ok(Vec::new());
    }
    let image = audit::Image::read(image)?;
    let mut strays = if guards_keys { scan(&image)?.strays } else { Vec::new() };
    strays.extend(audit::nested::scan(&image)?.into_iter().flat_map(|it| it.strays));
    strays.sort_by_key(|stray| stray.address);
    Ok(strays)
}

impl Layout {
    /// Moves the section of each that the linker made, and returns some of the others.
    fn pad<'a>(&mut self, folder: &Path, left: &'a [Left], bytes: u64) -> Result<Vec<&'a Left>> {
        let map = fs::read(folder.join(MAP_FILE)).context("cannot read the linker's map")?;
        let map = String::from_utf8_lossy(&map);
        let (inputs, moves, mut fixed) = (inputs(&map), &mut self.moves, Vec::new());
        for it @ (stray, _) in left {
            let before = &inputs[..inputs.partition_point(|input| input.start <= stray.address)];
            match before.last() {
                Some(input) if input.can_remove(folder, stray)? => {
                    moves.retain(|it| (&*it.group, &*it.section) != (input.group, input.section));
                    let (group, section) = (input.group.into(), input.section.into());
                    moves.push(Move { group, section, padding_bytes: bytes });
                }
                _ => fixed.push(it),
            }
            if fixed.len() > MAX_LISTED {
                break;
            }
        }
        Ok(fixed)
    }
}

/// Fails if any are `left`. `why` says what was tried, unless they are real instructions.
fn refuse<'a>(
    plan: &Plan,
    left: impl IntoIterator<Item = &'a Left>,
    why: Option<&str>,
) -> Result<()> {
    let left = Vec::from_iter(left);
    if left.is_empty() {
        return Ok(());
    }
    let line = |(stray, obstacle): &&Left| match obstacle {
        Some(Obstacle::NotCode) => format!("  {stray}, in what may be data\n"),
        _ => format!("  {stray}\n"),
    };
    let list: String = left.iter().take(MAX_LISTED).map(line).collect();
    let more = if left.len() > MAX_LISTED { "  and more\n" } else { "" };
    let (what, advice) = match why {
        Some(why) => (format!("bytes, {why},"), "Change the function or how it is compiled"),
        None => ("instructions".into(), "Remove them"),
    };
    let is_key_write =
        |it: &&Left| [sequence::WRPKRU, sequence::XRSTOR].contains(&it.0.instruction);
    let harm = match left.iter().all(is_key_write) {
        true => "any compartment could open every key",
        false => "ring 0 could take over from the monitor",
    };
    let way_out = match plan.profile.is_nested() {
        true => "",
        false => ", or set `insecure-allow-wrpkru = true` under [machine]",
    };
    bail!("its code holds {what} with which {harm}:\n{list}{more}{advice}{way_out}.")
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
    /// Whether moving it can change `stray`. One that is in the object already will stay, unless it
    /// counts on the zeros that the linker has yet to fill in.
    fn can_remove(&self, folder: &Path, stray: &Stray) -> Result<bool> {
        let bytes = fs::read(folder.join(script::object(self.group)))?;
        let object = ElfFile64::<Endianness>::parse(&*bytes)?;
        let Some(section) = object.section_by_name(self.section) else { return Ok(false) };
        let start = stray.address - self.start;
        let end = start + stray.bytes as u64;
        let mut filled = section.relocations().map(|(offset, it)| (offset, it.size().max(32) / 8));
        let compiled = section.data()?.get(start as usize..).and_then(sequence::at);
        Ok(compiled.is_none()
            || filled.any(|(offset, bytes)| offset < end && start < offset + u64::from(bytes)))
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
