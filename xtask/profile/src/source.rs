//! The text that a value came from, and its place there.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::limits::MAX_FILE_BYTES;
use crate::{Error, format_size};

/// A file, or one `--set`.
pub(crate) struct Source {
    /// What diagnostics call it.
    pub label: String,
    pub text: String,
    /// What its relative paths start from.
    pub folder: PathBuf,
}

#[derive(Clone)]
pub(crate) struct Location {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Source {
    /// Reads the file at the absolute `path`, without its byte-order mark and carriage returns.
    pub fn read(path: &Path) -> Result<Arc<Self>, Error> {
        let here = std::env::current_dir().unwrap_or_default();
        let label = path.strip_prefix(here).unwrap_or(path).display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::new(format!("cannot read {label}: {cause}")))?;

        let decoded = String::from_utf8_lossy(&bytes);
        let text = decoded.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let folder = path.parent().unwrap_or(path).to_owned();
        let source = Arc::new(Self { label, text, folder });

        if bytes.len() as u64 > MAX_FILE_BYTES {
            let limit = format_size(MAX_FILE_BYTES);
            let message = format!("the file is too large: it passes the limit of {limit} here");
            return Err(source.point(source.text.len() - 1).error(message));
        }
        if str::from_utf8(&bytes).is_err() {
            let first = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(source
                .point(first)
                .error("the file is not UTF-8")
                .help("save it as UTF-8"));
        }
        Ok(source)
    }

    pub fn at(self: &Arc<Self>, span: Range<usize>) -> Location {
        Location { source: Arc::clone(self), span }
    }

    pub fn point(self: &Arc<Self>, offset: usize) -> Location {
        self.at(offset..offset)
    }
}

impl Location {
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).or_at(self)
    }
}
