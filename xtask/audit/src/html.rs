//! The audit as one page that needs no other file and runs no script.

use crate::Audit;
use crate::picture::picture;
use crate::text::Facts;

/// The look of every page that Caisson writes.
pub const STYLE: &str = include_str!("page.css");

/// Text that stays text in an element or in a quoted attribute.
pub fn escaped(text: &str) -> String {
    html_escape::encode_quoted_attribute(text).into_owned()
}

/// Sets what is between backquotes as code.
fn prose(text: &str) -> String {
    let parts = text.split('`').map(escaped).enumerate();
    parts
        .map(|(index, part)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part })
        .collect()
}

fn table(id: &str, title: &str, facts: &Facts) -> String {
    let rows = facts.iter().map(|(label, lines)| {
        let lines: String = lines.iter().map(|it| format!("<p>{}</p>", escaped(it))).collect();
        format!("<tr><th>{label}</th><td>{lines}</td></tr>\n")
    });
    format!(
        "<h3 id=\"{id}\">{}</h3>\n<table>\n{}</table>\n",
        escaped(title),
        String::from_iter(rows)
    )
}

impl Audit {
    pub fn html(&self) -> String {
        let compartments = self.layout.compartments.iter().enumerate();
        let compartments =
            compartments.map(|(index, it)| table(&format!("c{index}"), &it.name, &it.facts()));
        let mut vms = String::new();
        for (index, (title, facts)) in self.vms().iter().enumerate() {
            vms += if index == 0 { "<h2>VMs</h2>\n" } else { "" };
            vms += &table(&format!("v{index}"), title, facts);
        }
        let trusted = self.trusted.iter().map(|fact| format!("<li>{}</li>\n", prose(&fact.text)));
        format!(
            include_str!("page.html"),
            style = STYLE,
            name = escaped(self.image.rsplit('/').next().unwrap_or_default()),
            summary = escaped(&self.summary()),
            picture = picture(&self.layout),
            trusted = trusted.collect::<String>(),
            vms = vms,
            compartments = compartments.collect::<String>(),
        )
    }
}
