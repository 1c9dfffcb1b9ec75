//! Draws the compartments on a ring, and their edges between them, as SVG.

use std::f64::consts::TAU;

use crate::html::escaped;
use crate::tables::KEY_COUNT;
use crate::{Edge, Layout};

/// Lengths are in pixels.
const BOX_HEIGHT: f64 = 76.0;
const LETTER_WIDTH: f64 = 8.5;
const MARGIN: f64 = 24.0;
/// The room for arrows between neighbouring boxes.
const GAP: f64 = 130.0;
/// How far an arrow bends to its side, which parts it from one that goes the other way.
const BEND: f64 = 36.0;
/// A longer list of components is cut short.
const MAX_LETTERS: usize = 30;
/// The golden angle, which keeps the colours of any few keys apart.
const HUE_STEP_DEGREES: u32 = 137;

type Point = (f64, f64);

pub fn picture(layout: &Layout) -> String {
    let count = layout.compartments.len();
    let letters = layout.compartments.iter().map(|it| it.name.chars().count());
    let box_width = letters.fold(MAX_LETTERS, usize::max) as f64 * LETTER_WIDTH;
    let radius = (box_width + GAP) / 2.0 / (TAU / 2.0 / count.max(2) as f64).sin();
    let centres: Vec<Point> = (0..count)
        .map(|index| {
            // Two compartments lie side by side. Of more, the first is at the top.
            let first_turn = if count == 2 { 0.5 } else { 0.75 };
            let angle = TAU * (first_turn + index as f64 / count as f64);
            (radius * angle.cos(), 0.7 * radius * angle.sin())
        })
        .collect();
    let centre_of = |name: &str| {
        let index = layout.compartments.iter().position(|it| it.name == name);
        centres[index.expect("an edge joins two compartments")]
    };
    let extent = |along: fn(&Point) -> f64, side: f64| {
        let [least, most] =
            [f64::min, f64::max].map(|end| centres.iter().map(along).fold(0.0, end));
        (least - side / 2.0 - MARGIN, most - least + side + 2.0 * MARGIN)
    };
    let ((left, width), (top, height)) =
        (extent(|it| it.0, box_width), extent(|it| it.1, BOX_HEIGHT));

    let mut svg = format!(
        "<svg role=\"img\" aria-label=\"The compartments and their edges\" width=\"{width:.0}\" \
         height=\"{height:.0}\" viewBox=\"{left:.0} {top:.0} {width:.0} {height:.0}\">\n\
         <marker id=\"head\" viewBox=\"0 0 10 10\" refX=\"9\" refY=\"5\" markerWidth=\"12\" \
         markerHeight=\"12\" markerUnits=\"userSpaceOnUse\" orient=\"auto\">\
         <path d=\"M0 0L10 5L0 10z\" fill=\"#1c2330\"/></marker>\n"
    );
    for edge in &layout.edges {
        svg += &arrow(edge, centre_of(&edge.caller), centre_of(&edge.callee), box_width);
    }
    for (index, &centre) in centres.iter().enumerate() {
        svg += &labelled_box(layout, index, centre, box_width);
    }
    svg + "</svg>"
}

fn arrow(edge: &Edge, from: Point, to: Point, box_width: f64) -> String {
    let (across, down) = (to.0 - from.0, to.1 - from.1);
    let bend = BEND / across.hypot(down).max(1.0);
    let control = (from.0 + across / 2.0 + down * bend, from.1 + down / 2.0 - across * bend);
    // Where the line from a box's centre to the control point leaves the box.
    let [start, end] = [from, to].map(|(x, y)| {
        let (across, down) = (control.0 - x, control.1 - y);
        let part = (box_width / 2.0 / across.abs()).min(BOX_HEIGHT / 2.0 / down.abs()).min(1.0);
        (x + across * part, y + down * part)
    });
    let middle = |start: f64, control: f64, end: f64| (start + 2.0 * control + end) / 4.0;
    let (x, y) = (middle(start.0, control.0, end.0), middle(start.1, control.1, end.1));
    let [start, control, end] = [start, control, end].map(|(x, y)| format!("{x:.0} {y:.0}"));
    let Edge { caller, callee, mechanism, gates, .. } = edge;
    format!(
        "<g><title>{}</title><path class=\"edge {mechanism}\" d=\"M{start}Q{control} {end}\" \
         marker-end=\"url(#head)\"/><text class=\"count\" x=\"{x:.0}\" y=\"{y:.0}\">{gates}</text></g>\n",
        escaped(&format!("{caller} calls {callee} ({mechanism})")),
    )
}

fn labelled_box(layout: &Layout, index: usize, (x, y): Point, width: f64) -> String {
    let compartment = &layout.compartments[index];
    let components = compartment.components.join(" ");
    let short = if components.chars().count() > MAX_LETTERS {
        components.chars().take(MAX_LETTERS - 1).chain(['…']).collect()
    } else {
        components.clone()
    };
    let key = compartment.key.map_or("no key".into(), |key| format!("key {key}"));
    let vm = if layout.vms.len() > 1 { format!("VM {}, ", compartment.vm) } else { String::new() };
    let colour =
        compartment.vm as u32 * u32::from(KEY_COUNT + 1) + u32::from(compartment.key.unwrap_or(0));
    let hue = colour * HUE_STEP_DEGREES % 360;
    let lines = [
        ("name", &compartment.name),
        ("", &short),
        ("", &format!("{vm}{key}, {}", compartment.isolation)),
    ];
    let lines = lines.iter().zip([-21.0, 1.0, 20.0]).map(|((class, text), below)| {
        format!(
            "<text class=\"{class}\" x=\"{x:.0}\" y=\"{:.0}\">{}</text>",
            y + below,
            escaped(text)
        )
    });
    format!(
        "<a href=\"#c{index}\"><title>{}</title><rect x=\"{:.0}\" y=\"{:.0}\" width=\"{width:.0}\" \
         height=\"{BOX_HEIGHT}\" rx=\"8\" fill=\"hsl({hue} 70% 90%)\"/>{}</a>\n",
        escaped(&components),
        x - width / 2.0,
        y - BOX_HEIGHT / 2.0,
        lines.collect::<String>(),
    )
}
