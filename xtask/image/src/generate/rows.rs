//! Writes structures of 64-bit words as assembly, checked against their definitions.

use std::fmt::{Display, Write};

/// The words of one field.
pub type Words = Vec<String>;

pub fn word(value: impl Display) -> Words {
    vec![value.to_string()]
}

pub fn hex(value: impl Into<u64>) -> Words {
    word(format_args!("{:#x}", value.into()))
}

pub fn span(range: &std::ops::Range<u64>) -> Words {
    [hex(range.start), hex(range.end)].concat()
}

/// The lines of a structure, checked field by field against its definition.
macro_rules! row {
    ($kind:ty { $($field:ident: $value:expr),* $(,)? }) => {
        $crate::generate::rows::lay_out(&[$((stringify!($field), std::mem::offset_of!($kind, $field), $value)),*], size_of::<$kind>())
    };
}

/// Like [`row`], for a structure that is a field of another.
macro_rules! words {
    ($kind:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        $crate::generate::rows::row!($kind { $($field: $value),* });
        [$($value),*].concat()
    }};
}

pub(super) use {row, words};

pub fn lay_out(fields: &[(&str, usize, Words)], bytes: usize) -> String {
    let (mut lines, mut end) = (String::new(), 0);
    for (name, offset, words) in fields {
        assert_eq!(*offset, end, "`{name}` is out of place");
        end += words.len() * size_of::<u64>();
        writeln!(lines, "    .quad {}  // {name}", words.join(", ")).expect("a string grows");
    }
    assert_eq!(end, bytes, "a field is missing");
    lines
}

pub fn label(symbol: &str) -> String {
    format!(".globl {symbol}\n{symbol}:\n")
}

/// Text that is written once the tables are.
#[derive(Default)]
pub struct Writer {
    pub tables: String,
    strings: Vec<String>,
}

impl Writer {
    /// `text` is made of names that the profile reader has checked, but is escaped all the same.
    pub fn string(&mut self, text: &str) -> Words {
        let index = self.strings.iter().position(|known| known == text).unwrap_or_else(|| {
            self.strings.push(text.to_owned());
            self.strings.len() - 1
        });
        vec![format!(".Lstring{index}"), text.len().to_string()]
    }

    pub fn table(&mut self, name: &str, rows: Vec<String>) -> Words {
        self.tables += &format!(".L{name}:\n{}", rows.join("\n"));
        vec![format!(".L{name}"), rows.len().to_string()]
    }

    pub fn addresses(&mut self, name: &str, symbols: impl Iterator<Item = String>) -> Words {
        self.table(name, symbols.map(|symbol| format!("    .quad {symbol}\n")).collect())
    }

    pub fn finish(self) -> String {
        let strings = self.strings.iter().enumerate();
        let strings: String = strings
            .map(|(index, text)| {
                format!(".Lstring{index}: .ascii \"{}\"\n", text.as_bytes().escape_ascii())
            })
            .collect();
        format!(".section .rodata.caisson.plan, \"a\"\n.p2align 3\n{}{strings}", self.tables)
    }
}
