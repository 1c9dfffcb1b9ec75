//! A TOML tree in which every value remembers its file and its place, even after a merge.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use crate::Error;
use crate::limits::MAX_NESTING;
use crate::source::{Location, Source};
use crate::words::{self, quoted};

pub(crate) type Table = BTreeMap<String, Node>;

#[derive(Clone)]
pub(crate) struct Node {
    /// The key that holds it, or holds the list that it is in.
    pub key: Arc<str>,
    pub key_at: Location,
    pub at: Location,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) enum Value {
    Text(String),
    /// Text from `--set` with no quotes, which is whatever type its key takes.
    Bare(String),
    Integer(i64),
    Boolean(bool),
    List(Vec<Node>),
    Table(Table),
    /// A value that no key takes, with its description.
    Other(&'static str),
}

impl Node {
    pub fn parse(source: &Arc<Source>) -> Result<Self, Error> {
        Self::parse_as(source, &source.text)
    }

    /// Parses `text`, whose keys lie where those of `source` do.
    pub fn parse_as(source: &Arc<Source>, text: &str) -> Result<Self, Error> {
        check_brackets(source, text)?;
        let table = DeTable::parse(text).map_err(|cause| {
            let at = source.at(cause.span().unwrap_or(0..0));
            // The parser's own limit on the parts of a dotted key.
            if cause.message().contains("recursion") {
                return too_deep(&at);
            }
            let error = at.error(format!("invalid TOML: {}", cause.message()));
            // Text pasted from a page brings curly quotes and spaces that only look like TOML's.
            match text.get(at.span).and_then(|found| found.chars().find(|c| !c.is_ascii())) {
                Some(stray) => error.help(format!(
                    "`{stray}` is U+{:04X}; outside a string, use plain spaces, quotes and letters",
                    u32::from(stray)
                )),
                None => error,
            }
        })?;
        let value = DeValue::Table(table.into_inner());
        Self::convert(&"".into(), &source.point(0), &Spanned::new(0..0, value), 0)
    }

    fn convert(
        key: &Arc<str>,
        key_at: &Location,
        value: &Spanned<DeValue<'_>>,
        depth: usize,
    ) -> Result<Self, Error> {
        let at = key_at.source.at(value.span());
        if depth > MAX_NESTING {
            return Err(too_deep(&at));
        }
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Boolean(flag) => Value::Boolean(*flag),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or(Value::Other("a number too large for 64 bits"), Value::Integer),
            DeValue::Float(_) => Value::Other("a fraction"),
            DeValue::Datetime(_) => Value::Other("a date or time"),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| Self::convert(key, key_at, item, depth + 1));
                Value::List(items.collect::<Result<_, _>>()?)
            }
            DeValue::Table(entries) => {
                let entries = entries.iter().map(|(key, value)| {
                    let (name, key_at) = (key.get_ref().as_ref(), at.source.at(key.span()));
                    Ok((name.to_owned(), Self::convert(&name.into(), &key_at, value, depth + 1)?))
                });
                Value::Table(entries.collect::<Result<_, Error>>()?)
            }
        };
        Ok(Self { key: Arc::clone(key), key_at: key_at.clone(), at, value })
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.table_ref()?.get(key)
    }

    fn table_ref(&self) -> Option<&Table> {
        if let Value::Table(table) = &self.value { Some(table) } else { None }
    }

    pub fn table_mut(&mut self) -> Option<&mut Table> {
        if let Value::Table(table) = &mut self.value { Some(table) } else { None }
    }

    /// Reads the value under `key`, if there is one.
    pub fn read<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key).map(read).transpose()
    }

    /// A table's entries, in the order in which they were written.
    pub fn entries(&self) -> Result<Vec<&Self>, Error> {
        let table = self.table_ref().ok_or_else(|| self.mismatch("a table"))?;
        let mut entries: Vec<_> = table.values().collect();
        entries.sort_by_key(|entry| entry.key_at.span.start);
        Ok(entries)
    }

    pub fn items(&self) -> Result<&[Self], Error> {
        match &self.value {
            Value::List(items) => Ok(items),
            Value::Bare(_) => Ok(std::slice::from_ref(self)),
            Value::Text(_) => Err(self.mismatch("a list").help("put it in square brackets")),
            _ => Err(self.mismatch("a list")),
        }
    }

    pub fn text(&self) -> Result<&str, Error> {
        match &self.value {
            Value::Text(text) | Value::Bare(text) if text.contains('\0') => {
                Err(self.error(format!("{} cannot hold a NUL character", quoted(&self.key))))
            }
            Value::Text(text) | Value::Bare(text) => Ok(text),
            Value::List(_) | Value::Table(_) => Err(self.mismatch("text")),
            _ => Err(self.mismatch("text").help("put it in quotes")),
        }
    }

    pub fn boolean(&self) -> Result<bool, Error> {
        match &self.value {
            Value::Boolean(flag) => Some(*flag),
            Value::Bare(text) => text.parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.mismatch("`true` or `false`"))
    }

    pub fn integer(&self) -> Result<i64, Error> {
        match &self.value {
            Value::Integer(number) => Some(*number),
            Value::Bare(text) => text.parse().ok(),
            _ => None,
        }
        .ok_or_else(|| self.mismatch("a whole number"))
    }

    /// Its text, or its digits, as read by `parse`. `what` names the kind of value in an error.
    pub fn parsed<T>(
        &self,
        what: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let text = match self.value {
            Value::Integer(number) => &number.to_string(),
            _ => self.text()?,
        };
        parse(text).map_err(|cause| self.error(format!("invalid {what} {}: {cause}", quoted(text))))
    }

    /// The existing file or folder that it names, relative to the file that wrote it.
    pub fn path(&self) -> Result<PathBuf, Error> {
        let (text, folder) = (self.text()?, &self.at.source.folder);
        folder.join(text).canonicalize().map_err(|cause| {
            self.error(format!("cannot find {}: {cause}", quoted(text)))
                .help(format!("a relative path here starts from {}", folder.display()))
        })
    }

    /// Refuses a table with any key that is not among `valid`.
    pub fn only_keys(&self, valid: &[&str]) -> Result<(), Error> {
        match self.entries()?.iter().find(|entry| !valid.contains(&&*entry.key)) {
            Some(stray) => Err(words::unknown("key", &stray.key, valid).or_at(&stray.key_at)),
            None => Ok(()),
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.at.error(message)
    }

    fn mismatch(&self, expected: &str) -> Error {
        let found = match &self.value {
            Value::Text(_) | Value::Bare(_) => "text",
            Value::Integer(_) => "a number",
            Value::Boolean(_) => "a boolean",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
            Value::Other(description) => description,
        };
        self.error(format!("expected {expected} in {}, found {found}", quoted(&self.key)))
    }
}

/// Limits nesting before any tree exists. The parser limits brackets and dotted keys each alone,
/// and their product is a tree so deep that dropping it overflows the stack.
fn check_brackets(source: &Arc<Source>, text: &str) -> Result<(), Error> {
    let mut depth = 0usize;
    for token in toml_parser::Source::new(text).lex() {
        depth = match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth + 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => depth.saturating_sub(1),
            _ => depth,
        };
        if depth > MAX_NESTING {
            return Err(too_deep(&source.point(token.span().start())));
        }
    }
    Ok(())
}

fn too_deep(at: &Location) -> Error {
    at.error(format!("tables and lists nest deeper than the limit of {MAX_NESTING}"))
}

/// Where each key of a profile was written.
#[derive(Clone, Default)]
pub struct Origins(pub(crate) Option<Arc<Node>>);

impl Origins {
    /// The folder of the profile's own file.
    pub fn folder(&self) -> Option<&std::path::Path> {
        Some(&self.0.as_ref()?.at.source.folder)
    }

    pub(crate) fn error_at(&self, key_path: &[&str], message: String) -> Error {
        let Some(mut node) = self.0.as_deref() else { return Error::new(message) };
        for key in key_path {
            let Some(inner) = node.get(key) else { break };
            node = inner;
        }
        node.error(message)
    }
}

impl fmt::Debug for Origins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origins").finish_non_exhaustive()
    }
}
