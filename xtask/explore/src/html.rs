//! The report as one page that needs no other file and runs no script.

use std::cmp::Reverse;

use audit::{STYLE, escaped};
use itertools::Itertools;

use crate::plot::{plot, standalone};
use crate::{Report, Row};

fn table<'a>(rows: impl Iterator<Item = &'a Row>, with_anchors: bool) -> String {
    let row = |it: &Row| {
        let name = escaped(&it.name);
        let anchor = if with_anchors { format!(" id=\"c{name}\"") } else { String::new() };
        let clauses =
            it.description.split("; ").map(|it| format!("<p>{}</p>", escaped(it))).join("");
        let reason = it.reason.iter().map(|it| format!("<small>{}</small>", escaped(it))).join("");
        format!(
            "<tr{anchor}><td><code>{name}</code></td><td>{clauses}</td><td>{}</td><td>{}</td>\
             <td><i class=\"{status}\"></i>{status}{reason}</td></tr>\n",
            it.safer_than,
            it.estimate.map_or(String::new(), |it| it.to_string()),
            status = it.status,
        )
    };
    let rows = rows.map(row).join("");
    if rows.is_empty() {
        return rows;
    }
    let titles = ["Profile", "Walls and hardening", "Safer than", "Speed", "Status"];
    let titles = titles.map(|title| format!("<th>{title}</th>")).concat();
    format!("<div class=\"wide\"><table>\n<tr>{titles}</tr>\n{rows}</table></div>")
}

fn style() -> String {
    [STYLE, include_str!("page.css")].concat()
}

impl Report {
    /// The page's plot, as a file of its own.
    pub fn svg(&self) -> String {
        let statuses = self.configurations.iter().map(|it| it.status).sorted().dedup();
        standalone(self, &style(), statuses)
    }

    pub fn html(&self) -> String {
        let safest_first = self.configurations.iter().sorted_by_key(|it| Reverse(it.safer_than));
        let parts =
            self.parts.iter().map(|it| format!("{} ({})", it.name, it.components.join(", ")));
        let statuses = self.configurations.iter().map(|it| it.status).sorted().dedup();
        format!(
            include_str!("page.html"),
            style = style(),
            name = escaped(&self.setting.profile),
            workload = escaped(&self.setting.workload),
            machine = escaped(&self.setting.machine),
            parts = escaped(&parts.collect_vec().join("; ")),
            summary = escaped(&self.summary().replace('`', "")),
            headline = escaped(&self.headline()),
            answers = table(self.answers(), false),
            plot = plot(self),
            legend = statuses.map(|it| format!("<i class=\"{it}\"></i>{it}")).join(" "),
            rows = table(safest_first, true),
        )
    }
}
