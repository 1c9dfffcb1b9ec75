//! Draws speed against safety, in SVG.

use audit::escaped;
use itertools::Itertools;

use crate::{Report, Row};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 470.0;
const LEFT: f64 = 90.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 15.0;
const BOTTOM: f64 = 380.0;
/// Where those that have no speed are drawn.
const STRIP: f64 = BOTTOM + 22.0;
const MAX_TICKS: usize = 12;

/// With its own style, and a legend of `statuses` above it.
pub(crate) fn standalone<'a>(
    report: &Report,
    style: &str,
    statuses: impl Iterator<Item = &'a str>,
) -> String {
    let legend = statuses.enumerate().map(|(index, status)| {
        let x = LEFT + index as f64 * (RIGHT - LEFT) / 7.0;
        format!(
            "<circle class=\"{status}\" cx=\"{x:.1}\" cy=\"15\" r=\"5\"/>\
             <text x=\"{:.1}\" y=\"15\" style=\"text-anchor: start\">{status}</text>\n",
            x + 10.0
        )
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {}\">\n<style>\n{style}</style>\n\
         <path d=\"M0 0H{WIDTH}V{0}H0Z\" fill=\"#fff\"/>\n{}<g transform=\"translate(0 15)\">\n{}\n</g>\n</svg>\n",
        HEIGHT + 30.0,
        String::from_iter(legend),
        plot(report),
    )
}

pub(crate) fn plot(report: &Report) -> String {
    let rows = &report.configurations;
    let safest = rows.iter().map(|it| it.safer_than).max().unwrap_or(0).max(1);
    let fastest = rows.iter().filter_map(|it| Some(it.estimate?.speed)).fold(1.0, f64::max);
    let top_tenths = (fastest * 10.0).ceil() as usize + 1;
    let x = |count: usize| LEFT + 15.0 + (RIGHT - LEFT - 30.0) * count as f64 / safest as f64;
    let y = |speed: f64| BOTTOM - (BOTTOM - TOP) * (speed * 10.0 / top_tenths as f64).min(1.0);
    let text =
        |x: f64, y: f64, text: &str| format!("<text x=\"{x:.1}\" y=\"{y:.1}\">{text}</text>\n");
    let level =
        |class: &str, y: f64| format!("<path class=\"{class}\" d=\"M{LEFT} {y:.1}H{RIGHT}\"/>\n");

    let mut svg = format!(
        "<svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"Speed against safety\">\n"
    );
    for tenths in (0..=top_tenths).step_by(top_tenths.div_ceil(MAX_TICKS)) {
        let speed = tenths as f64 / 10.0;
        svg += &(level("grid", y(speed)) + &text(LEFT - 20.0, y(speed), &format!("{speed:.1}")));
    }
    for count in (0..=safest).step_by(safest.div_ceil(MAX_TICKS)) {
        svg += &text(x(count), STRIP + 25.0, &count.to_string());
    }
    svg += &text(LEFT - 40.0, STRIP, "unmeasured");
    let title = "Safety: how many configurations it is safer than";
    svg += &text((LEFT + RIGHT) / 2.0, HEIGHT - 15.0, title);
    let title = text(-(TOP + BOTTOM) / 2.0, 25.0, "Speed, as a share of the baseline's");
    svg += &format!("<g transform=\"rotate(-90)\">{title}</g>\n");
    if let Some(percent) = report.setting.budget_percent {
        let y = y(1.0 - percent / 100.0);
        svg += &(level("budget", y) + &text(RIGHT - 45.0, y + 11.0, &format!("{percent}% budget")));
    }

    let point = |it: &Row| {
        let (x, name) = (x(it.safer_than), escaped(&it.name));
        let bar = it.estimate.map_or(String::new(), |it| {
            let (from, to) = (y(it.lower_bound), y(it.upper_bound));
            format!("<path class=\"bar\" d=\"M{x:.1} {from:.1}V{to:.1}\"/>")
        });
        format!(
            "<a href=\"#c{name}\" class=\"{}\"><title>{}</title>{bar}\
             <circle cx=\"{x:.1}\" cy=\"{:.1}\" r=\"{}\"/></a>\n",
            it.status,
            escaped(it.to_string().trim()),
            it.estimate.map_or(STRIP, |it| y(it.speed)),
            if it.status == "recommended" { 7 } else { 4 },
        )
    };
    // What is drawn last lies on top.
    svg.extend(rows.iter().sorted_by_key(|it| it.status == "recommended").map(point));
    svg + "</svg>"
}
