//! Diagnostics: a cause, the line that shows it, and a way out.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use crate::source::Location;

/// How much of a line is shown on each side of the place in question.
const CONTEXT_BYTES: usize = 200;

/// Why a profile is refused. It displays as a whole diagnostic, starting with `error:`.
#[derive(Clone, Debug)]
pub struct Error(Box<Diagnostic>);

#[derive(Clone, Debug, Default)]
struct Diagnostic {
    message: String,
    place: Option<Excerpt>,
    related: Vec<(Excerpt, &'static str)>,
    help: Vec<String>,
}

/// The line on which a location starts.
#[derive(Clone, Debug)]
struct Excerpt {
    file: String,
    line: usize,
    text: String,
    span: Range<usize>,
}

impl Error {
    /// An error that belongs to no line.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Diagnostic { message: message.into(), ..Diagnostic::default() }))
    }

    /// Adds a line of advice.
    pub fn help(mut self, advice: impl Into<String>) -> Self {
        self.0.help.push(advice.into());
        self
    }

    /// The cause alone.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn advice(&self) -> &[String] {
        &self.0.help
    }

    /// The file, or `--set`, and the line in it, counted from 1.
    pub fn place(&self) -> Option<(&str, usize)> {
        self.0.place.as_ref().map(|place| (place.file.as_str(), place.line))
    }

    /// Blames `location`, unless a more exact place is known.
    pub(crate) fn or_at(mut self, location: &Location) -> Self {
        self.0.place.get_or_insert_with(|| Excerpt::of(location));
        self
    }

    /// Shows a second place that takes part in the error.
    pub(crate) fn related(mut self, location: &Location, label: &'static str) -> Self {
        self.0.related.push((Excerpt::of(location), label));
        self
    }
}

impl Excerpt {
    fn of(location: &Location) -> Self {
        let text = &location.source.text;
        let start = text.floor_char_boundary(location.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
        let first = line_start.max(text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES)));
        let last = line_end.min(text.floor_char_boundary(start + CONTEXT_BYTES));
        let end = text.floor_char_boundary(location.span.end).clamp(start, last);
        Self {
            file: printable(&location.source.label),
            line: 1 + text[..line_start].matches('\n').count(),
            text: text[first..last].to_owned(),
            span: start - first..end - first,
        }
    }

    fn snippet(&self, kind: AnnotationKind, label: Option<&'static str>) -> Marked<'_> {
        let mark = kind.span(self.span.clone()).label(label);
        Snippet::source(&self.text).path(&self.file).line_start(self.line).annotation(mark)
    }
}

type Marked<'a> = Snippet<'a, Annotation<'a>>;

/// Keeps a file's control characters from reaching the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Diagnostic { message, place, related, help } = &*self.0;
        let related = related.iter();
        let report = Group::with_title(Level::ERROR.primary_title(printable(message)))
            .elements(place.iter().map(|place| place.snippet(AnnotationKind::Primary, None)))
            .elements(related.map(|(at, label)| at.snippet(AnnotationKind::Context, Some(label))))
            .elements(help.iter().map(|advice| Level::HELP.message(printable(advice))));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl std::error::Error for Error {}
