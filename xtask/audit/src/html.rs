//! The audit as one page that needs no other file and runs no script.

use crate::Audit;
use crate::picture::picture;

/// Text that stays text in an element or in a quoted attribute.
pub fn escaped(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(text.to_owned(), |text, (letter, entity)| text.replace(*letter, entity))
}

/// Sets what is between backquotes as code.
fn prose(text: &str) -> String {
    let parts = text.split('`').map(escaped).enumerate();
    parts
        .map(|(index, part)| if index % 2 == 1 { format!("<code>{part}</code>") } else { part })
        .collect()
}

impl Audit {
    pub fn html(&self) -> String {
        let mut compartments = String::new();
        for (index, compartment) in self.layout.compartments.iter().enumerate() {
            compartments +=
                &format!("<h3 id=\"c{index}\">{}</h3>\n<table>\n", escaped(&compartment.name));
            for (label, lines) in compartment.facts() {
                let lines: String =
                    lines.iter().map(|it| format!("<p>{}</p>", escaped(it))).collect();
                compartments += &format!("<tr><th>{label}</th><td>{lines}</td></tr>\n");
            }
            compartments += "</table>\n";
        }
        let trusted = self.trusted.iter().map(|fact| format!("<li>{}</li>\n", prose(&fact.text)));
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            name = escaped(self.image.rsplit('/').next().unwrap_or_default()),
            summary = escaped(&self.summary()),
            picture = picture(&self.layout),
            trusted = trusted.collect::<String>(),
            compartments = compartments,
        )
    }
}
