//! Tables as SVG: each row's ratio on a logarithmic scale, with its quartiles and its target.

use super::super::table::{Row, Target};
use super::Table;

const MARGIN: f64 = 14.0;
const LINE: f64 = 20.0;
/// A generous width for a character of the text, which cannot be measured here.
const CHARACTER: f64 = 6.9;
const TITLE_CHARACTER: f64 = 7.6;
const SCALE_WIDTH: f64 = 300.0;
/// The scale goes this factor beyond the outermost marks.
const SLACK: f64 = 1.12;
const MIN_TICK_GAP: f64 = 34.0;
/// In the order in which they get a place.
const TICKS: [f64; 21] = [
    1.0, 10.0, 0.1, 100.0, 0.01, 2.0, 0.5, 5.0, 0.2, 20.0, 0.05, 50.0, 3.0, 0.3, 1.5, 0.7, 1.2,
    0.8, 1.1, 0.9, 0.6,
];
const LEGEND: &str = "Ratios with their quartiles. A ring is a baseline, and a bracket opens to the side that meets a target.";
/// It has its own background, so it reads the same on a light page and a dark one.
const STYLE: &str = "text{font:12px sans-serif;fill:#1f2328}.title{font-weight:bold}\
    .note{fill:#59636e}.end{text-anchor:end}.middle{text-anchor:middle}\
    .card{fill:#fff;stroke:#d1d9e0}.band{fill:#f3f5f7}.grid{stroke:#d1d9e0}.one{stroke:#59636e}\
    .target{fill:none;stroke:#1f2328;stroke-width:1.5}\
    .plain{color:#59636e}.met{color:#0969da}.missed{color:#d1500a}\
    .spread{stroke:currentColor;stroke-width:5;opacity:.4}circle,.verdict{fill:currentColor}\
    .ring{fill:#fff;stroke:currentColor}";

/// Where each column starts, and how far down the drawing has got.
struct Sheet {
    values_end: f64,
    scale: f64,
    ratios: f64,
    width: f64,
    y: f64,
    body: String,
}

/// The least and the greatest ratio that a table's scale shows.
#[derive(Clone, Copy)]
struct Scale(f64, f64);

pub fn of(tables: &[Table]) -> String {
    let widest = |text: fn(&Table, &Row) -> String| {
        let cells = tables.iter().flat_map(|it| it.rows.iter().map(move |row| text(it, row)));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0) as f64 * CHARACTER
    };
    let values_end = 2.0 * MARGIN + widest(|_, row| row.name.clone()) + widest(value);
    let (scale, ratios) = (values_end + MARGIN, values_end + 2.0 * MARGIN + SCALE_WIDTH);
    let titles = tables.iter().map(|it| heading(it).len() as f64 * TITLE_CHARACTER);
    let least = titles.fold(LEGEND.len() as f64 * CHARACTER, f64::max) + MARGIN;
    let width = least.max(ratios + widest(|_, row| verdict(row))) + MARGIN;
    let mut sheet = Sheet { values_end, scale, ratios, width, y: MARGIN, body: String::new() };
    tables.iter().for_each(|table| sheet.table(table));
    sheet.text(MARGIN, "note", LEGEND);
    let (height, body) = (sheet.y + LINE + MARGIN / 2.0, sheet.body);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
         viewBox=\"0 0 {width:.0} {height:.0}\">\n<style>{STYLE}</style>\n\
         <rect class=\"card\" width=\"100%\" height=\"100%\" rx=\"6\"/>\n{body}</svg>\n"
    )
}

/// A unit as it is written after a number.
pub fn in_sentence(unit: &str) -> String {
    let is_word = unit.chars().skip(1).all(|it| it.is_ascii_lowercase());
    if is_word { unit.to_lowercase() } else { unit.into() }
}

fn heading(Table { title, unit, .. }: &Table) -> String {
    if unit.is_empty() { title.clone() } else { format!("{title} ({})", in_sentence(unit)) }
}

fn value(table: &Table, row: &Row) -> String {
    if table.unit.is_empty() { String::new() } else { row.median_text() }
}

fn verdict(row: &Row) -> String {
    let bound = row.target.filter(|_| row.ratio.is_none()).map(|target| target.to_string());
    let met = row.met.map(|met| if met { "met" } else { "missed" }.to_owned());
    Vec::from_iter([row.ratio_text(), bound, met].into_iter().flatten()).join(", ")
}

/// The target's bound on the ratio, and whether more is better.
fn ratio_bound(row: &Row) -> Option<(f64, bool)> {
    match row.ratio.and(row.target)? {
        Target::AtLeast(bound) => Some((bound, true)),
        Target::AtMost(bound) => Some((bound, false)),
        Target::EachAtMost(_) => None,
    }
}

impl Scale {
    /// `None` if no row has a ratio.
    fn of(rows: &[Row]) -> Option<Self> {
        let ratios = rows.iter().filter_map(|row| row.ratio);
        ratios.clone().next()?;
        let marks = ratios.flat_map(|it| [it.lower_quartile, it.upper_quartile]);
        let marks = marks.chain(rows.iter().filter_map(|row| Some(ratio_bound(row)?.0)));
        let (least, most) = marks
            .filter(|&mark| mark > 0.0)
            .fold((1.0, 1.0), |(least, most), mark| (mark.min(least), mark.max(most)));
        Some(Self(least / SLACK, most * SLACK))
    }

    fn place(self, ratio: f64) -> f64 {
        SCALE_WIDTH * (ratio.max(self.0) / self.0).ln() / (self.1 / self.0).ln()
    }

    fn ticks(self) -> Vec<f64> {
        let mut ticks: Vec<f64> = Vec::new();
        for tick in TICKS.into_iter().filter(|tick| (self.0..self.1).contains(tick)) {
            if ticks.iter().all(|&it| (self.place(it) - self.place(tick)).abs() >= MIN_TICK_GAP) {
                ticks.push(tick);
            }
        }
        ticks
    }
}

impl Sheet {
    fn table(&mut self, table: &Table) {
        self.text(MARGIN, "title", &heading(table));
        self.y += LINE + 2.0;
        let (top, height, width) = (self.y, table.rows.len() as f64 * LINE, self.width - MARGIN);
        for y in (0..table.rows.len()).step_by(2).map(|index| top + index as f64 * LINE) {
            let x = MARGIN / 2.0;
            self.body += &format!("<path class=\"band\" d=\"M{x} {y}h{width:.0}v{LINE}H{x}\"/>\n");
        }
        let scale = Scale::of(&table.rows);
        let ticks =
            scale.iter().flat_map(|it| it.ticks().into_iter().map(|tick| (tick, it.place(tick))));
        let ticks: Vec<_> = ticks.map(|(tick, place)| (tick, self.scale + place)).collect();
        for &(tick, x) in &ticks {
            let class = if tick == 1.0 { "one" } else { "grid" };
            self.body += &format!("<path class=\"{class}\" d=\"M{x:.1} {top}v{height}\"/>\n");
        }
        for row in &table.rows {
            let class = row.met.map_or("plain", |met| if met { "met" } else { "missed" });
            self.body += &format!("<g class=\"{class}\">");
            self.text(MARGIN, "", &row.name);
            self.text(self.values_end, "end", &value(table, row));
            self.text(
                if scale.is_some() { self.ratios } else { self.scale },
                "verdict",
                &verdict(row),
            );
            if let Some(scale) = scale {
                self.marks(row, scale);
                if table.rows.iter().any(|it| it.baseline.as_ref() == Some(&row.name)) {
                    self.circle(self.scale + scale.place(1.0), "ring");
                }
            }
            self.body += "</g>\n";
            self.y += LINE;
        }
        ticks.iter().for_each(|&(tick, x)| self.text(x, "note middle", &tick.to_string()));
        self.y += if ticks.is_empty() { MARGIN } else { LINE + MARGIN / 2.0 };
    }

    fn marks(&mut self, row: &Row, scale: Scale) {
        let Some(ratio) = row.ratio else { return };
        let (left, y) = (self.scale, self.y + LINE / 2.0);
        let [low, median, high] = [ratio.lower_quartile, ratio.median, ratio.upper_quartile]
            .map(|ratio| left + scale.place(ratio));
        if high - low >= 1.0 {
            self.body += &format!("<path class=\"spread\" d=\"M{low:.1} {y}H{high:.1}\"/>");
        }
        if let Some((bound, more_is_better)) = ratio_bound(row) {
            let (arm, top) = (if more_is_better { 4.0 } else { -4.0 }, y - 7.0);
            let (start, back) = (left + scale.place(bound) + arm, -arm);
            self.body +=
                &format!("<path class=\"target\" d=\"M{start:.1} {top}h{back}v14h{arm}\"/>");
        }
        self.circle(median, "dot");
    }

    fn circle(&mut self, x: f64, class: &str) {
        let y = self.y + LINE / 2.0;
        self.body += &format!("<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y}\" r=\"3.5\"/>");
    }

    /// On the current line.
    fn text(&mut self, x: f64, class: &str, text: &str) {
        if !text.is_empty() {
            let (y, text) = (self.y + 14.0, text.replace('&', "&amp;").replace('<', "&lt;"));
            self.body += &format!("<text class=\"{class}\" x=\"{x:.0}\" y=\"{y}\">{text}</text>");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_holds_one_the_quartiles_and_the_target() {
        let target = Some(Target::AtLeast(4.0));
        let scale = Scale::of(&[Row::compared(("a", &[2.0]), ("b", &[1.0]), target)]).unwrap();
        let [one, two, four] = [1.0, 2.0, 4.0].map(|ratio| scale.place(ratio));
        assert!(0.0 < one && four < SCALE_WIDTH && (two - one.midpoint(four)).abs() < 1e-9);
        assert_eq!(scale.place(0.0), 0.0);
        assert!(Scale::of(&[Row::new("a", &[2.0])]).is_none());
    }
}
