//! Writes the segments as a linker script.

use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE, PAGE_BYTES, REGION_ALIGN_BYTES};
use profile::Platform;

use super::{APP_GATES, APP_TEXT, GATES, Part, Section, Segment, bounds, object, segments};
use crate::plan::Plan;

impl Segment {
    fn header(&self) -> String {
        format!("{}_{}", self.group.replace('-', "_"), self.part.name())
    }

    fn render(&self) -> String {
        let [start, end] = bounds(&self.group, self.part);
        let mut text = format!("    . = ALIGN({REGION_ALIGN_BYTES:#x});\n    \"{start}\" = .;\n");
        for (index, Section { name, zeroed, header, rules }) in self.sections.iter().enumerate() {
            let kind = if *zeroed { " (NOLOAD)" } else { "" };
            text += &format!("    \"{name}\"{kind} : AT(ADDR(\"{name}\") - LOAD_OFFSET) {{\n");
            text.extend(rules.iter().map(|rule| format!("        {rule}\n")));
            // No segment is empty, and none ends in a way that depends on what the loader leaves there.
            text += match self.part {
                Part::Code => "        BYTE(0xcc) . = ALIGN(PAGE_BYTES);\n",
                _ if *zeroed => "        . += 1; . = ALIGN(PAGE_BYTES);\n",
                _ if index == 0 => "        BYTE(0)\n",
                _ => "",
            };
            let (also, fill) = (
                header.map(|name| format!(" :{name}")),
                (self.part == Part::Code).then_some(" =0xcccccccc"),
            );
            text += &format!(
                "    }} :{}{}{}\n",
                self.header(),
                also.unwrap_or_default(),
                fill.unwrap_or_default()
            );
        }
        text + &format!("    \"{end}\" = ALIGN(PAGE_BYTES);\n")
    }
}

/// A section of code that goes before the rest of its group's, with traps on both sides.
pub struct Move {
    pub group: String,
    pub section: String,
    pub padding_bytes: u64,
}

impl Move {
    /// The group among whose code it stays.
    fn segment(&self) -> &str {
        if self.group == GATES && self.section.starts_with(APP_TEXT) {
            APP_GATES
        } else {
            &self.group
        }
    }

    fn rule(&self) -> String {
        // The name is the user's, so whatever the script could misread becomes a wildcard.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._$".contains(&byte);
        let pattern = self.section.bytes().map(|byte| if plain(byte) { byte.into() } else { '?' });
        let (pattern, padding) = (pattern.collect::<String>(), self.padding_bytes);
        format!(". += {padding}; \"{}\"({pattern}) . += {padding};", object(&self.group))
    }
}

pub fn script(plan: &Plan, moves: &[Move]) -> String {
    let mut segments = segments(plan);
    for segment in segments.iter_mut().filter(|segment| segment.part == Part::Code) {
        let own = moves.iter().filter(|moved| moved.segment() == segment.group);
        segment.sections[0].rules.splice(..0, own.map(Move::rule));
    }
    let load = |segment: &Segment| {
        format!("    {} PT_LOAD FLAGS({});\n", segment.header(), segment.part.permissions())
    };
    let note = (plan.profile.machine.platform != Platform::Linux)
        .then(|| "    note PT_NOTE;\n".to_owned());
    format!(
        include_str!("../image.ld"),
        base = IMAGE_BASE,
        load_offset = IMAGE_BASE - IMAGE_PHYSICAL_BASE,
        page_bytes = PAGE_BYTES,
        headers = segments.iter().map(load).chain(note).collect::<String>(),
        sections = segments.iter().map(Segment::render).collect::<Vec<_>>().join("\n"),
        gates = GATES,
        crossing_bytes = size_of::<abi::plan::Crossing>(),
    )
}
